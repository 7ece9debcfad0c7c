/* Runs the graph's passes, and answers their questions about the device. */
#include "compiler/compiler.h"
#include "compiler/memory_plan.h"
#include "compiler/trace.h"
#include "graph/pass.h"

static precision precision_of(void *user, const node *n)
{
    return precision_for_node(((compiler *)user)->program, n);
}

static bool evaluate(void *user, const graph *g, float *const *outputs, pirun_error *err)
{
    compiler *c = user;
    if (c->settings->plan_only)
        return true;
    arena memory = {0};
    executable x = {0};
    bool ok = plan_build(g, true, &memory, &x.plan, err) && placer_place_on_host(&c->placer, &x.plan, err) &&
              executable_run_once(&x, NULL, outputs, &memory, err);
    arena_free(&memory);
    return ok;
}

static bool accepts(void *user, const node *fused)
{
    return placer_accepts_fusion(&((compiler *)user)->placer, fused);
}

static bool accepts_bf16_form(void *user, const node *changed)
{
    return placer_accepts_bf16_form(&((compiler *)user)->placer, changed);
}

static void observe(void *user, const char *pass, const graph *g)
{
    compiler *c = user;
    const option_set *options = &c->program->options;
    pirun_error err;
    if (option_flag(options, "trace.enabled") && c->graphs_traced >= 0 &&
        !trace_write_graph(option_text(options, "trace.folder"), c->graphs_traced++, pass, g, &err)) {
        log_warning(&c->program->log, "the trace is not written: %s", err.message);
        c->graphs_traced = -1;
    }
}

bool run_passes(compiler *c, pirun_error *err)
{
    program *p = c->program;
    pass_level level = PASSES_NONE;
    if (c->mode.optimize)
        level = option_flag(&p->options, "epilogue_fusion") ? PASSES_ALL : PASSES_UNFUSED;
    pass_target target = {.user = c,
                          .evaluate = evaluate,
                          .accepts = accepts,
                          .accepts_bf16_form = p->device->fuses_bf16 ? accepts_bf16_form : NULL,
                          .precision_of = precision_of,
                          .rearranged_rows = c->mode.optimize ? p->device->info.rearranged_rows : 0,
                          .observe = observe};
    return graph_optimize(&p->graph, level, &target, err);
}

bool graph_optimize_portable(graph *g, const logger *log, pirun_error *err)
{
    program host = {0};
    compiler c = {.program = &host, .settings = &(compile_settings){.log = *log}};
    bool ok = open_devices(&c, err) &&
              graph_optimize(g, PASSES_PORTABLE, &(pass_target){.user = &c, .evaluate = evaluate}, err);
    arena_free(&host.memory);
    return ok;
}
