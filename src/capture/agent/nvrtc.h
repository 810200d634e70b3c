// A program that compiles with NVRTC gives the driver only a cubin. Its PTX can be had while NVRTC still holds that.
#pragma once

#include "watch.h"

static const char kGetCubin[] = "nvrtcGetCUBIN";

static int get_cubin_with(void* real, Handle program, char* cubin) {
    const int status = call(real, program, cubin);
    Dl_info about;
    void* const library = status == kOk && is_watched() && dladdr(real, &about) ? dlopen(about.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    size_t size = 0, cubin_size = 0;
    if (!library) return status;
    call(real_dlsym()(library, "nvrtcGetCUBINSize"), program, &cubin_size), call(real_dlsym()(library, "nvrtcGetPTXSize"), program, &size);
    char* const ptx = cubin_size > 0 && size > 1 ? static_cast<char*>(malloc(size)) : nullptr;
    if (ptx) show(show(call(real_dlsym()(library, "nvrtcGetPTX"), program, ptx), "input", program, ptx, size), "made", program, cubin, cubin_size);
    free(ptx), dlclose(library);
    return status;
}

// For a program that asks one library for the function. Only the first such library is watched.
static void* asked_get_cubin;
static int get_cubin_as_asked(Handle program, char* cubin) { return get_cubin_with(asked_get_cubin, program, cubin); }

// For one that links to it. Two releases may be loaded, so the caller's own libraries are looked through first.
static void* get_cubin_for(void* caller, void* ours) {
    Dl_info about;
    void* found = nullptr;
    const char* const names[] = {dladdr(caller, &about) ? about.dli_fname : nullptr, nullptr, "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};
    for (const char* name : names) {
        void* const library = name ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
        if (library || !name) found = real_dlsym()(name ? library : RTLD_NEXT, kGetCubin);
        if (library) dlclose(library);
        if (found && found != ours) break;
    }
    dlerror();
    return found == ours ? nullptr : found;
}
