/* A task widens a block of weights and hands it to the library, so the weights stay in their stored type. Blocks depend
 * on the product's shape alone: the library gets the same calls, and so gives the same bits, for any number of threads.
 */
#include "device/cpu/blas.h"

#include "base/platform.h"
#include "device/cpu/linear_tasks.h"

#include <stdatomic.h>

enum { BLOCK_ROWS = 320, BLOCK_COLS = 128, BLOCK_DEPTH = 1024 };
enum { ROW_MAJOR = 101, NOT_TRANSPOSED = 111 }; /* as cblas.h has them */
enum { SINGLE_THREADED = 1 };                   /* Accelerate's BLAS_THREADING_SINGLE_THREADED */

/* A worker's own memory. */
typedef struct {
    float weights[BLOCK_DEPTH * BLOCK_COLS];
    float sums[BLOCK_ROWS * BLOCK_COLS];
} workspace;

size_t blas_scratch(int threads)
{
    return (size_t)threads * sizeof(workspace);
}

/* Large enough that a library packs its operands, as it will a real block's. */
enum { TRIAL_SIDE = BLOCK_COLS, TRIAL_TASKS_PER_THREAD = 32 };
_Static_assert(sizeof(float[TRIAL_SIDE][TRIAL_SIDE]) <= sizeof((workspace){0}.sums), "a trial must fit");

typedef struct {
    sgemm_fn *sgemm;
    workspace *workspaces;
    atomic_bool *wrong;
} trial;

/* Squares a matrix that is filled with a number of this task's own, so another task's values would show. */
static void trial_task(const void *job, int task, int worker)
{
    const trial *t = job;
    workspace *own = t->workspaces + worker;
    float value = (float)(1 + task % 256); /* small enough for the sums to be exact */
    for (int i = 0; i < TRIAL_SIDE * TRIAL_SIDE; i++)
        own->weights[i] = value;
    t->sgemm(ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, TRIAL_SIDE, TRIAL_SIDE, TRIAL_SIDE, 1, own->weights, TRIAL_SIDE,
             own->weights, TRIAL_SIDE, 0, own->sums, TRIAL_SIDE);
    for (int i = 0; i < TRIAL_SIDE * TRIAL_SIDE; i++)
        if (own->sums[i] != TRIAL_SIDE * value * value)
            atomic_store(t->wrong, true);
}

/* Some single-threaded builds share one buffer among their callers, and would silently give wrong actions. */
static bool check_on_all_threads(const char *file, sgemm_fn *sgemm, pool *threads, pirun_error *err)
{
    arena memory = {0};
    atomic_bool wrong = false;
    trial t = {sgemm, arena_alloc(&memory, (size_t)pool_size(threads), sizeof(workspace), err), &wrong};
    bool ran = t.workspaces != NULL;
    if (ran)
        pool_run(threads, trial_task, &t, TRIAL_TASKS_PER_THREAD * pool_size(threads));
    arena_free(&memory);
    if (atomic_load(&wrong))
        return fail(err, PIRUN_UNSUPPORTED,
                    "cpu.blas: %s gave wrong products when pirun's threads called it together; name a thread-safe "
                    "library, or none",
                    file);
    return ran;
}

bool blas_open(const char *name, pool *threads, blas *library, pirun_error *err)
{
    *library = (blas){0};
    bool automatic = !name[0] || text_find((const char *const[]){"auto", NULL}, name) == 0;
    const char *file = automatic ? platform_blas() : name;
    if (!file || text_find((const char *const[]){"none", "off", "false", NULL}, file) >= 0)
        return true;
    pirun_error why = {0};
    void *opened = platform_open_library_file(file, &why);
    if (opened && platform_find_function(opened, "cblas_sgemm", &library->sgemm)) {
        if (platform_find_function(opened, "BLASGetThreading", &library->get_threading))
            (void)platform_find_function(opened, "BLASSetThreading", &library->set_threading);
        return check_on_all_threads(file, library->sgemm, threads, err);
    }
    if (automatic)
        return true;
    text cause = opened ? (text){"has no cblas_sgemm"} : text_format("cannot be loaded (%s)", why.message);
    return fail(err, PIRUN_NOT_FOUND, "cpu.blas: %s %s; give the path of a library with the CBLAS interface, or none",
                file, cause.s);
}

typedef struct {
    const cpu_call *call;
    const product_kernel *product;
    const blas *library;
    linear_tasks tasks; /* a tile is one row */
} blas_work;

static void widen_block(const blas_work *w, range panels, int first_step, int steps, float *into)
{
    const product_kernel *product = w->product;
    size_t skipped = (size_t)(first_step / product->chunk) * (size_t)product->panel_chunk_bytes;
    for (int p = 0; p < panels.count; p++) {
        size_t start = (size_t)(panels.first + p) * panel_bytes(w->call->node->weights, product);
        product->widen_steps((const char *)w->call->weights + start + skipped, steps, BLOCK_COLS,
                             into + (size_t)p * (size_t)product->tile_cols);
    }
}

static void multiply_block(const blas_work *w, int task, int worker)
{
    const operand *x = &w->call->in[0];
    workspace *own = (workspace *)w->call->scratch + worker;
    range rows = task_tiles(&w->tasks, task), panels = task_panels(&w->tasks, task);
    for (int done = 0; done < x->cols; done += BLOCK_DEPTH) {
        int steps = MIN(BLOCK_DEPTH, x->cols - done);
        float kept = done > 0 ? 1 : 0; /* of the sums so far */
        widen_block(w, panels, done, steps, own->weights);
        w->library->sgemm(ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, rows.count, panels.count * w->product->tile_cols,
                          steps, 1, row_at(x, rows.first) + done, (int)x->stride, own->weights, BLOCK_COLS, kept,
                          own->sums, BLOCK_COLS);
    }
    finish_rows(w->call, w->product, rows, panels, (sums_layout){own->sums, BLOCK_COLS, (size_t)w->product->tile_cols});
}

/* Apple asks a program with its own threads to make Accelerate single-threaded. That setting belongs to the calling
 * thread, which may be the application's, so it is put back. */
static void multiply_task(const void *job, int task, int worker)
{
    const blas_work *w = job;
    const blas *library = w->library;
    if (!library->set_threading) {
        multiply_block(w, task, worker);
        return;
    }
    unsigned before = library->get_threading();
    library->set_threading(SINGLE_THREADED);
    multiply_block(w, task, worker);
    library->set_threading(before);
}

void blas_run(const cpu_call *call, const product_kernel *product, const blas *library)
{
    blas_work w = {call, product, library, {.tiles = call->out.rows, .panels = used_panels(call, product)}};
    w.tasks.bands = CEIL_DIV(w.tasks.tiles, BLOCK_ROWS);
    w.tasks.groups = CEIL_DIV(w.tasks.panels, BLOCK_COLS / product->tile_cols);
    pool_run(call->threads, multiply_task, &w, w.tasks.bands * w.tasks.groups);
}
