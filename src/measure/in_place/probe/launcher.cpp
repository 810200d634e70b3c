// The server for a kernel that has no program. It is told what a program would have set up.

#include <algorithm>
#include <deque>
#include <fstream>

#include "line.h"

using namespace warptune_probe;

static Server server;
// A deque never moves what it holds.
static std::deque<u64> values;
static std::vector<void*> arguments;

static void upload(u64 address, u64 offset, u64 size, const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    std::vector<char> chunk(std::min<u64>(size, 16 << 20));
    file.seekg(offset);
    for (u64 done = 0; done < size; done += chunk.size()) {
        const u64 length = std::min<u64>(chunk.size(), size - done);
        if (!file.read(chunk.data(), length)) throw Failure{"reading an array", kNoFile};
        DRIVER(cuMemcpyHtoD_v2, address + done, chunk.data(), length);
    }
}

static std::vector<u64> obey(const Command& command) {
    const u64* n = command.numbers;
    if (command.verb == "start") {
        server.helpers_path = command.path;
        server.load_helpers();
    } else if (command.verb == "buffer") {
        server.allocations[n[0]] = n[1];
    } else if (command.verb == "pass") {
        arguments.push_back(&values.emplace_back(n[0]));
        server.arguments = arguments.data();
    } else if (command.verb == "upload") {
        upload(n[0], n[1], n[2], command.path);
    } else if (command.verb == "shape") {
        Config& config = server.configs[n[0]];
        std::copy_n(n + 1, 3, config.grid);
        std::copy_n(n + 4, 3, config.block);
        config.shared = n[7];
        // Too much fails the launch.
        ATTEMPT(cuFuncSetAttribute, server.functions[n[0]], kMostDynamicShared, config.shared);
    } else {
        return server.obey(command);
    }
    return {};
}

int main() {
    Line line;
    line.open();
    try {
        int device;
        Handle context;
        DRIVER(cuInit, 0);
        DRIVER(cuDeviceGet, &device, 0);
        DRIVER(cuDevicePrimaryCtxRetain, &context, device);
        DRIVER(cuCtxSetCurrent, context);
    } catch (Failure failure) {
        line.give_up(describe(failure));
    }
    line.serve(obey);
}
