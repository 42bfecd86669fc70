/* Arithmetic on the floating-point types that Rust lacks. wide.rs and scalar.rs declare it.
 * Each loop combines `count` elements of any alignment, by the rules in combine.rs. */

#include <float.h>
#include <stddef.h>

#if LDBL_MANT_DIG == 113
typedef long double binary128;
#else
typedef __float128 binary128;
#endif

_Static_assert(sizeof(long double) == 16, "Element::size assumes a long double of 16 bytes");

#define UNALIGNED struct __attribute__((packed, may_alias))

#define LOOP(name, element, ...)                                    \
    void name(void *targets, const void *operands, size_t count) {  \
        element *t = targets;                                       \
        const element *o = operands;                                \
        for (; count > 0; count--, t++, o++) {                      \
            __VA_ARGS__                                             \
        }                                                           \
    }

#define FLOAT(name, type)                                                                \
    typedef UNALIGNED { type value; } name##_real;                                       \
    typedef UNALIGNED { type re, im; } name##_complex;                                   \
    void rma_##name##_from_f64(name##_real *out, double value) { out->value = value; }   \
    double rma_##name##_to_f64(const name##_real *in) { return (double)in->value; }      \
    LOOP(rma_##name##_sum, name##_real, t->value += o->value;)                           \
    LOOP(rma_##name##_prod, name##_real, t->value *= o->value;)                          \
    LOOP(rma_##name##_min, name##_real, if (o->value < t->value) t->value = o->value;)   \
    LOOP(rma_##name##_max, name##_real, if (o->value > t->value) t->value = o->value;)   \
    LOOP(rma_##name##_complex_sum, name##_complex, t->re += o->re; t->im += o->im;)      \
    LOOP(rma_##name##_complex_prod, name##_complex,                                      \
         type re = t->re * o->re - t->im * o->im;                                        \
         t->im = t->re * o->im + t->im * o->re;                                          \
         t->re = re;)

FLOAT(long_double, long double)
FLOAT(f128, binary128)

typedef UNALIGNED {
    long double value;
    int index;
    char padding[12];
} long_double_pair;

#define LOCATE(name, beats)                                                           \
    LOOP(name, long_double_pair,                                                      \
         if (o->value beats t->value || (o->value == t->value && o->index < t->index)) { \
             t->value = o->value;                                                     \
             t->index = o->index;                                                     \
         })

LOCATE(rma_long_double_minloc, <)
LOCATE(rma_long_double_maxloc, >)
