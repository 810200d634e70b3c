// A winner's function, loaded beside the program's own and launched in its place.
#pragma once

#include "distinct.h"
#include "idle.h"

// A variable of the program's whose contents the winner needs in its own.
struct Mirror {
    u64 ours, theirs, size, is_written;
    Mirror* next;
};

// Some bits of an argument that a variant assumes.
struct Check {
    u64 position, offset, size, mask, value;
    Check* next;
};

// Threads read these with no lock, so none is ever freed.
struct Replacement {
    Handle module, function;
    // The program's, as it is launched and as a function.
    Handle handle, original;
    int most_threads;
    unsigned attributes_seen;
    Mirror* mirrors;
    // The event after the latest copies of those, their stream and thread, and whether a thread is queueing more.
    Handle mirrored, stream;
    pthread_t thread;
    bool is_mirroring;
    // A variant has one or more of these. With a grid, it is launched with that and this block in place of the program's.
    Check* checks;
    Pointers pointers;
    unsigned grid[3], block[3];
};

// What a variant has to know of a launch.
struct Passed {
    void **arguments, **extra;
    // Whether more than its grid and block says how its threads are placed.
    bool has_attributes;
};

static bool admits(const Replacement& it, const Passed& passed) {
    const bool reads_arguments = it.checks || it.pointers.count;
    if ((reads_arguments || it.grid[0]) && (passed.extra || passed.has_attributes || (reads_arguments && !passed.arguments))) return false;
    for (const Check* check = it.checks; check; check = check->next) {
        u64 bits = 0;
        memcpy(&bits, static_cast<const char*>(passed.arguments[check->position]) + check->offset, check->size);
        if ((bits & check->mask) != check->value) return false;
    }
    return !it.pointers.count || are_distinct(it.pointers, passed.arguments);
}

static int launch_reshaped(const Replacement& it, Handle stream, const Passed& passed) {
    const Config config{{it.grid[0], it.grid[1], it.grid[2]}, {it.block[0], it.block[1], it.block[2]}, 0, stream, nullptr, 0};
    return DRIVER(cuLaunchKernelEx, &config, it.function, passed.arguments, Handle{});
}

// What serves the launches of one shape, or with a shape of zeros, any. With no replacement, that is the original.
struct Choice {
    unsigned shape[7];
    Replacement* replacement;
    Choice* next;
};

enum { kAttributes = 24 };

// What is known of a handle in a context. Its split of cache is under the context 0.
struct Entry {
    Handle handle;
    u64 context;
    unsigned unloads_seen;
    int cache_config;
    Choice* choices;
    Entry* next;
    // What each attribute was last set to, with the device that it was set for.
    u64 settings[kAttributes];
};
static Entry* entries[1 << 12];
// How often the program has unloaded code, whose handles may then come again, and has set a function's attribute.
static unsigned unloads = 1, attribute_changes = 1;

template <class Value>
static Value* lasting(const Value& value) {
    Value* const copy = static_cast<Value*>(malloc(sizeof value));
    return copy ? &(*copy = value) : nullptr;
}

// One is added only during a turn.
static Entry* find_entry(Handle handle, u64 context, bool adds = false) {
    Entry** const first = &entries[u64(handle) * 0x9e3779b97f4a7c15 >> 52];
    Entry* entry = __atomic_load_n(first, __ATOMIC_ACQUIRE);
    while (entry && (entry->handle != handle || entry->context != context)) entry = entry->next;
    if (!entry && adds && (entry = lasting(Entry{handle, context, 0, 0, nullptr, *first, {}}))) __atomic_store_n(first, entry, __ATOMIC_RELEASE);
    return entry;
}

static int change_attributes(int status) { return __atomic_add_fetch(&attribute_changes, 1, __ATOMIC_RELEASE), status; }

// Some programs set the same value before every launch.
static int on_attribute(int status, Handle handle, unsigned id, unsigned value, unsigned device = 0) {
    if (status != kOk || id >= kAttributes || !is_swapping()) return change_attributes(status);
    const u64 context = context_id(), setting = u64{device + 1} << 32 | value;
    Entry* entry = context ? find_entry(handle, context) : nullptr;
    if (context && !entry) entry = (Turn(), find_entry(handle, context, true));
    return entry && __atomic_exchange_n(&entry->settings[id], setting, __ATOMIC_RELAXED) == setting ? status : change_attributes(status);
}

// The driver has no way to ask for this, so it is kept here.
static int on_cache_config(int status, Handle handle, int config) {
    if (status != kOk || !has_tuner()) return status;
    Entry* entry = find_entry(handle, 0);
    if (entry && entry->cache_config == config && mode != kWatching) return status;
    const Turn tuner;
    if ((entry = find_entry(handle, 0, true))) entry->cache_config = config;
    tuner.say(nullptr, "cache %llu %d", u64(handle), config);
    return change_attributes(status);
}

// Gives it those that the original has now, and says whether it could.
static bool keep_attributes(Replacement& it) {
    const unsigned changes = __atomic_load_n(&attribute_changes, __ATOMIC_ACQUIRE);
    if (__atomic_load_n(&it.attributes_seen, __ATOMIC_ACQUIRE) == changes) return true;
    // Those that ../save.rs keeps. One that this GPU lacks cannot be read.
    const int attributes[] = {8, 9, 14, 11, 12, 13, 15, 17};
    for (const int id : attributes) {
        int wanted, present;
        if (DRIVER(cuFuncGetAttribute, &wanted, id, it.original) != kOk || DRIVER(cuFuncGetAttribute, &present, id, it.function) != kOk) continue;
        if (wanted != present && DRIVER(cuFuncSetAttribute, it.function, id, wanted) != kOk) return false;
    }
    if (const Entry* const entry = find_entry(it.handle, 0) ?: find_entry(it.original, 0)) DRIVER(cuFuncSetCacheConfig, it.function, entry->cache_config);
    return __atomic_store_n(&it.attributes_seen, changes, __ATOMIC_RELEASE), true;
}

static bool fits(Replacement& it, const unsigned* block) {
    if (it.grid[0]) block = it.block;
    return u64{block[0]} * block[1] * block[2] <= u64(it.most_threads) && keep_attributes(it);
}

// Queues a copy of each variable for the winner to read, or with `is_back`, of each that it may have written.
static int mirror(const Replacement& it, Handle stream, bool is_back = false) {
    int status = kOk;
    for (const Mirror* each = it.mirrors; each && status == kOk; each = each->next) {
        if (!is_back) status = DRIVER(cuMemcpyAsync, each->ours, each->theirs, each->size, stream);
        else if (each->is_written) status = DRIVER(cuMemcpyAsync, each->theirs, each->ours, each->size, stream);
    }
    return status;
}

// Copies on two streams could pass each other, and leave an old value. So it fails while another's are under way.
static bool mirror_in_order(Replacement& it, Handle stream) {
    if (__atomic_exchange_n(&it.is_mirroring, true, __ATOMIC_ACQUIRE)) return false;
    const Relaxed relaxed;
    const bool is_same = it.stream == stream && pthread_equal(it.thread, pthread_self());
    bool is_queued = it.mirrored ? is_same || DRIVER(cuEventQuery, it.mirrored) == kOk : DRIVER(cuEventCreate, &it.mirrored, unsigned{kUntimed}) == kOk;
    if (is_queued) it.stream = stream, it.thread = pthread_self(), is_queued = (mirror(it, stream) | DRIVER(cuEventRecord, it.mirrored, stream)) == kOk;
    return __atomic_store_n(&it.is_mirroring, false, __ATOMIC_RELEASE), is_queued;
}

// A launch that the program has asked for. A load has none.
struct Pending {
    Handle handle, function, stream;
    // Makes it, with this handle.
    int (*make)(void* how, Handle handle);
    void* how;
    // What the tuner has said is to serve it.
    Choice* choices;
    Replacement* replacement;
    bool is_made;
    Passed passed;
};

// The original runs wherever the replacement cannot. That has to admit what is passed.
template <class Launch>
static int launch_instead(Replacement* it, Handle& handle, const Config& config, Handle stream, const Passed& passed, Launch& launch) {
    if (!it || !fits(*it, config.block) || (it->mirrors && !mirror_in_order(*it, stream))) return launch();
    const Handle own = handle;
    handle = it->function;
    const int status = it->grid[0] ? launch_reshaped(*it, stream, passed) : launch();
    handle = own;
    if (status != kOk) return launch();
    if (mode == kCounting) Turn().say(nullptr, "served %llu", u64(it));
    return status;
}

static int load(const Turn& tuner, const Pending& pending, const Order& order, Replacement*& made) {
    Replacement it{nullptr, nullptr, pending.handle, pending.function, 0, 0, nullptr, nullptr, nullptr, {}, false, nullptr, {}, {}, {}};
    char *const name = strdup(order.name), *const cubin = static_cast<char*>(malloc(order.n[0]));
    int status = name && cubin ? kOk : kOutOfMemory;
    // A load may wait for the device, where a kernel may be waiting for the very launch that is held here.
    if (mode != kWatching && __atomic_load_n(&captures, __ATOMIC_RELAXED) == 0) status = status ?: wait_for_device(now() + kLongestWait);
    tuner.reply(status);
    if (status == kOk) status = tuner.take(cubin, order.n[0]) ? DRIVER(cuModuleLoadData, &it.module, cubin) : kNotFound;
    if (status == kOk) status = DRIVER(cuModuleGetFunction, &it.function, it.module, name);
    if (status == kOk && DRIVER(cuFuncGetAttribute, &it.most_threads, int{kMostThreads}, it.function) != kOk) status = kNotFound;
    if (status == kOk && !(made = lasting(it))) status = kOutOfMemory;
    return free(name), free(cubin), status;
}

// It has a stream of its own, so it waits for nothing of the program's.
static int write_word(u64 address, const u64* word) {
    Handle stream = nullptr;
    const unsigned non_blocking = 1;
    const int status = DRIVER(cuStreamCreate, &stream, non_blocking) ?: DRIVER(cuMemcpyAsync, address, word, sizeof *word, stream) ?: DRIVER(cuStreamSynchronize, stream);
    if (stream) DRIVER(cuStreamDestroy_v2, stream);
    return status;
}

// Says whether the order is one of these.
static bool obey_for_replacement(const Turn& tuner, Pending& pending, const Order& order) {
    const u64* const n = order.n;
    Replacement* it = reinterpret_cast<Replacement*>(n[0]);
    if (order.is("load")) {
        const int status = load(tuner, pending, order, it);
        tuner.reply(status, &it, sizeof it);
    } else if (order.is("write")) {
        tuner.reply(write_word(n[0], &n[1]));
    } else if (order.is("mirror")) {
        Mirror* const added = lasting(Mirror{n[1], n[2], n[3], n[4], it->mirrors});
        if (added) it->mirrors = added;
        tuner.reply(added ? kOk : kOutOfMemory);
    } else if (order.is("check")) {
        Check* const added = lasting(Check{n[1], n[2], n[3], n[4], n[5], it->checks});
        if (added) it->checks = added;
        tuner.reply(added ? kOk : kOutOfMemory);
    } else if (order.is("distinct")) {
        const bool has_room = it->pointers.count < kMostPointers;
        if (has_room) it->pointers.each[it->pointers.count++] = {n[1], n[2], n[3]};
        tuner.reply(has_room ? kOk : kOutOfMemory);
    } else if (order.is("reshape")) {
        for (int i = 0; i < 3; ++i) it->grid[i] = n[1 + i], it->block[i] = n[4 + i];
        tuner.reply(kOk);
    } else if (order.is("admits")) {
        tuner.reply(admits(*it, pending.passed) ? kOk : kNotFound);
    } else if (order.is("choose")) {
        Choice choice{{}, it, pending.choices};
        for (int i = 0; i < 7; ++i) choice.shape[i] = n[1 + i];
        pending.choices = lasting(choice);
    } else if (order.is("instead")) {
        if (!pending.replacement && admits(*it, pending.passed)) pending.replacement = it;
    } else if (order.is("fail")) {
        _exit(1);
    } else {
        return false;
    }
    return true;
}
