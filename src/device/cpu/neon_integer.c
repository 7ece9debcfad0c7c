/* The dot product and i8mm instructions are assembly, so that the file builds for any 64-bit Arm. */
#include "device/cpu/kernels.h"

#ifdef __aarch64__

#include "device/cpu/neon.h"

#include "device/cpu/vector_int8.h"
#include "device/cpu/vector_spans.h"

INLINE ivec dot_int16(ivec sums, ivec weights, ivec values)
{
    int16x4_t pair = vget_low_s16((int16x8_t)values);
    int32x4_t first = vmlal_lane_s16((int32x4_t)sums, vmovn_s32((int32x4_t)weights), pair, 0);
    return (ivec)vmlal_lane_s16(first, vshrn_n_s32((int32x4_t)weights, 16), pair, 1);
}

INLINE ivec dot_int8(ivec sums, ivec weights, ivec values)
{
    __asm__(".arch armv8.2-a+dotprod+i8mm\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(weights), "w"(values));
    return sums;
}

/* Eight values of two rows by the same of two columns. The sums are (row, column): 00, 01, 10, 11. */
INLINE ivec multiply_2x2(ivec sums, ivec rows, ivec cols)
{
    __asm__(".arch armv8.2-a+dotprod+i8mm\n smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(cols));
    return sums;
}

/* While it runs, at[r][v] and at[r + 1][v] hold the left and right 2 x 2 squares of their two rows. */
INLINE void sum_squares(integer_tile *sums, int rows, const char *a, const char *b, const tile_job *job,
                        const char **ahead)
{
    *sums = (integer_tile){0};
    for (int done = 0; done < CHUNK_WORDS; done += 2, a += 8, b += (size_t)8 * TILE_COLS) {
        *ahead = prefetch_and_step(*ahead, job->prefetch_bytes / (CHUNK_WORDS / 2));
        ivec pairs[TILE_ROWS / 2];
        EACH_ROW (pair, rows / 2) {
            const int8_t *first = (const int8_t *)a + (size_t)pair * 2 * INT8_ROW_BYTES;
            pairs[pair] = (ivec)vcombine_s8(vld1_s8(first), vld1_s8(first + INT8_ROW_BYTES));
        }
        UNROLL
        for (int square = 0; square < 2 * TILE_VECTORS; square++) {
            ivec cols = (ivec)load(b + (size_t)square * sizeof(vec));
            EACH_ROW (pair, rows / 2) {
                ivec *at = &sums->at[2 * pair + square % 2][square / 2];
                *at = multiply_2x2(*at, pairs[pair], cols);
            }
        }
    }
    EACH_ROW (pair, rows / 2) {
        EACH_VECTOR (v) {
            ivec left = sums->at[2 * pair][v], right = sums->at[2 * pair + 1][v];
            sums->at[2 * pair][v] = __builtin_shufflevector(left, right, 0, 1, 4, 5);
            sums->at[2 * pair + 1][v] = __builtin_shufflevector(left, right, 2, 3, 6, 7);
        }
    }
}

INT8_PRODUCT(NEON_DOT_INT8, dot_int8, .unsigned_weights = false);
INT8_PRODUCT_FROM(NEON_I8MM_INT8, sum_squares, INT8_ROW_BYTES, .words_together = 2);

INT16_WORDS(WORDS);
PLAIN_TILE(PLAIN, dot_int16, false);
const product_kernel NEON_INT16 = WORD_PRODUCT(PRECISION_INT16, &WORDS, &PLAIN);

#endif
