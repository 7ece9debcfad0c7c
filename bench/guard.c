/* bench/guard CHECKPOINT TOKENIZER: what the guard adds to a call with two 640 x 480 frames and a previous chunk.
 * It makes the guard's calls alone, as their time is lost in the noise of a whole inference. */
#include "base/platform.h"
#include "formats/picture.h"
#include "policy/policy.h"

#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 640, HEIGHT = 480, CAMERAS = 2, FRAME_BYTES = WIDTH * HEIGHT * CHANNELS };

/* So many frames take turns that none is still in a cache. */
enum { FRAMES = 256, CALLS = 2000 };

static void fill_with_middles(const training_range *ranges, int count, double *row)
{
    for (int i = 0; i < count; i++)
        row[i] = (ranges[i].low + ranges[i].high) / 2;
}

static bool guard_one_call(guard *g, const unsigned char *frames, pirun_error *err)
{
    const recipe *r = g->rules->recipe;
    double state[RECIPE_MAX_WIDTH], row[RECIPE_MAX_WIDTH];
    static float chunk[RECIPE_MAX_HORIZON * RECIPE_MAX_WIDTH];
    fill_with_middles(g->rules->state, recipe_state_width(r), state);
    fill_with_middles(g->rules->actions, r->actions.width, row);

    guard_begin(g, &(pirun_request){0});
    bool ok = guard_state(g, state, recipe_state_width(r), err);
    for (int slot = 0; ok && slot < CAMERAS; slot++) {
        pirun_image image = {.pixels = frames + (size_t)slot * FRAME_BYTES, .width = WIDTH, .height = HEIGHT};
        picture frame;
        ok = picture_from_image(&image, &frame, err);
        if (ok)
            guard_frame(g, slot, &frame);
    }
    ok = ok && !guard_drops_previous(g, state, chunk, 1) &&
         guard_previous_units(g, state, recipe_state_width(r), chunk, err);
    for (int i = 0; ok && i < r->actions.horizon; i++)
        ok = guard_previous_row(g, row, err) && guard_action_row(g, row, err) && guard_limits(g, chunk, chunk, err);
    guard_remember_chunk(g, state, chunk);
    guard_end(g);
    return ok;
}

static bool measure(const pirun_policy *policy, pirun_error *err)
{
    static unsigned char frames[FRAMES][FRAME_BYTES];
    for (size_t i = 0; i < sizeof frames; i++)
        frames[i / FRAME_BYTES][i % FRAME_BYTES] = (unsigned char)(i % 251);
    static guard g;
    g.rules = policy->parts.guard;
    if (g.rules->recipe->camera_count < CAMERAS)
        return fail(err, PIRUN_BAD_ARGUMENT, "the policy must have two cameras");

    static double seconds[CALLS];
    for (int call = 0; call < CALLS; call++) {
        double start = platform_seconds();
        if (!guard_one_call(&g, frames[call * CAMERAS % FRAMES], err))
            return false;
        seconds[call] = platform_seconds() - start;
    }
    qsort(seconds, CALLS, sizeof *seconds, compare_doubles);
    printf("median %.3f ms, 99th percentile %.3f ms\n", 1e3 * seconds[CALLS / 2], 1e3 * seconds[CALLS * 99 / 100]);
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: guard CHECKPOINT TOKENIZER\n");
        return 2;
    }
    pirun_error err;
    pirun_policy *policy = NULL;
    pirun_options *options = pirun_options_new();
    bool ok = pirun_options_set(options, "tokenizer", argv[2], &err) == PIRUN_OK &&
              pirun_policy_open(argv[1], options, &policy, &err) == PIRUN_OK && measure(policy, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    pirun_policy_close(policy);
    pirun_options_free(options);
    return !ok;
}
