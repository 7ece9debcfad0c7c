#include "device/cpu/kernels.h"

#ifdef __x86_64__

#include "device/cpu/avx2.h"

#include "device/cpu/vector_int8.h"
#include "device/cpu/vector_spans.h"
#include "device/cpu/x86_dots.h"

/* The first instruction saturates, so rows need limited pairs. The second wraps. */
INLINE ivec short_dot(ivec sums, ivec weights, ivec values)
{
    ivec products;
    __asm__("vpmaddubsw %2, %3, %1; vpaddw %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(values), "x"(weights));
    return sums;
}

/* Widening takes a multiplier, so it is done once for a run, not for each word. The wide sums wait in memory. */
INLINE void sum_in_runs(integer_tile *sums, int rows, const char *a, const char *b, const tile_job *job,
                        const char **ahead)
{
    const char *starts = a + INT8_ROW_BYTES;
    EACH_ROW (r, rows)
        EACH_VECTOR (v)
            sums->at[r][v] = (ivec){0};
    for (int run = 0; run < CHUNK_RUNS; run++, starts += 4) {
        *ahead = prefetch_and_step(*ahead, job->prefetch_bytes / CHUNK_RUNS);
        integer_tile short_sums;
        EACH_ROW (r, rows)
            EACH_VECTOR (v)
                short_sums.at[r][v] = splat_word(starts + (size_t)r * SHORT_SUM_ROW_BYTES);
        UNROLL
        for (int i = 0; i < RUN_WORDS; i++, a += 4, b += (size_t)4 * TILE_COLS)
            add_step(short_dot, &short_sums, rows, a, SHORT_SUM_ROW_BYTES, b);
        __asm__("" : "+m"(*sums));
        EACH_ROW (r, rows)
            EACH_VECTOR (v)
                sums->at[r][v] += (ivec)_mm256_madd_epi16((__m256i)short_sums.at[r][v], _mm256_set1_epi16(1));
    }
}

INT8_PRODUCT_FROM(AVX2_INT8, sum_in_runs, SHORT_SUM_ROW_BYTES, .unsigned_weights = true, .limited_pairs = true,
                  .short_sums = true, .words_together = 1);
INT8_PRODUCT(AVX_VNNI_INT8, vnni_dot_int8, .unsigned_weights = true);

/* Without VNNI, a pair takes four instructions either way. Winograd's way has only one that needs a multiplier, so the
 * processor finds them ports more easily. */
INT16_WORDS(WORDS);
PLAIN_TILE(PLAIN, dot_int16, false);
WINOGRAD_TILE(PAIRED, dot_int16, false, 8);
PLAIN_TILE(VNNI_PLAIN, vnni_dot_int16, false);
WINOGRAD_TILE(VNNI_MIXED, vnni_dot_int16, false, 4);
const product_kernel AVX2_INT16 = WORD_PRODUCT(PRECISION_INT16, &WORDS, &PLAIN, &PAIRED);
const product_kernel AVX_VNNI_INT16 = WORD_PRODUCT(PRECISION_INT16, &WORDS, &VNNI_PLAIN, &VNNI_MIXED);

#endif
