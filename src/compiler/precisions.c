/* From the precisions that were asked for to those that the device has. */
#include "compiler/compiler.h"

static precision widen(precision wanted, unsigned available)
{
    if (available >> wanted & 1)
        return wanted;
    if (wanted == PRECISION_INT8 && available >> PRECISION_INT16 & 1)
        return PRECISION_INT16;
    return wanted == PRECISION_INT8 && available >> PRECISION_BF16 & 1 ? PRECISION_BF16 : PRECISION_F32;
}

static precision wanted_on(const device_info *info, precision setting)
{
    return setting == PRECISION_AUTO ? info->auto_precision : setting;
}

precision precision_on(const device_info *info, precision setting)
{
    return widen(wanted_on(info, setting), info->linear_precisions);
}

bool resolve_precisions(compiler *c, pirun_error *err)
{
    program *p = c->program;
    const device_info *info = &p->device->info;
    bool announced[PRECISION_COUNT] = {false};
    for (int i = 0; i < PROGRAM_MAX_STAGES; i++) {
        precision wanted = wanted_on(info, c->settings->precisions[i].precision);
        precision used = precision_on(info, wanted);
        p->precisions[i] = (stage_precision){c->settings->precisions[i].stage, used};
        if (used == wanted || announced[wanted])
            continue;
        announced[wanted] = true;
        if (c->settings->strict)
            return fail(err, PIRUN_UNSUPPORTED, "%s (%s) lacks the precision %s. Without `strict` it would use %s",
                        info->name, info->description, PRECISION_NAMES[wanted], PRECISION_NAMES[used]);
        log_warning(&p->log, "%s (%s) lacks the precision %s, so it uses %s", info->name, info->description,
                    PRECISION_NAMES[wanted], PRECISION_NAMES[used]);
    }
    return true;
}

/* Attention has one narrow precision on each device, which serves every stage that is not in float32. */
static precision attention_precision(precision of_stage, unsigned available, const node *n)
{
    enum { FEW_KEYS = 32 }; /* rounding them to integers would take longer than the products do */
    if (available >> of_stage & 1 && of_stage != PRECISION_INT16)
        return of_stage;
    bool rounds = of_stage != PRECISION_F32 && available >> PRECISION_INT16 & 1 && n->attr.most_keys > FEW_KEYS;
    return rounds ? PRECISION_INT16 : PRECISION_F32;
}

precision precision_for_node(const program *p, const node *n)
{
    for (const stage_precision *s = p->precisions; s < p->precisions + PROGRAM_MAX_STAGES; s++) {
        if (!s->stage || !n->stage || !text_equal(s->stage, n->stage))
            continue;
        return n->op == OP_LINEAR ? s->precision
                                  : attention_precision(s->precision, p->device->info.attention_precisions, n);
    }
    return PRECISION_F32;
}
