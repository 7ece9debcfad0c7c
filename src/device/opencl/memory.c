/* Puts a plan's weights and constants on the device. Each matrix has a buffer, as drivers limit a buffer's size. */
#include "device/opencl/opencl.h"

#include "base/platform.h"

#define PIECE_BYTES (16 * MIB) /* of weights in the host's memory at a time */
enum { STRIP = 128 };          /* columns of a panel that are transposed together, in the first-level cache */

static void release_buffer(void *buffer)
{
    opencl.clReleaseMemObject(buffer);
}

cl_mem opencl_buffer(const opencl_device *d, uint64_t flags, size_t size, arena *memory, pirun_error *err)
{
    if (size > d->hardware.buffer_limit) {
        error_set(err, PIRUN_OUT_OF_MEMORY,
                  "this policy needs a buffer of %.2f GB, and %s allows %.2f GB; choose another device",
                  gigabytes(size), d->base.info.name, gigabytes((size_t)d->hardware.buffer_limit));
        return NULL;
    }
    int32_t status;
    cl_mem buffer = opencl.clCreateBuffer(d->context, flags, MAX(size, sizeof(float)), NULL, &status);
    bool ok = opencl_check(status, "clCreateBuffer", err) && arena_defer(memory, release_buffer, buffer, err);
    return ok ? buffer : NULL;
}

static void release_commands(void *commands)
{
    opencl.clFinish(commands); /* releasing does not wait, and a copy may be using the host's memory */
    opencl.clReleaseCommandQueue(commands);
}

cl_command_queue opencl_commands(const opencl_device *d, arena *memory, pirun_error *err)
{
    int32_t status;
    cl_command_queue commands = opencl.clCreateCommandQueue(d->context, d->hardware.id, 0, &status);
    bool ok = opencl_check(status, "clCreateCommandQueue", err) && arena_defer(memory, release_commands, commands, err);
    return ok ? commands : NULL;
}

static size_t panel_bytes(const matrix *m)
{
    return ROUND_UP((size_t)m->cols, PANEL) * PANEL * dtype_size(m->type);
}

size_t opencl_weight_bytes(const device *d, const matrix *m)
{
    (void)d;
    return CEIL_DIV((size_t)m->rows, PANEL) * panel_bytes(m);
}

typedef struct {
    matrix_reader reader;
    int first_panel;
    char *panels;
} piece;

typedef union {
    float wide[PANEL][STRIP];
    uint16_t narrow[PANEL][2 * STRIP];
} strip;

static void transpose(const strip *from, dtype type, int cols, void *into)
{
    for (int col = 0; col < cols; col++) {
        if (type == DTYPE_F32)
            for (int i = 0; i < PANEL; i++)
                ((float *)into)[col * PANEL + i] = from->wide[i][col];
        else
            for (int i = 0; i < PANEL; i++)
                ((uint16_t *)into)[col * PANEL + i] = from->narrow[i][col];
    }
}

static void pack_panel(const void *job, int panel, int worker)
{
    (void)worker;
    const piece *p = job;
    const matrix *m = p->reader.matrix;
    char *into = p->panels + (size_t)panel * panel_bytes(m);
    size_t col_bytes = PANEL * dtype_size(m->type);
    int first = (p->first_panel + panel) * PANEL;
    strip rows = {0};
    for (int col = 0; col < m->cols; col += STRIP) {
        int cols = MIN(STRIP, m->cols - col);
        for (int row = first; row < MIN(first + PANEL, m->rows); row++)
            matrix_read(&p->reader, m->gated ? row / 2 + row % 2 * (m->rows / 2) : row, col, cols,
                        rows.wide[row - first]);
        transpose(&rows, m->type, cols, into + (size_t)col * col_bytes);
    }
    memset(into + (size_t)m->cols * col_bytes, 0, panel_bytes(m) - (size_t)m->cols * col_bytes);
}

typedef struct {
    const opencl_device *device;
    cl_command_queue commands;
    char *staging;
    size_t staging_bytes;
} uploader;

/* Waits for the device too, or a driver might keep its own copy of every piece until the end. */
static bool upload(const uploader *u, cl_mem buffer, size_t offset, const void *data, size_t size, pirun_error *err)
{
    return size == 0 ||
           (OPENCL_CALL(err, clEnqueueWriteBuffer, u->commands, buffer, true, offset, size, data, 0, NULL, NULL) &&
            OPENCL_CALL(err, clFinish, u->commands));
}

static bool upload_matrix(const uploader *u, const matrix *m, cl_mem buffer, pirun_error *err)
{
    piece p = {.panels = u->staging};
    if (!matrix_open(m, &p.reader, err))
        return false;
    size_t size = panel_bytes(m);
    int panels = CEIL_DIV(m->rows, PANEL), at_once = (int)(u->staging_bytes / size);
    bool ok = true;
    for (; ok && p.first_panel < panels; p.first_panel += at_once) {
        int count = MIN(at_once, panels - p.first_panel);
        pool_run(u->device->base.settings.threads, pack_panel, &p, count);
        ok = upload(u, buffer, (size_t)p.first_panel * size, p.panels, (size_t)count * size, err);
    }
    matrix_close(&p.reader);
    return ok;
}

static bool upload_weights(opencl_prepared *p, uploader *u, arena *scratch, arena *memory, pirun_error *err)
{
    const device *d = p->base.device;
    const matrix **matrices = plan_matrices(p->base.plan, d, scratch, err);
    if (!matrices)
        return false;
    size_t total = 0, done = 0;
    for (const matrix **m = matrices; *m; m++) {
        size_t size = opencl_weight_bytes(d, *m);
        total += size;
        u->staging_bytes = MAX(u->staging_bytes, MAX(panel_bytes(*m), MIN(size, PIECE_BYTES)));
    }
    if (total > 0 && !(u->staging = pages_alloc_in(scratch, u->staging_bytes, err)))
        return false;
    for (const matrix **m = matrices; *m; m++) {
        size_t size = opencl_weight_bytes(d, *m);
        p->weights[(*m)->id] = opencl_buffer(u->device, CL_MEM_READ_ONLY, size, memory, err);
        if (!p->weights[(*m)->id] || !upload_matrix(u, *m, p->weights[(*m)->id], err))
            return false;
        report_loading(d, done += size, total);
    }
    return true;
}

prepared *opencl_prepare(const device *d, const plan *layout, arena *memory, pirun_error *err)
{
    opencl_prepared *p = arena_copy(memory, &(opencl_prepared){.base = {d, layout}}, 1, sizeof *p, err);
    if (!p)
        return NULL;
    arena scratch = {0};
    uploader u = {(const opencl_device *)d};
    size_t constant_bytes = layout->constant_floats * sizeof(float);
    bool ok = (p->weights = arena_alloc(memory, (size_t)layout->graph->matrix_count, sizeof(cl_mem), err)) &&
              (p->constants = opencl_buffer(u.device, CL_MEM_READ_ONLY, constant_bytes, memory, err)) &&
              (u.commands = opencl_commands(u.device, &scratch, err)) &&
              upload(&u, p->constants, 0, layout->constants, constant_bytes, err) &&
              upload_weights(p, &u, &scratch, memory, err);
    arena_free(&scratch);
    return ok ? &p->base : NULL;
}
