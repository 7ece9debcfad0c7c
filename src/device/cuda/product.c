/* Matrix products through cuBLASLt.
 *
 * cuBLASLt is column-major, and a row-major matrix is the column-major one of its transpose. So out = x W' is asked for
 * as out' = (W')' x', the "TN" form that the tensor cores like best, and a bias runs along its rows as it requires. */
#include "device/cuda/internal.h"

/* Of every row, in bytes. No algorithm needs more than 16. */
static int alignment_of(view v)
{
    size_t bits = v.offset * sizeof(float) | (size_t)v.stride * dtype_size(v.type) | 16;
    return (int)(bits & -bits);
}

static product_shape shape_of(const launch *l, bool direct)
{
    const matrix *m = l->node->weights;
    bool is_bf16 = is_bf16_linear(l);
    view x = needs_narrowing(l) ? (view){.stride = m->cols, .type = DTYPE_BF16} : l->in[0];
    view out = direct ? l->out : (view){.stride = m->rows, .type = sums_type(l)};
    view residual = direct ? l->in[LINEAR_RESIDUAL] : (view){0}, c = residual.cols ? residual : out;
    return (product_shape){.is_bf16 = is_bf16,
                           .writes_bf16 = out.type == DTYPE_BF16,
                           .outputs = m->rows,
                           .terms = m->cols,
                           .has_bias = direct && l->in[LINEAR_BIAS].cols,
                           .x_stride = x.stride,
                           .residual_stride = residual.stride,
                           .out_stride = out.stride,
                           .x_alignment = alignment_of(x),
                           .residual_alignment = alignment_of(c),
                           .out_alignment = alignment_of(out)};
}

typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weights, x, residual, out;
} descriptors;

static bool lay_out(cublasLtMatrixLayoutOpaque_t *layout, cudaDataType type, int length, int count, int stride,
                    pirun_error *err)
{
    return CUBLAS(err, cublasLtMatrixLayoutInit_internal, layout, sizeof *layout, type, (uint64_t)length,
                  (uint64_t)count, stride);
}

#define SET_OPERATION(name, value) \
    CUBLAS(err, cublasLtMatmulDescSetAttribute, &d->operation, CUBLASLT_MATMUL_DESC_##name, &(value), sizeof(value))

/* "Pedantic" keeps float32 exact whatever NVIDIA_TF32_OVERRIDE and the like ask for. */
static bool describe(const product_shape *s, int rows, CUdeviceptr bias, descriptors *d, pirun_error *err)
{
    cudaDataType type = s->is_bf16 ? CUDA_R_16BF : CUDA_R_32F;
    cudaDataType out_type = s->writes_bf16 ? CUDA_R_16BF : CUDA_R_32F;
    int32_t transposed = CUBLAS_OP_T;
    uint32_t with_bias = CUBLASLT_EPILOGUE_BIAS;
    return CUBLAS(err, cublasLtMatmulDescInit_internal, &d->operation, sizeof d->operation,
                  s->is_bf16 ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_PEDANTIC, CUDA_R_32F) &&
           SET_OPERATION(TRANSA, transposed) &&
           (!s->has_bias || (SET_OPERATION(EPILOGUE, with_bias) && SET_OPERATION(BIAS_POINTER, bias))) &&
           lay_out(&d->weights, type, s->terms, s->outputs, s->terms, err) &&
           lay_out(&d->x, type, s->terms, rows, s->x_stride, err) &&
           lay_out(&d->residual, out_type, s->outputs, rows, s->residual_stride ? s->residual_stride : s->out_stride,
                   err) &&
           lay_out(&d->out, out_type, s->outputs, rows, s->out_stride, err);
}

#define PREFER(name, type, value)                                                                              \
    CUBLAS(err, cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_##name, &(type){value}, \
           sizeof(type))

static bool state_limits(const cuda_device *d, const product_shape *s, cublasLtMatmulPreferenceOpaque_t *preference,
                         pirun_error *err)
{
    view weights = {.stride = s->terms, .type = s->is_bf16 ? DTYPE_BF16 : DTYPE_F32};
    /* A kernel that divides the depth may add up the parts in the result's type, unless that is bfloat16. */
    uint32_t in_output = s->writes_bf16 ? 0 : CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
    return CUBLAS(err, cublasLtMatmulPreferenceInit_internal, preference, sizeof *preference) &&
           PREFER(MAX_WORKSPACE_BYTES, uint64_t, d->workspace_bytes) &&
           PREFER(REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE | in_output) &&
           PREFER(MIN_ALIGNMENT_A_BYTES, uint32_t, alignment_of(weights)) &&
           PREFER(MIN_ALIGNMENT_B_BYTES, uint32_t, s->x_alignment) &&
           PREFER(MIN_ALIGNMENT_C_BYTES, uint32_t, s->residual_alignment) &&
           PREFER(MIN_ALIGNMENT_D_BYTES, uint32_t, s->out_alignment);
}

/* Having none is PIRUN_UNSUPPORTED. */
static bool find_candidates(const cuda_prepared *p, const product_shape *s, product_size *size, pirun_error *err)
{
    descriptors d;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t found[PRODUCT_CANDIDATES];
    int count = 0;
    CUdeviceptr some_bias = p->constants + 16; /* only its alignment is looked at */
    if (!describe(s, size->rows, some_bias, &d, err) || !state_limits(p->device, s, &preference, err))
        return false;
    cublasStatus_t status =
        nvidia.cublasLtMatmulAlgoGetHeuristic(p->device->cublas, &d.operation, &d.weights, &d.x, &d.residual, &d.out,
                                              &preference, COUNT_OF(found), found, &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED && !cublas_check(status, "cublasLtMatmulAlgoGetHeuristic", err))
        return false;
    for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; i++)
        if (found[i].state == CUBLAS_STATUS_SUCCESS)
            size->candidates[size->count++] = found[i].algo;
    return size->count > 0 || fail(err, PIRUN_UNSUPPORTED, "cuBLASLt has no kernel for a product of %d x %d x %d",
                                   size->rows, s->terms, s->outputs);
}

static const product_size *size_with(const product *known, int rows)
{
    for (int i = 0; i < known->size_count; i++)
        if (known->sizes[i].rows == rows)
            return &known->sizes[i];
    return NULL;
}

static bool add_size(const cuda_prepared *p, product *to, int rows, arena *memory, pirun_error *err)
{
    if (rows == 0 || size_with(to, rows))
        return true;
    to->sizes = arena_grow(memory, to->sizes, (size_t)to->size_count, sizeof *to->sizes, err);
    if (!to->sizes)
        return false;
    to->sizes[to->size_count] = (product_size){rows};
    return find_candidates(p, &to->shape, &to->sizes[to->size_count++], err);
}

/* Every row count is looked up now, so that a call only has to pick. */
static const product *find_product(cuda_prepared *p, int index, bool direct, arena *memory, pirun_error *err)
{
    const plan *layout = p->base.plan;
    const launch *l = &layout->launches[index];
    product made = {shape_of(l, direct), .first_launch = index, .next = p->products};
    for (const product *known = p->products; known; known = known->next)
        if (memcmp(&known->shape, &made.shape, sizeof made.shape) == 0 &&
            extent_equal(layout->launches[known->first_launch].out.rows, l->out.rows))
            return known;

    int rounded[GRAPH_VARIABLES];
    buckets_round(&p->buckets, layout->graph->typical, rounded);
    bool ok = add_size(p, &made, extent_value(l->out.rows, rounded), memory, err);
    buckets_first(&p->buckets, rounded);
    do
        ok = ok && add_size(p, &made, extent_value(l->out.rows, rounded), memory, err);
    while (buckets_next(&p->buckets, rounded));
    product *kept = ok ? arena_copy(memory, &made, 1, sizeof made, err) : NULL;
    p->products = kept ? kept : p->products;
    return kept;
}

bool cuda_plan_product(cuda_prepared *p, int index, arena *memory, pirun_error *err)
{
    launch_notes *notes = &p->notes[index];
    if (cuda_can_be_direct(&p->base.plan->launches[index])) {
        notes->product = find_product(p, index, true, memory, err);
        notes->direct = notes->product != NULL;
        if (notes->direct || err->code != PIRUN_UNSUPPORTED)
            return notes->direct;
    }
    notes->product = find_product(p, index, false, memory, err);
    return notes->product != NULL;
}

/* A variant counts among the candidates for the typical size. Other sizes follow if they have that same algorithm. */
static const cublasLtMatmulAlgo_t *choose(const product *known, const product_size *size, int variant)
{
    for (int i = 1; variant > 0 && variant < known->sizes[0].count && i < size->count; i++)
        if (memcmp(&size->candidates[i], &known->sizes[0].candidates[variant], sizeof size->candidates[i]) == 0)
            return &size->candidates[i];
    return &size->candidates[0];
}

static CUdeviceptr address_of(const cuda_queue *q, view v)
{
    return (v.region == REGION_WORK ? q->work : q->prepared->constants) + v.offset * sizeof(float);
}

static void *pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

bool cuda_multiply(const cuda_queue *q, int index, int rows, pirun_error *err)
{
    const cuda_prepared *p = q->prepared;
    const launch *l = &p->base.plan->launches[index];
    const launch_notes *notes = &p->notes[index];
    const product_shape *s = &notes->product->shape;
    const product_size *size = size_with(notes->product, rows);
    if (!size)
        return fail(err, PIRUN_INTERNAL_ERROR, "no product of %d rows was planned", rows);

    const matrix *m = l->node->weights;
    CUdeviceptr weights = needs_widening(p->device, l) ? q->scratch[SCRATCH_WEIGHTS] : p->weights[m->id];
    CUdeviceptr x = needs_narrowing(l) ? q->scratch[SCRATCH_NARROW] : address_of(q, l->in[0]);
    CUdeviceptr out = notes->direct ? address_of(q, l->out) : q->scratch[SCRATCH_SUMS];
    CUdeviceptr residual = s->residual_stride ? address_of(q, l->in[LINEAR_RESIDUAL]) : out;
    float alpha = 1, beta = s->residual_stride ? 1 : 0;
    descriptors d;
    return describe(s, rows, address_of(q, l->in[LINEAR_BIAS]), &d, err) &&
           CUBLAS(err, cublasLtMatmul, p->device->cublas, &d.operation, &alpha, pointer(weights), &d.weights,
                  pointer(x), &d.x, &beta, pointer(residual), s->residual_stride ? &d.residual : &d.out, pointer(out),
                  &d.out, choose(notes->product, size, l->variant), pointer(q->scratch[SCRATCH_CUBLAS]),
                  p->device->workspace_bytes, q->stream);
}

static bool repeats_earlier_product(const cuda_prepared *p, int index)
{
    const launch *launches = p->base.plan->launches;
    for (int i = p->notes[index].product->first_launch; i < index; i++)
        if (p->notes[i].product == p->notes[index].product && launches[i].variant == launches[index].variant)
            return true;
    return false;
}

/* cuBLASLt sets a kernel up when it first runs, which must not happen during a capture. */
bool cuda_warm_products(const cuda_queue *q, pirun_error *err)
{
    for (int index = 0; index < q->prepared->base.plan->launch_count; index++) {
        const product *known = q->prepared->notes[index].product;
        if (!known || repeats_earlier_product(q->prepared, index))
            continue;
        for (int i = 0; i < known->size_count; i++)
            if (!cuda_multiply(q, index, known->sizes[i].rows, err))
                return false;
    }
    if (!DRIVER(err, cuStreamSynchronize, q->stream))
        return false;
    atomic_store(q->prepared->is_warm, true);
    return true;
}
