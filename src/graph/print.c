#include "graph/graph.h"

text node_label(const node *n)
{
    if (n->op != OP_LINEAR)
        return text_format("%s", OPS[n->op].name);
    text label = text_format("%slinear", n->attr.normed ? "rms_norm+" : "");
    if (n->attr.activation != ACTIVATION_NONE)
        text_append(&label, "+%s%s", n->attr.gated ? "gated_" : "", OPS[activation_op(n->attr.activation)].name);
    if (n->in[LINEAR_GAIN])
        text_append(&label, "+mul");
    if (n->in[LINEAR_RESIDUAL])
        text_append(&label, "+add");
    if (n->attr.rotated_cols > 0)
        text_append(&label, "+rope");
    return label;
}

static void print_rows(extent rows, FILE *out)
{
    const char *plus = "";
    for (int i = 0; i < GRAPH_VARIABLES; i++) {
        if (rows.per[i] != 0) {
            fprintf(out, "%s%d%c", plus, rows.per[i], 'a' + i);
            plus = "+";
        }
    }
    if (rows.fixed != 0)
        fprintf(out, "%s%d", plus, rows.fixed);
}

static void print_node(const node *n, FILE *out)
{
    fprintf(out, "%%%d = %s [", n->id, node_label(n).s);
    print_rows(n->rows, out);
    fprintf(out, ", %d]", n->cols);
    int slots = n->op == OP_LINEAR && !has_norm_or_rope(n) ? LINEAR_NORM_GAIN : OPS[n->op].inputs;
    for (int slot = 0; slot < slots; slot++) {
        if (n->in[slot])
            fprintf(out, " %%%d", n->in[slot]->id);
        else
            fputs(" -", out);
    }
    if (n->op == OP_SLICE)
        fprintf(out, " from [%d, %d]", n->attr.first_row, n->attr.first_col);
    if (n->op == OP_ATTENTION)
        fprintf(out, " head_size=%d%s", n->attr.head_size, n->attr.causal ? " causal" : "");
    if (n->op == OP_LINEAR)
        fprintf(out, " %s parts=%d", dtype_name(n->weights->type), n->weights->part_count);
    if (n->op == OP_LINEAR && n->weights->format != FORMAT_AS_STORED)
        fprintf(out, " format=%s", FORMAT_NAMES[n->weights->format]);
    if (n->attr.precision != PRECISION_F32)
        fprintf(out, " precision=%s", PRECISION_NAMES[n->attr.precision]);
    if (n->attr.type != DTYPE_F32)
        fprintf(out, " type=%s", dtype_name((dtype)n->attr.type));
    if (n->name)
        fprintf(out, "  # %s", n->name);
    fputc('\n', out);
}

void graph_print(const graph *g, FILE *out)
{
    fputs("graph with", out);
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        fprintf(out, "%s %c <= %d", v > 0 ? "," : "", 'a' + v, g->limits[v]);
    fputc('\n', out);
    for (int i = 0; i < g->count; i++)
        print_node(g->nodes[i], out);
    for (int i = 0; i < g->output_count; i++)
        fprintf(out, "output %%%d\n", g->outputs[i]->id);
}
