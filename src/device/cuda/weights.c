/* Puts a plan's matrices and constants on the device. Matrices stay dense and row-major, which cuBLASLt reads best. */
#include "device/cuda/internal.h"

#define STAGING_BYTES (16 * MIB)

enum { PIECE = 512 };

dtype cuda_weight_type(const cuda_device *d, const matrix *m)
{
    return m->format == FORMAT_BF16 ? DTYPE_BF16 : d->widens_at_load ? DTYPE_F32 : m->type;
}

static size_t row_bytes(const cuda_device *d, const matrix *m)
{
    return (size_t)m->cols * dtype_size(cuda_weight_type(d, m));
}

size_t cuda_weight_bytes(const device *d, const matrix *m)
{
    return ROUND_UP((size_t)m->rows * row_bytes((const cuda_device *)d, m), CUDA_ALIGNMENT);
}

typedef struct {
    const cuda_device *device;
    CUstream stream;
    char *staging;
    size_t staging_bytes;
    matrix_reader reader;
    int first_row;
} loader;

static void stage_row(const void *job, int row, int worker)
{
    (void)worker;
    const loader *l = job;
    const matrix *m = l->reader.matrix;
    dtype type = cuda_weight_type(l->device, m);
    void *to = l->staging + (size_t)row * row_bytes(l->device, m);
    if (type == m->type) {
        matrix_read(&l->reader, l->first_row + row, 0, m->cols, to);
        return;
    }
    for (int col = 0; col < m->cols; col += PIECE) {
        float stored[PIECE];
        int count = MIN(PIECE, m->cols - col);
        matrix_read(&l->reader, l->first_row + row, col, count, stored);
        if (type == DTYPE_F32)
            dtype_widen(m->type, stored, (size_t)count, (float *)to + col);
        for (int i = 0; type == DTYPE_BF16 && i < count; i++)
            ((uint16_t *)to)[col + i] = bf16_from_float(dtype_load(m->type, stored, (size_t)i));
    }
}

static bool upload(const loader *l, CUdeviceptr to, const void *from, size_t size, pirun_error *err)
{
    return size == 0 || (DRIVER(err, cuMemcpyHtoDAsync_v2, to, from, size, l->stream) &&
                         DRIVER(err, cuStreamSynchronize, l->stream));
}

static bool load_matrix(loader *l, const matrix *m, CUdeviceptr to, pirun_error *err)
{
    if (!matrix_open(m, &l->reader, err))
        return false;
    size_t size = row_bytes(l->device, m);
    int at_once = (int)(l->staging_bytes / size);
    bool ok = true;
    for (l->first_row = 0; ok && l->first_row < m->rows; l->first_row += at_once) {
        int rows = MIN(at_once, m->rows - l->first_row);
        pool_run(l->device->base.settings.threads, stage_row, l, rows);
        ok = upload(l, to + (size_t)l->first_row * size, l->staging, (size_t)rows * size, err);
    }
    matrix_close(&l->reader);
    return ok;
}

static bool load_all(cuda_prepared *p, arena *temporary, arena *memory, pirun_error *err)
{
    const plan *layout = p->base.plan;
    const device *d = p->base.device;
    const matrix **matrices = plan_matrices(layout, d, temporary, err);
    p->weights = arena_alloc(memory, (size_t)layout->graph->matrix_count, sizeof *p->weights, err);
    if (!matrices || !p->weights)
        return false;

    /* Kernels form addresses from the constants' even if there are none, so there is always some room for them. */
    size_t constant_bytes = layout->constant_floats * sizeof(float);
    size_t done = ROUND_UP(constant_bytes + 1, CUDA_ALIGNMENT), total = done, longest_row = 0;
    for (const matrix **m = matrices; *m; m++) {
        total += cuda_weight_bytes(d, *m);
        longest_row = MAX(longest_row, row_bytes(p->device, *m));
    }
    loader l = {p->device, .staging_bytes = MAX(MIN(total, STAGING_BYTES), longest_row)};
    bool ok = cuda_allocate(p->device, total, memory, &p->constants, err) &&
              (l.staging = cuda_allocate_pinned(p->device, l.staging_bytes, temporary, err)) &&
              cuda_open_stream(p->device, temporary, &l.stream, err) &&
              upload(&l, p->constants, layout->constants, constant_bytes, err);
    for (const matrix **m = matrices; ok && *m; m++) {
        p->weights[(*m)->id] = p->constants + done;
        ok = load_matrix(&l, *m, p->weights[(*m)->id], err);
        done += cuda_weight_bytes(d, *m);
        report_loading(d, done, total);
    }
    return ok;
}

bool cuda_load_weights(cuda_prepared *p, arena *memory, pirun_error *err)
{
    arena temporary = {0};
    bool ok = load_all(p, &temporary, memory, err);
    arena_free(&temporary);
    return ok;
}
