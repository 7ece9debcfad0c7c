/* Which kernels there are, and the source and flags that each is built from. */
#include "device/opencl/opencl.h"

extern const char dialect_cl[], tiles_cl[], product_cl[], linear_cl[], linear_subgroups_cl[], attention_cl[];

_Static_assert(DTYPE_F32 == 0 && DTYPE_BF16 == 1 && DTYPE_F16 == 2, "as in product.cl");

/* No thread has more than 32 sums. With more, Intel's compiler runs out of registers. */

static const tiling PLAIN_TILINGS[] = {
    {8, 8, 2, 1, 32, 1},                  /* 16 x 32 results */
    {8, 8, 4, 1, 32, 1},                  /* 32 x 32 */
    {16, 8, 8, 1, 16, 1},                 /* 64 x 64 */
    {16, 16, 4, 2, 16, 1},                /* 64 x 128 */
    {32, 1, 8, 1, 16, 1, WITH_SUBGROUPS}, /* 8 x 128 */
    {8, 4, 4, 1, 16, 1, LAST_RESORT},     /* 16 x 32 */
};

static const tiling SPLIT_TILINGS[] = {
    {8, 8, 2, 1, 64, 4},              /* 16 x 32 */
    {8, 4, 4, 1, 64, 4},              /* the same, with half the threads */
    {8, 8, 8, 1, 32, 4},              /* 64 x 32 */
    {8, 1, 8, 1, 16, 4, LAST_RESORT}, /* 8 x 32 */
};

/* The first cuts a wide head among groups, each of which works out the scores again: that pays when there are too few
 * queries to fill the device. The second is made as wide as the head, up to 256. */
static const tiling ATTENTION_TILINGS[] = {
    {16, 8, 2, 1, 32, 1},              /* 16 queries x 64 columns */
    {16, 16, 2, 1, 32, 1},             /* 32 x 64, or wider */
    {16, 2, 2, 1, 32, 1, LAST_RESORT}, /* 4 x 64 */
};
enum { WIDE_ATTENTION = 1 };

_Static_assert(COUNT_OF(PLAIN_TILINGS) <= FAMILY_MAX_KERNELS, "the largest family must fit");

/* Products like the action expert's have too few results to fill a GPU, so their depth is split among more threads.
 * That changes the order of summation. So it depends on one request's shape, and never on a batch or on timing. */
static bool splits_depth(const node *n)
{
    enum { MAX_ROWS = 64, MAX_OUTPUTS = 4096, MIN_DEPTH = 512 };
    extent one_request = n->rows;
    one_request.fixed += one_request.per[GRAPH_BATCH];
    one_request.per[GRAPH_BATCH] = 0;
    bool few_rows = extent_is_fixed(one_request) && one_request.fixed <= MAX_ROWS;
    return few_rows && n->weights->rows <= MAX_OUTPUTS && n->weights->cols >= MIN_DEPTH;
}

/* How often the wide tile must be doubled to hold a head. */
static int attention_width(const node *n)
{
    int width = 0;
    while (width + 1 < ATTENTION_WIDTHS && tile_cols(ATTENTION_TILINGS[WIDE_ATTENTION]) << width < n->attr.head_size)
        width++;
    return width;
}

int opencl_family_of(const node *n)
{
    if (n->op == OP_LINEAR)
        return (splits_depth(n) ? FAMILY_SPLIT_LINEAR : FAMILY_LINEAR) + (int)n->weights->type;
    return n->op == OP_ATTENTION ? FAMILY_ATTENTION + attention_width(n) : (int)n->op;
}

static kernel_spec tiled_kernel(const char *name, const char *source, tiling t)
{
    return (kernel_spec){.name = name, .source = source, .threads = t.across * t.down * t.parts, .tiling = t};
}

static int list_products(const opencl_hardware *h, const node *n, kernel_spec *specs)
{
    bool split = splits_depth(n);
    const tiling *tilings = split ? SPLIT_TILINGS : PLAIN_TILINGS;
    int count = 0;
    for (int i = 0; i < (split ? COUNT_OF(SPLIT_TILINGS) : COUNT_OF(PLAIN_TILINGS)); i++) {
        bool subgroups = tilings[i].kind == WITH_SUBGROUPS;
        if (subgroups && !h->subgroup_language)
            continue;
        specs[count] = tiled_kernel("pirun_linear", subgroups ? linear_subgroups_cl : linear_cl, tilings[i]);
        specs[count++].weight_type = n->weights->type;
    }
    return count;
}

static int list_attention(const node *n, kernel_spec *specs)
{
    for (int i = 0; i < COUNT_OF(ATTENTION_TILINGS); i++)
        specs[i] = tiled_kernel("pirun_attention", attention_cl, ATTENTION_TILINGS[i]);
    specs[WIDE_ATTENTION].tiling.vectors <<= attention_width(n);
    return COUNT_OF(ATTENTION_TILINGS);
}

int opencl_list_kernels(const opencl_hardware *h, const node *n, kernel_spec *specs)
{
    if (n->op == OP_LINEAR)
        return list_products(h, n, specs);
    if (n->op == OP_ATTENTION)
        return list_attention(n, specs);
    specs[0] = (kernel_spec){.name = gpu_row_kernel(n->op), .source = rows_cl, .threads = GPU_MAX_THREADS};
    return specs[0].name ? 1 : 0;
}

static void add_part(program_source *p, const char *part)
{
    p->parts[p->part_count++] = part;
}

program_source opencl_source_of(const opencl_hardware *h, const kernel_spec *k)
{
    tiling t = k->tiling;
    program_source p = {{dialect_cl, attributes_cl, arguments_cl, common_cl}, 4};
    p.flags = text_format("-cl-std=%s -w", t.kind == WITH_SUBGROUPS ? h->subgroup_language : "CL1.2");
    if (k->source == rows_cl) {
        text_append(&p.flags, " -DSELECTED -DWITH_%s", k->name);
    } else {
        add_part(&p, tiles_cl);
        text_append(&p.flags, " -DACROSS=%d -DDOWN=%d -DROWS=%d -DVECTORS=%d -DDEPTH=%d -DPARTS=%d", t.across, t.down,
                    t.rows, t.vectors, t.depth, t.parts);
        text_append(&p.flags, " -DHAS_FMA=%d -DLANES=%d", h->has_fma, h->lanes);
    }
    if (k->source == linear_cl || k->source == linear_subgroups_cl) {
        add_part(&p, product_cl);
        text_append(&p.flags, " -DPANEL=%d -DWEIGHT_TYPE=%d", PANEL, (int)k->weight_type);
    }
    add_part(&p, k->source);
    return p;
}
