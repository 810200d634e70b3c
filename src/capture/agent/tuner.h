// The agent's end of the socket: see ../process.rs for the protocol. With no tuner there, the agent only passes calls on.
#pragma once

#include <errno.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
enum { kNotTried = -2, kGone = -1 };
static int line = kNotTried;
static char unread[1 << 16];
static size_t unread_start, unread_end;

// What the tuner wants, as its first line says. To swap is to launch winners and tell nothing, and to count is to tell of those.
enum Mode { kUnknown, kWatching, kSwapping, kCounting };
static int mode;

static void hang_up() {
    if (line >= 0) close(line);
    __atomic_store_n(&line, kGone, __ATOMIC_RELAXED);
}

// With no tuner above it, a process that is to have winners starts its own. That leaves it no child to wait for.
static int start_tuner() {
    const char* const words[] = {getenv("WARPTUNE_PROGRAM") ?: "tune", "exec", "--for-agent", nullptr};
    int ends[2];
    pid_t child;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return kGone;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions), posix_spawn_file_actions_adddup2(&actions, ends[1], 0);
    const int error = posix_spawnp(&child, words[0], &actions, nullptr, const_cast<char**>(words), environ);
    posix_spawn_file_actions_destroy(&actions), close(ends[1]);
    if (error) dprintf(2, "warptune: no winner is applied, since %s cannot be run: %s\n", words[0], strerror(error));
    else waitpid(child, nullptr, 0);
    return ends[0];
}

static int connect_to_tuner() {
    const char* const path = getenv("WARPTUNE_AGENT");
    sockaddr_un address{AF_UNIX, {}};
    if (!path) return getenv("WARPTUNE_WINNERS") ? start_tuner() : kGone;
    if (strlen(path) >= sizeof address.sun_path) return kGone;
    strcpy(address.sun_path, path);
    const int end = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return connect(end, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 ? end : (close(end), kGone);
}

// A line of the tuner's: a verb, whole numbers, and perhaps a name.
struct Order {
    explicit Order(char* text) : verb(text), name(text + strcspn(text, " ")) {
        if (*name) *name++ = 0;
        for (u64& number : n) {
            if (*name >= '0' && *name <= '9') number = strtoull(name, &name, 10), name += *name == ' ';
        }
    }

    bool is(const char* word) const { return strcmp(verb, word) == 0; }

    const char* const verb;
    char* name;
    u64 n[9] = {};
};

// While it lasts, our own calls do not spoil a graph that another thread is capturing.
class Relaxed {
public:
    Relaxed() : is_set(DRIVER(cuThreadExchangeStreamCaptureMode, &other) == kOk) {}

    ~Relaxed() {
        if (is_set) DRIVER(cuThreadExchangeStreamCaptureMode, &other);
        errno = error;
    }

private:
    int error = errno, other = kRelaxedCapture;
    const bool is_set;
};

// One thread's turn to talk. It is never held while a call of the program's is in the driver, which may wait for another.
class Turn : Relaxed {
public:
    Turn() {
        pthread_mutex_lock(&turn);
        has_turn = true;
        if (line != kNotTried) return;
        unread_start = unread_end = 0;
        __atomic_store_n(&line, connect_to_tuner(), __ATOMIC_RELAXED);
        if (const char* const first = hear()) obey_first(first);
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

    void reply(int status, const void* bytes = nullptr, size_t size = 0) const {
        say(nullptr, "answer %d %zu", status, status == kOk ? size : 0);
        if (status == kOk) send(bytes, size);
    }

    // The tuner's next line, which holds until the next call.
    char* hear() const {
        while (line >= 0) {
            char* const start = unread + unread_start;
            if (char* const end = static_cast<char*>(memchr(start, '\n', unread_end - unread_start)))
                return *end = 0, unread_start = end + 1 - unread, start;
            memmove(unread, start, unread_end -= unread_start), unread_start = 0;
            unread_end += receive(unread + unread_end, sizeof unread - unread_end);
        }
        return nullptr;
    }

    // Bytes that the tuner has been asked to send, when nothing else is unread.
    bool take(char* start, size_t size) const {
        for (size_t done = 0; done < size && line >= 0;) done += receive(start + done, size - done);
        return line >= 0;
    }

private:
    static size_t receive(char* start, size_t room) {
        const ssize_t got = recv(line, start, room, 0);
        if (got <= 0 && (got == 0 || errno != EINTR)) hang_up();
        return got > 0 ? got : 0;
    }

    static void obey_first(const char* first) {
        if (strcmp(first, "fail") == 0) _exit(1);
        __atomic_store_n(&mode, strcmp(first, "watch") == 0 ? kWatching : strcmp(first, "swap") == 0 ? kSwapping : kCounting, __ATOMIC_RELEASE);
    }
};

static bool has_tuner() {
    if (has_turn) return false;
    if (__atomic_load_n(&mode, __ATOMIC_ACQUIRE) == kUnknown && __atomic_load_n(&line, __ATOMIC_RELAXED) != kGone) Turn();
    return __atomic_load_n(&line, __ATOMIC_RELAXED) >= 0;
}

static bool is_watched() { return has_tuner() && mode == kWatching; }

static bool is_swapping() { return has_tuner() && mode != kWatching; }
