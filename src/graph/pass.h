/* Passes rewrite a graph in place without changing what it computes, beyond rounding. */
#pragma once

#include "graph/graph.h"

/* What passes need from a device, without knowing any. */
typedef struct {
    void *user;
    /* Runs a graph that has no inputs, writing each output, row-major, to the matching buffer. */
    bool (*evaluate)(void *user, const graph *g, float *const *outputs, pirun_error *err);
    /* Whether a fused node would run. NULL accepts all. */
    bool (*accepts)(void *user, const node *fused);
    /* Whether it would run a node that has values in bfloat16, or a linear with a norm or RoPE. NULL accepts none. */
    bool (*accepts_bf16_form)(void *user, const node *changed);
    /* The precision for the products of a node's stage. NULL leaves all in float32. */
    precision (*precision_of)(void *user, const node *n);
    /* Float32 products with at least this many rows take FORMAT_REARRANGED; none do if it is 0. */
    int rearranged_rows;
    /* Shown the graph after each pass; may be NULL. */
    void (*observe)(void *user, const char *pass, const graph *g);
} pass_target;

/* A pass reports failure through the graph's `failed` and `error`. */
typedef void pass_fn(graph *g, const pass_target *target);

pass_fn drop_dead, share_repeats, fold_attention_biases, compose_linears, fold_constants, fold_norm_gains,
    merge_linears, quantize, fuse_epilogues, fuse_norms, fuse_rope, narrow_values;

typedef enum {
    PASSES_NONE,     /* only removes what no output needs, and sets precisions and types */
    PASSES_PORTABLE, /* also folds constant work, leaving plain operations */
    PASSES_UNFUSED,  /* all but those that fuse work into a linear */
    PASSES_ALL
} pass_level;

bool graph_optimize(graph *g, pass_level level, const pass_target *target, pirun_error *err);

/* Returns what should stand in for `n`, built with the graph's builder, or NULL to keep it. */
typedef node *rewrite_fn(graph *g, node *n, void *state);

/* Visits each node in order, with its inputs already rewritten and its `id` still the old one. */
void graph_rewrite(graph *g, rewrite_fn *visit, void *state);

/* Recounts each node's `uses`. */
void graph_count_uses(graph *g);

static inline bool is_plain_linear(const node *n)
{
    return n->op == OP_LINEAR && n->attr.activation == ACTIVATION_NONE && !n->in[LINEAR_GAIN] &&
           !n->in[LINEAR_RESIDUAL] && !has_norm_or_rope(n);
}
