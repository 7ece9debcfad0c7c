/* A cblas_sgemm that is right for one caller, but keeps B in a buffer that all its callers share. */
#define _DEFAULT_SOURCE /* NOLINT: for usleep */
#include <unistd.h>

enum { MOST = 1024 };
static float shared[MOST][MOST];

void cblas_sgemm(int layout, int a_transposed, int b_transposed, int rows, int cols, int depth, float alpha,
                 const float *a, int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride);

void cblas_sgemm(int layout, int a_transposed, int b_transposed, int rows, int cols, int depth, float alpha,
                 const float *a, int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride)
{
    (void)layout, (void)a_transposed, (void)b_transposed;
    for (long k = 0; k < depth; k++)
        for (long j = 0; j < cols; j++)
            shared[k][j] = b[k * b_stride + j];
    usleep(1000); /* so that another caller gets in, even on one core */
    for (long i = 0; i < rows; i++)
        for (long j = 0; j < cols; j++) {
            float sum = 0;
            for (long k = 0; k < depth; k++)
                sum += a[i * a_stride + k] * shared[k][j];
            c[i * c_stride + j] = alpha * sum + (beta != 0 ? beta * c[i * c_stride + j] : 0);
        }
}
