#include "demo/episode.h"

#include "base/numbers.h"
#include "base/platform.h"

#include <math.h>
#include <stdio.h>

bool driver_open(const char *model, const pirun_options *options, arena *memory, driver *d, pirun_error *err)
{
    if (!policy_load(model, options, memory, &d->policy, err))
        return false;
    if (d->policy.action_width != SIM_JOINTS || d->policy.horizon < 2)
        return fail(err, PIRUN_UNSUPPORTED,
                    "%s gives %d rows of %d actions, but the demo's arm needs at least 2 rows of %d; leave out MODEL, "
                    "or give an export of `demo`",
                    model, d->policy.horizon, d->policy.action_width, SIM_JOINTS);
    d->period = d->policy.horizon / 2;
    d->last_chunk = arena_alloc(memory, (size_t)d->policy.horizon * SIM_JOINTS, sizeof(float), err);
    return d->last_chunk;
}

static const char *choose_prompt(const episode_rules *rules, const sim *world, episode *e)
{
    if (rules->withheld == WITHHOLD_PROMPT)
        return "reach the block";
    if (rules->prompt)
        return rules->prompt;
    snprintf(e->own_prompt, sizeof e->own_prompt, "reach the %s block", sim_block_name(world->target));
    return e->own_prompt;
}

/* Completes `request` with what the robot senses, and runs it. */
static bool ask(const driver *d, const episode_rules *rules, const sim *world, pirun_request request, episode *e,
                pirun_error *err)
{
    if (rules->withheld != WITHHOLD_IMAGE)
        sim_camera(world, e->camera);
    pirun_image image = {.size = sizeof image,
                         .key = "observation.images.table",
                         .pixels = e->camera,
                         .width = SIM_CAMERA_SIZE,
                         .height = SIM_CAMERA_SIZE};
    pirun_state state = {.size = sizeof state, .values = world->joints, .count = SIM_JOINTS};
    request.prompt = e->prompt;
    request.images = &image;
    request.image_count = 1;
    request.states = &state;
    request.state_count = 1;
    /* This camera does not see the arm. A guard that remembered its frames would take it for frozen. */
    pirun_history history = {0};
    request.history = rules->withheld == WITHHOLD_IMAGE ? NULL : &history;

    double start = platform_seconds();
    if (!policy_run(&d->policy, &request, err))
        return false;
    e->milliseconds[e->inferences++] = 1000 * (platform_seconds() - start);
    return true;
}

static void play_row(const driver *d, const float *chunk, int row, sim *world, episode_step *step)
{
    step->plan_rows = MIN(d->policy.horizon - row, SIM_STEPS);
    memcpy(step->plan, chunk + (size_t)row * SIM_JOINTS, (size_t)step->plan_rows * sizeof step->plan[0]);
    sim_step(world, step->plan[0]);
    step->world = *world;
}

bool episode_play(const driver *d, const episode_rules *rules, uint64_t seed, episode *e, pirun_error *err)
{
    sim world;
    sim_reset(&world, seed);
    if (rules->prompt)
        world.target = rules->target;
    memset(e, 0, sizeof *e);
    e->prompt = choose_prompt(rules, &world, e);

    /* Row 0 of a chunk belongs to the step at which it was asked for, however late it arrives. */
    for (int asked_at = 0; asked_at < SIM_STEPS; asked_at += d->period) {
        int delay = asked_at > 0 ? rules->delay : 0; /* the arm waits for its first chunk */
        pirun_request request = {.size = sizeof request, .use_seed = true, .seed = seed * SIM_STEPS + asked_at};
        if (rules->rtc && asked_at > 0) {
            request.previous = d->last_chunk + (size_t)d->period * SIM_JOINTS;
            request.previous_rows = (size_t)(d->policy.horizon - d->period);
            request.rtc_mode = rules->rtc_mode;
            request.rtc_horizon = rules->rtc_mode == PIRUN_RTC_GUIDED ? d->policy.horizon - d->period : 0;
            request.delay = delay;
        }
        if (!ask(d, rules, &world, request, e, err))
            return false;
        for (int row = 0; row < d->period && asked_at + row < SIM_STEPS; row++) {
            episode_step *step = &e->steps[asked_at + row];
            step->new_chunk = row == delay;
            if (row < delay)
                play_row(d, d->last_chunk, d->period + row, &world, step);
            else
                play_row(d, d->policy.actions, row, &world, step);
        }
        memcpy(d->last_chunk, d->policy.actions, (size_t)d->policy.horizon * SIM_JOINTS * sizeof(float));
    }
    return true;
}

const sim *episode_outcome(const episode *e)
{
    return &e->steps[SIM_STEPS - 1].world;
}

bool episode_succeeded(const episode *e)
{
    return sim_touched(episode_outcome(e)) == episode_outcome(e)->target;
}

double episode_jump(const episode *e, int step)
{
    const float *first = e->steps[step - 2].plan[0], *second = e->steps[step - 1].plan[0];
    double largest = 0;
    for (int j = 0; j < SIM_JOINTS; j++)
        largest = fmax(largest, fabs(e->steps[step].plan[0][j] - (2.0 * second[j] - first[j])));
    return largest;
}
