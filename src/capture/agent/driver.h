// The real CUDA driver, as the agent reaches it: past its own dlsym, and only if the program has loaded it.
#pragma once

#include <dlfcn.h>
#include <stddef.h>

using u64 = unsigned long long;
// A context, a module, a library, a kernel, a function, a graph, a stream or an event.
using Handle = void*;

// Laid out as CUlaunchConfig.
struct Config {
    unsigned grid[3], block[3], shared;
    Handle stream;
    void* attributes;
    unsigned attribute_count;
};

enum Status { kOk = 0, kNotFound = 500, kNotReady = 600 };
enum { kOwner = 9, kRangeStart = 11, kRangeSize = 12, kRelaxedCapture = 2, kPerThreadFlag = 2 };
static const Handle kPerThreadStream = reinterpret_cast<Handle>(2);

using Lookup = void* (*)(void*, const char*);

static Lookup real_dlsym() {
    static void* known;
    void* found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    // It has had one version since it moved into libc, and another on each processor before.
    const char* const versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"};
    for (const char* version : versions) {
        if (!found) __atomic_store_n(&known, found = dlvsym(RTLD_NEXT, "dlsym", version), __ATOMIC_RELAXED);
    }
    return reinterpret_cast<Lookup>(found);
}

// The driver's function of this name. `known` keeps it once it is found.
static void* in_driver(const char* name, void** known) {
    void* found = __atomic_load_n(known, __ATOMIC_RELAXED);
    if (found) return found;
    void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (library) __atomic_store_n(known, found = real_dlsym()(library, name), __ATOMIC_RELAXED);
    // A name that this driver lacks is no error of the program's.
    if (!found) dlerror();
    return found;
}

template <class... Arguments>
static int call(void* function, Arguments... arguments) {
    return function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : kNotFound;
}

// Each argument has to have the width that the function takes.
#define DRIVER(name, ...) [&] { static void* known; return call(in_driver(#name, &known), __VA_ARGS__); }()
