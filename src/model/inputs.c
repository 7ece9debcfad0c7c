#include "graph/segment.h"
#include "model/builder.h"

const model_input *model_input_named(const model_inputs *inputs, const char *name)
{
    for (const model_input *input = inputs->items; input < inputs->items + inputs->count; input++)
        if (text_equal(input->name, name))
            return input;
    return NULL;
}

static node *declare(builder *b, model_input input)
{
    model_inputs *all = &b->model->inputs;
    if (all->count == MODEL_MAX_INPUTS || model_input_named(all, input.name))
        builder_fail(b, PIRUN_INTERNAL_ERROR, "the input %s is declared twice, or is one too many", input.name);
    else
        all->items[all->count++] = input;
    return graph_input(b->g, input.name, input.rows, input.cols);
}

node *declare_input(builder *b, input_kind kind)
{
    const model_shape *shape = &b->model->shape;
    const recipe *r = b->model->recipe;
    extent chunk = per_request(r->actions.horizon);
    int width = r->actions.padded_width;
    const model_input inputs[] = {
        [INPUT_PATCHES] = {kind, "patches", {.per[MODEL_CAMERAS] = shape->patches}, 3 * shape->patch * shape->patch},
        [INPUT_TOKENS] = {kind, "tokens", {.per[MODEL_TOKENS] = 1}, 1},
        [INPUT_STATE] = {kind, "state", per_request(1), r->state.padded_width},
        [INPUT_NOISE] = {kind, "noise", chunk, width},
        [INPUT_PREVIOUS] = {kind, "previous", chunk, width},
        [INPUT_FREE] = {kind, "free", chunk, width},
        [INPUT_PULL] = {kind, "pull", chunk, width},
        [INPUT_GUIDANCE] = {kind, "guidance", chunk, r->sampling.steps * width},
    };
    return declare(b, inputs[kind]);
}

node *declare_positions(builder *b, const char *name, extent before, extent rows)
{
    return declare(b, (model_input){INPUT_POSITIONS, name, rows, 1, .before = before});
}

node *declare_mask(builder *b, extent rows)
{
    return b->model->padded_tokens ? declare(b, (model_input){INPUT_MASK, "mask", rows, 1}) : NULL;
}

int most_in_a_request(const builder *b, extent rows)
{
    int limits[GRAPH_VARIABLES];
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        limits[v] = b->g->limits[v] / b->g->limits[MODEL_REQUESTS];
    return extent_value(rows, limits);
}

static node *constant_segments(graph *g, const char *name, int count, segment each)
{
    float *table = graph_alloc(g, (size_t)count * SEGMENT_COLS, sizeof *table);
    segment s = {0};
    for (size_t i = 0; table && i < (size_t)count; i++) {
        s = segment_after(s, each.queries, each.past_keys, each.own_keys);
        segment_write(s, table + i * SEGMENT_COLS);
    }
    return graph_constant(g, name, count, SEGMENT_COLS, table);
}

segment_table declare_segments(builder *b, const char *name, extent count, attention_rows rows)
{
    int most = most_in_a_request(b, count);
    segment largest = {.queries = most_in_a_request(b, rows.queries) / most,
                       .past_keys = most_in_a_request(b, rows.past_keys) / most,
                       .own_keys = most_in_a_request(b, rows.own_keys) / most};
    segment_table segments = {.most_queries = largest.queries, .most_keys = largest.past_keys + largest.own_keys};
    if (b->model->padded_tokens)
        segments.table = constant_segments(b->g, name, most, largest);
    else
        segments.table = declare(b, (model_input){INPUT_SEGMENTS, name, count, SEGMENT_COLS, .attended = rows});
    return segments;
}

joiner declare_joiner(builder *b, const char *name, node *const *values, int count)
{
    if (b->g->limits[MODEL_REQUESTS] == 1)
        return (joiner){count, NULL};
    model_input order = {INPUT_ORDER, name, .cols = 1};
    for (int i = 0; i < count && i < MODEL_MAX_JOINED; i++) {
        extent rows = values[i]->rows;
        order.joined.rows[order.joined.count++] = rows;
        order.rows = extent_sum(order.rows, extent_is_fixed(rows) ? per_request(rows.fixed) : rows);
    }
    if (count > MODEL_MAX_JOINED)
        builder_fail(b, PIRUN_INTERNAL_ERROR, "%s joins too many values", name);
    return (joiner){count, declare(b, order)};
}

node *join_rows(builder *b, joiner j, node *const *values)
{
    node *all = values[0];
    for (int i = 1; i < j.count; i++)
        all = graph_concat(b->g, all, values[i]);
    return j.order ? graph_gather(b->g, all, j.order) : all;
}
