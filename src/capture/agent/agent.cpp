// Preloaded into every process of a user's command, this stands between it and the CUDA driver.
//
// A program reaches the driver by linking to it, by dlsym, or by cuGetProcAddress, as the runtime does. All three lead
// here. Nothing else is exported, and no C++ library is used, so it cannot clash with the program's own.

#include "watch.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

// For each function that is watched: its name, what its symbol adds to that, its parameters, their names, and what is
// done. In that, `real()` is the call as the program made it.
#define HOOKS(HOOK)                                                                                                        \
    STREAM_HOOKS(HOOK, , false)                                                                                            \
    STREAM_HOOKS(HOOK, _ptsz, true)                                                                                        \
    HOOK(cuGetProcAddress, _v2, (const char* name, void** found, int version, u64 flags, int* why),                        \
         (name, found, version, flags, why), substitute(real(), name, found, flags))                                       \
    HOOK(cuMemAlloc, _v2, (u64* at, size_t size), (at, size), allocated(real(), "device", at, size))                       \
    HOOK(cuMemAllocManaged, , (u64* at, size_t size, unsigned flags), (at, size, flags), allocated(real(), "device", at, size)) \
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
    HOOK(cuCtxDestroy, _v2, (Handle context), (context), (report_last_times(), real()))                                    \
    HOOK(cuDevicePrimaryCtxReset, _v2, (int device), (device), (report_last_times(), real()))                              \
    HOOK(cuDevicePrimaryCtxRelease, _v2, (int device), (device), (report_last_times(), real()))

#define SHAPE unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, Handle stream
#define CONFIG Config{{gx, gy, gz}, {bx, by, bz}, shared, stream, nullptr, 0}

// Those that take a stream have twins, for which no stream means the thread's own.
#define STREAM_HOOKS(HOOK, ending, per_thread)                                                                             \
    HOOK(cuLaunchKernel, ending, (Handle f, SHAPE, void** arguments, void** extra),                                        \
         (f, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra), on_launch(f, CONFIG, per_thread, false, arguments, real)) \
    HOOK(cuLaunchCooperativeKernel, ending, (Handle f, SHAPE, void** arguments),                                           \
         (f, gx, gy, gz, bx, by, bz, shared, stream, arguments), on_launch(f, CONFIG, per_thread, true, arguments, real))  \
    HOOK(cuLaunchKernelEx, ending, (const Config* config, Handle f, void** arguments, void** extra),                       \
         (config, f, arguments, extra), config ? on_launch(f, *config, per_thread, false, arguments, real) : real())       \
    HOOK(cuGraphLaunch, ending, (Handle graph, Handle stream), (graph, stream),                                            \
         on_launch(nullptr, Config{{}, {}, 0, stream, nullptr, 0}, per_thread, false, nullptr, real))                      \
    HOOK(cuMemAllocAsync, ending, (u64* at, size_t size, Handle stream), (at, size, stream), allocated(real(), "device", at, size)) \
    HOOK(cuMemAllocFromPoolAsync, ending, (u64* at, size_t size, Handle pool, Handle stream), (at, size, pool, stream),    \
         allocated(real(), "device", at, size))                                                                            \
    HOOK(cuMemFreeAsync, ending, (u64 at, Handle stream), (at, stream), (tell(kOk, "free", at, 1), real()))

static int allocated(int status, const char* kind, const u64* at, size_t size, const size_t* pitch = nullptr) {
    return status == kOk ? tell(status, kind, *at, size * (pitch ? *pitch : 1)) : status;
}

static int derived(int status, const Handle* got, Handle from, const char* name) {
    return status == kOk ? tell(status, "handle", u64(*got), u64(from), name) : status;
}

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

// One name has several versions, with other parameters. Ours are those of CUDA 12.0, so only those are stood in for.
static int substitute(int status, const char* name, void** found, u64 flags) {
    if (status != kOk || !*found) return status;
    const auto ask = in_driver("cuGetProcAddress_v2", &known_cuGetProcAddress_v2);
    for (const Hook& hook : hooks) {
        if (strcmp(hook.name, name) != 0) continue;
        void* ours = nullptr;
        const u64 stream_flag = strstr(hook.symbol, "_ptsz") ? u64{kPerThreadFlag} : flags & ~u64{kPerThreadFlag};
        if (call(ask, name, &ours, 12000, stream_flag, static_cast<int*>(nullptr)) == kOk && ours == *found)
            return *found = hook.stand_in, status;
    }
    return status;
}

__attribute__((noinline)) static const Hook* hook_for(void* library, const char* symbol) {
    // These two go by who calls, and lead to the exported stand-ins anyway.
    if (library == RTLD_DEFAULT || library == RTLD_NEXT || strncmp(symbol, "cu", 2) != 0) return nullptr;
    for (const Hook& hook : hooks) {
        if (strcmp(hook.symbol, symbol) != 0) continue;
        // Another library may have a function of that name, such as a stub or another tool's.
        void* const real = in_driver(symbol, hook.known);
        return real && real_dlsym()(library, symbol) == real ? &hook : nullptr;
    }
    return nullptr;
}

// The last call has to be a jump, so that the real one sees the program as its caller. A test checks that.
EXPORTED void* dlsym(void* library, const char* symbol) {
    if (const Hook* const hook = hook_for(library, symbol)) return hook->stand_in;
    return real_dlsym()(library, symbol);
}

// A child has no use of its parent's driver, and gets a line of its own if it starts another.
__attribute__((constructor)) static void prepare_for_fork() {
    pthread_atfork(nullptr, nullptr, [] {
        turn = PTHREAD_MUTEX_INITIALIZER;
        hang_up();
        line = kNotTried, timed_count = 0;
    });
}
