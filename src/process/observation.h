/* What the steps of processing share. */
#pragma once

#include "process/process.h"
#include "process/request.h"
#include "process/resize.h"
#include "process/state.h"

struct processor {
    const recipe *recipe;
    const tokenizer *tokenizer;
    int vocabulary; /* the token table's rows */
    fixed_tokens fixed;
};

struct observation {
    const processor *processor;
    guard *guard;
    const recipe *recipe;
    network_inputs inputs;
    bool prepared;

    robot_state state, past_state;
    double *normalized_state;

    bool continues; /* the request has a previous chunk, and the guard has not dropped it */

    /* Where each column was a step before the chunk's first row, and before the row at which it takes over from the
     * previous chunk. In robot units, and NaN where that is unknown. */
    float *before_first, *before_takeover;
    int takeover_row;

    resizer *resizer;
    char *prompt;
    tokenizer_workspace *tokenizer;
    double *row;    /* one row of actions */
    float *actions; /* kept from the caller until all are known to be finite */
};

/* The bytes that `prompt` needs. */
size_t prompt_capacity(const recipe *r);

/* The tokenizer's flags for this recipe. */
unsigned prompt_encoding(const recipe_prompt *prompt);

/* Refuses an added token that the network has no embedding for. */
bool check_tokens_in_table(const processor *p, token_list tokens, pirun_error *err);

/* The steps, in order. The request has been through request_read. */
bool prepare_past(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_state(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_prompt(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_noise(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_chunking(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_cameras(observation *o, const pirun_request *request, pirun_error *err);
void prepare_steps(observation *o, const pirun_request *request);
