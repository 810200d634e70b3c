// The kernels that warptune runs beside a program's own. Every argument is eight bytes wide.
//
// An element has a `width` in bytes. Where it is known to be a float, `fraction` is the bits of its fraction, else 0.

using u64 = unsigned long long;

#define EACH(index, count) \
    for (u64 index = blockIdx.x * u64{blockDim.x} + threadIdx.x; index < (count); index += gridDim.x * u64{blockDim.x})

// A 16-bit float.
__device__ inline double widen(unsigned bits, int fraction) {
    const int top = (1 << (15 - fraction)) - 1, exponent = bits >> fraction & top, rest = bits & ((1 << fraction) - 1);
    if (exponent == top && rest) return __longlong_as_double(-1);
    const int power = exponent == top ? 2000 : (exponent ? exponent : 1) - top / 2 - fraction;
    return ldexp(double(exponent ? rest + (1 << fraction) : rest), power) * (bits >> 15 ? -1 : 1);
}

// The other way, rounding towards zero.
__device__ inline unsigned narrow(double value, int fraction) {
    const int bias = (1 << (14 - fraction)) - 1;
    int exponent;
    frexp(value, &exponent);
    exponent = value == 0 || exponent + bias < 2 ? 1 : exponent + bias - 1;
    return (value < 0) << 15 | (((exponent - 1) << fraction) + unsigned(ldexp(fabs(value), fraction + bias - exponent)));
}

__device__ inline double value_of(const unsigned char*, int) { return 0; }
__device__ inline double value_of(const unsigned short* word, int fraction) { return widen(*word, fraction); }
__device__ inline double value_of(const unsigned* word, int) { return __uint_as_float(*word); }
__device__ inline double value_of(const u64* word, int) { return __longlong_as_double(*word); }

template <class Word>
__device__ void scan(const void* actual, const void* expected, u64 size, u64* found, double rtol, double atol, int fraction) {
    // Integers that share a buffer with floats look like subnormals or NaNs, so those must be equal.
    const double least = fraction ? 0 : sizeof(Word) == 4 ? 0x1p-126 : 0x1p-1022, most = 0x1.fffffffffffffp1023;
    u64 start = 0, end = 0;
    EACH(i, size / sizeof(Word)) {
        const Word *ours = static_cast<const Word*>(actual) + i, *theirs = static_cast<const Word*>(expected) + i;
        if (*ours == *theirs) continue;
        if (rtol >= 0) {
            const double a = value_of(ours, fraction), e = value_of(theirs, fraction);
            const bool are_floats = (a == 0 || fabs(a) >= least) && (e == 0 || fabs(e) >= least) && fabs(a) <= most && fabs(e) <= most;
            if ((are_floats && fabs(a - e) <= atol + rtol * fabs(e)) || (fraction && a != a && e != e)) continue;
        }
        if (end == 0) start = i;
        end = i + 1;
    }
    if (end == 0) return;
    atomicMax(found, size - start * sizeof(Word));
    atomicMax(found + 1, end * sizeof(Word));
}

// Leaves in `found`, which starts as zeros, how far the first difference is from the end of the buffer,
// and where the last one ends. A negative `rtol` compares bit for bit.
extern "C" __global__ void compare(const void* actual, const void* expected, u64 size, u64* found, u64 width, double rtol, double atol, u64 fraction) {
    if (width == 8) scan<u64>(actual, expected, size, found, rtol, atol, fraction);
    if (width == 4) scan<unsigned>(actual, expected, size, found, rtol, atol, fraction);
    if (width == 2) scan<unsigned short>(actual, expected, size, found, rtol, atol, fraction);
    if (width == 1) scan<unsigned char>(actual, expected, size, found, -1, 0, 0);
}

// Fills `out` with `rest`, but with the complement of `answer` wherever `seen` holds the answer.
extern "C" __global__ void poison(char* out, const char* seen, const char* answer, const char* rest, u64 size) {
    EACH(i, size) out[i] = seen[i] == answer[i] ? ~answer[i] : rest[i];
}

// Spreads values evenly from `low` to `high`, which are integers, or for floats, the bits of doubles.
extern "C" __global__ void fill_evenly(void* out, u64 count, u64 width, u64 fraction, u64 low, u64 high, u64 seed) {
    EACH(i, count) {
        // SplitMix64.
        u64 bits = ((seed << 48) + i + 1) * 0x9e3779b97f4a7c15;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
        bits ^= bits >> 31;
        if (fraction) {
            const double share = (bits >> 11) * 0x1p-53, value = value_of(&low, 0) * (1 - share) + value_of(&high, 0) * share;
            if (width == 8) static_cast<double*>(out)[i] = value;
            if (width == 4) static_cast<float*>(out)[i] = value;
            if (width != 2) continue;
            bits = narrow(value, fraction);
        } else if (high - low + 1 != 0) {
            bits = low + bits % (high - low + 1);
        }
        if (width == 8) static_cast<u64*>(out)[i] = bits;
        if (width == 4) static_cast<unsigned*>(out)[i] = bits;
        if (width == 2) static_cast<unsigned short*>(out)[i] = bits;
        if (width == 1) static_cast<unsigned char*>(out)[i] = bits;
    }
}

// Puts a float between 0.5 and 1 in each word that is zero.
extern "C" __global__ void fill_zeros(unsigned* words, u64 count) {
    EACH(i, count) if (words[i] == 0) words[i] = 0x3f000000 | (i + 1) * 0x9e3779b97f4a7c15 >> 41;
}

// Keeps the stream busy while the host queues a launch, so that events around it time the kernel alone.
extern "C" __global__ void spin(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {
    }
}
