#include "graph/segment.h"
#include "model/builder.h"

const model_input *model_input_named(const model_inputs *inputs, const char *name)
{
    for (const model_input *input = inputs->items; input < inputs->items + inputs->count; input++)
        if (text_equal(input->name, name))
            return input;
    return NULL;
}

/* With fixed shapes all rows are fixed, so that constants fit them. */
static node *declare(builder *b, model_input input)
{
    model_inputs *all = &b->model->inputs;
    if (all->count == MODEL_MAX_INPUTS || model_input_named(all, input.name))
        builder_fail(b, PIRUN_INTERNAL_ERROR, "the input %s is declared twice, or is one too many", input.name);
    else
        all->items[all->count++] = input;
    extent fixed = {.fixed = extent_value(input.rows, b->g->limits)};
    return graph_input(b->g, input.name, b->model->padded_tokens ? fixed : input.rows, input.cols);
}

node *declare_input(builder *b, input_kind kind)
{
    const model_shape *shape = &b->model->shape;
    const recipe *r = b->model->recipe;
    extent chunk = per_request(r->actions.horizon);
    int width = r->actions.padded_width;
    const model_input inputs[] = {
        [INPUT_PATCHES] = {kind, "patches", per_frame(b->model, shape->patches), 3 * shape->patch * shape->patch},
        [INPUT_TOKENS] = {kind, "tokens", {.per[MODEL_TOKENS] = 1}, 1},
        [INPUT_STATE] = {kind, "state", per_request(1), r->state.padded_width},
        [INPUT_STATES] = {kind, "states", {.per[MODEL_EXTRAS] = 1}, r->state.padded_width},
        [INPUT_NOISE] = {kind, "noise", chunk, width},
        [INPUT_PREVIOUS] = {kind, "previous", chunk, width},
        [INPUT_FREE] = {kind, "free", chunk, width},
        [INPUT_PULL] = {kind, "pull", chunk, width},
        [INPUT_GUIDANCE] = {kind, "guidance", chunk, model_unrolled_steps(b->model) * width},
        [INPUT_TIME] = {kind, "time", {.fixed = 1}, shape->towers[TOWER_EXPERT].width},
        [INPUT_SCHEDULE] = {kind, "schedule", {.fixed = 1}, 2 * width},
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

/* ---- Layouts ---- */

/* With fixed shapes there is one request, and it has the most of everything. */
static node *constant_layout(builder *b, const model_input *layout)
{
    layout_turn t = {b->model, layout};
    memcpy(t.own, b->g->limits, sizeof t.own);
    memcpy(t.all, b->g->limits, sizeof t.all);
    int rows = turn_rows(&t, layout->rows);
    float *values = graph_alloc(b->g, (size_t)rows * (size_t)layout->cols, sizeof *values);
    if (values)
        layout->write(&t, values);
    return graph_constant(b->g, layout->name, rows, layout->cols, values);
}

node *declare_layout(builder *b, model_input layout)
{
    layout.kind = INPUT_LAYOUT;
    return b->model->padded_tokens ? constant_layout(b, &layout) : declare(b, layout);
}

static void write_equal_segments(const layout_turn *t, float *into)
{
    const attention_rows *rows = &t->input->attended;
    int count = turn_rows(t, t->input->rows);
    int queries = turn_rows(t, rows->queries) / count;
    int past_keys = turn_rows(t, rows->past_keys) / count;
    int own_keys = turn_rows(t, rows->own_keys) / count;
    segment s = {.first_query = turn_first_row(t, rows->queries),
                 .first_past = turn_first_row(t, rows->past_keys),
                 .first_own = turn_first_row(t, rows->own_keys)};
    for (int i = 0; i < count; i++, into += SEGMENT_COLS) {
        s = segment_after(s, queries, past_keys, own_keys);
        segment_write(s, into);
    }
}

segment_table declare_segments(builder *b, const char *name, extent count, attention_rows rows)
{
    int most = most_in_a_request(b, count);
    model_input table = {
        .name = name, .rows = count, .cols = SEGMENT_COLS, .write = write_equal_segments, .attended = rows};
    return (segment_table){.table = declare_layout(b, table),
                           .most_queries = most_in_a_request(b, rows.queries) / most,
                           .most_keys = most_in_a_request(b, extent_sum(rows.past_keys, rows.own_keys)) / most};
}

int turn_joined_row(const layout_turn *t, int value)
{
    const extent *rows = t->input->joined.rows;
    int start = 0;
    for (int i = 0; i < value; i++)
        start += extent_value(rows[i], t->all);
    return start + turn_first_row(t, rows[value]);
}

static void write_joined_order(const layout_turn *t, float *into)
{
    const joined_rows *joined = &t->input->joined;
    for (int i = 0; i < joined->count; i++)
        into = count_from(into, turn_joined_row(t, i), turn_rows(t, joined->rows[i]));
}

joiner declare_ordered_joiner(builder *b, model_input order, node *const *values, int count)
{
    order.cols = 1;
    for (int i = 0; i < count && i < MODEL_MAX_JOINED; i++)
        order.joined.rows[order.joined.count++] = values[i]->rows;
    if (count > MODEL_MAX_JOINED)
        builder_fail(b, PIRUN_INTERNAL_ERROR, "%s joins too many values", order.name);
    return (joiner){count, declare_layout(b, order)};
}

joiner declare_joiner(builder *b, const char *name, node *const *values, int count)
{
    if (b->g->limits[MODEL_REQUESTS] == 1)
        return (joiner){count, NULL};
    model_input order = {.name = name, .write = write_joined_order};
    for (int i = 0; i < count; i++) {
        extent rows = values[i]->rows;
        order.rows = extent_sum(order.rows, extent_is_fixed(rows) ? per_request(rows.fixed) : rows);
    }
    return declare_ordered_joiner(b, order, values, count);
}

node *join_rows(builder *b, joiner j, node *const *values)
{
    node *all = values[0];
    for (int i = 1; i < j.count; i++)
        all = graph_concat(b->g, all, values[i]);
    return j.order ? graph_gather(b->g, all, j.order) : all;
}
