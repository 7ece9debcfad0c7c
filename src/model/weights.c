#include "model/builder.h"

enum { MAX_SIZE = 1 << 20 };

bool has_tensor(const tensor_set *weights, const char *name)
{
    return tensor_set_find(weights, name) != NULL;
}

bool has_scope(const tensor_set *weights, const char *scope)
{
    for (int i = 0; i < weights->count; i++)
        if (text_after(weights->items[i].name, scope))
            return true;
    return false;
}

bool read_size(const tensor_set *weights, const char *scope, const char *name, int axis, int *size, pirun_error *err)
{
    text full = text_format("%s%s", scope, name);
    const tensor *t = tensor_set_find(weights, full.s);
    if (!t)
        return fail(err, PIRUN_BAD_FILE, "the weights lack the tensor %s; is the checkpoint complete?", full.s);
    *size = axis < t->rank ? t->shape[axis] : 0;
    return (*size > 0 && *size <= MAX_SIZE) || fail(err, PIRUN_BAD_FILE, "tensor %s cannot have the shape %s", full.s,
                                                    tensor_shape_text(t->rank, t->shape).s);
}

int count_layers(const tensor_set *weights, const char *prefix)
{
    int count = 0;
    for (int i = 0; i < weights->count; i++) {
        const char *rest = text_after(weights->items[i].name, prefix);
        long long index;
        if (rest && text_to_integer(text_format("%.*s", (int)strcspn(rest, "."), rest).s, &index) && index >= count &&
            index < TOWER_MAX_LAYERS)
            count = (int)index + 1;
    }
    return count;
}

static bool check_tensor(const tensor *t, const char *name, int rank, const int *shape, pirun_error *err)
{
    if (!t)
        return fail(err, PIRUN_BAD_FILE, "the weights lack the tensor %s; is the checkpoint complete?", name);
    if (t->rank != rank || memcmp(t->shape, shape, (size_t)rank * sizeof *shape) != 0)
        return fail(err, PIRUN_BAD_FILE,
                    "tensor %s has the shape %s, but the other tensors and the recipe imply %s; were files of "
                    "different models mixed?",
                    name, tensor_shape_text(t->rank, t->shape).s, tensor_shape_text(rank, shape).s);
    return tensor_check_readable(t, err);
}

const tensor *take_tensor(builder *b, const char *scope, const char *name, int rank, const int *shape)
{
    static const tensor nothing = {.name = "nothing"};
    text full = text_format("%s%s", scope, name);
    tensor *t = tensor_set_find(b->model->weights, full.s);
    b->g->failed = b->g->failed || !check_tensor(t, full.s, rank, shape, &b->g->error);
    if (b->g->failed || !t)
        return &nothing;
    t->used = true;
    return t;
}

node *take_constant(builder *b, const char *scope, const char *name, int rows, int cols, float offset)
{
    graph *g = b->g;
    const tensor *t =
        rows > 0 ? take_tensor(b, scope, name, 2, (int[]){rows, cols}) : take_tensor(b, scope, name, 1, &cols);
    float *values = graph_alloc(g, tensor_count(t), sizeof *values);
    g->failed = !values || !tensor_read_floats(t, values, &g->error);
    for (size_t i = 0; !g->failed && i < tensor_count(t); i++)
        values[i] += offset;
    return graph_constant(g, t->name, MAX(rows, 1), cols, values);
}

const matrix *take_matrix(builder *b, const char *scope, const char *name, int rows, int cols)
{
    const tensor *t = take_tensor(b, scope, text_format("%s.weight", name).s, 2, (int[]){rows, cols});
    return graph_matrix(b->g, (matrix){.part_count = 1, .parts = {t}, .cols = cols, .needs_16_bits = true});
}

dense take_dense(builder *b, const char *scope, const char *name, int rows, int cols)
{
    const matrix *weights = take_matrix(b, scope, name, rows, cols);
    return (dense){weights, take_constant(b, scope, text_format("%s.bias", name).s, 0, rows, 0)};
}

dense sensitive(builder *b, dense layer)
{
    if (!b->g->failed)
        b->g->matrices[layer.weights->id]->sensitive = true;
    return layer;
}

void allow_8_bits(builder *b, const matrix *weights)
{
    if (!b->g->failed)
        b->g->matrices[weights->id]->needs_16_bits = false;
}

dense take_outer(builder *b, const char *name, int rows, int cols)
{
    return sensitive(b, take_dense(b, "", name, rows, cols));
}

node *embed_tokens(builder *b, const char *scope, node *ids, float scale)
{
    const model_shape *shape = &b->model->shape;
    int sizes[] = {shape->vocabulary, shape->towers[TOWER_LANGUAGE].width};
    return graph_embed(b->g, take_tensor(b, scope, "embed_tokens.weight", 2, sizes), ids, scale);
}

node *embed_fixed_tokens(builder *b, const char *scope, token_list tokens, float scale)
{
    float *ids = graph_alloc(b->g, (size_t)tokens.count, sizeof *ids);
    for (int i = 0; ids && i < tokens.count; i++)
        ids[i] = (float)tokens.ids[i];
    return embed_tokens(b, scope, graph_constant(b->g, NULL, tokens.count, 1, ids), scale);
}
