// A program that compiles with NVRTC may give the driver only a cubin. The source and the PTX are seen on their way.
#pragma once

#include "watch.h"

// Calls another function of the library that `real` is in.
template <class... Arguments>
static int call_beside(void* real, const char* name, Arguments... arguments) {
    Dl_info about;
    void* const library = dladdr(real, &about) ? dlopen(about.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    const int status = call(library ? real_dlsym()(library, name) : nullptr, arguments...);
    if (library) dlclose(library);
    return dlerror(), status;
}

static void show_text(const char* verb, Handle program, const char* text) { show(kOk, verb, program, text ? text : "", 0); }

static int on_create(int status, const Handle* program, const char* text, const char* name, int count, const char* const* headers,
                     const char* const* names) {
    if (status != kOk) return status;
    show_text("program", *program, name), show_text("text", *program, text);
    for (int i = 0; i < count; ++i) show_text("header", *program, names[i]), show_text("text", *program, headers[i]);
    return status;
}

static int on_compile(int status, void* real, Handle program, int count, const char* const* options) {
    size_t ptx_size = 0, cubin_size = 0;
    if (status != kOk || !is_watched()) return status;
    for (int i = 0; i < count; ++i) show_text("option", program, options[i]);
    call_beside(real, "nvrtcGetPTXSize", program, &ptx_size), call_beside(real, "nvrtcGetCUBINSize", program, &cubin_size);
    char* const ptx = ptx_size > 1 ? static_cast<char*>(malloc(ptx_size + cubin_size)) : nullptr;
    if (ptx && show(call_beside(real, "nvrtcGetPTX", program, ptx), "input", program, ptx, ptx_size) == kOk) {
        char* const cubin = ptx + ptx_size;
        const bool has_cubin = cubin_size > 0 && call_beside(real, "nvrtcGetCUBIN", program, cubin) == kOk;
        show(kOk, "made", program, has_cubin ? cubin : ptx, 0);
    }
    return free(ptx), status;
}

// For a program that links to it. Two releases may be loaded, so the caller's own libraries are looked through first.
static void* in_nvrtc(const char* symbol, void* caller, void* ours) {
    Dl_info about;
    void* found = nullptr;
    const char* const names[] = {dladdr(caller, &about) ? about.dli_fname : nullptr, nullptr, "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};
    for (const char* name : names) {
        void* const library = name ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
        if (library || !name) found = real_dlsym()(name ? library : RTLD_NEXT, symbol);
        if (library) dlclose(library);
        if (found && found != ours) break;
    }
    dlerror();
    return found == ours ? nullptr : found;
}
