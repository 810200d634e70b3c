// Loaded into every process of a user's build, this turns a call of the real nvcc into a call of `tune`. So it does
// not matter how the build names its compiler, or which launcher it puts before it.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// glibc passes a program's arguments to the constructors of its libraries.
__attribute__((constructor)) static void hand_over(int count, char** arguments) {
    const char* const variable = "WARPTUNE_WRAPPER";
    char* const wrapper = getenv(variable);
    char program[PATH_MAX] = {};
    if (!wrapper || readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
    const char* const name = strrchr(program, '/');
    if (!name || strcmp(name, "/nvcc") != 0) return;

    char** const words = static_cast<char**>(calloc(count + 2, sizeof(char*)));
    if (!words) return;
    words[0] = wrapper;
    words[1] = program;
    for (int i = 1; i < count; ++i) words[i + 1] = arguments[i];
    // The wrapper's own calls of nvcc are meant for nvcc.
    unsetenv(variable);
    execv(wrapper, words);
    // Going on would build untuned code in silence.
    const char message[] = "error: nvcc cannot start tune\n";
    _exit(write(STDERR_FILENO, message, sizeof message - 1) < 0 ? 127 : 126);
}
