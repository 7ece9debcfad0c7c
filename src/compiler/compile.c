/* The steps from a graph to a program, and the devices that they are tried on. */
#include "base/numbers.h"
#include "compiler/compiler.h"
#include "compiler/memory_plan.h"
#include "compiler/select.h"
#include "compiler/tune.h"

#include <stdlib.h>

const char *const COMPILE_MODES[] = {"none", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs",
                                     NULL};

/* In the order of their names. */
static const compile_mode MODES[] = {
    {0},
    {.optimize = true},
    {.optimize = true, .replay = true},
    {.optimize = true, .replay = true, .tune = true},
    {.optimize = true, .tune = true},
};

static bool resolve_options(compiler *c, pirun_error *err)
{
    const compile_settings *s = c->settings;
    program *p = c->program;
    int mode = text_find(COMPILE_MODES, s->mode ? s->mode : "max-autotune");
    if (mode < 0)
        return fail(err, PIRUN_BAD_ARGUMENT, "there is no compile mode \"%s\"; choose from %s", s->mode,
                    text_join(COMPILE_MODES).s);
    p->mode = COMPILE_MODES[mode];
    c->mode = MODES[mode];
    if (!options_resolve(c->info->backend, s->backends, s->options, s->option_count, &s->log, &p->options, err))
        return false;
    option_suggest(&p->options, "epilogue_fusion", OPTION_FLAG[c->mode.optimize]);
    option_suggest(&p->options, "shape_padding", OPTION_FLAG[c->mode.optimize]);
    option_suggest(&p->options, "max_autotune", OPTION_FLAG[c->mode.tune]);
    if (!c->mode.optimize && option_flag(&p->options, "epilogue_fusion"))
        log_warning(&s->log, "compile mode none runs no passes, so epilogue_fusion is ignored");
    return placer_check_disabled(option_text(&p->options, "disable_ops"), err);
}

static bool build_graph(compiler *c, pirun_error *err)
{
    return c->build(c->build_user, &c->program->graph, err);
}

static bool plan_memory(compiler *c, pirun_error *err)
{
    program *p = c->program;
    return plan_build(&p->graph, option_flag(&p->options, "shape_padding"), &p->memory, &p->executable.plan, err);
}

static bool place_launches(compiler *c, pirun_error *err)
{
    program *p = c->program;
    bool ok = placer_place(&c->placer, &p->executable.plan, err);
    p->placements = c->placer.report;
    p->placement_count = c->placer.report_count;
    return ok;
}

/* A device that cannot multiply would only add copies to the host's work. */
static bool check_useful(compiler *c, pirun_error *err)
{
    if (!c->optional || c->placer.disabled[0])
        return true;
    const program *p = c->program;
    const char *reason = NULL;
    for (const placement *line = p->placements; line < p->placements + p->placement_count; line++) {
        if (!strstr(line->operation, OPS[OP_LINEAR].name))
            continue;
        if (!line->reason)
            return true;
        reason = line->reason;
    }
    return !reason || fail(err, PIRUN_UNSUPPORTED, "it cannot multiply matrices: %s", reason);
}

static bool schedule_and_load(compiler *c, pirun_error *err)
{
    program *p = c->program;
    bool traced = option_flag(&p->options, "trace.enabled");
    p->replay = c->mode.replay && p->device->info.replays && !traced;
    unsigned split = c->settings->split | (traced ? SPLIT_LAUNCHES : 0);
    return c->settings->plan_only || executable_load(&p->executable, split, &p->memory, err);
}

static bool tune_kernels(compiler *c, pirun_error *err)
{
    program *p = c->program;
    if (c->settings->plan_only || !option_flag(&p->options, "max_autotune"))
        return true;
    return tune(&p->executable, p->device, p->replay, err);
}

static compile_step *const STEPS[] = {
    resolve_options,    /* the mode's, the back end's and the user's */
    build_graph,        /* afresh for each device, as the passes change it */
    open_devices,       /* from here on, another device might not fail */
    check_speed,        /* against the CPU, unless the user chose the device */
    resolve_precisions, /* widens those that the device lacks */
    run_passes,         /* graph/pass.c lists them */
    plan_memory,        /* an offset for each value */
    place_launches,     /* a device for each, whose kernel agrees with the reference */
    check_useful,       /* unless the user chose the device */
    check_memory,       /* before any large weight is read */
    schedule_and_load,  /* copies and waits, then the weights */
    tune_kernels,       /* within a budget of time */
};

/* `reached_device` tells whether it got as far as opening that. */
static program *compile_for(compiler c, bool *reached_device, pirun_error *err)
{
    c.program = calloc(1, sizeof(program));
    if (!c.program)
        return (void)fail_no_memory(err), NULL;
    for (int i = 0; i < COUNT_OF(STEPS); i++) {
        *reached_device = *reached_device || STEPS[i] == open_devices;
        if (!STEPS[i](&c, err)) {
            program_free(c.program);
            return NULL;
        }
    }
    return c.program;
}

/* Whether another device might not fail like this. */
static bool is_the_devices_fault(pirun_status code)
{
    return code == PIRUN_UNSUPPORTED || code == PIRUN_OUT_OF_MEMORY || code == PIRUN_DEVICE_ERROR ||
           code == PIRUN_NOT_FOUND;
}

program *program_compile(graph_builder_fn *build, void *user, const compile_settings *settings, pirun_error *err)
{
    compile_settings s = *settings;
    s.backends = s.backends ? s.backends : BACKENDS;
    arena memory = {0};
    device_list candidates;
    program *p = NULL;
    bool go_on = devices_choose(s.backends, s.device, &s.log, &memory, &candidates, err);
    for (int i = 0; go_on; i++) {
        const device_info *info = &candidates.devices[i];
        compiler attempt = {.settings = &s, .info = info, .build = build, .build_user = user};
        attempt.optional = device_name_is_auto(s.device) && !info->runs_on_host;
        bool reached_device = false;
        p = compile_for(attempt, &reached_device, err);
        go_on = !p && reached_device && i + 1 < candidates.count && is_the_devices_fault(err->code);
        if (go_on)
            log_warning(&s.log, "%s (%s) is passed over for %s: %s", info->name, info->description, info[1].name,
                        err->message);
    }
    arena_free(&memory);
    return p;
}
