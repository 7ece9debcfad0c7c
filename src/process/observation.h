/* What the steps of processing share. */
#pragma once

#include "process/process.h"
#include "process/resize.h"

#include <stdatomic.h>

typedef enum {
    WARNING_EMPTY_TASK,
    WARNING_TRUNCATED,
    WARNING_OUT_OF_RANGE,
    WARNING_SHORT_STATE,
    WARNING_PADDED_STATE,
    WARNING_LATE,
    WARNING_JUMP,
    WARNING_MISSING_CAMERA, /* one for each slot */
    WARNING_COUNT = WARNING_MISSING_CAMERA + RECIPE_MAX_CAMERAS
} warning_kind;

struct processor {
    const recipe *recipe;
    const tokenizer *tokenizer;
    int vocabulary; /* the token table's rows */
    const logger *log;
    token_list state_lead, state_trail;
    atomic_bool warned[WARNING_COUNT];
};

struct observation {
    processor *processor;
    const recipe *recipe;
    network_inputs inputs;
    bool prepared;

    /* Both have state.padded_width values, of which `state_width` are the robot's own. */
    double *state; /* after the robot adapter; deltas are relative to this */
    double *normalized_state;
    int state_width;

    resizer *resizer;
    char *prompt;
    tokenizer_workspace *tokenizer;
    double *row;    /* one row of actions */
    float *actions; /* kept from the caller until all are known to be finite */
};

/* True for the first caller on any thread to ask about a kind. */
static inline bool first_warning(const observation *o, int kind)
{
    return !atomic_exchange(&o->processor->warned[kind], true);
}

#define warn_once(o, kind, ...) (first_warning(o, kind) ? log_warning((o)->processor->log, __VA_ARGS__) : (void)0)
#define fail_request(err, ...) fail(err, PIRUN_BAD_REQUEST, __VA_ARGS__)

/* The bytes that `prompt` needs. */
size_t prompt_capacity(const recipe *r);

/* Refuses an added token that the network has no embedding for. */
bool check_tokens_in_table(const processor *p, token_list tokens, pirun_error *err);

/* The steps, in order. The request has been through request_read. */
bool prepare_state(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_prompt(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_noise(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_chunking(observation *o, const pirun_request *request, pirun_error *err);
bool prepare_cameras(observation *o, const pirun_request *request, pirun_error *err);

/* "3 (wrist_flex)", or only the number where there is no name. */
text column_label(const char *const *names, int column);
