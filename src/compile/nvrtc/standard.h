// NVRTC has no standard library. This stands in for the few of its headers that kernels commonly include, as
// they are on 64-bit Linux. A source that needs more fails to compile with it, and then goes to nvcc.
#ifndef WARPTUNE_STANDARD_H
#define WARPTUNE_STANDARD_H

#define WARPTUNE_INTEGER(bits, type)        \
    typedef signed type int##bits##_t;      \
    typedef unsigned type uint##bits##_t;   \
    namespace std {                         \
    using ::int##bits##_t;                  \
    using ::uint##bits##_t;                 \
    }
WARPTUNE_INTEGER(8, char)
WARPTUNE_INTEGER(16, short)
WARPTUNE_INTEGER(32, int)
WARPTUNE_INTEGER(64, long)
WARPTUNE_INTEGER(ptr, long)

#ifndef INT_MAX
#define INT8_MAX 0x7f
#define INT8_MIN (-INT8_MAX - 1)
#define UINT8_MAX 0xff
#define INT16_MAX 0x7fff
#define INT16_MIN (-INT16_MAX - 1)
#define UINT16_MAX 0xffff
#define INT32_MAX 0x7fffffff
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 0xffffffffU
#define INT64_MAX 0x7fffffffffffffffL
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 0xffffffffffffffffUL
#define SCHAR_MAX INT8_MAX
#define SCHAR_MIN INT8_MIN
#define UCHAR_MAX UINT8_MAX
#define SHRT_MAX INT16_MAX
#define SHRT_MIN INT16_MIN
#define USHRT_MAX UINT16_MAX
#define INT_MAX INT32_MAX
#define INT_MIN INT32_MIN
#define UINT_MAX UINT32_MAX
#define LONG_MAX INT64_MAX
#define LONG_MIN INT64_MIN
#define ULONG_MAX UINT64_MAX
#define INTPTR_MAX INT64_MAX
#define INTPTR_MIN INT64_MIN
#define UINTPTR_MAX UINT64_MAX
#define PTRDIFF_MAX INT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define SIZE_MAX UINT64_MAX
#define LLONG_MAX 0x7fffffffffffffffLL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 0xffffffffffffffffULL
#define CHAR_BIT 8
#endif
#ifndef FLT_MAX
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif

#endif
