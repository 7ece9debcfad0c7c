/* Accelerate's threading model, which each thread has for itself. At exit it prints how it was used. */
#include <stdatomic.h>
#include <stdio.h>

enum { MULTI_THREADED, SINGLE_THREADED };

static _Thread_local unsigned model = MULTI_THREADED;
static atomic_int single_threaded_calls, changed_threads;

unsigned BLASGetThreading(void)
{
    return model;
}

int BLASSetThreading(unsigned wanted)
{
    changed_threads += (wanted != MULTI_THREADED) - (model != MULTI_THREADED);
    model = wanted;
    return 0;
}

void cblas_sgemm(int layout, int a_transposed, int b_transposed, int rows, int cols, int depth, float alpha,
                 const float *a, int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride)
{
    (void)layout, (void)a_transposed, (void)b_transposed;
    single_threaded_calls += model == SINGLE_THREADED;
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < cols; j++) {
            float sum = beta == 0 ? 0 : beta * c[i * c_stride + j];
            for (int k = 0; k < depth; k++)
                sum += alpha * a[i * a_stride + k] * b[k * b_stride + j];
            c[i * c_stride + j] = sum;
        }
    }
}

__attribute__((destructor)) static void report(void)
{
    fprintf(stderr, "%d single-threaded calls; %d threads left changed\n", single_threaded_calls, changed_threads);
}
