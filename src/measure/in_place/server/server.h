// What the server does to the GPU when it is told to. It decides nothing: see ../channel.rs for the protocol.
#pragma once

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "driver.h"

namespace warptune_server {

struct Command {
    std::string verb, name, path;
    u64 numbers[8] = {};
};

class Server {
public:
    std::string helpers_path;
    std::map<u64, u64> allocations;
    // Each is for the baseline, and for the candidate.
    Config configs[2] = {};
    Handle modules[2] = {}, functions[2] = {};
    void** arguments = nullptr;
    int cache_config = 0;

    void load_helpers() {
        if (!helpers) DRIVER(cuModuleLoad, &helpers, helpers_path.c_str());
    }

    // Queues a launch between two events.
    void launch(u64 side) {
        while (events.size() < 2 * queued + 2) {
            Handle event;
            DRIVER(cuEventCreate, &event, 0);
            events.push_back(event);
        }
        const u64 cycles[8] = {60000};
        helper("spin", 1, 1, cycles);
        DRIVER(cuEventRecord, events[2 * queued], stream());
        DRIVER(cuLaunchKernelEx, &configs[side], functions[side], arguments, nullptr);
        DRIVER(cuEventRecord, events[2 * queued + 1], stream());
        ++queued;
    }

    // Waits for all that was queued, and gives each time in nanoseconds.
    std::vector<u64> times() {
        std::vector<u64> all(queued);
        queued = 0;
        DRIVER(cuStreamSynchronize, stream());
        for (size_t i = 0; i < all.size(); ++i) {
            float ms = 0;
            DRIVER(cuEventElapsedTime, &ms, events[2 * i], events[2 * i + 1]);
            all[i] = ms * 1e6;
        }
        return all;
    }

    std::vector<u64> obey(const Command& command) {
        const std::string &verb = command.verb, &name = command.name;
        const u64* n = command.numbers;
        std::vector<u64> reply;
        if (verb == "memory") {
            for (const auto& block : allocations) reply.insert(reply.end(), {block.first, block.second});
        } else if (verb == "argument") {
            reply.resize(n[1] / 8);
            if (!reply.empty()) memcpy(reply.data(), arguments[n[0]], reply.size() * 8);
        } else if (verb == "variable") {
            u64 address;
            size_t size;
            if (!ATTEMPT(cuModuleGetGlobal_v2, &address, &size, modules[n[0]], name.c_str())) reply = {address, size};
        } else if (verb == "limits") {
            for (const int attribute : {kL2Size, kMemoryClock, kBusWidth}) {
                int value = 0;
                ATTEMPT(cuDeviceGetAttribute, &value, attribute, 0);
                reply.push_back(value);
            }
        } else if (verb == "allocate") {
            u64 address;
            if (!ATTEMPT(cuMemAlloc_v2, &address, n[0])) reply = {address};
        } else if (verb == "free") {
            DRIVER(cuMemFree_v2, n[0]);
        } else if (verb == "copy") {
            DRIVER(cuMemcpyAsync, n[0], n[1], n[2], stream());
        } else if (verb == "clear") {
            DRIVER(cuMemsetD8Async, n[0], 0, n[1], stream());
        } else if (verb == "read") {
            reply.resize(n[1] / 8);
            DRIVER(cuMemcpyDtoHAsync_v2, reply.data(), n[0], reply.size() * 8, stream());
            DRIVER(cuStreamSynchronize, stream());
        } else if (verb == "helper") {
            helper(name.c_str(), 1024, 256, n);
        } else if (verb == "load") {
            load(n[0], name, command.path);
        } else if (verb == "wait") {
            helper("spin", 1, 1, n);
        } else if (verb == "launch") {
            launch(n[0]);
        } else if (verb == "repeat") {
            for (u64 i = 0; i < n[1]; ++i) DRIVER(cuLaunchKernelEx, &configs[n[0]], functions[n[0]], arguments, nullptr);
        } else if (verb == "times") {
            reply = times();
        } else {
            throw Failure{"an unknown command", kInvalidValue};
        }
        return reply;
    }

private:
    Handle helpers = nullptr;
    std::vector<Handle> events;
    size_t queued = 0;

    Handle stream() const { return configs[0].stream; }

    void helper(const char* name, unsigned blocks, unsigned threads, const u64* words) {
        Handle function;
        DRIVER(cuModuleGetFunction, &function, helpers, name);
        void* pointers[8];
        for (int i = 0; i < 8; ++i) pointers[i] = const_cast<u64*>(words + i);
        const Config config{{blocks, 1, 1}, {threads, 1, 1}, 0, stream(), nullptr, 0};
        DRIVER(cuLaunchKernelEx, &config, function, pointers, nullptr);
    }

    void load(u64 side, const std::string& name, const std::string& path) {
        DRIVER(cuStreamSynchronize, stream());
        if (modules[side]) DRIVER(cuModuleUnload, modules[side]);
        modules[side] = nullptr, functions[side] = nullptr;
        DRIVER(cuModuleLoad, &modules[side], path.c_str());
        DRIVER(cuModuleGetFunction, &functions[side], modules[side], name.c_str());
        // The dynamic shared memory and its carve-out; that odd clusters are allowed; their size and scheduling; the mode of shared memory.
        for (int attribute : {8, 9, 14, 11, 12, 13, 15, 17}) {
            // One that this GPU lacks cannot be read, and one that is needed and refused fails the launch.
            int wanted, present;
            if (!ATTEMPT(cuFuncGetAttribute, &wanted, attribute, functions[0]) &&
                !ATTEMPT(cuFuncGetAttribute, &present, attribute, functions[side]) && wanted != present)
                ATTEMPT(cuFuncSetAttribute, functions[side], attribute, wanted);
        }
        if (cache_config) DRIVER(cuFuncSetCacheConfig, functions[side], cache_config);
    }
};

}  // namespace warptune_server
