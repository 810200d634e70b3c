// What the agent does around a launch or a load. It decides nothing: it reports, and answers the tuner's questions.
#pragma once

#include <fcntl.h>
#include <time.h>

#include "tuner.h"

// A launch is timed between two events, and the host never waits for those while the program runs.
struct Timed {
    u64 number;
    Handle start, stop;
};
enum { kMostTimed = 1 << 14 };
static Timed timed[kMostTimed];
static size_t first_timed, timed_count;

// For the stream to get as far as a launch that is to be saved, and for the last launches at the end.
static const double kLongestWait = 10, kLongestLastWait = 2;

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

static Handle record(Handle stream) {
    Handle event = nullptr;
    if (DRIVER(cuEventCreate, &event, 0u) != kOk) return nullptr;
    if (DRIVER(cuEventRecord, event, stream) == kOk) return event;
    return DRIVER(cuEventDestroy_v2, event), nullptr;
}

static void reply(const Turn& tuner, int status, const void* bytes, size_t size) {
    tuner.say(nullptr, "answer %d %zu", status, status == kOk ? size : 0);
    if (status == kOk) tuner.send(bytes, size);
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
static u64 answer(const Turn& tuner, Handle function, Handle stream) {
    while (char* const question = tuner.hear()) {
        char verb[16] = {};
        u64 a = 0, b = 0, words[2] = {};
        int name = 0;
        sscanf(question, "%15s %llu %llu %n", verb, &a, &b, &name);
        const auto is = [&](const char* word) { return strcmp(verb, word) == 0; };
        const auto address = reinterpret_cast<const char*>(a);
        if (is("go")) {
            return a;
        } else if (is("host")) {
            reply(tuner, kOk, address, b);
        } else if (is("text")) {
            reply(tuner, kOk, address, strlen(address));
        } else if (is("wait")) {
            const Handle event = record(stream);
            reply(tuner, event ? wait_for(event, now() + kLongestWait) : kNotFound, nullptr, 0);
            if (event) DRIVER(cuEventDestroy_v2, event);
        } else if (is("save")) {
            int error = 0;
            reply(tuner, save(a, b, question + name, stream, error), &error, sizeof error);
        } else if (is("pid")) {
            words[0] = getpid();
            reply(tuner, kOk, words, sizeof *words);
        } else if (is("locate")) {
            const int status = DRIVER(cuPointerGetAttribute, &words[0], int{kRangeStart}, a) |
                               DRIVER(cuPointerGetAttribute, &words[1], int{kRangeSize}, a);
            reply(tuner, status, words, sizeof words);
        } else if (is("variable")) {
            Handle module = nullptr;
            DRIVER(cuFuncGetModule, &module, function);
            reply(tuner, DRIVER(cuModuleGetGlobal_v2, &words[0], &words[1], module, question + name), words, sizeof words);
        } else if (is("attribute")) {
            int value = 0;
            reply(tuner, DRIVER(cuFuncGetAttribute, &value, static_cast<int>(a), function), &value, sizeof value);
        } else if (is("parameter")) {
            reply(tuner, DRIVER(cuFuncGetParamInfo, function, a, &words[0], &words[1]), words, sizeof words);
        } else if (is("cache")) {
            DRIVER(cuCtxGetCacheConfig, &words[0]), DRIVER(cuCtxGetLimit, &words[1], int{kPersistingL2});
            reply(tuner, kOk, words, sizeof words);
        } else if (is("window")) {
            u64 value[8] = {};
            reply(tuner, DRIVER(cuStreamGetAttribute, stream, int{kAccessPolicy}, value), value, sizeof value);
        } else if (is("name")) {
            const char* text = "";
            const int status = DRIVER(cuFuncGetName, &text, function);
            reply(tuner, status, text, strlen(text));
        } else if (is("gpu")) {
            int device = 0;
            char text[256] = {};
            DRIVER(cuCtxGetDevice, &device);
            const int status = DRIVER(cuDeviceGetName, text, int{sizeof text - 1}, device);
            reply(tuner, status, text, strlen(text));
        } else if (is("elsewhere")) {
            int device = 0, owner = 0;
            const int status = DRIVER(cuCtxGetDevice, &device) | DRIVER(cuPointerGetAttribute, &owner, int{kOwner}, a);
            reply(tuner, status == kOk && owner != device ? kOk : kNotFound, nullptr, 0);
        } else {
            reply(tuner, kNotFound, nullptr, 0);
        }
    }
    return 0;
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

// The question fails for the default stream while another is capturing, and then so would an event.
static bool is_capturing(Handle stream) {
    int status = 0;
    return DRIVER(cuStreamIsCapturing, stream, &status) != kOk || status;
}

// `handle` is a function or a library's kernel. A graph has none.
template <class Launch>
static int on_launch(Handle handle, Config config, bool is_per_thread, bool is_cooperative, void** arguments, void** extra, Launch launch) {
    if (!is_watched()) return launch();
    const Handle stream = config.stream || !is_per_thread ? config.stream : kPerThreadStream;
    note_context();
    Timed times{};
    if (!is_capturing(stream)) {
        const Turn tuner;
        // The runtime launches a library's kernel. Asking for its function also loads that, which must not be timed.
        Handle function = handle;
        if (handle && DRIVER(cuKernelGetFunction, &function, handle) != kOk) function = handle;
        report_times(tuner, 0);
        tuner.say(nullptr, "launch %llu %u %u %u %u %u %u %u %llu %llu %llu %u %d", u64(handle), config.grid[0], config.grid[1],
                  config.grid[2], config.block[0], config.block[1], config.block[2], config.shared, u64(arguments), u64(extra),
                  u64(config.attributes), config.attribute_count, is_cooperative);
        times.number = answer(tuner, function, stream);
        // By now the runtime has asked for its own call at the end, so this one comes before it.
        static bool has_asked;
        if (!has_asked) has_asked = atexit(report_last_times) == 0;
        if (times.number) times.start = record(stream);
    }
    const int status = launch();
    if (!times.start) return status;
    const Turn tuner;
    if (status == kOk) times.stop = record(stream);
    if (timed_count == kMostTimed) report_times(tuner, 0);
    if (times.stop) timed[(first_timed + timed_count++) % kMostTimed] = times;
    else DRIVER(cuEventDestroy_v2, times.start);
    return status;
}

// The image has to be read now, since the program may then free it.
static int on_load(int status, const Handle* module, const void* image, const char* path) {
    if (status != kOk || !is_watched()) return status;
    const Turn tuner;
    if (path) {
        char* const whole = realpath(path, nullptr);
        tuner.say(whole ? whole : path, "file %llu ", u64(*module));
        free(whole);
    } else {
        tuner.say(nullptr, "image %llu %llu", u64(*module), u64(image));
    }
    return answer(tuner, nullptr, nullptr), status;
}

// Shows what a compiler or a linker was given or has made, by a verb, its handle, and where that is.
static int show(int status, const char* verb, Handle maker, const void* start, size_t size) {
    if (status != kOk || !is_watched()) return status;
    const Turn tuner;
    tuner.say(nullptr, "%s %llu %llu %zu", verb, u64(maker), u64(start), size);
    return answer(tuner, nullptr, nullptr), status;
}

// Tells of a call that has succeeded, by a verb, two numbers, and perhaps a name.
static int tell(int status, const char* verb, u64 first, u64 second, const char* name = nullptr) {
    if (status == kOk && is_watched()) Turn().say(name, "%s %llu %llu ", verb, first, second);
    return status;
}
