// The kernels that warptune runs beside a program's own. Every argument is eight bytes wide.

#include <cfloat>

using u64 = unsigned long long;

#define EACH(index, count) \
    for (u64 index = blockIdx.x * u64{blockDim.x} + threadIdx.x; index < (count); index += gridDim.x * u64{blockDim.x})

// Integers that share a buffer with floats look like subnormals or NaNs, so those must be equal.
template <class Float>
__device__ bool is_near(Float actual, Float expected, double rtol, double atol) {
    const double least = sizeof(Float) == 4 ? FLT_MIN : DBL_MIN;
    const double a = actual, e = expected;
    return (a == 0 || fabs(a) >= least) && (e == 0 || fabs(e) >= least) && fabs(a) <= DBL_MAX && fabs(e) <= DBL_MAX &&
           fabs(a - e) <= atol + rtol * fabs(e);
}

template <class Word, class Float>
__device__ void scan(const void* actual, const void* expected, u64 size, u64* found, double rtol, double atol) {
    u64 start = 0, end = 0;
    EACH(i, size / sizeof(Word)) {
        if (static_cast<const Word*>(actual)[i] == static_cast<const Word*>(expected)[i]) continue;
        if (rtol >= 0 && is_near(static_cast<const Float*>(actual)[i], static_cast<const Float*>(expected)[i], rtol, atol)) continue;
        if (end == 0) start = i;
        end = i + 1;
    }
    if (end == 0) return;
    atomicMax(found, size - start * sizeof(Word));
    atomicMax(found + 1, end * sizeof(Word));
}

// Leaves in `found`, which starts as zeros, how far the first difference is from the end of the buffer,
// and where the last one ends. A negative `rtol` compares bit for bit.
extern "C" __global__ void compare(const void* actual, const void* expected, u64 size, u64* found, u64 width, double rtol, double atol) {
    if (width == 8) scan<u64, double>(actual, expected, size, found, rtol, atol);
    if (width == 4) scan<unsigned, float>(actual, expected, size, found, rtol, atol);
    if (width == 1) scan<unsigned char, float>(actual, expected, size, found, -1, 0);
}

// Fills `out` with `rest`, but with the complement of `answer` wherever `seen` holds the answer.
extern "C" __global__ void poison(char* out, const char* seen, const char* answer, const char* rest, u64 size) {
    EACH(i, size) out[i] = seen[i] == answer[i] ? ~answer[i] : rest[i];
}

// Keeps the stream busy while the host queues a launch, so that events around it time the kernel alone.
extern "C" __global__ void spin(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {
    }
}
