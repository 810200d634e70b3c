// The real CUDA driver, as the agent reaches it: past its own dlsym, and only if the program has loaded it.
#pragma once

#include <dlfcn.h>
#include <stddef.h>
#include <time.h>
#include <unistd.h>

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

// Laid out as CUDA_KERNEL_NODE_PARAMS_v2 and CUlaunchAttribute.
struct KernelNode {
    Handle function;
    unsigned grid[3], block[3], shared;
    void **arguments, **extra;
    Handle kernel, context;
};
struct Attribute {
    int id;
    alignas(8) unsigned value[16];
};
enum NodeType { kKernel = 0, kCopy = 1, kFill = 2, kHost = 3, kChild = 4, kEmpty = 5, kWait = 6, kRecord = 7 };
enum { kCooperative = 2, kClusterSize = 4, kDeviceUpdatable = 13, kDeviceLaunch = 4, kUntimed = 2 };

enum Status { kOutOfMemory = 2, kOk = 0, kNotFound = 500, kNotReady = 600 };
enum { kOwner = 9, kLegacyIpcCapable = 10, kRangeStart = 11, kRangeSize = 12, kAccessPolicy = 1, kPersistingL2 = 6, kRelaxedCapture = 2, kPerThreadFlag = 2 };
enum FunctionAttribute { kMostThreads = 0, kRegisters = 4, kMostDynamicShared = 8 };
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

// Those that the agent calls for itself.
#define OWN_CALLS(CALL) \
    CALL(cuCtxGetCacheConfig) CALL(cuCtxGetCurrent) CALL(cuCtxGetDevice) CALL(cuCtxGetId) CALL(cuCtxGetLimit) \
    CALL(cuCtxSetCurrent) CALL(cuCtxSynchronize) CALL(cuDeviceGetAttribute) CALL(cuDeviceGetName) CALL(cuEventCreate) \
    CALL(cuEventDestroy_v2) CALL(cuEventElapsedTime) CALL(cuEventQuery) CALL(cuEventRecord) CALL(cuFuncGetAttribute) \
    CALL(cuFuncGetModule) CALL(cuFuncGetName) CALL(cuFuncGetParamInfo) CALL(cuFuncSetAttribute) CALL(cuFuncSetCacheConfig) \
    CALL(cuGraphAddMemcpyNode) CALL(cuGraphAddMemsetNode) CALL(cuGraphChildGraphNodeGetGraph) CALL(cuGraphClone) \
    CALL(cuGraphCreate) CALL(cuGraphDestroy) CALL(cuGraphEventRecordNodeGetEvent) CALL(cuGraphEventWaitNodeGetEvent) \
    CALL(cuGraphExecChildGraphNodeSetParams) CALL(cuGraphExecDestroy) CALL(cuGraphExecKernelNodeSetParams_v2) \
    CALL(cuGraphExecUpdate_v2) CALL(cuGraphGetNodes) CALL(cuGraphHostNodeGetParams) CALL(cuGraphInstantiateWithFlags) \
    CALL(cuGraphKernelNodeGetAttribute) CALL(cuGraphKernelNodeGetParams_v2) CALL(cuGraphKernelNodeSetParams_v2) \
    CALL(cuGraphLaunch) CALL(cuGraphMemcpyNodeGetParams) CALL(cuGraphMemsetNodeGetParams) CALL(cuGraphNodeFindInClone) \
    CALL(cuGraphNodeGetDependencies) CALL(cuGraphNodeGetDependentNodes) CALL(cuGraphNodeGetType) CALL(cuKernelGetFunction) \
    CALL(cuLaunchHostFunc) CALL(cuLaunchKernelEx) CALL(cuMemAlloc_v2) CALL(cuMemFree_v2) CALL(cuMemcpyAsync) \
    CALL(cuMemsetD8Async) CALL(cuModuleGetFunction) CALL(cuModuleGetGlobal_v2) CALL(cuModuleLoadData) \
    CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor) CALL(cuPointerGetAttribute) CALL(cuPointerGetAttributes) CALL(cuStreamCreate) \
    CALL(cuStreamDestroy_v2) CALL(cuStreamGetAttribute) CALL(cuStreamIsCapturing) CALL(cuStreamSynchronize) \
    CALL(cuStreamWaitEvent) CALL(cuThreadExchangeStreamCaptureMode)

static struct OwnCalls {
#define DECLARE(name) void* name;
    OWN_CALLS(DECLARE)
} own_calls;
// Whether this thread is talking to the tuner. A call that the driver or another tool then makes is passed on unseen.
static __thread bool has_turn;

// They are never looked up during a turn. That takes the loader's lock, whose holder may be waiting for a turn.
static OwnCalls& found_calls() {
    static void* first;
    static bool has_all;
    if (__atomic_load_n(&has_all, __ATOMIC_ACQUIRE) || has_turn || !in_driver("cuInit", &first)) return own_calls;
#define FIND(name) in_driver(#name, &own_calls.name);
    OWN_CALLS(FIND)
    return __atomic_store_n(&has_all, true, __ATOMIC_RELEASE), own_calls;
}

// Each argument has to have the width that the function takes.
#define DRIVER(name, ...) call(__atomic_load_n(&found_calls().name, __ATOMIC_RELAXED), __VA_ARGS__)

static double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// The work before an event may be waiting for this very thread, so no wait is without an end.
static int wait_for(Handle event, double deadline) {
    int status;
    while ((status = DRIVER(cuEventQuery, event)) == kNotReady && now() < deadline) usleep(50);
    return status;
}

static Handle record(Handle stream) {
    Handle event = nullptr;
    if (DRIVER(cuEventCreate, &event, 0u) != kOk) return nullptr;
    if (DRIVER(cuEventRecord, event, stream) == kOk) return event;
    return DRIVER(cuEventDestroy_v2, event), nullptr;
}

// The question fails for the default stream while another is capturing, and then so would an event.
static bool is_capturing(Handle stream) {
    int status = 0;
    return DRIVER(cuStreamIsCapturing, stream, &status) != kOk || status;
}

// The runtime launches a library's kernel. Asking for its function also loads that.
static Handle function_of(Handle handle) {
    Handle function = nullptr;
    return handle && DRIVER(cuKernelGetFunction, &function, handle) == kOk ? function : handle;
}

static Handle function_of(const KernelNode& kernel) { return kernel.function ? kernel.function : function_of(kernel.kernel); }

// It is never given to another context, as a handle may be. With no context it is 0.
static u64 context_id() {
    u64 id = 0;
    return DRIVER(cuCtxGetId, Handle{}, &id) == kOk ? id + 1 : 0;
}

static bool has_attribute(Handle node, int id) {
    Attribute attribute{};
    return DRIVER(cuGraphKernelNodeGetAttribute, node, id, attribute.value) == kOk && attribute.value[0];
}
