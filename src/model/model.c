/* Finds a network's family, and does for each what all of them need. */
#include "model/family.h"

static const model_family *const FAMILIES[] = {&PI0_FAMILY, &SMOLVLA_FAMILY};

enum { TYPICAL_TOKENS = 48, MAX_PATCHES = 1 << 16 };

bool model_read_shape(const tensor_set *weights, const recipe *r, model_shape *shape, pirun_error *err)
{
    text known = {""};
    for (int i = 0; i < COUNT_OF(FAMILIES); i++) {
        text_list(&known, FAMILIES[i]->members);
        if (!FAMILIES[i]->recognizes(weights))
            continue;
        if (!FAMILIES[i]->read_shape(weights, r, shape, err))
            return false;
        shape->family = FAMILIES[i];
        return true;
    }
    return fail(err, PIRUN_BAD_FILE, "the weights lack the tensors of %s; is this a whole checkpoint?", known.s);
}

static bool check_all_used(const model *m, pirun_error *err)
{
    const tensor_set *weights = m->weights;
    int unused = 0;
    text names = {""};
    for (int i = 0; i < weights->count; i++)
        if (!weights->items[i].used && unused++ < 4)
            text_list(&names, weights->items[i].name);
    return unused == 0 ||
           fail(err, PIRUN_UNSUPPORTED,
                "the weights have %d tensor%s that no part of %s uses (%s%s); this is another "
                "network, and running it without them would give wrong actions. If only training "
                "used them, name their modules with `ignore_tensors`",
                unused, unused == 1 ? "" : "s", m->shape.family->members, names.s, unused > 4 ? ", ..." : "");
}

static int usual_cameras(const recipe *r)
{
    int count = 0;
    for (int i = 0; i < r->camera_count; i++)
        count += !r->cameras[i].spare;
    return MAX(count, 1);
}

void model_add_variables(const model *m, int cameras, int tokens, int past_count, int *variables)
{
    const recipe *r = m->recipe;
    variables[MODEL_CAMERAS] += cameras;
    variables[MODEL_TOKENS] += tokens;
    variables[MODEL_FRAMES] += r->memory.images ? cameras * recipe_camera_frames(r, past_count) : 0;
    variables[MODEL_EXTRAS] += m->shape.family->count_extras(r, cameras, past_count);
    variables[MODEL_REQUESTS] += 1;
}

/* Kernels are tuned for one request, which is where a robot waits. */
static void set_variables(const model *m, graph *g)
{
    const recipe *r = m->recipe;
    int requests = m->padded_tokens ? 1 : m->max_batch;
    int tokens = m->padded_tokens ? m->padded_tokens : r->prompt.max_tokens;
    int most[GRAPH_VARIABLES] = {0};
    model_add_variables(m, r->camera_count, tokens, recipe_most_past(r), most);
    most[MODEL_EXTRAS] = m->shape.family->count_extras(r, 1, recipe_most_past(r));
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        g->limits[v] = requests * most[v];
    memset(g->typical, 0, sizeof g->typical);
    model_add_variables(m, usual_cameras(r), MIN(TYPICAL_TOKENS, tokens), recipe_most_past(r), g->typical);
}

bool model_build(model *m, graph *g, pirun_error *err)
{
    int frames = m->recipe->camera_count * recipe_camera_frames(m->recipe, recipe_most_past(m->recipe));
    if ((int64_t)m->shape.patches * frames > MAX_PATCHES)
        return fail(err, PIRUN_UNSUPPORTED, "%d frames of %d patches are past the limit of %d patches in all", frames,
                    m->shape.patches, MAX_PATCHES);
    set_variables(m, g);
    m->inputs.count = 0;
    graph_output(g, m->shape.family->build(&(builder){g, m}));
    return graph_ok(g, err) && check_all_used(m, err);
}
