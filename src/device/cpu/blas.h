/* Float32 products through a BLAS. Apple's, Accelerate, is the only way to its processors' matrix unit. */
#pragma once

#include "device/cpu/kernels.h"

/* cblas_sgemm */
typedef void sgemm_fn(int layout, int a_transposed, int b_transposed, int rows, int cols, int depth, float alpha,
                      const float *a, int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride);

typedef struct {
    sgemm_fn *sgemm; /* NULL if there is no library */

    /* BLASGetThreading and BLASSetThreading of Accelerate, from macOS 15 on; otherwise NULL. */
    unsigned (*get_threading)(void);
    int (*set_threading)(unsigned model);
} blas;

/* `name` is a library's file, "none", or "auto" for the system's own if that is worth using. False if a file was named
 * and is no use, or if the library fails on those threads. */
bool blas_open(const char *name, pool *threads, blas *library, pirun_error *err);

/* `product` is one of the kernel set's float_products, whose packed weights these read. */
void blas_run(const cpu_call *call, const product_kernel *product, const blas *library);
size_t blas_scratch(int threads);
