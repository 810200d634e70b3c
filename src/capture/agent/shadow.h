// Running a winner and the original at one of the program's launches, while the rest of the program is held.
#pragma once

#include "replacement.h"

class Shadow {
public:
    explicit Shadow(Pending& pending) : pending(pending) {}

    ~Shadow() {
        forget_events();
        if (is_holding) pthread_rwlock_unlock(&gate);
    }

    // Says whether the order is one of these. Those that queue work give no answer, and their failure is the next one's.
    bool obey(const Turn& tuner, const Order& order) {
        const u64* const n = order.n;
        Replacement* const it = reinterpret_cast<Replacement*>(n[0]);
        if (order.is("copy")) {
            failure = failure ?: DRIVER(cuMemcpyAsync, n[0], n[1], n[2], pending.stream);
        } else if (order.is("clear")) {
            failure = failure ?: DRIVER(cuMemsetD8Async, n[0], 0, n[1], pending.stream);
        } else if (order.is("helper")) {
            failure = failure ?: run_helper(*it, order.name, 1024, 256, n + 1);
        } else if (order.is("run")) {
            failure = failure ?: run(it, *reinterpret_cast<Replacement*>(n[1]));
        } else if (order.is("release")) {
            DRIVER(cuMemFree_v2, n[0]);
        } else if (order.is("made")) {
            pending.is_made = true;
        } else if (order.is("hold")) {
            const int why_not = hold(n[0] / 1e3);
            tuner.reply(kOk, &why_not, sizeof why_not);
        } else if (order.is("allocate")) {
            u64 address = 0;
            tuner.reply(DRIVER(cuMemAlloc_v2, &address, n[0]), &address, sizeof address);
        } else if (order.is("finish")) {
            finish(tuner, n[0] / 1e3);
        } else if (order.is("read")) {
            void* const bytes = malloc(n[1]);
            tuner.reply(bytes ? DRIVER(cuMemcpyAsync, bytes, n[0], n[1], pending.stream) ?: DRIVER(cuStreamSynchronize, pending.stream) : kOutOfMemory, bytes, n[1]);
            free(bytes);
        } else if (order.is("occupancy")) {
            // The registers, the blocks that fit on an SM, and the threads that an SM can hold.
            int figures[3] = {}, device = 0;
            const int threads_per_sm = 39;
            const Handle function = it ? it->function : pending.function;
            const int status = DRIVER(cuFuncGetAttribute, &figures[0], int{kRegisters}, function) ?: DRIVER(cuCtxGetDevice, &device) ?:
                DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &figures[1], function, int(n[1]), n[2]) ?:
                DRIVER(cuDeviceGetAttribute, &figures[2], threads_per_sm, device);
            tuner.reply(status, figures, sizeof figures);
        } else {
            return false;
        }
        return true;
    }

private:
    // Ten pairs, and an untimed run at each change of code.
    enum { kMostRuns = 32 };
    Pending& pending;
    bool is_holding = false;
    int failure = kOk;
    // For each run: before its variables are mirrored, before its launch, and after.
    Handle events[kMostRuns][3];
    size_t runs = 0;

    // Gives 0 once the device is idle, 1 if a stream is capturing, and 2 if it is still busy after so many seconds.
    int hold(double seconds) {
        const double deadline = now() + seconds;
        timespec until;
        clock_gettime(CLOCK_REALTIME, &until), until.tv_sec += seconds + 1;
        if (!(is_holding = pthread_rwlock_timedwrlock(&gate, &until) == 0)) return 2;
        return __atomic_load_n(&captures, __ATOMIC_RELAXED) > 0 ? 1 : wait_for_device(deadline) == kOk ? 0 : 2;
    }

    int run_helper(const Replacement& helpers, const char* name, unsigned blocks, unsigned threads, const u64* words) const {
        Handle function = nullptr;
        const u64* arguments[8];
        for (int i = 0; i < 8; ++i) arguments[i] = words + i;
        const Config config{{blocks, 1, 1}, {threads, 1, 1}, 0, pending.stream, nullptr, 0};
        return DRIVER(cuModuleGetFunction, &function, helpers.module, name) ?: DRIVER(cuLaunchKernelEx, &config, function, arguments, Handle{});
    }

    // The GPU spins while the launch is queued, so that the events time the GPU alone.
    int run(Replacement* it, const Replacement& helpers) {
        if (runs == kMostRuns || (it && !keep_attributes(*it))) return kNotFound;
        Handle* const marks = events[runs++];
        const u64 cycles[8] = {200000};
        int status = run_helper(helpers, "spin", 1, 1, cycles);
        marks[0] = record(pending.stream);
        if (it) status = status ?: mirror(*it, pending.stream);
        marks[1] = record(pending.stream);
        status = status ?: it && it->grid[0] ? launch_reshaped(*it, pending.stream, pending.passed) : pending.make(pending.how, it ? it->function : pending.handle);
        marks[2] = record(pending.stream);
        return it ? status ?: mirror(*it, pending.stream, true) : status;
    }

    // Answers with what the queued work came to, and then the nanoseconds of each run's mirrors and of its launch.
    void finish(const Turn& tuner, double seconds) {
        u64 words[1 + 2 * kMostRuns] = {};
        const Handle end = record(pending.stream);
        // Only a fault that has spoilt the context leaves no event.
        const int fault = 719, status = end ? wait_for(end, now() + seconds) : fault;
        words[0] = status ?: failure;
        for (size_t i = 0; i < 2 * runs && !words[0]; ++i) {
            float ms = 0;
            words[0] = DRIVER(cuEventElapsedTime, &ms, events[i / 2][i % 2], events[i / 2][i % 2 + 1]);
            words[1 + i] = ms * 1e6;
        }
        tuner.reply(kOk, words, sizeof *words * (1 + 2 * runs));
        if (end) DRIVER(cuEventDestroy_v2, end);
        forget_events(), failure = kOk;
    }

    void forget_events() {
        for (size_t i = 0; i < 3 * runs; ++i) {
            if (events[i / 3][i % 3]) DRIVER(cuEventDestroy_v2, events[i / 3][i % 3]);
        }
        runs = 0;
    }
};
