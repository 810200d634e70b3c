// The server's end of the socket, which is its standard input: see ../channel.rs for the protocol.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <sstream>

#include "server.h"

namespace warptune_server {

inline void say(std::string line, const std::vector<u64>& numbers = {}) {
    for (u64 number : numbers) line += " " + std::to_string(number);
    dprintf(0, "%s\n", line.c_str());
}

inline void give_up(const std::string& why) { say("unfit " + why), _exit(1); }

// It ends with the tuner.
template <class Obey>
void serve(Obey obey) {
    std::ios::sync_with_stdio(false);
    for (std::string line; getline(std::cin, line);) {
        std::istringstream words(line);
        Command command;
        words >> command.verb;
        for (u64& number : command.numbers) words >> number;
        words.clear();
        getline(words >> command.name >> std::ws, command.path);
        try {
            say("ok", obey(command));
        } catch (Failure failure) {
            // A fault in a kernel spoils the context for good.
            const int lasting = ATTEMPT(cuCtxSynchronize, );
            say(lasting ? "fatal " + describe(lasting) : "refused " + describe(failure));
            if (lasting) break;
        }
    }
    _exit(1);
}

}  // namespace warptune_server
