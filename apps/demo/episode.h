/* One closed-loop episode of the simulator, through the public API. */
#pragma once

#include "cli/loading.h"
#include "demo/sim.h"

typedef enum { WITHHOLD_NOTHING, WITHHOLD_PROMPT, WITHHOLD_IMAGE } withheld_input;

typedef struct {
    const char *prompt; /* NULL to name each episode's own target */
    int target;         /* the block that `prompt` names */
    withheld_input withheld;
    int delay; /* the steps that pass between an observation and its chunk */
    bool rtc;
    pirun_rtc_mode rtc_mode;
} episode_rules;

typedef struct {
    sim world;                         /* after the step */
    float plan[SIM_STEPS][SIM_JOINTS]; /* the step's command, then the rest of its chunk */
    int plan_rows;
    bool new_chunk; /* the step's command was the first of its chunk to be played */
} episode_step;

typedef struct {
    const char *prompt;
    char own_prompt[32];
    uint8_t camera[SIM_CAMERA_SIZE * SIM_CAMERA_SIZE * 3]; /* the last picture that the policy got */
    episode_step steps[SIM_STEPS];
    double milliseconds[SIM_STEPS]; /* of each inference */
    int inferences;
} episode;

/* A policy that fits the simulator. It is asked again whenever half a chunk has been played. */
typedef struct {
    loaded_policy policy;
    int period;
    float *last_chunk;
} driver;

bool driver_open(const char *model, const pirun_options *options, arena *memory, driver *d, pirun_error *err);

/* The seed fixes the world and the noise. `rules->delay` must be less than `d->period`. */
bool episode_play(const driver *d, const episode_rules *rules, uint64_t seed, episode *e, pirun_error *err);

/* The world at the end. */
const sim *episode_outcome(const episode *e);

bool episode_succeeded(const episode *e);

/* How far, in radians, the command of `step` (2 or more) lands from where the two before it were heading. */
double episode_jump(const episode *e, int step);
