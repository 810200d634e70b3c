// Compiles with NVRTC, in a process that can be killed. Its one argument is the path of the library.
//
// It talks over the socket that is its standard input. It first says `ready MAJOR MINOR`. Each line that it is
// then sent is the path of a request: strings that each end in a zero byte, and start with `o` for an option, `e`
// for a name expression, or `f` for a file's name, whose text is the next string. The first file is the one to
// compile. It writes PATH.log, and PATH.ptx and PATH.cubin if NVRTC made them, and answers with NVRTC's status.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

static void* library;

template <class... Arguments>
static int call(const std::string& name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, ("nvrtc" + name).c_str()));
    if (function) return function(arguments...);
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
}

static void save(void* program, const std::string& product, bool is_text, const std::string& path) {
    size_t size = 0;
    if (call("Get" + product + "Size", program, &size) != 0 || size <= 1) return;
    std::string bytes(size, '\0');
    call("Get" + product, program, bytes.data());
    if (std::ofstream(path, std::ios::binary).write(bytes.data(), size - is_text).flush()) return;
    perror(path.c_str());
    exit(1);
}

static int compile(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    std::vector<std::string> strings;
    for (std::string text; getline(file, text, '\0');) strings.push_back(text);
    std::vector<const char*> options, expressions, names, texts;
    for (size_t i = 0; i < strings.size(); ++i) {
        const char kind = strings[i][0];
        (kind == 'o' ? options : kind == 'e' ? expressions : names).push_back(strings[i].c_str() + 1);
        if (kind == 'f') texts.push_back(strings.at(++i).c_str());
    }

    void* program = nullptr;
    int status = call("CreateProgram", &program, texts.at(0), names[0], int(names.size() - 1), texts.data() + 1, names.data() + 1);
    if (status != 0) return status;
    for (const char* expression : expressions) call("AddNameExpression", program, expression);
    status = call("CompileProgram", program, int(options.size()), options.data());
    save(program, "ProgramLog", true, path + ".log");
    if (status == 0) save(program, "PTX", true, path + ".ptx");
    if (status == 0) save(program, "CUBIN", false, path + ".cubin");
    call("DestroyProgram", &program);
    return status;
}

int main(int count, char** arguments) {
    if (count != 2) return 2;
    library = dlopen(arguments[1], RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    int major = 0, minor = 0;
    call("Version", &major, &minor);
    dprintf(0, "ready %d %d\n", major, minor);
    for (std::string path; getline(std::cin, path);) dprintf(0, "%d\n", compile(path));
}
