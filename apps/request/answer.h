/* From a message to its reply. `pirun serve`, a fleet's replicas and Python's Policy all answer through this. */
#pragma once

#include "cli/loading.h"
#include "request/message.h"

/* What a front end knows of the client that sent a message. */
typedef struct {
    const char *name;        /* for the log; may be NULL */
    pirun_history *history;  /* may be NULL */
    const float *last_chunk; /* its last reply's; NULL if it has had none */
    double waited;           /* seconds from the message's arrival until now */
    double last_round;       /* seconds from the reply before last to the last */
    bool is_remembered;      /* the front end keeps `last_chunk`, so `played` can work */
    bool is_ahead;           /* it sent this before its last reply had gone out */
    bool dry_run;
} sender;

typedef struct {
    decoded_message decoded; /* as it was run, with a seed unless it had noise */
    double began, inference; /* a time and a duration, in seconds */
    bool has_run;            /* it reached the policy, so the context's warnings and refusal are its own */
    bool expired;
} answer;

/* Leaves the actions in `policy`. `result` points into the message and the arena. */
bool answer_message(const loaded_policy *policy, bytes message, const sender *from, arena *memory, answer *result,
                    pirun_error *err);

void answer_put_reply(const loaded_policy *policy, const sender *from, const answer *result, buffer *out);
