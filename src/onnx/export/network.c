#include "onnx/export/network.h"

#include "onnx/export/inputs.h"
#include "onnx/export/lower.h"
#include "onnx/export/units.h"

/* ---- The plan ---- */

static const model_input *input_of(const network_plan *plan, const node *n)
{
    return model_input_named(&plan->model->inputs, n->name);
}

static int rows_of(const network_plan *plan, const node *n)
{
    return extent_value(n->rows, plan->g->limits);
}

static void classify(network_plan *plan, const node *n)
{
    if (n->op == OP_INPUT) {
        input_kind kind = input_of(plan, n)->kind;
        plan->batched[n->id] = kind != INPUT_TIME && kind != INPUT_SCHEDULE;
        plan->per_step[n->id] = input_is_of_flow(kind);
    }
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        plan->batched[n->id] |= n->in[slot] && plan->batched[n->in[slot]->id];
        plan->per_step[n->id] |= n->in[slot] && plan->per_step[n->in[slot]->id];
    }
}

static void cache_operands(network_plan *plan, const node *n)
{
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        const node *operand = n->in[slot];
        if (!operand || operand->op == OP_CONSTANT || plan->per_step[operand->id] || plan->cached[operand->id])
            continue;
        plan->cached[operand->id] = true;
        plan->cache_rows = MAX(plan->cache_rows, rows_of(plan, operand));
        plan->cache_cols += operand->cols;
    }
}

bool onnx_plan_network(const model *m, graph *g, network_plan *plan, pirun_error *err)
{
    *plan = (network_plan){m, g};
    plan->batched = graph_alloc(g, (size_t)g->count, sizeof(bool));
    plan->per_step = graph_alloc(g, (size_t)g->count, sizeof(bool));
    plan->cached = graph_alloc(g, (size_t)g->count, sizeof(bool));
    if (!graph_ok(g, err))
        return false;
    for (int i = 0; i < g->count; i++) {
        classify(plan, g->nodes[i]);
        if (m->single_step && plan->per_step[i])
            cache_operands(plan, g->nodes[i]);
    }
    return true;
}

/* ---- The cache: the keys, values, mask and angles side by side, so that a caller need know none of them ---- */

static onnx_node pack_cache(const network_plan *plan, const lowering *l)
{
    onnx_node all = {"Concat", .attribute = "axis", .integer = 2};
    int count = 0;
    for (int i = 0; i < plan->g->count; i++) {
        const node *n = plan->g->nodes[i];
        if (!plan->cached[i])
            continue;
        if (count == ONNX_MAX_OPERANDS) {
            all = (onnx_node){"Concat", {onnx_add(l->b, all)}, "axis", .integer = 2};
            count = 1;
        }
        int rows = rows_of(plan, n);
        onnx_value x = onnx_by_request(l->b, l->values[i], rows, n->cols);
        all.in[count++] = onnx_pad(l->b, x, 3, 1, 0, plan->cache_rows - rows);
    }
    return all;
}

static void unpack_cache(const network_plan *plan, const lowering *l, onnx_value cache)
{
    for (int i = 0, first = 0; i < plan->g->count; i++) {
        const node *n = plan->g->nodes[i];
        if (!plan->cached[i])
            continue;
        onnx_value x = onnx_slice(l->b, cache, 2, first, n->cols);
        if (rows_of(plan, n) < plan->cache_rows)
            x = onnx_slice(l->b, x, 1, 0, rows_of(plan, n));
        l->values[i] = onnx_flatten(l->b, x, n->cols);
        first += n->cols;
    }
}

/* ---- A graph ---- */

static void declare_inputs(onnx_builder *b, const contract *c, export_graph part)
{
    for (int i = 0; i < CONTRACT_PORTS; i++)
        if (c->ports[i].name && contract_is_input(part, i))
            onnx_input(b, &c->ports[i]);
    b->batch = &c->ports[part == GRAPH_STEP ? IN_NOISE : IN_TOKENS];
}

static void lower_nodes(const network_plan *plan, const lowering *l, const contract *c, export_graph part)
{
    for (int i = 0; i < plan->g->count && !l->b->failed; i++) {
        const node *n = plan->g->nodes[i];
        bool belongs = part == GRAPH_WHOLE || plan->per_step[i] == (part == GRAPH_STEP);
        if (!belongs || n->op == OP_CONSTANT)
            continue;
        l->b->stage = n->op == OP_INPUT ? "prepare" : n->stage;
        if (n->op == OP_INPUT)
            l->values[i] = onnx_supply_input(l->b, plan->model, c, plan->g->limits, input_of(plan, n));
        else
            l->values[i] = onnx_lower(l, n);
    }
}

void onnx_network(onnx_builder *b, const network_plan *plan, const contract *c, export_graph part)
{
    const graph *g = plan->g;
    lowering l = {b, g, onnx_alloc(b, (size_t)g->count, sizeof *l.values), plan->batched};
    if (!l.values)
        return;
    declare_inputs(b, c, part);
    b->stage = "prepare";
    if (part == GRAPH_STEP)
        unpack_cache(plan, &l, c->ports[PREFIX_CACHE].name);
    lower_nodes(plan, &l, c, part);
    if (b->failed)
        return;

    b->stage = "finish";
    if (part == GRAPH_PREFIX) {
        onnx_output(b, &c->ports[PREFIX_CACHE], pack_cache(plan, &l));
        return;
    }
    const onnx_port *normalized = &c->ports[OUT_NORMALIZED];
    int64_t shape[] = {-1, normalized->shape.dims[1], normalized->shape.dims[2]};
    onnx_value sizes = onnx_constant(b, NULL, ONNX_INT64, SHAPE(COUNT_OF(shape)), shape);
    onnx_add(b, (onnx_node){"Reshape", {l.values[g->outputs[0]->id], sizes}, .name = normalized->name});
    onnx_output(b, &c->ports[OUT_ACTIONS],
                onnx_robot_units(b, plan->model->recipe, normalized->name, c->ports[IN_ROBOT_STATE].name));
    onnx_declare_output(b, normalized);
}
