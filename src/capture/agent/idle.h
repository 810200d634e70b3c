// Holding the program's calls, and waiting for the device to be idle.
#pragma once

#include "tuner.h"

// In seconds, for the work that comes before a launch.
static const double kLongestWait = 10;

// Each call that gives the GPU work reads this while it is in the driver, and a check of a launch writes it.
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
// How many streams are capturing a graph. To wait for the device then would spoil those.
static int captures;

template <class Call>
static int when_free(Call call) {
    if (!is_watched()) return call();
    pthread_rwlock_rdlock(&gate);
    const int status = call();
    return pthread_rwlock_unlock(&gate), status;
}

// It is counted first, and during a turn, so that none begins while the device is waited for.
template <class Call>
static int on_begin_capture(Call call) {
    if (has_tuner()) Turn(), __atomic_add_fetch(&captures, 1, __ATOMIC_RELAXED);
    else return call();
    const int status = call();
    return __atomic_sub_fetch(&captures, status != kOk, __ATOMIC_RELAXED), status;
}

// One that has been spoilt ends all the same.
static int on_end_capture(int status) {
    const int spoilt = 901, unjoined = 904;
    return __atomic_sub_fetch(&captures, status == kOk || status == spoilt || status == unjoined, __ATOMIC_RELAXED), status;
}

// The driver's wait for the device has no limit, so another thread makes it.
static int wait_for_device(double deadline) {
    static int status;
    Handle context = nullptr;
    pthread_t thread;
    // The last may be waiting still.
    if (__atomic_load_n(&status, __ATOMIC_ACQUIRE) == kNotReady || DRIVER(cuCtxGetCurrent, &context) != kOk) return kNotReady;
    status = kNotReady;
    const auto wait = [](void* context) -> void* {
        has_turn = true;
        return __atomic_store_n(&status, DRIVER(cuCtxSetCurrent, context) ?: call(own_calls.cuCtxSynchronize), __ATOMIC_RELEASE), nullptr;
    };
    if (pthread_create(&thread, nullptr, wait, context) != 0) return status = kOutOfMemory;
    pthread_detach(thread);
    while (__atomic_load_n(&status, __ATOMIC_ACQUIRE) == kNotReady && now() < deadline) usleep(20);
    return __atomic_load_n(&status, __ATOMIC_ACQUIRE);
}
