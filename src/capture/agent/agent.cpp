// Preloaded into every process of a user's command, this stands between it and the CUDA driver.
//
// A program reaches the driver by linking to it, by dlsym, or by cuGetProcAddress, as the runtime does. All three lead
// here. Nothing else is exported, and no C++ library is used, so it cannot clash with the program's own.

#include "graphs.h"
#include "nvrtc.h"
#include "swap.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

// For each function that is watched: its name, what its symbol adds to that, its parameters, their names, and what is
// done. In that, `real()` is the call as the program made it.
#define HOOKS(HOOK)                                                                                                        \
    STREAM_HOOKS(HOOK, , false)                                                                                            \
    STREAM_HOOKS(HOOK, _ptsz, true)                                                                                        \
    HOOK(cuGetProcAddress, _v2, (const char* name, void** found, int version, u64 flags, int* why),                        \
         (name, found, version, flags, why), substitute(real(), name, found, flags))                                       \
    HOOK(cuMemAlloc, _v2, (u64* at, size_t size), (at, size), allocated(real(), "device", at, size))                       \
    HOOK(cuMemAllocManaged, , (u64* at, size_t size, unsigned flags), (at, size, flags), allocated(real(), "managed", at, size)) \
    HOOK(cuMemAllocPitch, _v2, (u64* at, size_t* pitch, size_t width, size_t rows, unsigned element),                      \
         (at, pitch, width, rows, element), allocated(real(), "device", at, rows, pitch))                                  \
    HOOK(cuMemMap, , (u64 at, size_t size, size_t offset, u64 memory, u64 flags), (at, size, offset, memory, flags),       \
         tell(real(), "mapped", at, size))                                                                                 \
    HOOK(cuMemHostAlloc, , (u64* at, size_t size, unsigned flags), (at, size, flags), allocated(real(), "pinned", at, size)) \
    HOOK(cuMemAllocHost, _v2, (u64* at, size_t size), (at, size), allocated(real(), "pinned", at, size))                   \
    HOOK(cuMemHostRegister, _v2, (u64 at, size_t size, unsigned flags), (at, size, flags), tell(real(), "pinned", at, size)) \
    /* A free is told first, since another thread may be given the address as soon as it is made. */                       \
    HOOK(cuMemFree, _v2, (u64 at), (at), (tell(kOk, "free", at, 1), real()))                                               \
    HOOK(cuMemFreeHost, , (u64 at), (at), (tell(kOk, "free", at, 1), real()))                                              \
    HOOK(cuMemHostUnregister, , (u64 at), (at), (tell(kOk, "free", at, 1), real()))                                        \
    HOOK(cuMemUnmap, , (u64 at, size_t size), (at, size), (tell(kOk, "free", at, size), real()))                           \
    HOOK(cuModuleLoad, , (Handle* module, const char* path), (module, path), on_load(real(), module, nullptr, path))       \
    HOOK(cuModuleLoadData, , (Handle* module, const void* image), (module, image), on_load(real(), module, image, nullptr)) \
    HOOK(cuModuleLoadFatBinary, , (Handle* module, const void* image), (module, image), on_load(real(), module, image, nullptr)) \
    HOOK(cuModuleLoadDataEx, , (Handle* module, const void* image, unsigned count, void* options, void* values),           \
         (module, image, count, options, values), on_load(real(), module, image, nullptr))                                 \
    HOOK(cuLibraryLoadData, , (Handle* library, const void* image, void* a, void* b, unsigned c, void* d, void* e, unsigned f), \
         (library, image, a, b, c, d, e, f), on_load(real(), library, image, nullptr))                                     \
    HOOK(cuLibraryLoadFromFile, , (Handle* library, const char* path, void* a, void* b, unsigned c, void* d, void* e, unsigned f), \
         (library, path, a, b, c, d, e, f), on_load(real(), library, nullptr, path))                                       \
    HOOK(cuModuleGetFunction, , (Handle* got, Handle from, const char* name), (got, from, name), derived(real(), got, from, name)) \
    HOOK(cuLibraryGetKernel, , (Handle* got, Handle from, const char* name), (got, from, name), derived(real(), got, from, name)) \
    HOOK(cuLibraryGetModule, , (Handle* got, Handle from), (got, from), derived(real(), got, from, nullptr))               \
    HOOK(cuKernelGetFunction, , (Handle* got, Handle from), (got, from), derived(real(), got, from, nullptr))              \
    HOOK(cuLinkAddData, _v2, (Handle link, int type, void* data, size_t size, const char* name, unsigned a, void* b, void* c), \
         (link, type, data, size, name, a, b, c), show(real(), "input", link, data, type == kPtxInput ? size : 0))         \
    HOOK(cuLinkComplete, , (Handle link, void** cubin, size_t* size), (link, cubin, size), linked(real(), link, cubin))    \
    HOOK(cuModuleUnload, , (Handle module), (module), (on_unload(module), real()))                                         \
    HOOK(cuLibraryUnload, , (Handle library), (library), (on_unload(library), real()))                                     \
    HOOK(cuFuncSetAttribute, , (Handle f, int id, int value), (f, id, value), on_attribute(real(), f, id, value))          \
    HOOK(cuKernelSetAttribute, , (int id, int value, Handle f, int device), (id, value, f, device),                        \
         on_attribute(real(), f, id, value, device))                                                                       \
    COPY_HOOKS(HOOK, , )                                                                                                   \
    COPY_HOOKS(HOOK, _ptds, _ptsz)                                                                                         \
    GRAPH_HOOKS(HOOK)                                                                                                      \
    HOOK(cuCtxDestroy, _v2, (Handle context), (context), (report_last_times(), real()))                                    \
    HOOK(cuCtxDetach, , (Handle context), (context), (report_last_times(), real()))                                        \
    HOOK(cuFuncSetCacheConfig, , (Handle f, int config), (f, config), on_cache_config(real(), f, config))                    \
    HOOK(cuKernelSetCacheConfig, , (Handle f, int config, int device), (f, config, device), on_cache_config(real(), f, config))      \
    HOOK(cuDevicePrimaryCtxReset, , (int device), (device), (report_last_times(), real()))                                 \
    HOOK(cuDevicePrimaryCtxRelease, , (int device), (device), (report_last_times(), real()))                               \
    HOOK(cuDevicePrimaryCtxReset, _v2, (int device), (device), (report_last_times(), real()))                              \
    HOOK(cuDevicePrimaryCtxRelease, _v2, (int device), (device), (report_last_times(), real()))

#define GRAPH_HOOKS(HOOK)                                                                                                  \
    HOOK(cuGraphInstantiateWithFlags, , (Handle* made, Handle graph, u64 flags), (made, graph, flags),                     \
         on_instantiate(real(), made, graph, &flags))                                                                      \
    HOOK(cuGraphExecDestroy, , (Handle graph), (graph), (forget_graph(graph), real()))                                     \
    HOOK(cuGraphExecUpdate, _v2, (Handle graph, Handle from, void* result), (graph, from, result), on_update(real(), graph, from)) \
    HOOK(cuGraphExecKernelNodeSetParams, _v2, (Handle graph, Handle node, const KernelNode* kernel), (graph, node, kernel), \
         swap_in_node(on_change(real(), graph, node, kernel), graph, node, kernel))                                        \
    HOOK(cuGraphExecNodeSetParams, , (Handle graph, Handle node, const AnyNode* given), (graph, node, given),              \
         swap_in_any(on_change(real(), graph), graph, node, given))                                                        \
    HOOK(cuGraphExecChildGraphNodeSetParams, , (Handle graph, Handle node, Handle child), (graph, node, child),            \
         swap_in_part(on_change(real(), graph), graph, node, child))                                                       \
    /* Every other way to change a node that a copy can have. None takes more than four words. */                          \
    CHANGE(HOOK, cuGraphExecUpdate) CHANGE(HOOK, cuGraphExecKernelNodeSetParams) CHANGE(HOOK, cuGraphExecHostNodeSetParams) \
    CHANGE(HOOK, cuGraphExecMemcpyNodeSetParams) CHANGE(HOOK, cuGraphExecMemsetNodeSetParams)                              \
    CHANGE(HOOK, cuGraphExecEventRecordNodeSetEvent) CHANGE(HOOK, cuGraphExecEventWaitNodeSetEvent) CHANGE(HOOK, cuGraphNodeSetEnabled)
#define CHANGE(HOOK, name) HOOK(name, , (Handle graph, u64 a, u64 b, u64 c), (graph, a, b, c), on_change(real(), graph))

// Those that read or write the GPU's memory wait while a launch is checked. None takes more than nine words.
#define COPY_HOOKS(HOOK, plain, queued)                                                                                    \
    COPY(HOOK, cuMemcpy, , plain, queued) COPY(HOOK, cuMemcpyPeer, , plain, queued) COPY(HOOK, cuMemcpy3DPeer, , plain, queued) \
    COPY(HOOK, cuMemcpyHtoD, _v2, plain, queued) COPY(HOOK, cuMemcpyDtoH, _v2, plain, queued) COPY(HOOK, cuMemcpyDtoD, _v2, plain, queued) \
    COPY(HOOK, cuMemcpy2D, _v2, plain, queued) COPY(HOOK, cuMemcpy3D, _v2, plain, queued)                                  \
    FILL(HOOK, cuMemsetD8, plain, queued) FILL(HOOK, cuMemsetD16, plain, queued) FILL(HOOK, cuMemsetD32, plain, queued)    \
    FILL(HOOK, cuMemsetD2D8, plain, queued) FILL(HOOK, cuMemsetD2D16, plain, queued) FILL(HOOK, cuMemsetD2D32, plain, queued) \
    HELD(HOOK, cuMemcpy2DUnaligned, _v2##plain) HELD(HOOK, cuMemcpyAtoD, _v2##plain) HELD(HOOK, cuMemcpyDtoA, _v2##plain)  \
    HELD(HOOK, cuMemcpyBatchAsync, queued) HELD(HOOK, cuMemcpyBatchAsync, _v2##queued)                                     \
    HELD(HOOK, cuMemcpy3DBatchAsync, queued) HELD(HOOK, cuMemcpy3DBatchAsync, _v2##queued)                                 \
    HELD(HOOK, cuStreamWriteValue32, _v2##queued) HELD(HOOK, cuStreamWriteValue64, _v2##queued) HELD(HOOK, cuStreamBatchMemOp, _v2##queued) \
    WORDS(HOOK, cuStreamBeginCapture, _v2##queued, on_begin_capture(real))                                                 \
    WORDS(HOOK, cuStreamBeginCaptureToGraph, queued, on_begin_capture(real)) WORDS(HOOK, cuStreamEndCapture, queued, on_end_capture(real()))
#define COPY(HOOK, name, version, plain, queued) HELD(HOOK, name, version##plain) HELD(HOOK, name##Async, version##queued)
#define FILL(HOOK, name, plain, queued) HELD(HOOK, name, _v2##plain) HELD(HOOK, name##Async, queued)
#define HELD(HOOK, name, ending) WORDS(HOOK, name, ending, when_free(real))
#define WORDS(HOOK, name, ending, body) \
    HOOK(name, ending, (u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h, u64 i), (a, b, c, d, e, f, g, h, i), body)

#define SHAPE unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, Handle stream
#define CONFIG Config{{gx, gy, gz}, {bx, by, bz}, shared, stream, nullptr, 0}

// Those that take a stream have twins, for which no stream means the thread's own.
#define STREAM_HOOKS(HOOK, ending, per_thread)                                                                             \
    HOOK(cuLaunchKernel, ending, (Handle f, SHAPE, void** arguments, void** extra),                                        \
         (f, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra), on_launch(f, CONFIG, per_thread, false, arguments, extra, real)) \
    HOOK(cuLaunchCooperativeKernel, ending, (Handle f, SHAPE, void** arguments),                                           \
         (f, gx, gy, gz, bx, by, bz, shared, stream, arguments), on_launch(f, CONFIG, per_thread, true, arguments, nullptr, real))  \
    HOOK(cuLaunchKernelEx, ending, (const Config* config, Handle f, void** arguments, void** extra),                       \
         (config, f, arguments, extra), config ? on_launch(f, *config, per_thread, false, arguments, extra, real) : real())       \
    HOOK(cuGraphLaunch, ending, (Handle graph, Handle stream), (graph, stream), on_graph_launch(graph, stream, per_thread, real)) \
    HOOK(cuGraphInstantiateWithParams, ending, (Handle* made, Handle graph, u64* flags), (made, graph, flags),             \
         on_instantiate(real(), made, graph, flags))                      \
    HOOK(cuMemAllocAsync, ending, (u64* at, size_t size, Handle stream), (at, size, stream), pooled(real(), at, size)) \
    HOOK(cuMemAllocFromPoolAsync, ending, (u64* at, size_t size, Handle pool, Handle stream), (at, size, pool, stream),    \
         pooled(real(), at, size))                                                                                         \
    HOOK(cuMemFreeAsync, ending, (u64 at, Handle stream), (at, stream), (tell(kOk, "free", at, 1), real()))

static int allocated(int status, const char* kind, const u64* at, size_t size, const size_t* pitch = nullptr) {
    return status == kOk ? tell(status, kind, *at, size * (pitch ? *pitch : 1)) : status;
}

// That of a graph is there only while the graph runs.
static int pooled(int status, const u64* at, size_t size) {
    return __atomic_load_n(&captures, __ATOMIC_RELAXED) > 0 ? status : allocated(status, "device", at, size);
}

static int derived(int status, const Handle* got, Handle from, const char* name) {
    if (status == kOk && has_tuner()) Turn().say(name, "handle %llu %llu ", u64(*got), u64(from));
    return status;
}

enum { kPtxInput = 1 };
static int linked(int status, Handle link, void* const* cubin) { return status == kOk ? show(status, "made", link, *cubin, 0) : status; }

static int substitute(int status, const char* name, void** found, u64 flags);

#define DEFINE(name, ending, parameters, arguments, body)                                  \
    static void* known_##name##ending;                                                     \
    EXPORTED int name##ending parameters {                                                 \
        const auto function = reinterpret_cast<decltype(&name##ending)>(in_driver(#name #ending, &known_##name##ending)); \
        const auto real = [&] { return function ? function arguments : kNotFound; };       \
        return body;                                                                       \
    }
HOOKS(DEFINE)

static const struct Hook {
    const char *name, *symbol;
    void *stand_in, **known;
} hooks[] = {
#define LIST(name, ending, ...) {#name, #name #ending, reinterpret_cast<void*>(name##ending), &known_##name##ending},
    HOOKS(LIST)
};

// One name has several versions, with other parameters. A stand-in has those of this release.
static int release_of(const Hook& hook) {
    const struct { const char* symbol; int release; } others[] = {
        {"cuDevicePrimaryCtxReset", 7000}, {"cuDevicePrimaryCtxRelease", 7000}, {"cuGraphExecUpdate", 11000},
        {"cuGraphExecKernelNodeSetParams", 11000}, {"cuGraphExecNodeSetParams", 12020}, {"cuStreamBeginCaptureToGraph", 12030},
        {"cuMemcpyBatchAsync", 12080}, {"cuMemcpyBatchAsync_v2", 13000}, {"cuMemcpy3DBatchAsync", 12080}, {"cuMemcpy3DBatchAsync_v2", 13000},
    };
    for (const auto& other : others) {
        const size_t length = strlen(other.symbol);
        if (strncmp(other.symbol, hook.symbol, length) == 0 && (!hook.symbol[length] || strcmp(hook.symbol + length, "_ptsz") == 0)) return other.release;
    }
    return 12000;
}

static int substitute(int status, const char* name, void** found, u64 flags) {
    if (status != kOk || !*found) return status;
    const auto ask = in_driver("cuGetProcAddress_v2", &known_cuGetProcAddress_v2);
    for (const Hook& hook : hooks) {
        if (strcmp(hook.name, name) != 0) continue;
        void* ours = nullptr;
        const u64 stream_flag = strstr(hook.symbol, "_pt") ? u64{kPerThreadFlag} : flags & ~u64{kPerThreadFlag};
        if (call(ask, name, &ours, release_of(hook), stream_flag, static_cast<int*>(nullptr)) == kOk && ours == *found)
            return *found = hook.stand_in, status;
    }
    return status;
}

// Those of NVRTC. In what is done, `real` is NVRTC's own, and `status` is what that gave.
#define NVRTC_HOOKS(HOOK)                                                                                                  \
    HOOK(nvrtcCreateProgram, (Handle* program, const char* text, const char* name, int count, char** headers, char** names), \
         (program, text, name, count, headers, names), on_create(status, program, text, name, count, headers, names))      \
    HOOK(nvrtcAddNameExpression, (Handle program, const char* text), (program, text), show(status, "expression", program, text, 0)) \
    HOOK(nvrtcCompileProgram, (Handle program, int count, char** options), (program, count, options),                      \
         on_compile(status, real, program, count, options))

// Each has a stand-in for a program that links to it, and one for a program that asks a library for it. Only the first
// such library is watched.
#define SPREAD(...) __VA_ARGS__
#define DEFINE_NVRTC(name, parameters, arguments, body)                                                                    \
    static void* asked_##name;                                                                                             \
    static int name##_with(void* real, SPREAD parameters) {                                                                \
        const int status = call(real, SPREAD arguments);                                                                   \
        return body;                                                                                                       \
    }                                                                                                                      \
    static int name##_as_asked parameters { return name##_with(asked_##name, SPREAD arguments); }                          \
    EXPORTED int name parameters {                                                                                         \
        return name##_with(in_nvrtc(#name, __builtin_return_address(0), reinterpret_cast<void*>(name)), SPREAD arguments); \
    }
NVRTC_HOOKS(DEFINE_NVRTC)

static const struct NvrtcHook {
    const char* symbol;
    void *exported, *as_asked, **asked;
} nvrtc_hooks[] = {
#define LIST_NVRTC(name, ...) {#name, reinterpret_cast<void*>(name), reinterpret_cast<void*>(name##_as_asked), &asked_##name},
    NVRTC_HOOKS(LIST_NVRTC)
};

__attribute__((noinline)) static void* stand_in_for(void* library, const char* symbol) {
    // These two go by who calls, and lead to the exported stand-ins anyway.
    if (library == RTLD_DEFAULT || library == RTLD_NEXT) return nullptr;
    for (const NvrtcHook& hook : nvrtc_hooks) {
        if (strcmp(hook.symbol, symbol) != 0) continue;
        void *const real = real_dlsym()(library, symbol), *first = nullptr;
        if (!real || real == hook.exported) return nullptr;
        const bool is_first = __atomic_compare_exchange_n(hook.asked, &first, real, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
        return is_first || first == real ? hook.as_asked : nullptr;
    }
    if (strncmp(symbol, "cu", 2) != 0) return nullptr;
    for (const Hook& hook : hooks) {
        if (strcmp(hook.symbol, symbol) != 0) continue;
        // Another library may have a function of that name, such as a stub or another tool's.
        void* const real = in_driver(symbol, hook.known);
        return real && real_dlsym()(library, symbol) == real ? hook.stand_in : nullptr;
    }
    return nullptr;
}

// The last call has to be a jump, so that the real one sees the program as its caller. A test checks that.
EXPORTED void* dlsym(void* library, const char* symbol) {
    if (void* const stand_in = stand_in_for(library, symbol)) return stand_in;
    return real_dlsym()(library, symbol);
}

// A child has no use of its parent's driver, and gets a line of its own if it starts another.
__attribute__((constructor)) static void prepare_for_fork() {
    pthread_atfork(nullptr, nullptr, [] {
        turn = PTHREAD_MUTEX_INITIALIZER, gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
        hang_up();
        line = kNotTried, mode = kUnknown, timed_count = captures = 0, graphs = nullptr, ++unloads;
    });
}
