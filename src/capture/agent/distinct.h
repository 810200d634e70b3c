// Telling whether a launch's pointers are in distinct allocations.
#pragma once

#include "tuner.h"

enum { kMostPointers = 8 };

// Some of a kernel's arguments.
struct Pointers {
    struct {
        u64 position, offset, is_written;
    } each[kMostPointers];
    int count;
};

// A pointer, and the allocation that it is in.
struct Located {
    u64 pointer, start, size;
};

// Only memory from cuMemAlloc can be shared in the legacy way. Any other kind may be mapped at two addresses, or be part of one array with its neighbour.
static bool locate(u64 pointer, Located& it) {
    u64 is_plain = 0;
    int names[] = {kRangeStart, kRangeSize, kLegacyIpcCapable};
    void* values[] = {&it.start, &it.size, &is_plain};
    it = {pointer, 0, 0};
    return DRIVER(cuPointerGetAttributes, 3u, names, values, pointer) == kOk && is_plain && pointer - it.start < it.size;
}

// A pointer to the start of one allocation may be meant as the end of the one before it.
static bool are_apart(const Located& a, const Located& b) { return a.pointer - b.start > b.size && b.pointer - a.start > a.size; }

static bool are_distinct(const Pointers& pointers, void** arguments) {
    Located all[kMostPointers];
    for (int i = 0; i < pointers.count; ++i) {
        u64 pointer;
        memcpy(&pointer, static_cast<const char*>(arguments[pointers.each[i].position]) + pointers.each[i].offset, sizeof pointer);
        if (!locate(pointer, all[i])) return false;
        for (int j = 0; j < i; ++j)
            if (pointers.each[i].is_written != pointers.each[j].is_written && !are_apart(all[i], all[j])) return false;
    }
    return true;
}
