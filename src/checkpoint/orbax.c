/* openpi's JAX parameters under the canonical names. JAX stacks a tower's layers on a first axis and keeps matrices as
 * [in, out], so each canonical tensor is computed from a slice of an array, with its LoRA adapter merged in. */
#include "checkpoint/openpi.h"

#include "base/platform.h"
#include "checkpoint/lora.h"
#include "checkpoint/unused.h"
#include "checkpoint/weights.h"
#include "formats/zarr.h"

enum { MAX_LAYERS = 200, MAX_RANK = 4096 };

/* How a slice's axes become a canonical tensor's. */
typedef enum {
    VECTOR,    /* all joined */
    TABLE,     /* [..., columns], as it is */
    MATRIX,    /* [in..., out] */
    TO_HEADS,  /* [in, heads, size] */
    PER_HEAD,  /* [heads, in, size] */
    HEADS_SUM, /* [heads, size, out]: a MATRIX, but each head of its adapter meets the second factor of every head */
    PATCHES    /* [y, x, channel, out] */
} layout;

enum { WHOLE = -1 };

typedef struct {
    const char *from, *to; /* `*` in `from` is where the expert's arrays have `_1` */
    layout layout;
    int half; /* which of two matrices that are stored as one, or WHOLE */
} rule;

#define KERNEL(from, to, layout)                   \
    {from ".kernel", to ".weight", layout, WHOLE}, \
    {                                              \
        from ".bias", to ".bias", VECTOR, WHOLE    \
    }
#define DENSE(name) KERNEL(name, name, MATRIX)
#define LAYER_NORM(from, to)                      \
    {from ".scale", to ".weight", VECTOR, WHOLE}, \
    {                                             \
        from ".bias", to ".bias", VECTOR, WHOLE   \
    }
#define RMS_NORM(from, to) {from "*.scale", to ".weight", VECTOR, WHOLE}, KERNEL(from "*.Dense_0", to ".dense", MATRIX)
#define ATTENTION "MultiHeadDotProductAttention_0."

static const rule top_rules[] = {
    DENSE("action_in_proj"),
    DENSE("action_out_proj"),
    DENSE("state_proj"),
    DENSE("action_time_mlp_in"),
    DENSE("action_time_mlp_out"),
    DENSE("time_mlp_in"),
    DENSE("time_mlp_out"),
    KERNEL("PaliGemma.img.embedding", VISION "embeddings.patch_embedding", PATCHES),
    {"PaliGemma.img.pos_embedding", VISION "embeddings.position_embedding.weight", TABLE, WHOLE},
    LAYER_NORM("PaliGemma.img.Transformer.encoder_norm", VISION "post_layernorm"),
    KERNEL("PaliGemma.img.head", PROJECTOR "linear", MATRIX),
    {"PaliGemma.llm.embedder.input_embedding", TOKEN_TABLE, TABLE, WHOLE},
    {0},
};

static const rule vision_rules[] = {
    LAYER_NORM("LayerNorm_0", "layer_norm1"),
    LAYER_NORM("LayerNorm_1", "layer_norm2"),
    KERNEL(ATTENTION "query", "self_attn.q_proj", TO_HEADS),
    KERNEL(ATTENTION "key", "self_attn.k_proj", TO_HEADS),
    KERNEL(ATTENTION "value", "self_attn.v_proj", TO_HEADS),
    KERNEL(ATTENTION "out", "self_attn.out_proj", MATRIX),
    KERNEL("MlpBlock_0.Dense_0", "mlp.fc1", MATRIX),
    KERNEL("MlpBlock_0.Dense_1", "mlp.fc2", MATRIX),
    {0},
};

static const rule gemma_rules[] = {
    {"attn.q_einsum*.w", "self_attn.q_proj.weight", PER_HEAD, WHOLE},
    {"attn.kv_einsum*.w", "self_attn.k_proj.weight", PER_HEAD, 0},
    {"attn.kv_einsum*.w", "self_attn.v_proj.weight", PER_HEAD, 1},
    {"attn.attn_vec_einsum*.w", "self_attn.o_proj.weight", HEADS_SUM, WHOLE},
    {"mlp*.gating_einsum", "mlp.gate_proj.weight", MATRIX, 0},
    {"mlp*.gating_einsum", "mlp.up_proj.weight", MATRIX, 1},
    {"mlp*.linear", "mlp.down_proj.weight", MATRIX, WHOLE},
    RMS_NORM("pre_attention_norm", "input_layernorm"),
    RMS_NORM("pre_ffw_norm", "post_attention_layernorm"),
    {0},
};

static const rule final_rules[] = {RMS_NORM("final_norm", "norm"), {0}};

typedef struct {
    const char *from, *mark, *to;
    const rule *rules;
    bool stacked;
} tower;

static const tower towers[] = {
    {"", "", "", top_rules, false},
    {"PaliGemma.img.Transformer.encoderblock.", "", VISION "encoder.layers.", vision_rules, true},
    {"PaliGemma.llm.layers.", "", LANGUAGE "layers.", gemma_rules, true},
    {"PaliGemma.llm.", "", LANGUAGE, final_rules, false},
    {"PaliGemma.llm.layers.", "_1", EXPERT "layers.", gemma_rules, true},
    {"PaliGemma.llm.", "_1", EXPERT, final_rules, false},
};

/* ---- Computing a tensor ---- */

/* Whatever its layout, a slice is `blocks` matrices of [in, out], and becomes [blocks * out, in]. */
typedef struct {
    zarr_array *base, *down, *up; /* the adapter's two factors may be NULL */
    layout layout;
    int index[2], fixed;
    size_t blocks, in, out;
} slice;

static size_t slice_count(const slice *s, const zarr_array *a)
{
    size_t count = 1;
    for (int axis = s->fixed; axis < a->rank; axis++)
        count *= (size_t)a->shape[axis];
    return count;
}

/* `into` has room for floats. */
static bool read_as_floats(const slice *s, zarr_array *a, float *into, pirun_error *err)
{
    if (!zarr_read(a, s->index, s->fixed, into, err))
        return false;
    for (size_t i = slice_count(s, a); a->type != DTYPE_F32 && i-- > 0;) /* backwards, so it can be done in place */
        into[i] = dtype_load(a->type, into, i);
    return true;
}

static float *read_factor(const slice *s, zarr_array *a, arena *memory, pirun_error *err)
{
    float *values = arena_alloc(memory, slice_count(s, a), sizeof *values, err);
    return values && read_as_floats(s, a, values, err) ? values : NULL;
}

static bool read_merged(const slice *s, float *into, pirun_error *err)
{
    arena scratch = {0};
    const float *down = read_factor(s, s->down, &scratch, err);
    float *up = down ? read_factor(s, s->up, &scratch, err) : NULL;
    bool ok = up && read_as_floats(s, s->base, into, err);
    size_t rank = (size_t)s->down->shape[s->down->rank - 1], factor = rank * s->out;
    for (size_t i = factor; ok && s->layout == HEADS_SUM && i < slice_count(s, s->up); i++)
        up[i % factor] += up[i];
    for (size_t block = 0; ok && block < s->blocks; block++)
        lora_add_product(into + block * s->in * s->out, down + block * s->in * rank, up + block * factor, s->in, rank,
                         s->out, 1);
    arena_free(&scratch);
    return ok;
}

static inline void transpose_items(const char *from, size_t rows, size_t cols, char *to, size_t item)
{
    enum { TILE = 32 };
    for (size_t top = 0; top < rows; top += TILE) {
        size_t bottom = MIN(top + TILE, rows);
        for (size_t col = 0; col < cols; col++)
            for (size_t row = top; row < bottom; row++)
                memcpy(to + (col * rows + row) * item, from + (row * cols + col) * item, item);
    }
}

/* `count` matrices, one after the other. */
static void transpose(const char *from, size_t count, size_t rows, size_t cols, char *to, dtype type)
{
    size_t step = rows * cols * dtype_size(type);
    for (size_t i = 0; i < count; i++) {
        if (type == DTYPE_F32) /* two calls, so that each is compiled for its size */
            transpose_items(from + i * step, rows, cols, to + i * step, 4);
        else
            transpose_items(from + i * step, rows, cols, to + i * step, 2);
    }
}

static bool compute_slice(const tensor *self, void *into, pirun_error *err)
{
    const slice *s = self->source;
    if (s->layout == VECTOR || s->layout == TABLE)
        return zarr_read(s->base, s->index, s->fixed, into, err);
    size_t size = tensor_bytes(self);
    void *stored = pages_alloc(size, err);
    bool ok = stored && (s->down ? read_merged(s, stored, err) : zarr_read(s->base, s->index, s->fixed, stored, err));
    if (ok)
        transpose(stored, s->blocks, s->in, s->out, into, self->type);
    if (ok && s->layout == PATCHES) { /* each row is still [y, x, channel] */
        size_t channels = (size_t)self->shape[1];
        memcpy(stored, into, size);
        transpose(stored, s->out, s->in / channels, channels, into, self->type);
    }
    pages_free(stored, size);
    return ok;
}

/* ---- Naming the tensors ---- */

typedef struct {
    reader *r;
    zarr_group group;
    bool *taken; /* for each array */
    tensor_set tensors;
    bool merged;
    sample_hashes hashes; /* of the whole store */
} conversion;

/* Training adds `.value` to each name. */
static zarr_array *take(conversion *c, const char *path)
{
    for (int i = 0; i < c->group.count; i++) {
        const char *name = text_after(c->group.arrays[i].name, "params.");
        const char *rest = name ? text_after(name, path) : NULL;
        if (rest && (!rest[0] || text_equal(rest, ".value"))) {
            c->taken[i] = true;
            return &c->group.arrays[i];
        }
    }
    return NULL;
}

static bool fail_shape(conversion *c, const zarr_array *a)
{
    return fail(c->r->err, PIRUN_BAD_FILE, "array %s has shape %s, which does not fit that layer", a->name,
                tensor_shape_text(a->rank, a->shape).s);
}

/* Whether `factor` has the shape of `base`, but for the rank on one of its last two axes. */
static bool factor_fits(const zarr_array *factor, const zarr_array *base, int rank_axis, int rank)
{
    for (int axis = 0; factor->rank == base->rank && axis < base->rank; axis++)
        if (factor->shape[axis] != (axis == rank_axis ? rank : base->shape[axis]))
            return false;
    return factor->rank == base->rank && rank <= MAX_RANK;
}

static bool take_adapter(conversion *c, const char *path, slice *s)
{
    text stem =
        text_ends_with(path, ".w") ? text_format("%.*s", (int)strlen(path) - 1, path) : text_format("%s_", path);
    s->down = take(c, text_format("%slora_a", stem.s).s);
    s->up = take(c, text_format("%slora_b", stem.s).s);
    if (!s->down && !s->up)
        return true;
    if (!s->down || !s->up)
        return fail(c->r->err, PIRUN_BAD_FILE, "array %slora_%c is missing", stem.s, s->down ? 'b' : 'a');
    int last = s->base->rank - 1, rank = s->down->shape[last];
    if (!factor_fits(s->down, s->base, last, rank) || (s->layout == MATRIX && s->base->rank - s->fixed != 2))
        return fail_shape(c, s->down);
    c->merged = true;
    return factor_fits(s->up, s->base, last - 1, rank) || fail_shape(c, s->up);
}

static bool measure(slice *s, tensor *t)
{
    static const int ranks[][2] = {[VECTOR] = {1, 2},   [TABLE] = {2, 3},     [MATRIX] = {2, 3}, [TO_HEADS] = {3, 3},
                                   [PER_HEAD] = {3, 3}, [HEADS_SUM] = {3, 3}, [PATCHES] = {4, 4}};
    const int *shape = s->base->shape + s->fixed;
    int rank = s->base->rank - s->fixed;
    size_t count = slice_count(s, s->base);
    if (rank < ranks[s->layout][0] || rank > ranks[s->layout][1] || count > INT32_MAX)
        return false;
    s->blocks = s->layout == PER_HEAD ? (size_t)shape[0] : 1;
    s->out = s->layout == TO_HEADS ? count / (size_t)shape[0] : (size_t)shape[rank - 1];
    s->in = count / s->blocks / s->out;
    int in = (int)s->in, out = (int)(s->blocks * s->out);
    *t = s->layout == VECTOR    ? (tensor){.rank = 1, .shape = {(int)count}}
         : s->layout == TABLE   ? (tensor){.rank = 2, .shape = {in, out}}
         : s->layout == PATCHES ? (tensor){.rank = 4, .shape = {out, shape[2], shape[0], shape[1]}}
                                : (tensor){.rank = 2, .shape = {out, in}};
    return true;
}

static bool apply_rule(conversion *c, const tower *in, const rule *how)
{
    reader *r = c->r;
    int star = (int)strcspn(how->from, "*");
    text path =
        text_format("%s%.*s%s%s", in->from, star, how->from, in->mark, how->from + star + (how->from[star] == '*'));
    slice s = {.base = take(c, path.s), .layout = how->layout, .fixed = in->stacked + (how->half != WHOLE)};
    if (!s.base)
        return true; /* the model names what it misses */
    tensor t;
    int layers = in->stacked ? s.base->shape[0] : 1;
    if (!measure(&s, &t) || layers > MAX_LAYERS || (how->half != WHOLE && s.base->shape[1] != 2))
        return fail_shape(c, s.base);
    if (in->rules == gemma_rules && s.layout != VECTOR && !take_adapter(c, path.s, &s))
        return false;
    t.type = s.down ? DTYPE_F32 : s.base->type;
    t.compute = compute_slice;
    for (int layer = 0; layer < layers; layer++) {
        s.index[0] = layer;
        s.index[1] = how->half;
        t.name = in->stacked ? arena_format(r->memory, r->err, "%s%d.%s", in->to, layer, how->to)
                             : arena_format(r->memory, r->err, "%s%s", in->to, how->to);
        t.source = arena_copy(r->memory, &s, 1, sizeof s, r->err);
        if (t.name)
            t.source_hashes = hashes_with_bytes(c->hashes, t.name, strlen(t.name));
        if (!t.name || !t.source || !tensor_set_add(&c->tensors, &t, r->memory, r->err))
            return false;
    }
    return true;
}

static bool check_left_over(reader *r, const char *array)
{
    const char *name = text_after(array, "params.");
    bool unused;
    if (!unused_check(r, name ? name : array, &unused))
        return false;
    return unused || fail(r->err, PIRUN_UNSUPPORTED,
                          "array %s is no part of pi0 or pi0.5; pirun cannot run a changed network. If only training "
                          "used it, name its module with `ignore_tensors`",
                          array);
}

static bool convert(conversion *c)
{
    reader *r = c->r;
    c->taken = arena_alloc(r->memory, (size_t)c->group.count, sizeof *c->taken, r->err);
    if (!c->taken)
        return false;
    for (const tower *in = towers; in < towers + COUNT_OF(towers); in++)
        for (const rule *how = in->rules; how->from; how++)
            if (!apply_rule(c, in, how))
                return false;
    if (!take(c, "action_in_proj.kernel") && !take(c, "action_out_proj.kernel"))
        return fail(r->err, PIRUN_UNSUPPORTED,
                    "it has no action expert, so it is pi0-FAST or another model; pirun runs "
                    "only pi0 and pi0.5");
    for (int i = 0; i < c->group.count; i++)
        if (!c->taken[i] && !check_left_over(r, c->group.arrays[i].name))
            return false;
    return true;
}

static bool open_arrays(reader *r, const char *folder, zarr_group *group)
{
    if (!folder_has(folder, "manifest.ocdbt"))
        return fail(r->err, PIRUN_NOT_FOUND,
                    "%s has no manifest.ocdbt; its save or download did not finish, or Orbax "
                    "saved it without OCDBT",
                    folder);
    ocdbt store;
    if (!ocdbt_open(folder, r->memory, &store, r->err))
        return false;
    for (int i = 0; i < store.count; i++)
        if (text_ends_with(store.entries[i].key, "/zarr.json"))
            return fail(r->err, PIRUN_UNSUPPORTED,
                        "%s was saved with use_zarr3, but pirun reads Zarr 2, as openpi "
                        "writes it",
                        folder);
    return zarr_open(&store, r->memory, group, r->err) || fail_in(r->err, "%s", folder);
}

bool orbax_read(reader *r, const char *folder)
{
    conversion c = {.r = r};
    if (!open_arrays(r, folder, &c.group))
        return false;
    const input_file *manifest = file_open_in(r->memory, path_join(folder, "manifest.ocdbt").s, r->err);
    if (!manifest)
        return false;
    c.hashes = file_hashes(manifest, 0, manifest->size); /* it names the data files, which each save names anew */
    if (!convert(&c))
        return fail_in(r->err, "%s", folder);
    return weights_adopt(r, &c.tensors) &&
           (!c.merged || reader_note(r, "The LoRA adapters are merged in float32. Their alpha is not stored, and is "
                                        "taken to equal their rank, as in openpi's own variants."));
}
