/* Times the workload's matrix products on the CPU, beside the rate of the bare multiply instruction.
 *
 *     build/bench/products [PRECISION [KERNELS]]        for example: int8 avx2
 *
 * Each way to multiply has a line. A machine's speed drifts, so the ways take turns, each is followed at once by a
 * measure of the peak, and its share is taken of that. Winograd and Strassen can pass 100 %.
 */
#include "base/platform.h"
#include "base/random.h"
#include "device/cpu/linear_tasks.h"

#include <stdlib.h>

enum { ROUNDS = 15, PEAK_TURNS = 100000, PEAK_CHAINS = 12 };
#define WEIGHT_BYTES (192 * MIB) /* copies take turns, so that weights come from memory as in a real call */

static const struct product_shape {
    const char *name;
    int rows, depth, outputs;
    dtype type;
} SHAPES[] = {
    {"vision QKV", 512, 1152, 3456, DTYPE_F32},          {"vision MLP out", 512, 4304, 1152, DTYPE_F32},
    {"prefix QKV", 555, 2048, 2560, DTYPE_BF16},         {"prefix gate and up", 555, 2048, 32768, DTYPE_BF16},
    {"prefix down", 555, 16384, 2048, DTYPE_BF16},       {"expert gate and up", 50, 1024, 8192, DTYPE_BF16},
    {"expert down", 50, 4096, 1024, DTYPE_BF16},         {"SmolVLA vision QKV", 2048, 768, 2304, DTYPE_BF16},
    {"SmolVLA vision out", 2048, 3072, 768, DTYPE_BF16}, {"SmolVLA expert up", 50, 720, 4096, DTYPE_BF16},
};

typedef struct {
    void (*loop)(void);
    double operations; /* in one instruction */
} peak_probe;

#ifdef __x86_64__

#define CHAINS(one, r)                                                                                             \
    one(r, 0) one(r, 1) one(r, 2) one(r, 3) one(r, 4) one(r, 5) one(r, 6) one(r, 7) one(r, 8) one(r, 9) one(r, 10) \
        one(r, 11)
#define THREE(op, r, i) op " %%" r "14, %%" r "15, %%" r #i ";"
#define FMA(r, i) THREE("vfmadd231ps", r, i)
#define BF16(r, i) THREE("vdpbf16ps", r, i)
#define WORDS(r, i) THREE("vpdpwssd", r, i)
#define BYTES(r, i) THREE("vpdpbusd", r, i)
#define VEX_WORDS(r, i) "%{vex%} " WORDS(r, i)
#define VEX_BYTES(r, i) "%{vex%} " BYTES(r, i)
#define ADD(r, i) "vpaddd %%" r "13, %%" r #i ", %%" r #i ";"
#define PLAIN_WORDS(r, i) THREE("vpmaddwd", r, 13) ADD(r, i)
#define PLAIN_BYTES(r, i) THREE("vpmaddubsw", r, 13) "vpmaddwd %%" r "12, %%" r "13, %%" r "13;" ADD(r, i)
#define SHORT_BYTES(r, i) THREE("vpmaddubsw", r, 13) "vpaddw %%" r "13, %%" r #i ", %%" r #i ";"
#define LOOP(name, one, r)                                                                                 \
    static void name(void)                                                                                 \
    {                                                                                                      \
        int turns = PEAK_TURNS;                                                                            \
        __asm__ volatile("vzeroall; 1:" CHAINS(one, r) "dec %0; jnz 1b; vzeroall" : "+r"(turns) : : "cc"); \
    }

LOOP(fma_256, FMA, "ymm")
LOOP(fma_512, FMA, "zmm")
LOOP(bf16_512, BF16, "zmm")
LOOP(words_256, PLAIN_WORDS, "ymm")
LOOP(bytes_256, SHORT_BYTES, "ymm")
LOOP(words_512, PLAIN_WORDS, "zmm")
LOOP(bytes_512, PLAIN_BYTES, "zmm")
LOOP(vnni_words_256, VEX_WORDS, "ymm")
LOOP(vnni_bytes_256, VEX_BYTES, "ymm")
LOOP(vnni_words_512, WORDS, "zmm")
LOOP(vnni_bytes_512, BYTES, "zmm")

static peak_probe probe_for(const product_kernel *product)
{
    const struct {
        const product_kernel *product;
        peak_probe probe;
    } probes[] = {
        {&AVX2_INT16, {words_256, 32}},
        {&AVX2_INT8, {bytes_256, 64}},
        {&AVX_VNNI_INT16, {vnni_words_256, 32}},
        {&AVX_VNNI_INT8, {vnni_bytes_256, 64}},
        {&AVX512_INT16, {words_512, 64}},
        {&AVX512_INT8, {bytes_512, 128}},
        {&AVX512_VNNI_INT16, {vnni_words_512, 64}},
        {&AVX512_VNNI_INT8, {vnni_bytes_512, 128}},
        {&AVX512_BF16, {bf16_512, 64}},
    };
    for (int i = 0; i < COUNT_OF(probes); i++)
        if (probes[i].product == product)
            return probes[i].probe;
    return product->tile_cols == AVX512_KERNELS.tile_cols ? (peak_probe){fma_512, 32} : (peak_probe){fma_256, 16};
}

#else

static peak_probe probe_for(const product_kernel *product)
{
    (void)product;
    return (peak_probe){0}; /* the peak is measured on x86 only */
}

#endif

static void run_probe(const void *probe, int task, int worker)
{
    (void)task, (void)worker;
    ((const peak_probe *)probe)->loop();
}

static double peak_rate(peak_probe probe, pool *threads)
{
    int tasks = 16 * pool_size(threads);
    double start = platform_seconds();
    if (probe.loop)
        pool_run(threads, run_probe, &probe, tasks);
    return (double)tasks * PEAK_TURNS * PEAK_CHAINS * probe.operations / (platform_seconds() - start);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
    qsort(values, ROUNDS, sizeof *values, ascending);
    return values[ROUNDS / 2];
}

static void *random_values(dtype type, size_t count, arena *memory, pirun_error *err)
{
    rng random = {count};
    void *values = pages_alloc_in(memory, count * dtype_size(type), err);
    for (size_t i = 0; values && i < count; i++) {
        float value = (float)random_uniform(&random) - 0.5F;
        if (type == DTYPE_F32)
            ((float *)values)[i] = value;
        else
            ((uint16_t *)values)[i] = bf16_from_float(value);
    }
    return values;
}

/* One way to multiply, with its own copies of the weights. */
typedef struct {
    const char *name;
    const product_kernel *product;
    int variant;
    const char *packed;
    double rates[ROUNDS], shares[ROUNDS];
} way;

enum { MOST_WAYS = 4 };

static int list_ways(const cpu_level *level, precision p, dtype type, way *ways)
{
    const product_kernel *product = p == PRECISION_F32 ? &level->kernels->float_products[type] : level->products[p];
    int count = 0;
    for (int variant = 0; product->words && variant < linear_variants(product); variant++)
        ways[count++] = (way){NULL, product, variant};
    if (count == 0)
        ways[count++] = (way){"plain", product};
    if (p == PRECISION_F32 && level->kernels->rearranged_products)
        ways[count++] = (way){NULL, &level->kernels->rearranged_products[type]};
    return count;
}

static void time_round(cpu_call call, way *w, size_t copies, int round)
{
    const matrix *m = call.node->weights;
    double start = platform_seconds();
    call.variant = w->variant;
    for (size_t copy = 0; copy < copies; copy++) {
        call.weights = w->packed + copy * packed_bytes(m, w->product);
        linear_run(&call, w->product);
    }
    w->rates[round] = 2.0 * call.out.rows * m->rows * m->cols * (double)copies / (platform_seconds() - start);
    w->shares[round] = w->rates[round] / peak_rate(probe_for(w->product), call.threads);
}

static const char *pack_copies(const matrix *m, const product_kernel *product, size_t copies, pool *threads,
                               arena *memory, pirun_error *err)
{
    size_t size = packed_bytes(m, product);
    char *packed = pages_alloc_in(memory, copies * size, err);
    if (!packed || !pack_matrix(m, product, threads, packed, err))
        return NULL;
    for (size_t copy = 1; copy < copies; copy++)
        memcpy(packed + copy * size, packed, size);
    return packed;
}

static void print_ways(const struct product_shape *shape, cpu_call call, way *ways, int count)
{
    printf("%s, %d x %d x %d\n", shape->name, shape->rows, shape->depth, shape->outputs);
    for (way *w = ways; w < ways + count; w++) {
        call.variant = w->variant;
        printf("    %-22s %6.0f GOP/s", w->name ? w->name : span_method_name(&call, w->product),
               median(w->rates) / 1e9);
        printf(probe_for(w->product).loop ? " %4.0f %% of peak\n" : "\n", 100 * median(w->shares));
    }
}

static bool time_shape(const struct product_shape *shape, way *ways, int count, cpu_call call, arena *memory,
                       pirun_error *err)
{
    tensor stored = {.type = shape->type, .rank = 2, .shape = {shape->outputs, shape->depth}};
    matrix m = {.rows = shape->outputs, .cols = shape->depth, .type = shape->type, .part_count = 1, .parts = {&stored}};
    launch sizes = {.out.rows.fixed = shape->rows, .in[0].cols = shape->depth};
    size_t copies = MIN(CEIL_DIV(WEIGHT_BYTES, packed_bytes(&m, ways[0].product)), shape->rows > 100 ? 2 : 64);
    size_t in_stride = (size_t)shape->depth + 16, out_stride = (size_t)shape->outputs + 16, rows = (size_t)shape->rows;
    stored.memory = random_values(shape->type, tensor_count(&stored), memory, err);
    call.node = &(node){.op = OP_LINEAR, .weights = &m};
    call.in[0] =
        (operand){random_values(DTYPE_F32, rows * in_stride, memory, err), in_stride, shape->rows, shape->depth};
    call.out =
        (operand){random_values(DTYPE_F32, rows * out_stride, memory, err), out_stride, shape->rows, shape->outputs};
    if (!stored.memory || !call.in[0].data || !call.out.data)
        return false;
    size_t scratch = 0;
    for (way *w = ways; w < ways + count; w++) {
        scratch = MAX(scratch, linear_scratch(&sizes, w->product, (int[GRAPH_VARIABLES]){0}, pool_size(call.threads)));
        w->packed = pack_copies(&m, w->product, copies, call.threads, memory, err);
        if (!w->packed)
            return false;
    }
    call.scratch = pages_alloc_in(memory, scratch, err);
    if (!call.scratch)
        return false;
    for (int turn = 0; turn < ROUNDS * count; turn++)
        time_round(call, &ways[turn % count], copies, turn / count);
    print_ways(shape, call, ways, count);
    return true;
}

int main(int argc, char **argv)
{
    int wanted = text_find(PRECISION_NAMES, argc > 1 ? argv[1] : "f32");
    cpu_level level;
    if (wanted < 0 || !cpu_find_level(argc > 2 ? argv[2] : "auto", &level) || !level.kernels ||
        (wanted != PRECISION_F32 && !level.products[wanted])) {
        fputs("usage: products [PRECISION [KERNELS]], with those that `pirun devices` lists\n", stderr);
        return 2;
    }
    pirun_error err;
    cpu_call call = {.kernels = level.kernels, .threads = pool_open(platform_cpu_count(), &err)};
    bool ok = call.threads != NULL;
    printf("%s, %s kernels, %d threads\n", PRECISION_NAMES[wanted], level.name, platform_cpu_count());
    for (const struct product_shape *shape = SHAPES; ok && shape < SHAPES + COUNT_OF(SHAPES); shape++) {
        arena memory = {0};
        way ways[MOST_WAYS];
        ok = time_shape(shape, ways, list_ways(&level, (precision)wanted, shape->type, ways), call, &memory, &err);
        arena_free(&memory);
    }
    pool_close(call.threads);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return ok ? 0 : 1;
}
