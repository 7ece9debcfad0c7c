#include "graph/pass.h"

#include "base/numbers.h"

static const struct {
    const char *name;
    pass_fn *run;
    pass_level level;
} PIPELINE[] = {
    {"drop-dead", drop_dead, PASSES_NONE},
    {"share-repeats", share_repeats, PASSES_PORTABLE},
    {"fold-attention-biases", fold_attention_biases, PASSES_PORTABLE},
    {"compose-linears", compose_linears, PASSES_PORTABLE},
    {"fold-constants", fold_constants, PASSES_PORTABLE},
    {"fold-norm-gains", fold_norm_gains, PASSES_UNFUSED},
    {"merge-linears", merge_linears, PASSES_UNFUSED},
    {"quantize", quantize, PASSES_NONE},
    {"fuse-epilogues", fuse_epilogues, PASSES_ALL},
    {"fuse-rope", fuse_rope, PASSES_ALL},
    {"fuse-norms", fuse_norms, PASSES_ALL},
    {"narrow-values", narrow_values, PASSES_NONE},
};

bool graph_optimize(graph *g, pass_level level, const pass_target *target, pirun_error *err)
{
    if (!graph_verify(g, err))
        return false;
    if (target->observe)
        target->observe(target->user, "model", g);
    for (int i = 0; i < COUNT_OF(PIPELINE); i++) {
        if (PIPELINE[i].level > level)
            continue;
        PIPELINE[i].run(g, target);
        drop_dead(g, target); /* so that no pass has to tidy up, and each sees true use counts */
        if (!graph_verify(g, err))
            return err->code == PIRUN_INTERNAL_ERROR ? fail_in(err, "after %s", PIPELINE[i].name) : false;
        if (target->observe)
            target->observe(target->user, PIPELINE[i].name, g);
    }
    return true;
}

void graph_count_uses(graph *g)
{
    for (int i = 0; i < g->count; i++) {
        node *n = g->nodes[i];
        n->uses = 0;
        for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
            if (n->in[slot])
                n->in[slot]->uses++;
    }
    for (int i = 0; i < g->output_count; i++)
        g->outputs[i]->uses++;
}

void graph_rewrite(graph *g, rewrite_fn *visit, void *state)
{
    graph_count_uses(g);
    node **old = g->nodes;
    int old_count = g->count;
    g->nodes = NULL;
    g->count = 0;
    for (int i = 0; i < old_count && !g->failed; i++) {
        node *n = old[i];
        for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
            if (n->in[slot])
                n->in[slot] = n->in[slot]->replacement;
        g->stage = n->stage;
        node *replacement = visit(g, n, state);
        n->replacement = replacement ? replacement : graph_append(g, *n);
        n->replacement->uses = n->uses;
        n->replacement->tap = n->tap;
    }
    for (int i = 0; i < g->output_count && !g->failed; i++)
        g->outputs[i] = g->outputs[i]->replacement;
}
