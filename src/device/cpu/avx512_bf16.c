/* Products of bfloat16 rows and weights, summed in float32. A 32-bit word holds two values along the depth. */
#include "device/cpu/kernels.h"

#ifdef __x86_64__

#include "device/cpu/avx512.h"

#include "device/cpu/vector_tile.h"

enum { CHUNK = 2 * LANES };

/* Rounds to the nearest, ties to even. The instruction is assembly so that any compiler can build this file. */
INLINE vec narrow(vec low, vec high)
{
    vec words;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(words) : "v"(low), "v"(high));
    return words;
}

KERNEL void pack_panel_chunk(const void *values, size_t stride, char *into)
{
    for (size_t col = 0; col < TILE_COLS; col++) {
        const char *from = (const char *)values + col * stride;
        uint32_t words[LANES];
        store(words, narrow(load(from), load(from + sizeof(vec))));
        for (size_t i = 0; i < LANES; i++)
            memcpy(into + 4 * (i * TILE_COLS + col), &words[i], 4);
    }
}

KERNEL void pack_row(const float *x, const float *balance, int depth, int index, int rows, char *packed)
{
    (void)balance;
    char *into = packed + (size_t)index * sizeof(vec);
    for (int k = 0; k < depth; k += CHUNK, into += (size_t)rows * sizeof(vec))
        store(into, narrow(load_some(x + k, depth - k),
                           k + LANES < depth ? load_some(x + k + LANES, depth - k - LANES) : splat(0)));
}

INLINE void multiply_rows(int rows, const tile_job *job)
{
    const float *a = (const float *)job->a, *b = (const float *)job->b;
    const char *ahead = job->prefetch;
    tile sums;
    tile_start(&sums, rows, TILE_VECTORS, job->sums, job->resume);
    for (int chunk = 0; chunk < job->chunks; chunk++, a += (size_t)rows * LANES) {
#pragma GCC unroll 2
        for (int k = 0; k < LANES; k++, b += TILE_COLS) {
            ahead = prefetch_and_step(ahead, job->prefetch_bytes / LANES);
            vec weights[] = {load(b), load(b + LANES)};
            EACH_ROW (r, rows) {
                vec values = (vec)splat_word(&a[r * LANES + k]);
                EACH_VECTOR (v)
                    __asm__("vdpbf16ps %1, %2, %0" : "+v"(sums.at[r][v]) : "v"(values), "v"(weights[v]));
            }
        }
    }
    tile_store(&sums, rows, TILE_VECTORS, job->sums);
}

KERNEL void multiply(const tile_job *job)
{
    FOR_EVEN_ROWS(job->rows, multiply_rows, job);
}

const product_kernel AVX512_BF16 = {TILE_ROWS,        TILE_COLS, CHUNK,    2 * CHUNK,      2 * TILE_COLS *CHUNK,
                                    pack_panel_chunk, pack_row,  multiply, PRECISION_BF16, .kernels = &KERNEL_SET};

#endif
