/* The CUDA back end's own objects. docs/cuda.md has the overall picture. */
#pragma once

#include "base/numbers.h"
#include "device/backend.h"
#include "device/cuda/libraries.h"
#include "device/gpu/launch.h"

#include "device/cuda/sizes.cu"

#include <stdatomic.h>

enum { THIN_TILE_COUNT = 3 };

typedef enum {
    KERNEL_FINISH,
    KERNEL_NARROW_NORM,
    KERNEL_NARROW_CONCAT,
    KERNEL_NARROW_GATHER,
    KERNEL_WIDEN,
    KERNEL_ATTENTION_F32_RAGGED, /* each is followed by the one for packed operands */
    KERNEL_ATTENTION_F32,
    KERNEL_ATTENTION_BF16_RAGGED,
    KERNEL_ATTENTION_BF16,
    KERNEL_THIN, /* for each tile, one for x in bfloat16 and one for float32 */
    KERNEL_COUNT = KERNEL_THIN + 2 * THIN_TILE_COUNT
} kernel_id;

enum { CUDA_ALIGNMENT = 256, PRODUCT_CANDIDATES = 8 };

/* A linear's variants: pirun's own choice, and cuBLASLt's later candidates. Where thin.cu could run it, cuBLASLt's
 * first candidate and each thin tile follow. */
enum { VARIANT_CUBLAS = PRODUCT_CANDIDATES, VARIANT_THIN, LINEAR_VARIANTS = VARIANT_THIN + THIN_TILE_COUNT };

/* Attention's variants. A large GPU gives a probe's few keys a block for each tile. Without the other two, the start-up
 * check would never see a result that needs no merging, nor parts of several tiles. */
enum { KEYS_DIVIDED, KEYS_WHOLE, KEYS_HALVED, ATTENTION_VARIANTS };

enum { MAX_DIVIDED_BLOCKS = 512 }; /* in a launch of attention whose keys are divided */

typedef struct {
    device base;
    CUdevice handle;
    CUcontext context;
    int capability; /* 87 for 8.7 */
    int multiprocessors;
    CUmodule module;
    CUfunction kernels[KERNEL_COUNT], row_kernels[OP_COUNT];
    cublasLtHandle_t cublas;

    size_t workspace_bytes;
    int row_bucket;
    bool widens_at_load;
    bool thin_is_wrong; /* the start-up check found a fault in thin.cu */
} cuda_device;

/* All that cuBLASLt is told about a product, except its row count and addresses. It is compared as bytes. */
typedef struct {
    int is_bf16, writes_bf16, outputs, terms, has_bias;
    int x_stride, residual_stride, out_stride; /* the second is 0 without a residual */
    int x_alignment, residual_alignment, out_alignment;
} product_shape;

typedef struct {
    int rows, count;
    cublasLtMatmulAlgo_t candidates[PRODUCT_CANDIDATES]; /* cuBLASLt's best guess first */
} product_size;

typedef struct product {
    product_shape shape;
    product_size *sizes; /* one for each row count that a call can have; the first is the typical one */
    int size_count;
    int first_launch;
    struct product *next;
} product;

/* What is decided about a linear in advance. */
typedef struct {
    const product *product;
    bool direct; /* cuBLASLt does all that follows the product, so there is nothing to finish */
} launch_notes;

/* A queue's memory besides the plan's. Only attention's counts of arrivals, all zeros, outlast a launch of the plan. */
typedef enum {
    SCRATCH_SUMS,
    SCRATCH_NARROW,
    SCRATCH_WEIGHTS,
    SCRATCH_CUBLAS,
    SCRATCH_ARRIVALS,
    SCRATCH_COUNT
} scratch_id;

/* How each variable is rounded, for one request: to a multiple of `step`, or to `limit`. */
typedef struct {
    int step[GRAPH_VARIABLES], limit[GRAPH_VARIABLES];
} buckets;

typedef struct {
    prepared base;
    const cuda_device *device;
    CUdeviceptr constants;
    CUdeviceptr *weights; /* by matrix id */
    launch_notes *notes;  /* by launch */
    product *products;
    buckets buckets;
    atomic_bool *is_warm; /* every product has run once, on some queue */
} cuda_prepared;

typedef struct {
    queue base;
    const cuda_prepared *prepared;
    CUstream stream;
    CUdeviceptr work, scratch[SCRATCH_COUNT];
    float *staging; /* pinned; it mirrors the inputs and outputs */
    bool replay;
    struct recording *recordings;
    arena recorded;
} cuda_queue;

/* context.c. Every entry point makes the device's context current and then restores the thread's own. cuda_leave
 * returns `ok`. The functions that take an arena free their result with it, and need no context for that. */
bool cuda_open_context(cuda_device *d, arena *memory, pirun_error *err);
bool cuda_enter(const cuda_device *d, pirun_error *err);
bool cuda_leave(bool ok);
bool cuda_allocate(const cuda_device *d, size_t size, arena *memory, CUdeviceptr *address, pirun_error *err);
void *cuda_allocate_pinned(const cuda_device *d, size_t size, arena *memory, pirun_error *err);
bool cuda_open_stream(const cuda_device *d, arena *memory, CUstream *stream, pirun_error *err);
bool cuda_open_cublas(cuda_device *d, arena *memory, pirun_error *err);
bool cuda_load_module(cuda_device *d, const void *cubin, arena *memory, pirun_error *err);

/* Records what `enqueue` puts on the stream, and runs none of it. */
bool cuda_capture(const cuda_device *d, CUstream stream, bool (*enqueue)(const void *job, pirun_error *err),
                  const void *job, arena *memory, CUgraphExec *recorded, pirun_error *err);

/* kernels.c */
bool cuda_build_kernels(cuda_device *d, arena *memory, pirun_error *err);

/* weights.c */
dtype cuda_weight_type(const cuda_device *d, const matrix *m);
size_t cuda_weight_bytes(const device *d, const matrix *m);
bool cuda_load_weights(cuda_prepared *p, arena *memory, pirun_error *err);

/* buckets.c */
buckets buckets_for(const plan *p, int row_bucket);
void buckets_round(const buckets *b, const int *variables, int *rounded);
/* These go through all rounded values. The second returns false after the last. */
void buckets_first(const buckets *b, int *rounded);
bool buckets_next(const buckets *b, int *rounded);
/* Of rounded values: whether a request has as many blocks of rows, such as cameras, in both; and whether it has none.
 */
bool buckets_have_same_blocks(const buckets *b, const int *first, const int *second);
bool buckets_lack_blocks(const buckets *b, const int *rounded);

/* In how many ways a request can have its blocks. */
int buckets_block_mixes(const buckets *b);

/* product.c */
bool cuda_plan_product(cuda_prepared *p, int index, arena *memory, pirun_error *err);
bool cuda_multiply(const cuda_queue *q, int index, int rows, pirun_error *err);
bool cuda_warm_products(const cuda_queue *q, pirun_error *err);

/* route.c: which kernels a launch takes, and on what grids. `rounded` are the variables. */

typedef struct {
    int x, y, z, threads;
} cuda_grid;

bool cuda_can_be_direct(const launch *l);
int cuda_quad_pairs(const launch *l);
bool cuda_offers_thin(const cuda_device *d, const node *n);
/* Returns false if the linear goes through cuBLASLt. */
bool cuda_thin_route(const cuda_device *d, const launch *l, const int *rounded, kernel_id *kernel, cuda_grid *grid);
kernel_id cuda_attention_kernel(const launch *l);
cuda_grid cuda_attention_grid(const cuda_device *d, const launch *l, const int *rounded, attention_split *split);

/* costs.c */
void cuda_scratch_sizes(const cuda_device *d, const plan *p, size_t sizes[SCRATCH_COUNT]);
call_cost cuda_call_cost(const device *d, const plan *p, const int *variables);

/* enqueue.c */
bool cuda_enqueue(const cuda_queue *q, int first, int count, const int *rounded, pirun_error *err);

/* queue.c */
queue *cuda_open_queue(const prepared *p, float *host, bool replay, arena *memory, pirun_error *err);
bool cuda_run(queue *q, int first_launch, int count, const int *variables, pirun_error *err);
bool cuda_copy(queue *q, copy_direction direction, size_t offset, size_t floats, bool wait, pirun_error *err);
bool cuda_synchronize(queue *q, pirun_error *err);
bool cuda_time_replay(queue *q, const int *launches, int count, const int *variables, double *seconds,
                      pirun_error *err);

static inline bool is_bf16_linear(const launch *l)
{
    return l->node->attr.precision == PRECISION_BF16;
}

/* Whether cuBLASLt needs a bfloat16 copy of x first, or of its norm. */
static inline bool needs_narrowing(const launch *l)
{
    return is_bf16_linear(l) && l->in[0].type != DTYPE_BF16;
}

/* Whether it needs a float32 copy of its matrix first. */
static inline bool needs_widening(const cuda_device *d, const launch *l)
{
    return !is_bf16_linear(l) && cuda_weight_type(d, l->node->weights) != DTYPE_F32;
}

/* The type that cuBLASLt leaves a product in, if that is still to be finished. Gates and their partners are the largest
 * values of all, and upstream rounds them too. */
static inline dtype sums_type(const launch *l)
{
    return l->node->attr.gated && l->out.type == DTYPE_BF16 && is_bf16_linear(l) ? DTYPE_BF16 : DTYPE_F32;
}

/* Whether every row starts on a multiple of 16 bytes. */
static inline bool view_is_aligned(view v)
{
    return (v.offset * sizeof(float) | (size_t)v.stride * dtype_size(v.type)) % 16 == 0;
}
