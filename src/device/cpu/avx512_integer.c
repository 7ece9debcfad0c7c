#include "device/cpu/kernels.h"

#ifdef __x86_64__

#include "device/cpu/avx512.h"

#include "device/cpu/vector_int8.h"
#include "device/cpu/vector_spans.h"
#include "device/cpu/x86_dots.h"

/* The first instruction saturates, so rows need limited pairs. */
INLINE ivec dot_int8(ivec sums, ivec weights, ivec values)
{
    ivec products, ones = (ivec){0} + 0x10001;
    __asm__("vpmaddubsw %2, %3, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(values), "v"(weights), "v"(ones));
    return sums;
}

INT8_PRODUCT(AVX512_INT8, dot_int8, .unsigned_weights = true, .limited_pairs = true);
INT8_PRODUCT(AVX512_VNNI_INT8, vnni_dot_int8, .unsigned_weights = true);

INT16_WORDS(WORDS);
PLAIN_TILE(PLAIN, dot_int16, false);
PLAIN_TILE(VNNI_PLAIN, vnni_dot_int16, false);
WINOGRAD_TILE(VNNI_MIXED, vnni_dot_int16, false, 5);
const product_kernel AVX512_INT16 = WORD_PRODUCT(PRECISION_INT16, &WORDS, &PLAIN);
const product_kernel AVX512_VNNI_INT16 = WORD_PRODUCT(PRECISION_INT16, &WORDS, &VNNI_PLAIN, &VNNI_MIXED);

#endif
