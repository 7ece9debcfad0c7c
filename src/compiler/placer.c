#include "compiler/placer.h"

#define SEPARATORS ", "

/* Steps through a list of names. Returns false at its end. */
static bool next_name(const char **list, text *name)
{
    const char *start = *list + strspn(*list, SEPARATORS);
    size_t length = strcspn(start, SEPARATORS);
    *name = text_format("%.*s", (int)length, start);
    *list = start + length;
    return length > 0;
}

static bool is_listed(const char *list, const char *wanted)
{
    for (text name; next_name(&list, &name);)
        if (text_equal(name.s, wanted))
            return true;
    return false;
}

static bool is_fused_label(const char *label)
{
    enum { GATED = 1, WITH_GAIN = 2, WITH_RESIDUAL = 4, NORMED = 8, ROTATED = 16, FORMS = 32 };
    node any = {0};
    for (int activation = 0; activation < ACTIVATION_COUNT; activation++) {
        for (int form = 0; form < FORMS; form++) {
            node fused = {.op = OP_LINEAR, .attr = {.activation = activation, .gated = (form & GATED) != 0}};
            fused.in[LINEAR_GAIN] = form & WITH_GAIN ? &any : NULL;
            fused.in[LINEAR_RESIDUAL] = form & WITH_RESIDUAL ? &any : NULL;
            fused.attr.normed = (form & NORMED) != 0;
            fused.attr.rotated_cols = form & ROTATED;
            if (text_equal(node_label(&fused).s, label))
                return true;
        }
    }
    return false;
}

bool placer_check_disabled(const char *disabled, pirun_error *err)
{
    text known = {""};
    for (int op = 0; op < OP_COUNT; op++)
        if (OPS[op].computes && !OPS[op].on_host)
            text_list(&known, OPS[op].name);
    for (text name; next_name(&disabled, &name);)
        if (!is_listed(known.s, name.s) && !is_fused_label(name.s))
            return fail(err, PIRUN_BAD_ARGUMENT,
                        "disable_ops: there is no operation \"%s\"; choose from %s, or a fused one such as linear+gelu",
                        name.s, known.s);
    return true;
}

/* Returns a list with room for one more, or NULL. */
static void *grow(placer *p, void *list, int count, size_t size)
{
    list = p->failed ? NULL : arena_grow(p->memory, list, (size_t)count, size, &p->error);
    p->failed = !list;
    return list;
}

static const char *keep(placer *p, const char *words)
{
    const char *kept = p->failed ? NULL : arena_format(p->memory, &p->error, "%s", words);
    p->failed = !kept;
    return kept ? kept : "";
}

/* Why the device at `place` cannot run a node, or NULL. */
static const char *refusal(placer *p, int place, const node *n)
{
    device *d = p->devices[place], *reference = p->devices[p->device_count - 1];
    if (d == reference)
        return NULL;
    node_shape shape = probe_shape(n);
    pirun_error why;
    for (const verdict *v = p->verdicts; v && v < p->verdicts + p->verdict_count; v++)
        if (v->device == d && node_shape_equal(&v->shape, &shape))
            return v->refusal || d->info.backend->supports(d, n, &why) ? v->refusal : keep(p, why.message);
    verdict *verdicts = grow(p, p->verdicts, p->verdict_count, sizeof *verdicts);
    if (!verdicts)
        return NULL;
    p->verdicts = verdicts;
    verdicts[p->verdict_count++] =
        (verdict){d, shape, probe_run(&shape, d, reference, &why) ? NULL : keep(p, why.message)};
    return refusal(p, place, n);
}

static const char *first_refusal(placer *p, const node *n)
{
    if (is_listed(p->disabled, OPS[n->op].name) || is_listed(p->disabled, node_label(n).s))
        return "it is listed in disable_ops";
    return refusal(p, 0, n);
}

/* Once for each operation. */
static void announce(placer *p, const char *operation, const char *reason, const char *instead)
{
    for (int i = 0; i < p->announced_count; i++)
        if (text_equal(p->announced[i], operation))
            return;
    const char **announced = grow(p, p->announced, p->announced_count, sizeof *announced);
    if (!announced)
        return;
    p->announced = announced;
    announced[p->announced_count++] = keep(p, operation);
    const char *name = p->devices[0]->info.name;
    if (p->strict)
        p->failed = !fail(&p->error, PIRUN_UNSUPPORTED, "%s cannot run on %s: %s. Without `strict` it would run %s",
                          operation, name, reason, instead);
    else
        log_warning(p->log, "%s cannot run on %s: %s. It runs %s instead", operation, name, reason, instead);
}

static bool fuses_a_disabled_part(const placer *p, const node *n)
{
    int activation = n->attr.activation;
    if (activation != ACTIVATION_NONE && is_listed(p->disabled, OPS[activation_op(activation)].name))
        return true;
    if ((n->attr.gated || n->in[LINEAR_GAIN]) && is_listed(p->disabled, OPS[OP_MUL].name))
        return true;
    if (n->attr.normed && is_listed(p->disabled, OPS[OP_RMS_NORM].name))
        return true;
    if (n->attr.rotated_cols > 0 && is_listed(p->disabled, OPS[OP_ROPE].name))
        return true;
    return n->in[LINEAR_RESIDUAL] && is_listed(p->disabled, OPS[OP_ADD].name);
}

bool placer_accepts_fusion(placer *p, const node *fused)
{
    if (fuses_a_disabled_part(p, fused))
        return false;
    const char *reason = first_refusal(p, fused);
    if (!reason)
        return true;
    matrix weights = *fused->weights;
    weights.gated = false;
    node plain = {.op = OP_LINEAR,
                  .rows = fused->rows,
                  .cols = weights.rows,
                  .weights = &weights,
                  .in = {fused->in[0], fused->in[LINEAR_BIAS]},
                  .attr = fused->attr};
    plain.attr.activation = ACTIVATION_NONE;
    plain.attr.gated = false;
    if (first_refusal(p, &plain))
        return true; /* the product goes to the host anyway, where it may as well be fused */
    announce(p, node_label(fused).s, reason, "as plain operations");
    return false;
}

/* The node as it was before its last change: with float32 values, or else without a norm and RoPE. */
static node plainer_form(const node *n, node operands[NODE_MAX_INPUTS])
{
    node plain = *n;
    plain.attr.type = DTYPE_F32;
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        if (!n->in[slot])
            continue;
        operands[slot] = *n->in[slot];
        operands[slot].attr.type = DTYPE_F32;
        plain.in[slot] = &operands[slot];
    }
    if (has_narrow_values(n))
        return plain;
    plain.in[LINEAR_NORM_GAIN] = plain.in[LINEAR_NORM_SHIFT] = plain.in[LINEAR_ANGLES] = NULL;
    plain.attr.normed = plain.attr.rotated_cols = 0;
    plain.attr.epsilon = 0;
    return plain;
}

bool placer_accepts_bf16_form(placer *p, const node *changed)
{
    device *d = p->devices[0];
    if (changed->op == OP_LINEAR && fuses_a_disabled_part(p, changed))
        return false;
    if (!d->info.backend->supports(d, changed, &(pirun_error){0}))
        return false;
    const char *reason = first_refusal(p, changed);
    if (!reason)
        return true;
    node operands[NODE_MAX_INPUTS], plain = plainer_form(changed, operands);
    if (first_refusal(p, &plain)) /* it goes to the host, which is announced when it is placed */
        return false;
    if (has_narrow_values(changed))
        announce(p, text_format("%s on bf16 values", node_label(changed).s).s, reason, "on float32 ones");
    else
        announce(p, node_label(changed).s, reason, "as plain operations");
    return false;
}

static void report(placer *p, const launch *l, const char *reason)
{
    text label = node_label(l->node);
    for (int i = 0; i < p->report_count; i++) {
        if (p->report[i].device == l->device && text_equal(p->report[i].operation, label.s)) {
            p->report[i].count++;
            return;
        }
    }
    placement *lines = grow(p, p->report, p->report_count, sizeof *lines);
    if (lines) {
        p->report = lines;
        lines[p->report_count++] = (placement){keep(p, label.s), l->device, 1, reason};
    }
}

/* The first device from `place` on that takes a node. Table lookups are always the reference's. */
static const device *first_to_take(placer *p, int place, const node *n)
{
    while (place < p->device_count - 1 && (OPS[n->op].on_host || refusal(p, place, n)))
        place++;
    return p->devices[place];
}

static bool placer_ok(const placer *p, pirun_error *err)
{
    if (p->failed)
        *err = p->error;
    return !p->failed;
}

bool placer_place(placer *p, plan *launches, pirun_error *err)
{
    for (launch *l = launches->launches; l < launches->launches + launches->launch_count && !p->failed; l++) {
        const char *reason = OPS[l->node->op].on_host ? NULL : first_refusal(p, l->node);
        l->device = first_to_take(p, reason ? 1 : 0, l->node);
        if (reason)
            announce(p, OPS[l->node->op].name, reason,
                     l->device == p->devices[p->device_count - 1] ? "on the CPU's scalar kernels" : "on the CPU");
        report(p, l, reason);
    }
    return placer_ok(p, err);
}

bool placer_place_on_host(placer *p, plan *launches, pirun_error *err)
{
    for (launch *l = launches->launches; l < launches->launches + launches->launch_count; l++)
        l->device = first_to_take(p, p->devices[0]->info.runs_on_host ? 0 : 1, l->node);
    return placer_ok(p, err);
}
