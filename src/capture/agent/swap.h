// Launching winners in place of the program's kernels. The tuner is asked once for each kernel, and after that a launch
// only looks in a table.
#pragma once

#include "watch.h"

// `shape` is the grid, the block and the dynamic shared memory.
static Replacement* choose(Handle handle, const unsigned* shape, const Passed& passed) {
    const u64 context = context_id();
    const unsigned unloaded = __atomic_load_n(&unloads, __ATOMIC_ACQUIRE);
    if (!context || !handle) return nullptr;
    Entry* entry = find_entry(handle, context);
    if (!entry || __atomic_load_n(&entry->unloads_seen, __ATOMIC_ACQUIRE) != unloaded) {
        const Turn tuner;
        if (!(entry = find_entry(handle, context, true))) return nullptr;
        Pending pending{handle, function_of(handle), nullptr, nullptr, nullptr, nullptr, nullptr, false, {}};
        tuner.say(nullptr, "kernel %llu %llu", u64(handle), context), answer(tuner, pending);
        __atomic_store_n(&entry->choices, pending.choices, __ATOMIC_RELEASE), __atomic_store_n(&entry->unloads_seen, unloaded, __ATOMIC_RELEASE);
    }
    const Choice* choice = __atomic_load_n(&entry->choices, __ATOMIC_ACQUIRE);
    const auto has_shape = [&] { return !choice->shape[0] || !memcmp(choice->shape, shape, sizeof choice->shape); };
    while (choice && !(has_shape() && (!choice->replacement || admits(*choice->replacement, passed)))) choice = choice->next;
    return choice ? choice->replacement : nullptr;
}

template <class Launch>
static int on_launch(Handle& handle, const Config& config, bool is_per_thread, bool is_cooperative, void** arguments, void** extra, Launch launch) {
    if (!has_tuner()) return launch();
    const Handle stream = config.stream || !is_per_thread ? config.stream : kPerThreadStream;
    if (mode == kWatching) return watch_launch(handle, config, stream, is_cooperative ? kTogether : kPlain, arguments, extra, launch);
    // A graph that is being captured gets the program's own kernel.
    const Passed passed{arguments, extra, is_cooperative || config.attribute_count};
    Replacement* const it = choose(handle, reinterpret_cast<const unsigned*>(&config), passed);
    return launch_instead(it && !is_capturing(stream) ? it : nullptr, handle, config, stream, passed, launch);
}

// Only executable graphs get winners, and those cannot be asked for their kernels. So a program always finds its own.
//
// Puts the winner for a node of a graph in `kernel`, if it has one that needs nothing queued before it.
static Replacement* swap_in(Handle node, KernelNode& kernel) {
    Handle context = nullptr;
    if (DRIVER(cuCtxGetCurrent, &context) != kOk || (kernel.context && kernel.context != context)) return nullptr;
    const Passed passed{kernel.arguments, kernel.extra, has_attribute(node, kClusterSize)};
    Replacement* const it = choose(kernel.function ? kernel.function : kernel.kernel, reinterpret_cast<const unsigned*>(&kernel.grid), passed);
    if (!it || has_attribute(node, kDeviceUpdatable) || has_attribute(node, kCooperative)) return nullptr;
    if (it->mirrors) return Turn().say(nullptr, "unswapped %llu 0", u64(it)), nullptr;
    if (!fits(*it, kernel.block)) return nullptr;
    if (it->grid[0]) memcpy(kernel.grid, it->grid, sizeof it->grid), memcpy(kernel.block, it->block, sizeof it->block);
    return kernel.function = it->function, kernel.kernel = kernel.context = nullptr, it;
}

// Tells what serves a node of an executable graph from now on. With no node, nothing serves any.
static void count_node(Handle executable, Handle node, const Replacement* it) {
    if (mode == kCounting) Turn().say(nullptr, "node %llu %llu %llu", u64(executable), u64(node), u64(it));
}

template <class Visit>
static void each_node(Handle graph, Visit visit) {
    size_t count = 0;
    DRIVER(cuGraphGetNodes, graph, static_cast<Handle*>(nullptr), &count);
    Handle* const nodes = static_cast<Handle*>(calloc(count + 1, sizeof(Handle)));
    if (!nodes || (count && DRIVER(cuGraphGetNodes, graph, nodes, &count) != kOk)) count = 0;
    for (size_t i = 0; i < count; ++i) {
        int type = kEmpty;
        DRIVER(cuGraphNodeGetType, nodes[i], &type), visit(nodes[i], type);
    }
    free(nodes);
}

// Visits each node that has a winner, in child graphs too, with the parameters that launch that.
template <class Visit>
static void each_winner(Handle graph, Visit& visit) {
    each_node(graph, [&](Handle node, int type) {
        KernelNode kernel{};
        Handle child = nullptr;
        if (type == kChild && DRIVER(cuGraphChildGraphNodeGetGraph, node, &child) == kOk) each_winner(child, visit);
        Replacement* const it = type == kKernel && DRIVER(cuGraphKernelNodeGetParams_v2, node, &kernel) == kOk ? swap_in(node, kernel) : nullptr;
        if (it) visit(node, kernel, it);
    });
}

// After an executable graph has been given all of `graph`, or with a `node`, that child of it has. It is then given a
// copy with the winners in it.
static int swap_in_part(int status, Handle executable, Handle node, Handle graph) {
    if (status != kOk || !is_swapping()) return status;
    const Relaxed relaxed;
    const Replacement* found = nullptr;
    auto find = [&](Handle, const KernelNode&, const Replacement* it) { found = it; };
    count_node(executable, node, nullptr), each_winner(graph, find);
    if (!found) return status;

    Handle copy = nullptr;
    u64 result[4] = {};
    auto swap = [&](Handle own, const KernelNode& kernel, const Replacement* it) {
        if (DRIVER(cuGraphKernelNodeSetParams_v2, own, &kernel) == kOk) count_node(executable, node ? node : executable, it);
    };
    if (DRIVER(cuGraphClone, &copy, graph) == kOk) each_winner(copy, swap);
    if (!copy || (node ? DRIVER(cuGraphExecChildGraphNodeSetParams, executable, node, copy) : DRIVER(cuGraphExecUpdate_v2, executable, copy, result)) != kOk)
        count_node(executable, node, nullptr), Turn().say(nullptr, "unswapped %llu 1", u64(found));
    if (copy) DRIVER(cuGraphDestroy, copy);
    return status;
}

// After a node of an executable graph has been given these parameters.
static int swap_in_node(int status, Handle executable, Handle node, const KernelNode* given) {
    if (status != kOk || !is_swapping()) return status;
    const Relaxed relaxed;
    KernelNode kernel = *given;
    count_node(executable, node, nullptr);
    const Replacement* const it = swap_in(node, kernel);
    if (it && DRIVER(cuGraphExecKernelNodeSetParams_v2, executable, node, &kernel) == kOk) count_node(executable, node, it);
    return status;
}

// Laid out as the start of CUgraphNodeParams.
struct AnyNode {
    int type, reserved[3];
    union {
        KernelNode kernel;
        Handle child;
    };
};

static int swap_in_any(int status, Handle executable, Handle node, const AnyNode* given) {
    if (status != kOk) return status;
    return given->type == kChild ? swap_in_part(status, executable, node, given->child) : given->type == kKernel ? swap_in_node(status, executable, node, &given->kernel) : status;
}

// One that the device launches would have to be uploaded again.
static int swap_in_new(int status, const Handle* executable, Handle graph, const u64* flags) {
    if (status != kOk || !is_swapping()) return status;
    count_node(*executable, nullptr, nullptr);
    if (*flags & kDeviceLaunch) return status;
    each_node(graph, [&](Handle node, int type) {
        AnyNode given{};
        given.type = type;
        swap_in_any(type == kChild ? DRIVER(cuGraphChildGraphNodeGetGraph, node, &given.child) : type == kKernel ? DRIVER(cuGraphKernelNodeGetParams_v2, node, &given.kernel) : kNotFound,
                    *executable, node, &given);
    });
    return status;
}
