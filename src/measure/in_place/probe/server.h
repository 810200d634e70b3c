// What the probe does to the GPU when it is told to. It decides nothing: see ../channel.rs for the protocol.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <vector>

extern "C" cudaError_t __real_cudaMalloc(void**, size_t);
extern "C" cudaError_t __real_cudaFree(void*);

namespace warptune_probe {

using u64 = unsigned long long;

struct Failure {
    const char* call;
    int code;
};

// The driver is found at run time, since not every toolkit has a stub to link against.
inline void* driver(const char* name) {
    void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!function) throw Failure{name, CUDA_ERROR_NOT_FOUND};
    return function;
}

inline void check(const char* call, int code) {
    if (code != 0) throw Failure{call, code};
}

#define QUOTED(name) #name
#define ATTEMPT(f, ...) [&] { static auto call = reinterpret_cast<decltype(&f)>(driver(QUOTED(f))); return call(__VA_ARGS__); }()
#define DRIVER(f, ...) check(#f, ATTEMPT(f, __VA_ARGS__))
#define RUNTIME(f, ...) check(#f, f(__VA_ARGS__))

// One launch, as the program asked for it.
struct Launch {
    const void* host_function;
    cudaLaunchConfig_t config;
    void** arguments;
    int cache_config;
};

class Server {
public:
    std::string helpers_path;
    std::map<u64, u64> allocations;

    // Takes up a launch. Asking for its function also loads that, which must not be timed.
    void attend(const Launch& next) {
        launch = next;
        CUcontext context = nullptr;
        DRIVER(cuCtxGetCurrent, &context);
        if (!context) RUNTIME(cudaSetDevice, 0);
        if (!helpers) DRIVER(cuModuleLoad, &helpers, helpers_path.c_str());
        if (!launch.host_function) return;
        RUNTIME(cudaGetFuncBySymbol, &functions[0], launch.host_function);
        DRIVER(cuFuncGetModule, &modules[0], functions[0]);
    }

    // Queues `work` between two events. The host takes much longer over a kernel's first launch.
    template <class Work>
    void timed(bool is_first, Work work) {
        while (events.size() < 2 * queued + 2) {
            cudaEvent_t event;
            RUNTIME(cudaEventCreate, &event);
            events.push_back(event);
        }
        u64 cycles[8] = {is_first ? 2000000u : 60000u};
        helper("spin", 1, 1, cycles);
        RUNTIME(cudaEventRecord, events[2 * queued], launch.config.stream);
        work();
        RUNTIME(cudaEventRecord, events[2 * queued + 1], launch.config.stream);
        ++queued;
    }

    // Waits for all that was queued, and gives each time in nanoseconds.
    std::vector<u64> times() {
        std::vector<u64> all(queued);
        queued = 0;
        RUNTIME(cudaStreamSynchronize, launch.config.stream);
        for (size_t i = 0; i < all.size(); ++i) {
            float ms = 0;
            RUNTIME(cudaEventElapsedTime, &ms, events[2 * i], events[2 * i + 1]);
            all[i] = ms * 1e6;
        }
        return all;
    }

    std::vector<u64> obey(const std::string& verb, const u64* n, const std::string& name, const std::string& path) {
        const cudaStream_t stream = launch.config.stream;
        const auto at = [](u64 address) { return reinterpret_cast<void*>(address); };
        std::vector<u64> reply;
        if (verb == "memory") {
            for (const auto& block : allocations) reply.insert(reply.end(), {block.first, block.second});
        } else if (verb == "argument") {
            reply.resize(n[1] / 8);
            if (!reply.empty()) memcpy(reply.data(), launch.arguments[n[0]], reply.size() * 8);
        } else if (verb == "locate") {
            reply.resize(2);
            if (ATTEMPT(cuPointerGetAttribute, &reply[0], CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, n[0]) ||
                ATTEMPT(cuPointerGetAttribute, &reply[1], CU_POINTER_ATTRIBUTE_RANGE_SIZE, n[0])) return {};
        } else if (verb == "variable") {
            CUdeviceptr address;
            size_t size;
            if (!ATTEMPT(cuModuleGetGlobal, &address, &size, modules[n[0]], name.c_str())) reply = {address, size};
        } else if (verb == "l2") {
            int size = 0;
            RUNTIME(cudaDeviceGetAttribute, &size, cudaDevAttrL2CacheSize, 0);
            reply = {static_cast<u64>(size)};
        } else if (verb == "allocate") {
            void* address;
            if (__real_cudaMalloc(&address, n[0]) == cudaSuccess) reply = {reinterpret_cast<u64>(address)};
        } else if (verb == "free") {
            RUNTIME(__real_cudaFree, at(n[0]));
        } else if (verb == "copy") {
            RUNTIME(cudaMemcpyAsync, at(n[0]), at(n[1]), n[2], cudaMemcpyDefault, stream);
        } else if (verb == "clear") {
            RUNTIME(cudaMemsetAsync, at(n[0]), 0, n[1], stream);
        } else if (verb == "read") {
            reply.resize(n[1] / 8);
            RUNTIME(cudaMemcpyAsync, reply.data(), at(n[0]), reply.size() * 8, cudaMemcpyDefault, stream);
            RUNTIME(cudaStreamSynchronize, stream);
        } else if (verb == "helper") {
            helper(name.c_str(), 1024, 256, n);
        } else if (verb == "load") {
            load(name, path);
        } else if (verb == "launch") {
            timed(false, [&] { run(functions[n[0]]); });
        } else if (verb == "times") {
            reply = times();
        } else {
            throw Failure{"an unknown command", cudaErrorInvalidValue};
        }
        return reply;
    }

private:
    Launch launch{};
    CUmodule helpers = nullptr;
    // The program's own, and the candidate.
    CUmodule modules[2] = {};
    CUfunction functions[2] = {};
    std::vector<cudaEvent_t> events;
    size_t queued = 0;

    void helper(const char* name, unsigned blocks, unsigned threads, const u64* words) {
        CUfunction function;
        DRIVER(cuModuleGetFunction, &function, helpers, name);
        void* arguments[8];
        for (int i = 0; i < 8; ++i) arguments[i] = const_cast<u64*>(words + i);
        const CUlaunchConfig config{blocks, 1, 1, threads, 1, 1, 0, launch.config.stream, nullptr, 0};
        DRIVER(cuLaunchKernelEx, &config, function, arguments, nullptr);
    }

    void load(const std::string& name, const std::string& path) {
        RUNTIME(cudaStreamSynchronize, launch.config.stream);
        if (modules[1]) DRIVER(cuModuleUnload, modules[1]);
        modules[1] = nullptr, functions[1] = nullptr;
        DRIVER(cuModuleLoad, &modules[1], path.c_str());
        DRIVER(cuModuleGetFunction, &functions[1], modules[1], name.c_str());
        for (CUfunction_attribute attribute : {
                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                 CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
                 CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
                 CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE}) {
            // One that this GPU lacks cannot be read, and one that is needed and refused fails the launch.
            int wanted, present;
            if (!ATTEMPT(cuFuncGetAttribute, &wanted, attribute, functions[0]) &&
                !ATTEMPT(cuFuncGetAttribute, &present, attribute, functions[1]) && wanted != present)
                ATTEMPT(cuFuncSetAttribute, functions[1], attribute, wanted);
        }
        if (launch.cache_config) DRIVER(cuFuncSetCacheConfig, functions[1], CUfunc_cache(launch.cache_config));
    }

    void run(CUfunction function) {
        static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute), "the two APIs share this layout");
        const cudaLaunchConfig_t& c = launch.config;
        const CUlaunchConfig config{c.gridDim.x, c.gridDim.y, c.gridDim.z, c.blockDim.x, c.blockDim.y, c.blockDim.z,
                                    unsigned(c.dynamicSmemBytes), c.stream, reinterpret_cast<CUlaunchAttribute*>(c.attrs), c.numAttrs};
        DRIVER(cuLaunchKernelEx, &config, function, launch.arguments, nullptr);
    }
};

}  // namespace warptune_probe
