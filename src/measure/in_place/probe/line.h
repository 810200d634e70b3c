// The server's end of the socket: see ../channel.rs for the protocol.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "server.h"

namespace warptune_probe {

class Line {
public:
    // Takes over standard input, which then reads as empty.
    void open() {
        commands = fdopen(fcntl(0, F_DUPFD_CLOEXEC, 3), "r");
        const int nothing = ::open("/dev/null", O_RDONLY);
        dup2(nothing, 0);
        close(nothing);
    }

    bool is_open() const { return commands; }

    void say(std::string line, const std::vector<u64>& numbers = {}) {
        for (u64 number : numbers) line += " " + std::to_string(number);
        if (commands) dprintf(fileno(commands), "%s\n", line.c_str());
    }

    void give_up(const std::string& why) {
        say("unfit " + why);
        if (commands) _exit(1);
    }

    // Obeys until it is told to let the program run on, and gives that order. It ends with the tuner.
    template <class Obey>
    Command serve(Obey obey) {
        char* line = nullptr;
        for (size_t capacity = 0; getline(&line, &capacity, commands) > 0;) {
            std::istringstream words(line);
            words.imbue(std::locale::classic());
            Command command;
            words >> command.verb;
            for (u64& number : command.numbers) words >> number;
            words.clear();
            getline(words >> command.name >> std::ws, command.path);
            if (command.verb == "profile" || command.verb == "go") return free(line), command;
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

private:
    FILE* commands = nullptr;
};

}  // namespace warptune_probe
