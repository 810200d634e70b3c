// Linked into the program with --wrap, this sees its allocations and launches, and pauses it at one.

#include <cuda_runtime_api.h>

#include <mutex>

#include "line.h"

#define RUNTIME(f, ...) check(#f, f(__VA_ARGS__))

namespace warptune_probe {
namespace {

struct Kernel {
    const void* host_function;
    int cache_config;
    u64 launches;
};

struct Probe : Line {
    // Held through a pause, so the program's other threads can neither launch nor allocate.
    std::recursive_mutex mutex;
    Server server;
    // The first stands for all that were not registered through us.
    std::vector<Kernel> kernels{1};
    // By host function, and by the runtime's handle.
    std::map<const void*, u64> ids;
    bool is_profiling = false;
    u64 stop[2] = {};

    Probe() {
        const char* helpers = getenv("WARPTUNE_PROBE");
        if (!helpers) return;
        server.helpers_path = helpers;
        unsetenv("WARPTUNE_PROBE");
        open();
        pause();
    }

    void pause() {
        const Command order = serve([&](const Command& command) { return server.obey(command); });
        is_profiling = order.verb == "profile";
        stop[0] = order.numbers[0], stop[1] = order.numbers[1];
    }

    // Takes up a launch. Asking for its function also loads that, which must not be timed.
    void attend(const Kernel& kernel, const cudaLaunchConfig_t& c, void** arguments) {
        // The runtime lays out a launch's attributes as the driver does.
        server.configs[0] = server.configs[1] = {{c.gridDim.x, c.gridDim.y, c.gridDim.z}, {c.blockDim.x, c.blockDim.y, c.blockDim.z},
                                                 unsigned(c.dynamicSmemBytes), c.stream, c.attrs, c.numAttrs};
        server.arguments = arguments;
        server.cache_config = kernel.cache_config;
        Handle context = nullptr;
        DRIVER(cuCtxGetCurrent, &context);
        if (!context) RUNTIME(cudaSetDevice, 0);
        server.load_helpers();
        if (!kernel.host_function) return;
        cudaFunction_t function;
        RUNTIME(cudaGetFuncBySymbol, &function, kernel.host_function);
        server.functions[0] = function;
        DRIVER(cuFuncGetModule, &server.modules[0], function);
    }
};

// Kernels are registered before main and may be launched after it, so this is never destroyed.
Probe& probe() {
    static Probe& one = *new Probe;
    return one;
}

#define LOCKED Probe& p = probe(); std::lock_guard<std::recursive_mutex> guard(p.mutex)

template <class Real>
cudaError_t on_launch(const void* function, cudaLaunchConfig_t config, void** arguments, cudaStream_t by_default, Real real) {
    LOCKED;
    int device = 0;
    if (!p.is_open() || cudaGetDevice(&device) != cudaSuccess) return real();
    if (device != 0) p.give_up("the program uses a GPU other than the first");
    const u64 id = p.ids.count(function) ? p.ids[function] : 0, nth = p.kernels[id].launches++;
    if (!p.is_profiling && (id != p.stop[0] || nth != p.stop[1])) return real();

    if (!config.stream) config.stream = by_default;
    std::vector<u64> about{id, nth, config.gridDim.x, config.gridDim.y, config.gridDim.z,
                           config.blockDim.x, config.blockDim.y, config.blockDim.z, config.dynamicSmemBytes};
    try {
        p.attend(p.kernels[id], config, arguments);
        if (p.is_profiling) {
            cudaError_t status;
            p.server.timed(nth == 0, [&] { status = real(); });
            about.push_back(p.server.times().back());
            if (status == cudaSuccess) p.say("launch", about);
            return status;
        }
        RUNTIME(cudaDeviceSynchronize, );
    } catch (Failure failure) {
        p.give_up(describe(failure));
    }
    p.say("paused", about);
    p.pause();
    return real();
}

cudaError_t on_allocation(cudaError_t status, void* const* address, size_t size) {
    LOCKED;
    if (status == cudaSuccess && size > 0) p.server.allocations[reinterpret_cast<u64>(*address)] = size;
    return status;
}

}  // namespace

// Defines the stand-in for a function of the runtime. That is weak, since not every release has it.
#define WRAP(name, ...)                                                        \
    extern "C" __attribute__((weak)) cudaError_t __real_##name(__VA_ARGS__); \
    extern "C" cudaError_t __wrap_##name(__VA_ARGS__)

#define ALLOCATOR(name, size, arguments, ...)            \
    WRAP(name, void** address, __VA_ARGS__) {            \
        const cudaError_t status = __real_##name arguments; \
        return on_allocation(status, address, status ? 0 : size); \
    }

#define FREER(name, arguments, ...)                                    \
    WRAP(name, __VA_ARGS__) {                                          \
        { LOCKED; p.server.allocations.erase(reinterpret_cast<u64>(address)); } \
        return __real_##name arguments;                                \
    }

#define LAUNCHER(name, by_default, is_cooperative)                                                          \
    WRAP(name, const void* f, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t stream) { \
        cudaLaunchAttribute cooperative{};                                                                  \
        cooperative.id = cudaLaunchAttributeCooperative;                                                    \
        cooperative.val.cooperative = 1;                                                                    \
        return on_launch(f, {grid, block, shared, stream, &cooperative, is_cooperative}, arguments, by_default, \
                         [&] { return __real_##name(f, grid, block, arguments, shared, stream); });         \
    }

#define GRAPHS(name, arguments, ...)                        \
    WRAP(name, __VA_ARGS__) {                               \
        probe().give_up("the program uses CUDA graphs"); \
        return __real_##name arguments;                     \
    }

// The calls that take a stream have second names under `--default-stream per-thread`.
#define WITH_STREAMS(ending, by_default)                                                                              \
    ALLOCATOR(cudaMallocAsync##ending, size, (address, size, s), size_t size, cudaStream_t s)                         \
    ALLOCATOR(cudaMallocFromPoolAsync##ending, size, (address, size, pool, s), size_t size, cudaMemPool_t pool, cudaStream_t s) \
    FREER(cudaFreeAsync##ending, (address, s), void* address, cudaStream_t s)                                         \
    LAUNCHER(cudaLaunchKernel##ending, by_default, 0)                                                                 \
    LAUNCHER(__cudaLaunchKernel##ending, by_default, 0)                                                               \
    LAUNCHER(cudaLaunchCooperativeKernel##ending, by_default, 1)                                                      \
    WRAP(cudaLaunchKernelExC##ending, const cudaLaunchConfig_t* config, const void* f, void** arguments) {            \
        return on_launch(f, *config, arguments, by_default, [&] { return __real_cudaLaunchKernelExC##ending(config, f, arguments); }); \
    }                                                                                                                 \
    GRAPHS(cudaGraphLaunch##ending, (graph, s), cudaGraphExec_t graph, cudaStream_t s)                                \
    GRAPHS(cudaStreamBeginCapture##ending, (s, mode), cudaStream_t s, cudaStreamCaptureMode mode)                     \
    GRAPHS(cudaStreamBeginCaptureToGraph##ending, (s, graph, nodes, edges, count, mode), cudaStream_t s, void* graph, \
           void* nodes, void* edges, size_t count, cudaStreamCaptureMode mode)

WITH_STREAMS(, cudaStreamLegacy)
WITH_STREAMS(_ptsz, cudaStreamPerThread)
ALLOCATOR(cudaMalloc, size, (address, size), size_t size)
ALLOCATOR(cudaMallocHost, size, (address, size), size_t size)
ALLOCATOR(cudaMallocManaged, size, (address, size, flags), size_t size, unsigned flags)
ALLOCATOR(cudaHostAlloc, size, (address, size, flags), size_t size, unsigned flags)
ALLOCATOR(cudaMallocPitch, *pitch * height, (address, pitch, width, height), size_t* pitch, size_t width, size_t height)
FREER(cudaFree, (address), void* address)
FREER(cudaFreeHost, (address), void* address)

WRAP(cudaMalloc3D, cudaPitchedPtr* memory, cudaExtent extent) {
    const cudaError_t status = __real_cudaMalloc3D(memory, extent);
    return status ? status : on_allocation(status, &memory->ptr, memory->pitch * extent.height * extent.depth);
}

WRAP(cudaDeviceReset, void) {
    LOCKED;
    Server fresh;
    fresh.helpers_path = p.server.helpers_path;
    p.server = fresh;
    return __real_cudaDeviceReset();
}

WRAP(cudaFuncSetCacheConfig, const void* function, cudaFuncCache config) {
    LOCKED;
    if (p.ids.count(function)) p.kernels[p.ids[function]].cache_config = config;
    return __real_cudaFuncSetCacheConfig(function, config);
}

#define HANDLE_GETTER(name)                                              \
    WRAP(name, void** handle, const void* function) {                    \
        LOCKED;                                                          \
        const cudaError_t status = __real_##name(handle, function);      \
        if (!status && p.ids.count(function)) p.ids[*handle] = p.ids[function]; \
        return status;                                                   \
    }
HANDLE_GETTER(__cudaGetKernel)
HANDLE_GETTER(cudaGetKernel)

extern "C" void __real___cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*, void*, void*, void*);
extern "C" void __wrap___cudaRegisterFunction(void** module, const char* function, char* entry, const char* name, int limit,
                                              void* a, void* b, void* c, void* d, void* e) {
    LOCKED;
    p.ids.emplace(function, p.kernels.size());
    p.kernels.push_back({function, 0, 0});
    p.say(std::string("kernel ") + name, {reinterpret_cast<u64>(module)});
    __real___cudaRegisterFunction(module, function, entry, name, limit, a, b, c, d, e);
}

}  // namespace warptune_probe
