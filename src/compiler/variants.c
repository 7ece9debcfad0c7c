#include "compiler/variants.h"

#include "compiler/executable.h"
#include "compiler/probe.h"

bool variants_check(graph *g, const node *n, const float *const *inputs, device *d, const device *reference,
                    pirun_error *why)
{
    size_t count = (size_t)extent_value(n->rows, g->limits) * (size_t)n->cols;
    float *expected = graph_alloc(g, 3 * count, sizeof *expected);
    if (!graph_ok(g, why) || !d->info.backend->supports(d, n, why) ||
        !run_graph_once(g, reference, 0, inputs, &expected, why))
        return false;
    float *first = expected + count, *other = first + count;
    precision coarsest = n->attr.type == DTYPE_BF16 ? PRECISION_BF16 : (precision)n->attr.precision;
    for (int variant = 0; variant < d->info.backend->variants(d, n); variant++) {
        float *got = variant == 0 ? first : other;
        if (!run_graph_once(g, d, variant, inputs, &got, why) || !probe_compare(got, expected, count, coarsest, why))
            return false;
        if (!d->info.inexact_variants && memcmp(got, first, count * sizeof *got) != 0)
            return fail(why, PIRUN_DEVICE_ERROR, "the variants of its kernel round differently");
    }
    return true;
}
