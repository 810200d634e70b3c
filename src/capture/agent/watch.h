// What the agent does around a launch or a load. It decides nothing: it reports, and answers the tuner's questions.
#pragma once

#include <fcntl.h>
#include <link.h>

#include "shadow.h"

// A launch is timed between two events, and the host never waits for those while the program runs.
struct Timed {
    u64 number;
    Handle start, stop;
};
enum { kMostTimed = 1 << 14 };
static Timed timed[kMostTimed];
static size_t first_timed, timed_count;

// For the last launches at the end.
static const double kLongestLastWait = 2;

// Reports the launches that have finished. With a `deadline` it waits for the rest, and then gives them up.
static void report_times(const Turn& tuner, double deadline) {
    for (; timed_count > 0; first_timed = (first_timed + 1) % kMostTimed, --timed_count) {
        const Timed& launch = timed[first_timed];
        const int status = wait_for(launch.stop, deadline);
        if (status == kNotReady && deadline == 0 && timed_count < kMostTimed) return;
        float ms = 0;
        if (status == kOk && DRIVER(cuEventElapsedTime, &ms, launch.start, launch.stop) == kOk)
            tuner.say(nullptr, "time %llu %llu", launch.number, static_cast<u64>(ms * 1e6));
        DRIVER(cuEventDestroy_v2, launch.start), DRIVER(cuEventDestroy_v2, launch.stop);
    }
}

// For when the process ends, or a context does, and its events with it.
static void report_last_times() {
    if (is_watched() && __atomic_load_n(&timed_count, __ATOMIC_RELAXED) > 0) report_times(Turn(), now() + kLongestLastWait);
}

// Copies the GPU's memory into a file that is there. A fault of the file's goes in `error`.
static int save(u64 address, u64 size, const char* path, Handle stream, int& error) {
    enum : u64 { kPart = 4 << 20 };
    char* const part = static_cast<char*>(malloc(kPart));
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    int status = kOk;
    if (file < 0 || !part) error = errno;
    for (u64 done = 0; done < size && status == kOk && !error;) {
        const u64 length = size - done < kPart ? size - done : kPart;
        status = DRIVER(cuMemcpyAsync, part, address + done, length, stream) ?: DRIVER(cuStreamSynchronize, stream);
        const ssize_t written = status == kOk ? write(file, part, length) : 0;
        if (written >= 0) done += written;
        else if (errno != EINTR) error = errno;
    }
    if (file >= 0) close(file);
    return free(part), status;
}

// Answers until it is told to go on, and gives the number under which to time the launch, or 0.
static u64 answer(const Turn& tuner, Pending& pending) {
    const Handle function = pending.function, stream = pending.stream;
    Shadow shadow(pending);
    while (char* const question = tuner.hear()) {
        const Order order(question);
        const u64 a = order.n[0], b = order.n[1];
        u64 words[2] = {};
        const auto is = [&](const char* word) { return order.is(word); };
        const auto address = reinterpret_cast<const char*>(a);
        if (is("go")) {
            return a;
        } else if (is("host")) {
            tuner.reply(kOk, address, b);
        } else if (is("text")) {
            tuner.reply(kOk, address, strlen(address));
        } else if (is("wait")) {
            const Handle event = record(stream);
            tuner.reply(event ? wait_for(event, now() + kLongestWait) : kNotFound);
            if (event) DRIVER(cuEventDestroy_v2, event);
        } else if (is("save")) {
            int error = 0;
            tuner.reply(save(a, b, order.name, stream, error), &error, sizeof error);
        } else if (is("pid")) {
            words[0] = getpid();
            tuner.reply(kOk, words, sizeof *words);
        } else if (is("locate")) {
            const int status = DRIVER(cuPointerGetAttribute, &words[0], int{kRangeStart}, a) |
                               DRIVER(cuPointerGetAttribute, &words[1], int{kRangeSize}, a);
            tuner.reply(status, words, sizeof words);
        } else if (is("apart")) {
            Located first, second;
            tuner.reply(locate(a, first) && locate(b, second) && are_apart(first, second) ? kOk : kNotFound);
        } else if (is("variable")) {
            Handle module = nullptr;
            if (a) module = reinterpret_cast<Replacement*>(a)->module;
            else DRIVER(cuFuncGetModule, &module, function);
            tuner.reply(DRIVER(cuModuleGetGlobal_v2, &words[0], &words[1], module, order.name), words, sizeof words);
        } else if (is("attribute")) {
            int value = 0;
            tuner.reply(DRIVER(cuFuncGetAttribute, &value, static_cast<int>(a), function), &value, sizeof value);
        } else if (is("parameter")) {
            tuner.reply(DRIVER(cuFuncGetParamInfo, function, a, &words[0], &words[1]), words, sizeof words);
        } else if (is("cache")) {
            DRIVER(cuCtxGetCacheConfig, &words[0]), DRIVER(cuCtxGetLimit, &words[1], int{kPersistingL2});
            tuner.reply(kOk, words, sizeof words);
        } else if (is("window")) {
            u64 value[8] = {};
            tuner.reply(DRIVER(cuStreamGetAttribute, stream, int{kAccessPolicy}, value), value, sizeof value);
        } else if (is("name")) {
            const char* text = "";
            const int status = DRIVER(cuFuncGetName, &text, function);
            tuner.reply(status, text, strlen(text));
        } else if (is("gpu")) {
            int device = 0;
            char text[256] = {};
            DRIVER(cuCtxGetDevice, &device);
            const int status = DRIVER(cuDeviceGetName, text, int{sizeof text - 1}, device);
            tuner.reply(status, text, strlen(text));
        } else if (is("elsewhere")) {
            int device = 0, owner = 0;
            const int status = DRIVER(cuCtxGetDevice, &device) | DRIVER(cuPointerGetAttribute, &owner, int{kOwner}, a);
            tuner.reply(status == kOk && owner != device ? kOk : kNotFound);
        } else if (!obey_for_replacement(tuner, pending, order) && !shadow.obey(tuner, order)) {
            tuner.reply(kNotFound);
        }
    }
    return 0;
}

static void answer(const Turn& tuner) {
    Pending nothing{};
    answer(tuner, nothing);
}

// Whether kernels have been launched, or added to a graph, in more than one context.
static bool has_several_contexts;

static void note_context() {
    static Handle first;
    Handle context = nullptr, earlier = nullptr;
    DRIVER(cuCtxGetCurrent, &context);
    if (context && !__atomic_compare_exchange_n(&first, &earlier, context, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED) && earlier != context)
        __atomic_store_n(&has_several_contexts, true, __ATOMIC_RELAXED);
}

enum Way { kPlain, kTogether, kInGraph };

// `handle` is a function or a library's kernel, and `launch` takes whatever it is at the time. A graph has none.
template <class Launch>
static int watch_launch(Handle& handle, const Config& config, Handle stream, Way way, void** arguments, void** extra, Launch launch) {
    note_context();
    Timed times{};
    struct How { Handle& handle; Launch& launch; } how{handle, launch};
    const auto make = [](void* how, Handle handle) { return static_cast<How*>(how)->handle = handle, static_cast<How*>(how)->launch(); };
    Pending pending{handle, nullptr, stream, make, &how, nullptr, nullptr, false, {arguments, extra, way == kTogether || config.attribute_count}};
    if (!is_capturing(stream)) {
        const Turn tuner;
        pending.function = function_of(handle);
        report_times(tuner, 0);
        tuner.say(nullptr, "launch %llu %llu %u %u %u %u %u %u %u %llu %llu %llu %u %d", u64(handle), context_id(), config.grid[0],
                  config.grid[1], config.grid[2], config.block[0], config.block[1], config.block[2], config.shared, u64(arguments),
                  u64(extra), u64(config.attributes), config.attribute_count, way);
        times.number = answer(tuner, pending);
        handle = pending.handle;
        // By now the runtime has asked for its own call at the end, so this one comes before it.
        static bool has_asked;
        if (!has_asked) has_asked = atexit(report_last_times) == 0;
        if (times.number) times.start = record(stream);
    }
    const int status = pending.is_made ? kOk : when_free([&] { return launch_instead(pending.replacement, handle, config, stream, pending.passed, launch); });
    if (!times.start) return status;
    const Turn tuner;
    if (status == kOk) times.stop = record(stream);
    if (timed_count == kMostTimed) report_times(tuner, 0);
    if (times.stop) timed[(first_timed + timed_count++) % kMostTimed] = times;
    else DRIVER(cuEventDestroy_v2, times.start);
    return status;
}

// Whether an image stays as it is: it is the runtime's, or a fatbin in a part of a library that cannot be written.
static bool is_lasting(const void* image) {
    const auto is_in = [](dl_phdr_info* library, size_t, void* image) -> int {
        for (const auto* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; ++part) {
            if (part->p_type == PT_LOAD && !(part->p_flags & PF_W) && u64(image) - library->dlpi_addr - part->p_vaddr < part->p_memsz) return 1;
        }
        return 0;
    };
    return !memcmp(image, "\xb1" "CbF", 4) || (!memcmp(image, "P\xedU\xba", 4) && dl_iterate_phdr(is_in, const_cast<void*>(image)));
}

// Any other image has to be read now, since the program may then free it.
static int on_load(int status, const Handle* module, const void* image, const char* path) {
    if (status != kOk || !has_tuner()) return status;
    if (!path && is_lasting(image)) return Turn().say(nullptr, "lasting %llu %llu", u64(*module), u64(image)), status;
    const Turn tuner;
    if (path) {
        char* const whole = realpath(path, nullptr);
        tuner.say(whole ? whole : path, "file %llu ", u64(*module));
        free(whole);
    } else {
        tuner.say(nullptr, "image %llu %llu", u64(*module), u64(image));
    }
    return answer(tuner), status;
}

static void on_unload(Handle module) {
    if (!has_tuner()) return;
    const Turn tuner;
    tuner.say(nullptr, "unload %llu", u64(module)), __atomic_add_fetch(&unloads, 1, __ATOMIC_RELEASE);
}

// Shows what a compiler or a linker was given or has made, by a verb, its handle, and where that is.
static int show(int status, const char* verb, Handle maker, const void* start, size_t size) {
    if (status != kOk || !is_watched()) return status;
    const Turn tuner;
    tuner.say(nullptr, "%s %llu %llu %zu", verb, u64(maker), u64(start), size);
    return answer(tuner), status;
}

// Tells of a call that has succeeded, by a verb, two numbers, and perhaps a name.
static int tell(int status, const char* verb, u64 first, u64 second, const char* name = nullptr) {
    if (status == kOk && is_watched()) Turn().say(name, "%s %llu %llu ", verb, first, second);
    return status;
}
