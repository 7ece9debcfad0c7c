/* The checks of check_cpu_kernels.c that look inside a kind of product. */
#pragma once

#include "device/cpu/kernels.h"

/* int8_tiles.c */
bool check_int8_tiles(const product_kernel *product, pirun_error *err);

/* word_products.c. `type` is that of the stored weights. */
bool check_word_product(const kernel_set *kernels, const product_kernel *product, dtype type, pirun_error *err);
