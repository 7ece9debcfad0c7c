/* Carries out a recipe: a request becomes the network's inputs, and its output becomes actions in robot units. */
#pragma once

#include "formats/tokenizer.h"
#include "guard/guard.h"

/* All that a network gets, however it is run. Rows of actions are actions.padded_width wide. */
typedef struct {
    int camera_count;                     /* those present, in the recipe's order */
    int camera_slots[RECIPE_MAX_CAMERAS]; /* their places in the recipe */
    float *pixels;                        /* [camera_count][3][size][size], RGB, black at -1 and white at 1 */
    int token_count;
    int32_t *tokens; /* from BOS, without padding */
    float *state;    /* normalised and padded */
    float *noise;    /* `horizon` rows */

    /* Real-time chunking. Without a previous chunk all of these are zero. */
    float *previous; /* `horizon` rows, normalised, and zero where there is none */
    int delay;       /* trained mode: the rows that are taken from `previous` */
    float *pull;     /* guided mode: the weight of each row */
    float guidance;  /* and the limit on each step's gain */
} network_inputs;

/* Shared by all callers. */
typedef struct processor processor;

/* `vocabulary` is the number of rows in the token table. The other arguments must outlive the result. */
processor *processor_open(guard_rules *rules, const tokenizer *t, int vocabulary, arena *memory, pirun_error *err);

typedef struct {
    const int32_t *ids;
    int count;
} token_list;

/* The tokens of prompt.state_lead and prompt.state_trail. */
token_list processor_state_lead(const processor *p);
token_list processor_state_trail(const processor *p);

/* One caller's buffers. Using it allocates nothing. */
typedef struct observation observation;

observation *observation_open(const processor *p, guard *g, arena *memory, pirun_error *err);

/* Checks and converts a request that has been through request_read and guard_begin. The result holds until the next. */
const network_inputs *observation_prepare(observation *o, const pirun_request *request, pirun_error *err);

/* Turns the network's chunk for the request last prepared into `horizon` rows of actions.width values. If one of them
 * is not finite or is refused by the guard, it fails and leaves `actions` alone. */
bool observation_finish(observation *o, const float *chunk, float *actions, pirun_error *err);
