/* From messages to their replies. `pirun serve`, a fleet's replicas and Python's Policy all answer through this:
 * answers_decode, then answers_infer, then answer_put_reply for each that has not failed. */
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
    bool names_flags; /* the front end was started with flags, so warnings name those and not settings */
} sender;

/* One message on its way to a reply. Set the first two fields, and zero the rest. */
typedef struct {
    bytes message;
    sender from;

    pirun_error error; /* once a step has set it, the later steps pass over this answer */
    bool expired;      /* the error is that it waited past its deadline */

    decoded_message decoded; /* as it was run, with a seed unless it had noise */
    float *actions;
    double began;     /* when decoding started, in seconds */
    double inference; /* the seconds that its whole batch took */

    /* These belong to the context, and hold until its next call. */
    size_t position; /* for pirun_context_select */
    const pirun_warning *warnings;
    size_t warning_count;
    const char *refusal;
} answer;

static inline bool answer_has_failed(const answer *a)
{
    return a->error.code != PIRUN_OK;
}

/* The answers then point into their messages and the arena. */
void answers_decode(const loaded_policy *policy, answer *answers, int count, arena *memory);

/* Runs them as one batch on the policy's context, and returns how many that was. `count` is at most its max_batch. */
int answers_infer(const loaded_policy *policy, answer *answers, int count, arena *memory);

/* The field "warnings" of a reply, or of a recorded step. */
void answer_put_warnings(msgpack_packer *to, const pirun_warning *warnings, size_t count, bool names_flags);

/* A lack of memory shows in `out`. */
void answer_put_reply(const loaded_policy *policy, const answer *a, buffer *out);
