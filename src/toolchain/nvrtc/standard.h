// NVRTC has no standard library. This stands in for the few of its headers that kernels commonly include, with
// the types that libcu++ gives. A source that needs more fails to compile with it, and then goes to nvcc.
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
WARPTUNE_INTEGER(64, long long)
WARPTUNE_INTEGER(ptr, long long)

#ifndef INT_MAX
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffU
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
