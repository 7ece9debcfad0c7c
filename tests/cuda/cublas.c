/* cuBLASLt: D = alpha op(A) op(B) + beta C + bias, with column-major matrices. */
#include "base/dtype.h"
#include "cuda/double.h"

enum { OPERATION_MAGIC = 0x4F504552, LAYOUT_MAGIC = 0x4C41594F, PREFERENCE_MAGIC = 0x50524546, ALGORITHMS = 5 };
enum { A, B, C, D, MATRICES };

typedef struct {
    int magic, compute_type;
    int32_t transposes_a;
    uint32_t epilogue;
    const float *bias;
} operation;

typedef struct {
    int magic, type;
    size_t rows, cols, stride;
} layout;

typedef struct {
    int magic;
    uint32_t alignments[MATRICES], reductions;
    uint64_t workspace;
} preference;

/* It needs all that the preference allowed, and the later ones add up in more parts. */
typedef struct {
    uint32_t parts, input_type, epilogue, alignments[MATRICES], bias_alignment;
    uint64_t workspace;
} algorithm;

typedef struct {
    operation operation;
    layout layouts[MATRICES];
    algorithm algorithm;
    const char *addresses[MATRICES];
    char *workspace;
    float alpha, beta;
} problem;

/* A problem and algorithm that have run once. Before that, the real library may allocate and load code. */
struct cublasLtContext {
    uint64_t warm[4096];
};

size_t cublasLtGetVersion(void)
{
    return 130100;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "the function failed to launch on the GPU";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    ENTER(UNSAFE);
    *handle = object_create(CUBLAS_HANDLE, sizeof **handle, NULL);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    ENTER(RELEASES);
    REQUIRE(!anyone_is_capturing(), "this waits for the device, on which a stream is being captured");
    return object_destroy(CUBLAS_HANDLE, handle);
}

static cublasStatus_t store(void *into, size_t room, const void *value, size_t size)
{
    if (room < size)
        return CUBLAS_STATUS_ALLOC_FAILED;
    memcpy(into, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t field_size, const void *value, size_t size)
{
    REQUIRE(size == field_size, "the attribute has %zu bytes, not %zu", field_size, size);
    return store(field, field_size, value, size);
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDescOpaque_t *into, size_t room,
                                               cublasComputeType_t compute_type, cudaDataType scale_type)
{
    ENTER(ANYWHERE);
    REQUIRE((compute_type == CUBLAS_COMPUTE_32F || compute_type == CUBLAS_COMPUTE_32F_PEDANTIC) &&
                scale_type == CUDA_R_32F,
            "these types are not emulated");
    operation o = {OPERATION_MAGIC, (int)compute_type, CUBLAS_OP_N, CUBLASLT_EPILOGUE_DEFAULT};
    return store(into, room, &o, sizeof o);
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayoutOpaque_t *into, size_t room, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t stride)
{
    ENTER(ANYWHERE);
    REQUIRE(rows > 0 && cols > 0 && stride >= (int64_t)rows, "it is empty, or its leading dimension is too short");
    return store(into, room, &(layout){LAYOUT_MAGIC, (int)type, rows, cols, (size_t)stride}, sizeof(layout));
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreferenceOpaque_t *into, size_t room)
{
    return store(into, room, &(preference){PREFERENCE_MAGIC, {256, 256, 256, 256}, ~0U}, sizeof(preference));
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDescOpaque_t *opaque, cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size)
{
    ENTER(ANYWHERE);
    operation *o = (operation *)opaque;
    REQUIRE(o->magic == OPERATION_MAGIC, "the descriptor is not initialised");
    if (name == CUBLASLT_MATMUL_DESC_TRANSA)
        return set(&o->transposes_a, sizeof o->transposes_a, value, size);
    if (name == CUBLASLT_MATMUL_DESC_EPILOGUE)
        return set(&o->epilogue, sizeof o->epilogue, value, size);
    REQUIRE(name == CUBLASLT_MATMUL_DESC_BIAS_POINTER, "attribute %d is not emulated", (int)name);
    return set(&o->bias, sizeof o->bias, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreferenceOpaque_t *opaque,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void *value,
                                                    size_t size)
{
    ENTER(ANYWHERE);
    preference *p = (preference *)opaque;
    REQUIRE(p->magic == PREFERENCE_MAGIC, "the preference is not initialised");
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(&p->workspace, sizeof p->workspace, value, size);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(&p->reductions, sizeof p->reductions, value, size);
    REQUIRE(name >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES && name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
            "attribute %d is not emulated", (int)name);
    return set(&p->alignments[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], sizeof(uint32_t), value, size);
}

static size_t element_size(const layout *l)
{
    return l->type == CUDA_R_32F ? 4 : 2;
}

static size_t span(const layout *l)
{
    return ((l->cols - 1) * l->stride + l->rows) * element_size(l);
}

static int read_problem(cublasLtHandle_t handle, const void *opaque, const void *const layouts[MATRICES], problem *p)
{
    REQUIRE(object_at(CUBLAS_HANDLE, handle, 1), "this is no handle of the current context");
    memset(p, 0, sizeof *p);
    memcpy(&p->operation, opaque, sizeof p->operation);
    for (int i = 0; i < MATRICES; i++)
        memcpy(&p->layouts[i], layouts[i], sizeof(layout));
    const operation *o = &p->operation;
    const layout *a = &p->layouts[A], *b = &p->layouts[B], *c = &p->layouts[C], *d = &p->layouts[D];
    REQUIRE(o->magic == OPERATION_MAGIC && (a->magic & b->magic & c->magic & d->magic) == LAYOUT_MAGIC,
            "a descriptor is not initialised");
    REQUIRE(a->type == b->type && (a->type == CUDA_R_32F || a->type == CUDA_R_16BF) && c->type == d->type &&
                (d->type == CUDA_R_32F || d->type == a->type),
            "these types are unsupported, or not emulated");
    REQUIRE(a->type == CUDA_R_32F || o->compute_type == CUBLAS_COMPUTE_32F, "a pedantic product has no tensor cores");
    bool transposed = o->transposes_a == CUBLAS_OP_T;
    REQUIRE((transposed ? a->rows : a->cols) == b->rows && (transposed ? a->cols : a->rows) == d->rows &&
                b->cols == d->cols && c->rows == d->rows && c->cols == d->cols,
            "the matrices' sizes do not fit together");
    REQUIRE(o->epilogue == CUBLASLT_EPILOGUE_DEFAULT || (o->epilogue == CUBLASLT_EPILOGUE_BIAS && o->bias),
            "the epilogue lacks its bias, or is not emulated");
    REQUIRE(o->epilogue == CUBLASLT_EPILOGUE_DEFAULT || d->type == CUDA_R_32F, "a bias in bfloat16 is not emulated");
    return 0;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDescOpaque_t *opaque,
                                              cublasLtMatrixLayoutOpaque_t *a, cublasLtMatrixLayoutOpaque_t *b,
                                              cublasLtMatrixLayoutOpaque_t *c, cublasLtMatrixLayoutOpaque_t *d,
                                              cublasLtMatmulPreferenceOpaque_t *preferred, int room,
                                              cublasLtMatmulHeuristicResult_t *results, int *count)
{
    ENTER(MAY_FAIL);
    problem p;
    const preference *limits = (const preference *)preferred;
    if (read_problem(handle, opaque, (const void *[]){a, b, c, d}, &p))
        return CUBLAS_STATUS_INVALID_VALUE;
    REQUIRE(limits->magic == PREFERENCE_MAGIC && room > 0, "the preference is not initialised, or there is no room");
    REQUIRE(p.layouts[D].type == CUDA_R_32F || limits->reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
            "parts of a sum could be rounded to bfloat16");
    if (p.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT && !settings.epilogues)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    *count = MIN(room, limits->workspace > 0 ? ALGORITHMS : 1);
    for (int i = 0; i < *count; i++) {
        uintptr_t bias = (uintptr_t)p.operation.bias | 256;
        algorithm found = {(uint32_t)i + 1, (uint32_t)p.layouts[A].type, p.operation.epilogue,
                           .bias_alignment = (uint32_t)(bias & -bias), .workspace = i > 0 ? limits->workspace : 0};
        memcpy(found.alignments, limits->alignments, sizeof found.alignments);
        results[i] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = found.workspace};
        if (i == 2) /* not every entry need be valid */
            results[i].state = CUBLAS_STATUS_NOT_SUPPORTED;
        else
            memcpy(&results[i].algo, &found, sizeof found);
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* With each output's terms side by side. Unless pedantic, float32 is cut to TF32, as NVIDIA_TF32_OVERRIDE can ask. */
static float *gather(const problem *p, int which, bool by_rows)
{
    const layout *l = &p->layouts[which];
    bool is_tf32 = l->type == CUDA_R_32F && p->operation.compute_type != CUBLAS_COMPUTE_32F_PEDANTIC;
    float *values = malloc(l->rows * l->cols * sizeof *values);
    if (!values)
        abort();
    for (size_t col = 0; col < l->cols; col++) {
        for (size_t row = 0; row < l->rows; row++) {
            size_t at = col * l->stride + row;
            uint32_t bits = l->type == CUDA_R_32F ? ((const uint32_t *)p->addresses[which])[at]
                                                  : (uint32_t)((const uint16_t *)p->addresses[which])[at] << 16;
            values[by_rows ? row * l->cols + col : col * l->rows + row] =
                float_from_bits(is_tf32 ? bits & ~0x1FFFU : bits);
        }
    }
    return values;
}

static float dot(const float *a, const float *b, size_t count)
{
    float sums[8] = {0};
    size_t k = 0;
    for (; k + 8 <= count; k += 8)
        for (size_t i = 0; i < 8; i++)
            sums[i] += a[k + i] * b[k + i];
    for (; k < count; k++)
        sums[0] += a[k] * b[k];
    return ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
}

static bool run_product(const work *w)
{
    const problem *p = (const problem *)w->details;
    const layout *c = &p->layouts[C], *d = &p->layouts[D];
    float *left = gather(p, A, p->operation.transposes_a != CUBLAS_OP_T), *right = gather(p, B, false);
    dtype type = d->type == CUDA_R_32F ? DTYPE_F32 : DTYPE_BF16;
    size_t terms = p->layouts[B].rows, part = CEIL_DIV(terms, p->algorithm.parts);
    for (size_t col = 0; col < d->cols; col++) {
        for (size_t row = 0; row < d->rows; row++) {
            float sum = 0;
            for (size_t k = 0; k < terms; k += part)
                sum += dot(left + row * terms + k, right + col * terms + k, MIN(part, terms - k));
            sum *= p->alpha;
            if (p->beta != 0)
                sum += p->beta * dtype_load(type, p->addresses[C], col * c->stride + row);
            if (p->operation.epilogue == CUBLASLT_EPILOGUE_BIAS)
                sum += p->operation.bias[row];
            dtype_store(type, (char *)p->addresses[D], col * d->stride + row, sum);
        }
    }
    if (p->algorithm.workspace > 0)
        memset(p->workspace, POISON, MIN(p->algorithm.workspace, 4096));
    free(left);
    free(right);
    return true;
}

static bool overlaps_result(const problem *p, int which)
{
    return p->addresses[which] < p->addresses[D] + span(&p->layouts[D]) &&
           p->addresses[D] < p->addresses[which] + span(&p->layouts[which]);
}

static int check_operands(const problem *p, work *w)
{
    const algorithm *chosen = &p->algorithm;
    REQUIRE(chosen->parts > 0 && chosen->input_type == (uint32_t)p->layouts[A].type &&
                chosen->epilogue == p->operation.epilogue,
            "the algorithm is not one for this kind of product");
    for (int i = 0; i < MATRICES; i++) {
        size_t stride = p->layouts[i].stride * element_size(&p->layouts[i]);
        REQUIRE(((uintptr_t)p->addresses[i] | stride) % chosen->alignments[i] == 0,
                "matrix %c is not aligned to the %u bytes that were promised", 'A' + i, chosen->alignments[i]);
        w->uses[w->use_count++] = (memory_use){DEVICE_MEMORY, p->addresses[i], span(&p->layouts[i])};
    }
    bool in_place = p->addresses[C] == p->addresses[D] && p->layouts[C].stride == p->layouts[D].stride;
    REQUIRE(!overlaps_result(p, A) && !overlaps_result(p, B) && (in_place || !overlaps_result(p, C)),
            "the result overlaps an operand");
    if (p->operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
        REQUIRE((uintptr_t)p->operation.bias % chosen->bias_alignment == 0, "the bias is less aligned than promised");
        w->uses[w->use_count++] = (memory_use){DEVICE_MEMORY, p->operation.bias, p->layouts[D].rows * sizeof(float)};
    }
    return 0;
}

static int check_workspace(const problem *p, size_t size, CUstream stream, work *w)
{
    REQUIRE(size >= p->algorithm.workspace && (uintptr_t)p->workspace % 256 == 0,
            "the workspace is small or unaligned");
    if (size == 0)
        return 0;
    object *memory = object_at(DEVICE_MEMORY, p->workspace, size);
    REQUIRE(memory && (!memory->user || memory->user == stream), "the workspace is out of bounds, or another stream's");
    memory->user = stream;
    w->uses[w->use_count++] = (memory_use){DEVICE_MEMORY, p->workspace, size};
    counts.largest_workspace = MAX(counts.largest_workspace, (long)size);
    return 0;
}

static int check_warm(cublasLtHandle_t handle, const problem *p, CUstream stream)
{
    uint64_t key =
        hash_bytes(hash_bytes(HASH_START, p->layouts, sizeof p->layouts), &p->algorithm, sizeof p->algorithm);
    size_t slot = key % COUNT_OF(handle->warm);
    for (int tries = 0; handle->warm[slot] && handle->warm[slot] != key && tries < 64; tries++)
        slot = (slot + 1) % COUNT_OF(handle->warm);
    REQUIRE(handle->warm[slot] == key || !stream_is_capturing(stream), "this product first runs during a capture");
    handle->warm[slot] = key;
    return 0;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDescOpaque_t *opaque, const void *alpha,
                              const void *a, cublasLtMatrixLayoutOpaque_t *a_layout, const void *b,
                              cublasLtMatrixLayoutOpaque_t *b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayoutOpaque_t *c_layout, void *d, cublasLtMatrixLayoutOpaque_t *d_layout,
                              const cublasLtMatmulAlgo_t *chosen, void *workspace, size_t workspace_size,
                              CUstream stream)
{
    ENTER(MAY_FAIL);
    problem p;
    if (read_problem(handle, opaque, (const void *[]){a_layout, b_layout, c_layout, d_layout}, &p))
        return CUBLAS_STATUS_INVALID_VALUE;
    REQUIRE(chosen && !object_at(DEVICE_MEMORY, alpha, 1) && !object_at(DEVICE_MEMORY, beta, 1),
            "an algorithm must be given, and the scalars be on the host");
    memcpy(&p.algorithm, chosen, sizeof p.algorithm);
    memcpy(p.addresses, (const void *[]){a, b, c, d}, sizeof p.addresses);
    p.workspace = workspace;
    p.alpha = *(const float *)alpha;
    p.beta = *(const float *)beta;
    work w = {run_product};
    if (check_operands(&p, &w) || check_workspace(&p, workspace_size, stream, &w) || check_warm(handle, &p, stream))
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(w.details, &p, sizeof p);
    counts.products++;
    return stream_submit(stream, &w) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
