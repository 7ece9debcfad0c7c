/* Float32 as a word product, on x86. The weights keep every
 * bit and their stored type, though not float16, as scaling could take that out of its range. */
#pragma once

#include "device/cpu/vector_spans.h"
#include "device/cpu/x86_dots.h"

KERNEL void make_bf16_panel(const word *columns, size_t stride, int lines, void *panel)
{
    make_panel_of(columns, stride, lines, panel, DTYPE_BF16);
}

KERNEL void widen_bf16_panel(const void *panel, int lines, word *into)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < (size_t)lines * LINE_WORDS * TILE_VECTORS / 2; i++) {
        uvec both = (uvec)load((const char *)panel + i * sizeof(vec));
        store(into + 2 * i * LANES, (vec)(both << 16));
        store(into + (2 * i + 1) * LANES, (vec)(both & 0xFFFF0000));
    }
}

DEFINE_WORD_FUNCTIONS(floats, true)

#if VECTOR_REGISTERS > 16
WINOGRAD_TILE(FLOAT_TILE, dot_floats, true, 5);
/* A longer span would overflow the first-level cache. */
enum { FLOAT_SPAN = SPAN_VALUES / 2, REARRANGED_FROM_ROWS = 1 };
#else
/* Winograd's tile would have only eight sums, and take more instructions. On Zen 3 it loses to this one as soon as
 * another thread shares the core. */
PLAIN_TILE(FLOAT_TILE, dot_floats, true);
enum { FLOAT_SPAN = SPAN_VALUES, REARRANGED_FROM_ROWS = STRASSEN_ROWS };
#endif

static const word_format F32_WORDS = {
    1, FLOAT_SPAN, FLOAT_BLOCK, DTYPE_F32, WORD_FUNCTIONS(floats), .rotation_gain = 1, .make_panel = make_word_panel};
static const word_format BF16_WORDS = {1,
                                       FLOAT_SPAN,
                                       FLOAT_BLOCK,
                                       DTYPE_BF16,
                                       WORD_FUNCTIONS(floats),
                                       .rotation_gain = 1,
                                       .make_panel = make_bf16_panel,
                                       .widen_panel = widen_bf16_panel};

static const product_kernel REARRANGED_PRODUCTS[] = {
    [DTYPE_F32] = WORD_PRODUCT(PRECISION_F32, &F32_WORDS, &FLOAT_TILE),
    [DTYPE_BF16] = WORD_PRODUCT(PRECISION_F32, &BF16_WORDS, &FLOAT_TILE),
};
