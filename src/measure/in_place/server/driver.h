// The calls of the CUDA driver that the server makes. It is found at run time, so no part of CUDA is needed to build.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <string>

namespace warptune_server {

using u64 = unsigned long long;
// A context, a module, a function, a stream or an event.
using Handle = void*;

// Laid out as CUlaunchConfig.
struct Config {
    unsigned grid[3], block[3], shared;
    Handle stream;
    void* attributes;
    unsigned attribute_count;
};

// Laid out as CUmemAllocationProp and CUmemAccessDesc.
struct Placement {
    int type, handle_types, location, device;
    u64 rest[2] = {};
};
struct Access {
    int location, device, flags;
};
enum { kPinned = 1, kOnDevice = 1, kOnHost = 3, kReadAndWrite = 3 };

enum Code { kInvalidValue = 1, kNoFile = 301, kNotFound = 500 };
enum Attribute { kPersistingL2 = 6, kMostDynamicShared = 8, kMemoryClock = 36, kBusWidth = 37, kL2Size = 38 };

// These only give the types. None is linked.
namespace api {
int cuInit(unsigned);
int cuGetErrorString(int, const char**);
int cuDeviceGet(int*, int);
int cuDeviceGetAttribute(int*, int, int);
int cuDevicePrimaryCtxRetain(Handle*, int);
int cuCtxSetCurrent(Handle);
int cuCtxSetLimit(int, size_t);
int cuCtxSynchronize();
int cuStreamSynchronize(Handle);
int cuEventCreate(Handle*, unsigned);
int cuEventRecord(Handle, Handle);
int cuEventElapsedTime(float*, Handle, Handle);
int cuMemAlloc_v2(u64*, size_t);
int cuMemFree_v2(u64);
int cuMemAddressReserve(u64*, size_t, size_t, u64, u64);
int cuMemAddressFree(u64, size_t);
int cuMemCreate(u64*, size_t, const Placement*, u64);
int cuMemMap(u64, size_t, size_t, u64, u64);
int cuMemSetAccess(u64, size_t, const Access*, size_t);
int cuMemcpyAsync(u64, u64, size_t, Handle);
int cuMemcpyDtoHAsync_v2(void*, u64, size_t, Handle);
int cuMemcpyHtoD_v2(u64, const void*, size_t);
int cuMemsetD8Async(u64, unsigned char, size_t, Handle);
int cuModuleLoad(Handle*, const char*);
int cuModuleUnload(Handle);
int cuModuleGetFunction(Handle*, Handle, const char*);
int cuModuleGetGlobal_v2(u64*, size_t*, Handle, const char*);
int cuFuncGetAttribute(int*, int, Handle);
int cuFuncSetAttribute(Handle, int, int);
int cuFuncSetCacheConfig(Handle, int);
int cuLaunchKernelEx(const Config*, Handle, void**, void**);
}  // namespace api

struct Failure {
    const char* call;
    int code;
};

inline void* driver(const char* name) {
    void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!function) throw Failure{name, kNotFound};
    return function;
}

inline void check(const char* call, int code) {
    if (code != 0) throw Failure{call, code};
}

#define ATTEMPT(f, ...) [&] { static auto call = reinterpret_cast<decltype(&api::f)>(driver(#f)); return call(__VA_ARGS__); }()
#define DRIVER(f, ...) check(#f, ATTEMPT(f, __VA_ARGS__))

inline std::string describe(int code) {
    const char* text = nullptr;
    ATTEMPT(cuGetErrorString, code, &text);
    return text ? text : "CUDA error " + std::to_string(code);
}

inline std::string describe(Failure failure) { return std::string(failure.call) + ": " + describe(failure.code); }

}  // namespace warptune_server
