/* Carries out a recipe: a request becomes the network's inputs, and its output becomes actions in robot units. */
#pragma once

#include "formats/tokenizer.h"
#include "guard/guard.h"

/* All that a network gets, however it is run. Rows of actions are actions.padded_width wide. */
typedef struct {
    int camera_count;                     /* those present, in the recipe's order */
    int camera_slots[RECIPE_MAX_CAMERAS]; /* their places in the recipe */
    int past_count;                       /* the observations in memory before this one */
    float *pixels; /* [camera_count][frames, oldest first][3][size][size], RGB, black at -1 and white at 1 */
    int token_count;
    int32_t *tokens; /* from any BOS, without padding */
    float *state;    /* normalised and padded */
    float *states;   /* with a memory of states: past_count + 1 of them, which end with `state` */
    float *noise;    /* `horizon` rows */

    /* Real-time chunking. Without a previous chunk all of these are zero. */
    float *previous; /* `horizon` rows, normalised, and zero where there is none */
    int delay;       /* trained mode: the rows that are taken from `previous` */
    float *pull;     /* guided mode: the weight of each row */
    float guidance;  /* and the limit on each step's gain */
} network_inputs;

/* A frame of one of the request's cameras; frame `past_count` is the current one. */
float *network_frame(const recipe *r, const network_inputs *inputs, int camera, int frame);

/* Shared by all callers. */
typedef struct processor processor;

/* `vocabulary` is the number of rows in the token table. The other arguments must outlive the result. */
processor *processor_open(guard_rules *rules, const tokenizer *t, int vocabulary, arena *memory, pirun_error *err);

typedef struct {
    const int32_t *ids;
    int count;
} token_list;

/* Those that are the same in every request. */
typedef struct {
    token_list state_lead, state_trail; /* of the recipe's prompt */
    token_list image_markers;           /* those before a camera's rows, then those after */
} fixed_tokens;

fixed_tokens processor_fixed_tokens(const processor *p);

/* One caller's buffers. Using it allocates nothing. */
typedef struct observation observation;

observation *observation_open(const processor *p, guard *g, arena *memory, pirun_error *err);

/* Checks and converts a request that has been through request_read and guard_begin. The result holds until the next. */
const network_inputs *observation_prepare(observation *o, const pirun_request *request, pirun_error *err);

/* Turns the network's chunk for the request last prepared into `horizon` rows of actions.width values. If one of them
 * is not finite or is refused by the guard, it fails and leaves `actions` alone. */
bool observation_finish(observation *o, const float *chunk, float *actions, pirun_error *err);
