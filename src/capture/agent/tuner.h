// The agent's end of the socket: see ../process.rs for the protocol. With no tuner there, the agent only passes calls on.
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "driver.h"

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
enum { kNotTried = -2, kGone = -1 };
static int line = kNotTried;
static char unread[1 << 16];
static size_t unread_bytes;

static void hang_up() {
    if (line >= 0) close(line);
    __atomic_store_n(&line, kGone, __ATOMIC_RELAXED);
}

static void connect_to_tuner() {
    const char* const path = getenv("WARPTUNE_AGENT");
    sockaddr_un address{AF_UNIX, {}};
    if (!path || strlen(path) >= sizeof address.sun_path) return hang_up();
    strcpy(address.sun_path, path);
    line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(line, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) hang_up();
}

// While it lasts, our own calls do not spoil a graph that another thread is capturing.
class Relaxed {
public:
    Relaxed() : is_set(DRIVER(cuThreadExchangeStreamCaptureMode, &mode) == kOk) {}

    ~Relaxed() {
        if (is_set) DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
        errno = error;
    }

private:
    int error = errno, mode = kRelaxedCapture;
    const bool is_set;
};

// One thread's turn to talk. It is never held while a call of the program's is in the driver, which may wait for another.
class Turn : Relaxed {
public:
    Turn() {
        pthread_mutex_lock(&turn);
        has_turn = true;
        if (line == kNotTried) connect_to_tuner();
    }

    ~Turn() {
        has_turn = false;
        pthread_mutex_unlock(&turn);
    }

    void send(const void* start, size_t size) const {
        for (auto rest = static_cast<const char*>(start); size > 0 && line >= 0;) {
            const ssize_t sent = ::send(line, rest, size, MSG_NOSIGNAL);
            if (sent >= 0) rest += sent, size -= sent;
            else if (errno != EINTR) hang_up();
        }
    }

    // `name` may have any length.
    __attribute__((format(printf, 3, 4))) void say(const char* name, const char* format, ...) const {
        char text[512];
        va_list numbers;
        va_start(numbers, format);
        const int length = vsnprintf(text, sizeof text, format, numbers);
        va_end(numbers);
        if (name) send(text, length), send(name, strlen(name)), send("\n", 1);
        else text[length] = '\n', send(text, length + 1);
    }

    // The tuner's next line, which holds until the next call. It sends only one at a time.
    char* hear() const {
        for (unread_bytes = 0; line >= 0;) {
            const ssize_t got = recv(line, unread + unread_bytes, sizeof unread - unread_bytes, 0);
            if (got <= 0 && (got == 0 || errno != EINTR)) hang_up();
            if (got > 0 && unread[(unread_bytes += got) - 1] == '\n') return unread[unread_bytes - 1] = 0, unread;
        }
        return nullptr;
    }
};

static bool is_watched() { return !has_turn && __atomic_load_n(&line, __ATOMIC_RELAXED) != kGone; }
