// A graph's inputs exist only as it runs, so its nodes are launched one by one, each kernel as any other is.
//
// That is done from a copy of the graph. The program's own is kept up to date too, and is launched whole if it has
// any node, or has had any update, that is not known here.
#pragma once

#include "swap.h"

struct Graph {
    // The program's executable graph; our copy, if it can be used; and the event after its latest launch.
    Handle executable, copy, finished;
    // Each comes after those that it depends on.
    Handle* nodes;
    size_t count;
    Graph* next;
};
static Graph* graphs;
// A kernel can launch a graph only from inside another, so after one that is made for that, all are launched whole.
static bool has_device_graphs;

// With `lasting` false it is taken out of the list. The program may not use one graph in two threads at once.
static Graph* find_graph(Handle executable, bool lasting = true) {
    if (!is_watched()) return nullptr;
    const Turn turn;
    Graph** link = &graphs;
    while (*link && (*link)->executable != executable) link = &(*link)->next;
    Graph* const found = *link;
    if (found && !lasting) *link = found->next;
    return found;
}

static void drop_copy(Graph* graph) {
    if (!graph) return;
    const Relaxed relaxed;
    // It may be all that keeps alive what its latest launch still uses.
    if (graph->copy && (!graph->finished || wait_for(graph->finished, now() + kLongestLastWait) != kNotReady)) DRIVER(cuGraphDestroy, graph->copy);
    free(graph->nodes);
    graph->copy = nullptr, graph->nodes = nullptr, graph->count = 0;
}

static bool add_nodes(Graph& graph, Handle part);

static bool add_node(Graph& graph, Handle node) {
    int type = -1;
    Handle child = nullptr;
    DRIVER(cuGraphNodeGetType, node, &type);
    if (type == kChild) return DRIVER(cuGraphChildGraphNodeGetGraph, node, &child) == kOk && add_nodes(graph, child);
    if (type == kEmpty || type < 0 || type > kRecord) return type == kEmpty;
    if (type == kKernel && has_attribute(node, kDeviceUpdatable)) return false;
    // The room doubles at each power of two.
    void* const room = graph.count & (graph.count - 1) ? graph.nodes : realloc(graph.nodes, (2 * graph.count + 1) * sizeof node);
    if (room) (graph.nodes = static_cast<Handle*>(room))[graph.count++] = node;
    return room;
}

static int by_first_handle(const void* a, const void* b) { return memcmp(a, b, sizeof(Handle)); }

// Adds a node whenever all that it depends on have been added.
static bool add_nodes(Graph& graph, Handle part) {
    struct Waiting { Handle node; size_t dependencies; };
    size_t count = 0, ready = 0, added = 0;
    if (DRIVER(cuGraphGetNodes, part, static_cast<Handle*>(nullptr), &count) != kOk) return false;
    // The queue, and room for the nodes that follow one.
    Handle *const queue = static_cast<Handle*>(calloc(2 * count + 1, sizeof(Handle))), *const following = queue + count;
    Waiting* const all = static_cast<Waiting*>(calloc(count + 1, sizeof(Waiting)));
    bool is_sound = queue && all && (count == 0 || DRIVER(cuGraphGetNodes, part, following, &count) == kOk);
    for (size_t i = 0; is_sound && i < count; ++i) {
        all[i].node = following[i];
        is_sound = DRIVER(cuGraphNodeGetDependencies, all[i].node, static_cast<Handle*>(nullptr), &all[i].dependencies) == kOk;
        if (all[i].dependencies == 0) queue[ready++] = all[i].node;
    }
    if (is_sound) qsort(all, count, sizeof *all, by_first_handle);
    for (; is_sound && added < ready; ++added) {
        size_t followers = count;
        is_sound = add_node(graph, queue[added]) && DRIVER(cuGraphNodeGetDependentNodes, queue[added], following, &followers) == kOk;
        for (size_t i = 0; is_sound && i < followers; ++i) {
            const auto next = static_cast<Waiting*>(bsearch(&following[i], all, count, sizeof *all, by_first_handle));
            if (next && --next->dependencies == 0) queue[ready++] = next->node;
        }
    }
    free(queue), free(all);
    return is_sound && added == count;
}

static void take_copy(Graph& graph, Handle original) {
    drop_copy(&graph);
    const Relaxed relaxed;
    Handle copy = nullptr;
    if (DRIVER(cuGraphClone, &copy, original) == kOk && !add_nodes(graph, graph.copy = copy)) drop_copy(&graph);
}

static void forget_graph(Handle executable) {
    Graph* const graph = find_graph(executable, false);
    drop_copy(graph);
    if (graph && graph->finished) DRIVER(cuEventDestroy_v2, graph->finished);
    free(graph);
}

static int on_instantiate(int status, const Handle* executable, Handle original, const u64* flags) {
    if (status != kOk || !is_watched()) return swap_in_new(status, executable, original, flags);
    // One that had this handle may have gone with its context, so nothing of it is touched.
    find_graph(*executable, false);
    if (*flags & kDeviceLaunch) __atomic_store_n(&has_device_graphs, true, __ATOMIC_RELAXED);
    Graph* const graph = static_cast<Graph*>(calloc(1, sizeof(Graph)));
    if (!graph) return status;
    take_copy(*graph, original);
    const Turn turn;
    graph->executable = *executable, graph->next = graphs, graphs = graph;
    return status;
}

static int on_update(int status, Handle executable, Handle original) {
    Graph* const graph = status == kOk ? find_graph(executable) : nullptr;
    if (graph && graph->copy) take_copy(*graph, original);
    return swap_in_part(status, executable, nullptr, original);
}

// Without `kernel`, it is a change that the copy cannot follow.
static int on_change(int status, Handle executable, Handle node = nullptr, const KernelNode* kernel = nullptr) {
    Graph* const graph = status == kOk ? find_graph(executable) : nullptr;
    Handle ours = nullptr;
    if (!graph || !graph->copy) return status;
    if (!kernel || DRIVER(cuGraphNodeFindInClone, &ours, node, graph->copy) != kOk || DRIVER(cuGraphKernelNodeSetParams_v2, ours, kernel) != kOk)
        drop_copy(graph);
    return status;
}

// A function may have been allowed less shared memory since its node was made.
static bool can_launch_apart(const Graph& graph) {
    for (size_t i = 0; i < graph.count; ++i) {
        KernelNode kernel{};
        int type = kEmpty, allowed = 0;
        if (DRIVER(cuGraphNodeGetType, graph.nodes[i], &type) != kOk) return false;
        if (type != kKernel) continue;
        if (DRIVER(cuGraphKernelNodeGetParams_v2, graph.nodes[i], &kernel) != kOk) return false;
        if (kernel.shared) DRIVER(cuFuncGetAttribute, &allowed, int{kMostDynamicShared}, function_of(kernel));
        if (unsigned(allowed) < kernel.shared) return false;
    }
    return true;
}

static int launch_kernel_node(Handle node, Handle stream) {
    KernelNode kernel{};
    if (const int status = DRIVER(cuGraphKernelNodeGetParams_v2, node, &kernel)) return status;
    // Those that ../save.rs keeps. One that is not set starts with 0, or with -1.
    Attribute attributes[] = {{1, {}}, {2, {}}, {4, {}}, {5, {}}, {11, {}}, {14, {}}, {17, {}}, {18, {}}};
    Config config{{}, {}, kernel.shared, stream, attributes, 0};
    memcpy(config.grid, kernel.grid, sizeof config.grid), memcpy(config.block, kernel.block, sizeof config.block);
    for (Attribute attribute : attributes) {
        if (DRIVER(cuGraphKernelNodeGetAttribute, node, attribute.id, attribute.value) == kOk && attribute.value[0] + 1 > 1)
            attributes[config.attribute_count++] = attribute;
    }
    const Handle function = function_of(kernel), own = kernel.kernel ? kernel.kernel : function;
    Handle handle = own;
    return watch_launch(handle, config, stream, kInGraph, kernel.arguments, kernel.extra,
                        [&] { return DRIVER(cuLaunchKernelEx, &config, handle == own ? function : handle, kernel.arguments, kernel.extra); });
}

// A copy or a fill goes in a graph of its own, so that its parameters mean just what they did.
static int launch_memory_node(Handle node, int type, Handle stream) {
    u64 parameters[32] = {};
    Handle context = nullptr, alone = nullptr, added = nullptr, executable = nullptr, *const none = nullptr;
    int status = type == kCopy ? DRIVER(cuGraphMemcpyNodeGetParams, node, parameters) : DRIVER(cuGraphMemsetNodeGetParams, node, parameters);
    DRIVER(cuCtxGetCurrent, &context);
    if (status == kOk) status = DRIVER(cuGraphCreate, &alone, 0u);
    if (status == kOk && type == kCopy) status = DRIVER(cuGraphAddMemcpyNode, &added, alone, none, size_t{0}, parameters, context);
    if (status == kOk && type == kFill) status = DRIVER(cuGraphAddMemsetNode, &added, alone, none, size_t{0}, parameters, context);
    if (status == kOk) status = DRIVER(cuGraphInstantiateWithFlags, &executable, alone, u64{0});
    if (status == kOk) status = DRIVER(cuGraphLaunch, executable, stream);
    if (executable) DRIVER(cuGraphExecDestroy, executable);
    if (alone) DRIVER(cuGraphDestroy, alone);
    return status;
}

static int launch_node(Handle node, Handle stream) {
    int type = kEmpty;
    // An event, or a function of the host's and its argument.
    Handle words[2] = {};
    DRIVER(cuGraphNodeGetType, node, &type);
    if (type == kHost) return DRIVER(cuGraphHostNodeGetParams, node, words) ?: DRIVER(cuLaunchHostFunc, stream, words[0], words[1]);
    if (type == kWait) return DRIVER(cuGraphEventWaitNodeGetEvent, node, words) ?: DRIVER(cuStreamWaitEvent, stream, words[0], 0u);
    if (type == kRecord) return DRIVER(cuGraphEventRecordNodeGetEvent, node, words) ?: DRIVER(cuEventRecord, words[0], stream);
    return type == kKernel ? launch_kernel_node(node, stream) : when_free([&] { return launch_memory_node(node, type, stream); });
}

template <class Launch>
static int on_graph_launch(Handle executable, Handle stream, bool is_per_thread, Launch launch) {
    if (is_swapping() && mode == kCounting) Turn().say(nullptr, "graph %llu", u64(executable));
    if (!is_watched()) return launch();
    if (!stream && is_per_thread) stream = kPerThreadStream;
    Graph* const graph = find_graph(executable);
    if (graph && is_capturing(stream)) return launch();
    const Relaxed relaxed;
    // Launches of one graph never overlap, whatever their streams.
    if (graph && graph->finished) DRIVER(cuStreamWaitEvent, stream, graph->finished, 0u);
    Handle context = nullptr;
    if (graph) note_context(), DRIVER(cuCtxGetCurrent, &context);
    if (!context || __atomic_load_n(&has_several_contexts, __ATOMIC_RELAXED) || __atomic_load_n(&has_device_graphs, __ATOMIC_RELAXED))
        drop_copy(graph);
    if (Handle none = nullptr; !graph || !graph->copy || !can_launch_apart(*graph))
        return watch_launch(none, Config{{}, {}, 0, stream, nullptr, 0}, stream, kInGraph, nullptr, nullptr, launch);

    int status = kOk;
    for (size_t i = 0; i < graph->count && status == kOk; ++i) status = launch_node(graph->nodes[i], stream);
    if (!graph->finished) DRIVER(cuEventCreate, &graph->finished, unsigned{kUntimed});
    DRIVER(cuEventRecord, graph->finished, stream);
    return status;
}
