/* Cameras that show nothing, or the same thing for ever. */
#include "formats/picture.h"
#include "guard/guard.h"

#include <math.h>

/* A grid of pixels stands for the frame, so that the check takes microseconds. */
enum { SAMPLE_COLUMNS = 64, SAMPLE_ROWS = 48 };

/* Of 255. A covered lens still has this much noise. */
enum { BLANK_SPREAD = 8 };

/* A fast loop may read one frame twice. */
enum { FROZEN_REPEATS = 2 };

/* A share of a joint's range. */
#define JITTER 0.001

typedef struct {
    uint64_t hash;
    int least[CHANNELS], most[CHANNELS];
} frame_summary;

static int level_at(const picture *frame, int channel, size_t offset)
{
    const unsigned char *at = frame->channels[channel] + offset;
    return frame->floats ? (int)(255 * clamp_to_unit(picture_float(at))) : *at;
}

static frame_summary summarize(const picture *frame)
{
    frame_summary s = {HASH_START, {255, 255, 255}, {0}};
    int row_step = CEIL_DIV(frame->height, SAMPLE_ROWS), column_step = CEIL_DIV(frame->width, SAMPLE_COLUMNS);
    for (int y = row_step / 2; y < frame->height; y += row_step) {
        for (int x = column_step / 2; x < frame->width; x += column_step) {
            unsigned char levels[CHANNELS];
            for (int c = 0; c < CHANNELS; c++) {
                int level = level_at(frame, c, (size_t)y * frame->row_step + (size_t)x * frame->pixel_step);
                s.least[c] = MIN(s.least[c], level);
                s.most[c] = MAX(s.most[c], level);
                levels[c] = (unsigned char)level;
            }
            s.hash = hash_bytes(s.hash, levels, sizeof levels);
        }
    }
    return s;
}

static bool is_blank(const frame_summary *s)
{
    for (int c = 0; c < CHANNELS; c++)
        if (s->most[c] - s->least[c] > BLANK_SPREAD)
            return false;
    return true;
}

static bool is_frozen(guard *g, int slot, uint64_t hash)
{
    frame_history *seen = &g->history.frames[slot];
    if (hash != seen->hash) {
        *seen = (frame_history){hash};
    } else if (g->movement > JITTER) {
        seen->repeats = MIN(seen->repeats + 1, FROZEN_REPEATS);
        seen->travel = (float)fmin(seen->travel + g->movement, 1);
    }
    return seen->repeats == FROZEN_REPEATS && seen->travel > VISIBLE_TRAVEL;
}

void guard_frame(guard *g, int slot, const picture *frame)
{
    const recipe_camera *camera = &g->rules->recipe->cameras[slot];
    if (camera->spare)
        return;
    frame_summary summary = summarize(frame);
    bool frozen = is_frozen(g, slot, summary.hash);
    if (is_blank(&summary))
        guard_warn(g, CHECK_BLANK_CAMERA, camera->name,
                   "camera %.200s shows one plain colour; check its lens cap, its cable and the light", camera->name);
    else if (frozen)
        guard_warn(g, CHECK_FROZEN_CAMERA, camera->name,
                   "camera %.200s repeats one frame while the robot moves; check that it is still being read",
                   camera->name);
}

/* Other runtimes want a history of a fixed length, so a client may fill it up with black frames. */
void guard_past_frame(guard *g, int slot, const picture *frame, bool is_latest)
{
    const recipe_camera *camera = &g->rules->recipe->cameras[slot];
    if (camera->spare)
        return;
    frame_summary summary = summarize(frame);
    if (is_latest && summary.hash == g->history.frames[slot].hash)
        guard_past_is_copy(g, text_format("the latest frame of camera %.200s in the history", camera->name).s);
    if (is_blank(&summary))
        guard_warn(g, CHECK_BLANK_CAMERA, camera->name,
                   "camera %.200s shows one plain colour in the history; early in an episode, give a shorter history "
                   "instead of padding it",
                   camera->name);
}
