#include "compiler/tune.h"

#include "base/platform.h"
#include "base/random.h"
#include "compiler/made_up_segments.h"
#include "compiler/probe.h"

#include <inttypes.h>
#include <stdlib.h>

static const double BUDGET_SECONDS = 8;
static const double SAMPLE_SECONDS = 2e-3; /* a short kernel is repeated for about this long */
static const double NEEDED_GAIN = 0.03;    /* in every round; less may be noise, and the default stays */
static const double WARM_SECONDS = 0.25;   /* an idle device is slow at first, which would count against the default */
enum { MAX_WARM_RUNS = 32 };               /* so that a tiny policy does not wait for that */
enum { ROUNDS = 2, MAX_REPEATS = 16, MAX_VARIANTS = 32 };
enum { UNTIMED = MAX_VARIANTS }; /* as a choice: the default, until a later start has time for it */

/* Launches of one shape share a choice. */
typedef struct {
    node_shape shape;
    int *members;
    int count, next; /* members take turns, so that weights come from memory as they do in a call */
    int variants;
    double cost; /* the multiply-adds of all its members */
} group;

typedef struct {
    executable *x;
    const device *device;
    int place;
    bool times_replays;
    arena memory;
    group *groups;
    int group_count;
    execution *execution;
    int warm_runs;
    double warm_at, deadline;
} tuner;

static double multiply_adds(const node *n, const int *variables)
{
    double rows = extent_value(n->rows, variables);
    if (n->op == OP_LINEAR)
        return rows * n->weights->rows * n->weights->cols;
    if (n->op != OP_ATTENTION)
        return rows * n->cols;
    double keys = extent_value(n->in[ATTENTION_K]->rows, variables);
    if (n->in[ATTENTION_PAST_K])
        keys += extent_value(n->in[ATTENTION_PAST_K]->rows, variables);
    double segments = fmax(1, extent_value(n->in[ATTENTION_SEGMENTS]->rows, variables));
    return 2 * rows * n->cols * keys / segments;
}

static bool add_to_group(tuner *t, int index, pirun_error *err)
{
    const node *n = t->x->plan.launches[index].node;
    node_shape shape = node_shape_of(n, t->x->plan.graph->typical);
    int at = 0;
    while (at < t->group_count && !node_shape_equal(&t->groups[at].shape, &shape))
        at++;
    if (at == t->group_count) {
        t->groups = arena_grow(&t->memory, t->groups, (size_t)at, sizeof *t->groups, err);
        if (!t->groups)
            return false;
        int variants = t->device->info.backend->variants(t->device, n);
        t->groups[t->group_count++] = (group){shape, .variants = MIN(variants, MAX_VARIANTS)};
    }
    group *g = &t->groups[at];
    g->cost += multiply_adds(n, t->x->plan.graph->typical);
    g->members = arena_grow(&t->memory, g->members, (size_t)g->count, sizeof *g->members, err);
    if (g->members)
        g->members[g->count++] = index;
    return g->members != NULL;
}

/* The time may not last for all groups, and tuning one gains in proportion to its share of a call. */
static int costliest_first(const void *a, const void *b)
{
    const group *first = a, *second = b;
    if (first->cost != second->cost)
        return first->cost > second->cost ? -1 : 1;
    return first->members[0] - second->members[0];
}

static bool find_groups(tuner *t, pirun_error *err)
{
    for (int i = 0; i < t->x->plan.launch_count; i++) {
        const launch *l = &t->x->plan.launches[i];
        if (l->device == t->device && t->device->info.backend->variants(t->device, l->node) > 1 &&
            !add_to_group(t, i, err))
            return false;
    }
    if (t->group_count > 0)
        qsort(t->groups, (size_t)t->group_count, sizeof *t->groups, costliest_first);
    return true;
}

static void set_variant(tuner *t, const group *g, int variant)
{
    for (int i = 0; i < g->count; i++)
        t->x->plan.launches[g->members[i]].variant = variant;
}

static void set_trial(tuner *t, bool trial)
{
    for (int i = 0; i < t->x->plan.launch_count; i++)
        t->x->plan.launches[i].trial = trial;
}

static bool do_step(tuner *t, step_kind kind, size_t first, size_t count, pirun_error *err)
{
    return execution_step(t->execution, &(step){kind, t->place, first, count, NULL}, t->x->plan.graph->typical, err);
}

/* Zeros and subnormal numbers run at other speeds than real values do. */
static void fill_randomly(float *values, size_t floats, dtype type, rng *random)
{
    for (size_t i = 0; i < floats * sizeof(float) / dtype_size(type); i++)
        dtype_store(type, values, i, (float)(random_uniform(random) - 0.5));
}

static void fill_segments(const launch *l, const int *variables, float *table)
{
    segment_sharing sharing = {.queries = extent_value(l->out.rows, variables),
                               .past_keys = extent_value(l->in[ATTENTION_PAST_K].rows, variables),
                               .own_keys = extent_value(l->in[ATTENTION_K].rows, variables),
                               .count = extent_value(l->in[ATTENTION_SEGMENTS].rows, variables)};
    for (int i = 0; i < sharing.count; i++)
        segment_write(made_up_segment(&sharing, i), table + (size_t)i * (size_t)l->in[ATTENTION_SEGMENTS].stride);
}

static bool fill_operands(tuner *t, const launch *l, pirun_error *err)
{
    const int *typical = t->x->plan.graph->typical;
    rng random = {1};
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        view v = l->in[slot];
        if (v.cols == 0 || v.region != REGION_WORK)
            continue;
        float *values = t->execution->host + v.offset;
        size_t span = view_span(v, typical);
        if (l->node->op == OP_ATTENTION && slot == ATTENTION_SEGMENTS)
            fill_segments(l, typical, values);
        else
            fill_randomly(values, span, v.type, &random);
        if (!do_step(t, STEP_UPLOAD, v.offset, span, err) || !do_step(t, STEP_WAIT, 0, 0, err))
            return false;
    }
    return true;
}

static bool time_launches(tuner *t, const int *launches, int count, double *seconds, pirun_error *err)
{
    double start = platform_seconds();
    for (int i = 0; i < count; i++)
        if (!do_step(t, STEP_RUN, (size_t)launches[i], 1, err))
            return false;
    bool ok = do_step(t, STEP_WAIT, 0, 0, err);
    *seconds = platform_seconds() - start;
    return ok;
}

static bool time_variant(tuner *t, group *g, int variant, int repeats, double *seconds, pirun_error *err)
{
    set_variant(t, g, variant);
    int launches[MAX_REPEATS];
    for (int i = 0; i < repeats; i++)
        launches[i] = g->members[g->next++ % g->count];
    bool ok = t->times_replays ? t->device->info.backend->time_replay(t->execution->queues[t->place], launches, repeats,
                                                                      t->x->plan.graph->typical, seconds, err)
                               : time_launches(t, launches, repeats, seconds, err);
    *seconds /= repeats;
    return ok;
}

/* `default_after` is the default's time once more, after all the others. */
static int fastest(double times[ROUNDS][MAX_VARIANTS], double default_after, int variants)
{
    double to_beat = default_after;
    for (int round = 0; round < ROUNDS; round++)
        to_beat = fmin(to_beat, times[round][0]);
    int best = 0;
    double best_total = INFINITY;
    for (int variant = 1; variant < variants; variant++) {
        double total = 0;
        for (int round = 0; round < ROUNDS; round++)
            total += times[round][variant] < (1 - NEEDED_GAIN) * to_beat ? times[round][variant] : INFINITY;
        if (total < best_total)
            best = variant, best_total = total;
    }
    return best;
}

static bool tune_group(tuner *t, group *g, char *choice, pirun_error *err)
{
    double once = 0, times[ROUNDS][MAX_VARIANTS] = {{0}};
    if (!fill_operands(t, &t->x->plan.launches[g->members[0]], err))
        return false;
    do {
        if (!time_variant(t, g, 0, 1, &once, err))
            return false;
    } while (++t->warm_runs < MAX_WARM_RUNS && platform_seconds() < t->warm_at);
    int repeats = (int)fmax(1, fmin(MAX_REPEATS, SAMPLE_SECONDS / fmax(once, 1e-9)));
    if (platform_seconds() + once * repeats * ROUNDS * g->variants > t->deadline)
        return true;
    for (int variant = 1; repeats > 1 && variant < g->variants;
         variant++) /* a driver loads a kernel at its first launch */
        if (platform_seconds() < t->deadline && !time_variant(t, g, variant, 1, &once, err))
            return false;
    for (int round = 0; round < ROUNDS; round++) {
        for (int variant = 0; variant < g->variants; variant++) {
            if (platform_seconds() > t->deadline)
                return true;
            if (!time_variant(t, g, variant, repeats, &times[round][variant], err))
                return false;
        }
    }
    double default_after;
    if (!time_variant(t, g, 0, repeats, &default_after, err))
        return false;
    *choice = (char)fastest(times, default_after, g->variants);
    return true;
}

static bool measure(tuner *t, char *choices, pirun_error *err)
{
    const logger *log = t->device->settings.log;
    double start = platform_seconds();
    t->deadline = start + BUDGET_SECONDS;
    t->execution = execution_open(t->x, false, &t->memory, err);
    if (!t->execution)
        return false;
    execution_set_variables(t->execution, t->x->plan.graph->typical);
    if (!do_step(t, STEP_UPLOAD, 0, t->x->plan.input_floats, err) || !do_step(t, STEP_WAIT, 0, 0, err))
        return false;
    t->warm_at = platform_seconds() + WARM_SECONDS;
    for (int i = 0, tried = 0; i < t->group_count && platform_seconds() < t->deadline; i++) {
        if (choices[i] != UNTIMED)
            continue;
        if (tried++ == 0) /* if the whole budget is too little for it, no start need try again */
            choices[i] = 0;
        log_progress(log, "Tuning", fmax((platform_seconds() - start) / BUDGET_SECONDS, (double)i / t->group_count));
        if (!tune_group(t, &t->groups[i], &choices[i], err))
            return false;
    }
    log_progress(log, "Tuning", 1);
    return true;
}

static text cache_key(const tuner *t)
{
    uint64_t hash = hash_bytes(HASH_START, &t->times_replays, sizeof t->times_replays);
    for (const group *g = t->groups; g < t->groups + t->group_count; g++)
        hash = hash_bytes(hash_bytes(hash, &g->shape, sizeof g->shape), &g->variants, sizeof g->variants);
    const option_set *options = t->device->settings.options;
    for (const option *o = options->items; o < options->items + options->count; o++)
        hash = hash_bytes(hash, o->value, strlen(o->value) + 1);
    const device_info *info = &t->device->info;
    return text_format("%s|%s|%s|%zu|%" PRIx64, info->backend->name, info->description, info->driver,
                       t->x->plan.work_floats, hash);
}

static void recall(tuner *t, const char *key, char *choices)
{
    bytes entry;
    if (!cache_read(t->device->settings.cache, "tuning", key, &t->memory, &entry) ||
        entry.size != (size_t)t->group_count)
        return;
    for (int i = 0; i < t->group_count; i++)
        if (entry.data[i] != UNTIMED && (unsigned char)entry.data[i] >= t->groups[i].variants)
            return;
    memcpy(choices, entry.data, entry.size);
}

static bool choose_variants(tuner *t, pirun_error *err)
{
    char *choices = arena_alloc(&t->memory, (size_t)t->group_count, 1, err);
    if (!choices)
        return false;
    text key = cache_key(t);
    memset(choices, UNTIMED, (size_t)t->group_count);
    recall(t, key.s, choices);
    if (memchr(choices, UNTIMED, (size_t)t->group_count)) {
        set_trial(t, true);
        bool measured = measure(t, choices, err);
        set_trial(t, false);
        if (!measured)
            return false;
        cache_write(t->device->settings.cache, "tuning", key.s, (bytes){choices, (size_t)t->group_count});
    }
    for (int i = 0; i < t->group_count; i++)
        set_variant(t, &t->groups[i], choices[i] == UNTIMED ? 0 : choices[i]);
    return true;
}

bool tune(executable *x, const device *d, bool replay, pirun_error *err)
{
    tuner t = {.x = x, .device = d, .times_replays = replay && d->info.backend->time_replay};
    while (t.place < x->device_count && x->devices[t.place] != d)
        t.place++;
    bool ok = find_groups(&t, err) && (t.group_count == 0 || choose_variants(&t, err));
    arena_free(&t.memory);
    return ok;
}
