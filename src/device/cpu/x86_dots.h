/* x86's dot products, for vectors of either width. They are assembly because gcc, given the intrinsics, copies the sums
 * between registers at every step. */
#pragma once

#include "device/cpu/vector.h"

#if LANES == 16
#define REGISTER "v"
#define ENCODING ""
#else
#define REGISTER "x"
#define ENCODING "%{vex%} " /* the form that needs AVX-VNNI, not AVX-512 */
#endif

INLINE ivec dot_floats(ivec sums, ivec weights, ivec value)
{
    __asm__("vfmadd231ps %1, %2, %0" : "+" REGISTER(sums) : REGISTER(value), REGISTER(weights));
    return sums;
}

INLINE ivec dot_int16(ivec sums, ivec weights, ivec values)
{
    ivec products;
    __asm__("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0"
            : "+" REGISTER(sums), "=&" REGISTER(products)
            : REGISTER(values), REGISTER(weights));
    return sums;
}

INLINE ivec vnni_dot_int16(ivec sums, ivec weights, ivec values)
{
    __asm__(ENCODING "vpdpwssd %1, %2, %0" : "+" REGISTER(sums) : REGISTER(values), REGISTER(weights));
    return sums;
}

INLINE ivec vnni_dot_int8(ivec sums, ivec weights, ivec values)
{
    __asm__(ENCODING "vpdpbusd %1, %2, %0" : "+" REGISTER(sums) : REGISTER(values), REGISTER(weights));
    return sums;
}
