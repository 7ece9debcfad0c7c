#include "device/cpu/kernels.h"

#ifdef __x86_64__

#include "device/cpu/avx2.h"

#include "device/cpu/vector_attention_int16.h"
#include "device/cpu/vector_balanced.h"
#include "device/cpu/vector_linear.h"
#include "device/cpu/vector_rows.h"
#include "device/cpu/vector_weights.h"

const kernel_set AVX2_KERNELS = {TILE_COLS,   ROW_KERNELS,    widen_stored,        add_row_squares,
                                 finish,      attend,         attend_in_int16,     pack_keys,
                                 pack_values, FLOAT_PRODUCTS, REARRANGED_PRODUCTS, REARRANGED_FROM_ROWS};

#endif
