#include "compiler/variants.h"

#include "compiler/executable.h"
#include "compiler/probe.h"

typedef struct {
    float *values;
    bool right; /* it ran, and is near the reference */
    pirun_error why;
} outcome;

typedef struct {
    graph *graph;
    const node *node;
    const float *const *inputs;
    device *device;
    size_t count; /* of the node's values */
    float *expected;
    outcome *outcomes; /* by variant */
    int variants;
} comparison;

static bool run_variant(const comparison *c, int variant)
{
    const node *n = c->node;
    precision coarsest = n->attr.type == DTYPE_BF16 ? PRECISION_BF16 : (precision)n->attr.precision;
    outcome *o = &c->outcomes[variant];
    o->right = run_graph_once(c->graph, c->device, variant, c->inputs, &o->values, &o->why) &&
               probe_compare(o->values, c->expected, c->count, coarsest, &o->why);
    return o->right;
}

static bool agree(const comparison *c, const outcome *a, const outcome *b)
{
    if (!a->right || !b->right)
        return false;
    return c->device->info.inexact_variants || memcmp(a->values, b->values, c->count * sizeof *a->values) == 0;
}

/* The right outcome that most variants share, or NULL if none is right. */
static const outcome *most_common(const comparison *c)
{
    const outcome *best = NULL, *end = c->outcomes + c->variants;
    int best_votes = 0;
    for (const outcome *o = c->outcomes; o < end; o++) {
        int votes = 0;
        for (const outcome *other = c->outcomes; other < end; other++)
            votes += agree(c, o, other);
        if (votes > best_votes) {
            best = o;
            best_votes = votes;
        }
    }
    return best;
}

static bool fail_as(const outcome *o, pirun_error *why)
{
    if (o->right)
        return fail(why, PIRUN_DEVICE_ERROR, "the variants of its kernel round differently");
    *why = o->why;
    return false;
}

/* One that only rounds differently is no fault of the driver's. One that is wrong is a fallback. */
static bool drop(const comparison *c, int variant, pirun_error *why)
{
    device *d = c->device;
    const outcome *o = &c->outcomes[variant];
    const backend *b = d->info.backend;
    if (!b->drop_variant || (!o->right && d->settings.strict) || !b->drop_variant(d, c->node, variant))
        return fail_as(o, why);
    const char *operation = OPS[c->node->op].name;
    if (o->right)
        log_info(d->settings.log, "%s runs on %s without a variant that rounds differently", operation, d->info.name);
    else
        log_warning(d->settings.log, "%s runs on %s without one of its variants: %s", operation, d->info.name,
                    o->why.message);
    return true;
}

static bool keep_those_that_agree(const comparison *c, pirun_error *why)
{
    const outcome *standard = most_common(c), *own_choice = &c->outcomes[0];
    if (!standard)
        return fail_as(own_choice, why);
    /* From the last, as dropping one may renumber those after it. */
    for (int variant = c->variants - 1; variant > 0; variant--)
        if (!agree(c, &c->outcomes[variant], standard) && !drop(c, variant, why))
            return false;
    if (standard == own_choice)
        return true;
    /* The back end may have chosen one of those that it has now dropped. */
    if (c->device->info.backend->drop_variant)
        run_variant(c, 0);
    return agree(c, own_choice, standard) || fail_as(own_choice, why);
}

static bool compare_variants(comparison c, const device *reference, pirun_error *why)
{
    graph *g = c.graph;
    const backend *b = c.device->info.backend;
    if (!b->supports(c.device, c.node, why))
        return false;
    c.count = (size_t)extent_value(c.node->rows, g->limits) * (size_t)c.node->cols;
    c.variants = b->variants(c.device, c.node);
    c.expected = graph_alloc(g, c.count, sizeof *c.expected);
    c.outcomes = graph_alloc(g, (size_t)c.variants, sizeof *c.outcomes);
    if (!graph_ok(g, why) || !run_graph_once(g, reference, 0, c.inputs, &c.expected, why))
        return false;
    for (int variant = 0; variant < c.variants; variant++) {
        c.outcomes[variant].values = graph_alloc(g, c.count, sizeof(float));
        if (!graph_ok(g, why))
            return false;
        if (!run_variant(&c, variant) && !b->drop_variant)
            return fail_as(&c.outcomes[variant], why);
    }
    return keep_those_that_agree(&c, why);
}

/* A GPU whose variants all round alike can split the depth of short products only by giving them kernels of their own.
 * A probe's row count varies, so it would never reach those. */
static bool may_have_short_kernels(const device *d, const node *n)
{
    return n->op == OP_LINEAR && !extent_is_fixed(n->rows) && !d->info.runs_on_host && !d->info.inexact_variants;
}

/* Fixes each row count at what it is when the variables are 1. The inputs' first rows still serve. */
static void shorten(graph *g)
{
    int ones[GRAPH_VARIABLES];
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        ones[v] = 1;
    for (int i = 0; i < g->count; i++)
        g->nodes[i]->rows = (extent){.fixed = extent_value(g->nodes[i]->rows, ones)};
}

bool variants_check(graph *g, const node *n, const float *const *inputs, device *d, const device *reference,
                    pirun_error *why)
{
    comparison c = {g, n, inputs, d};
    if (!graph_ok(g, why) || !compare_variants(c, reference, why))
        return false;
    if (!may_have_short_kernels(d, n))
        return true;
    shorten(g);
    return compare_variants(c, reference, why);
}
