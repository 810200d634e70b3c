// The replay server. It is told what a program would have set up.

#include <algorithm>
#include <deque>
#include <fstream>

#include "line.h"

using namespace warptune_server;

static Server server;
// A deque never moves what it holds.
static std::deque<std::string> values;
static std::vector<void*> arguments;

static std::string launch_attributes;
static int device;

// From an x, and two digits for each.
static std::string bytes_of(const std::string& hex) {
    std::string bytes;
    for (size_t at = 1; at + 1 < hex.size(); at += 2) bytes += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
    return bytes;
}

static void pass(std::string bytes) {
    arguments.push_back(values.emplace_back(std::move(bytes)).data());
    server.arguments = arguments.data();
}

static void map(u64 address, u64 size, bool is_host) {
    const Placement placement = is_host ? Placement{kPinned, 0, kOnHost, 0} : Placement{kPinned, 0, kOnDevice, device};
    const Access access{kOnDevice, device, kReadAndWrite};
    u64 memory;
    DRIVER(cuMemCreate, &memory, size, &placement, 0);
    DRIVER(cuMemMap, address, size, 0, memory, 0);
    DRIVER(cuMemSetAccess, address, size, &access, 1);
    DRIVER(cuMemsetD8Async, address, 0, size, nullptr);
}

// Each two `numbers` are a start and a size. A range that is had becomes one of no size.
static bool reserve(std::vector<u64>& numbers) {
    bool has_all = true;
    for (size_t i = 0; i + 1 < numbers.size(); i += 2) {
        u64 got = 0, &size = numbers[i + 1];
        if (size == 0) continue;
        const bool has_one = !ATTEMPT(cuMemAddressReserve, &got, size, 0, numbers[i], 0);
        if (has_one && got == numbers[i]) size = 0;
        else if (has_all = false; has_one) ATTEMPT(cuMemAddressFree, got, size);
    }
    return has_all;
}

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
        pass({reinterpret_cast<const char*>(n), sizeof *n});
    } else if (command.verb == "pass-bytes") {
        pass(bytes_of(command.name));
    } else if (command.verb == "launch-attribute") {
        launch_attributes += bytes_of(command.name);
        for (Config& config : server.configs) config.attributes = launch_attributes.data(), ++config.attribute_count;
    } else if (command.verb == "function-attribute") {
        // One that is fixed in the code cannot be set, and one that is needed and refused fails the launch.
        int present;
        if (!ATTEMPT(cuFuncGetAttribute, &present, n[0], server.functions[0]) && present != static_cast<int>(n[1]))
            ATTEMPT(cuFuncSetAttribute, server.functions[0], n[0], n[1]);
    } else if (command.verb == "cache") {
        server.cache_config = n[0];
        if (n[1]) DRIVER(cuCtxSetLimit, kPersistingL2, n[1]);
    } else if (command.verb == "map") {
        map(n[0], n[1], n[2]);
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

int main(int count, char** words) {
    std::vector<u64> ranges;
    for (int i = 1; i < count; ++i) ranges.push_back(strtoull(words[i], nullptr, 10));
    try {
        Handle context;
        DRIVER(cuInit, 0);
        // A context takes much of the address space, so the ranges are asked for before there is one.
        reserve(ranges);
        DRIVER(cuDeviceGet, &device, 0);
        DRIVER(cuDevicePrimaryCtxRetain, &context, device);
        DRIVER(cuCtxSetCurrent, context);
        if (!reserve(ranges)) give_up("the addresses of its memory are taken");
    } catch (Failure failure) {
        give_up(describe(failure));
    }
    serve(obey);
}
