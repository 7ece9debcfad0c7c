/* Portable vectors, in the notation that gcc and clang share. A file for an instruction set defines
 *
 *     TARGET     the attribute that allows its instructions
 *     LANES      floats in a vector
 *     KERNEL_SET the name of its kernel_set
 *
 * includes this, and then defines the few operations that are declared here but have no portable spelling.
 */
#pragma once

#include "device/cpu/kernels.h"

/* With UBSan's check on every address of every unrolled loop, these files would take minutes to compile. ASan stays. */
#ifdef PIRUN_SANITIZE
#define ATTRIBUTES __attribute__((no_sanitize("undefined"))) TARGET
#else
#define ATTRIBUTES TARGET
#endif

#define KERNEL static ATTRIBUTES
#define INLINE static inline __attribute__((always_inline, unused)) ATTRIBUTES
#define UNROLL _Pragma("GCC unroll 32")

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef int16_t svec __attribute__((vector_size(4 * LANES)));
typedef uint16_t usvec __attribute__((vector_size(4 * LANES)));

INLINE vec splat(float x);
INLINE vec multiply_add(vec a, vec b, vec c); /* rounded once */
INLINE vec maximum(vec a, vec b);             /* NaN if `b` is */
INLINE vec minimum(vec a, vec b);             /* likewise */
INLINE vec square_root(vec x);
INLINE vec load_f16(const void *from);

INLINE vec load(const void *from)
{
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(void *to, vec v)
{
    memcpy(to, &v, sizeof v);
}

/* The first `count` lanes, or all if there are more. The others read as zero. */
INLINE vec load_some(const float *from, int count)
{
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
    float lanes[LANES] = {0};
    for (int i = 0; i < count; i++)
        lanes[i] = from[i];
    return load(lanes);
}

INLINE void store_some(float *to, vec v, int count)
{
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, v);
        return;
    }
    float lanes[LANES];
    store(lanes, v);
    for (int i = 0; i < count; i++)
        to[i] = lanes[i];
}

INLINE float lane_sum(vec v)
{
    float sum = 0;
    UNROLL
    for (int i = 0; i < LANES; i++)
        sum += v[i];
    return sum;
}

/* e^x as 2^n e^r, with |r| <= ln(2)/2 and a Taylor series for e^r. It is good to 2e-7, keeps NaN, and gives 0 below
 * e^-60: smaller numbers change no sum, and their products would be subnormal, which some processors crawl over. */
INLINE vec exponential(vec x)
{
    const float to_integer = 0x1.8p23F; /* adding it leaves a rounded integer in the low bits */
    vec clamped = minimum(splat(80), maximum(splat(-60), x));
    vec shifted = multiply_add(clamped, splat(1.44269504F), splat(to_integer)), n = shifted - to_integer;
    vec r = multiply_add(n, splat(-1.42860677e-6F), multiply_add(n, splat(-0.693145752F), clamped));
    vec series = multiply_add(splat(1.0F / 720), r, splat(1.0F / 120));
    series = multiply_add(series, r, splat(1.0F / 24));
    series = multiply_add(series, r, splat(1.0F / 6));
    series = multiply_add(series, r, splat(0.5F));
    series = multiply_add(series, r, splat(1));
    series = multiply_add(series, r, splat(1));
    vec power = (vec)(((uvec)shifted + 127) << 23);
    return (vec)((ivec)(series * power) & ~(x < -60));
}

/* The same for x <= 0, but only good to 4e-6, which is enough for what is then rounded to 16 bits. It keeps NaN. */
INLINE vec rough_exponential(vec x)
{
    const float to_integer = 0x1.8p23F + 127; /* which also adds the exponent's bias */
    vec power = maximum(splat(-86), x * 1.44269504F);
    vec shifted = power + to_integer, r = power - (shifted - to_integer);
    vec series = multiply_add(splat(0.00957010F), r, splat(0.05591786F));
    series = multiply_add(series, r, splat(0.24024745F));
    series = multiply_add(series, r, splat(0.69312181F));
    series = multiply_add(series, r, splat(0.99999926F));
    return series * (vec)((uvec)shifted << 23);
}

/* x sigmoid(y), with a sigmoid of exactly 0 where it is too small to matter. An infinite x gives no finite result. */
INLINE vec times_sigmoid(vec x, vec y)
{
    return x * (vec)((ivec)(1 / (1 + exponential(-y))) & ~(y < -30));
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
INLINE vec gelu(vec x)
{
    return times_sigmoid(x, x * multiply_add(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

INLINE vec silu(vec x)
{
    return times_sigmoid(x, x);
}
