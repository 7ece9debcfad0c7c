/* The guard decides what becomes of every doubt: a refusal, or a warning that goes to the caller and, now and then, to
 * the log. Whatever gives a robot an action passes through it. */
#pragma once

#include "base/log.h"
#include "guard/checks.h"
#include "guard/history.h"
#include "guard/ranges.h"
#include "guard/warnings.h"

/* ---- A policy's rules, which all of its callers share ---- */

typedef struct {
    const recipe *recipe;
    check_set allowed;
    bool is_remote; /* the policy runs on a server, which decides what is allowed */
    const logger *log;
    const training_range *state, *actions, *previous; /* for each column */
    const position_column *positions;                 /* for each action column */
    warning_list standing;                            /* from loading, and part of every call's warnings */
} guard_rules;

/* The arguments must outlive the result. */
guard_rules *guard_rules_open(const recipe *r, check_set allowed, const logger *log, arena *memory, pirun_error *err);

/* A doubt about the policy itself. It fails, unless it is allowed. */
bool guard_refuse_policy(guard_rules *rules, check_kind kind, const char *message, pirun_error *err);

/* ---- One caller ---- */

/* A share of a joint's range. A simulator's frames rightly repeat while the robot moves by less than a pixel. */
#define VISIBLE_TRAVEL 0.01

/* Start with only `rules` set. */
typedef struct {
    const guard_rules *rules;
    warning_list warnings;
    const char *refusal; /* the code of the check that ended the call, or NULL */
    bool quiet;          /* its owner logs the warnings */
    bool dry_run;
    history history;
    double movement; /* since the history's last call: the most of any joint, as a share of its training range */
    pirun_history own_history, *kept_history;
    const char *client;
} guard;

/* Around each call. `request` has been through request_read. The second logs the warnings that are due. */
void guard_begin(guard *g, const pirun_request *request);
void guard_end(guard *g);

/* `subject` names a joint, a camera or a key, or is "". */
void guard_warn(guard *g, check_kind kind, const char *subject, const char *format, ...) PRINTF_LIKE(4);

bool guard_allows(const guard *g, check_kind kind);

/* Fails, unless the check is allowed; then it warns. */
bool guard_refuse(guard *g, check_kind kind, const char *subject, pirun_error *err, const char *format, ...)
    PRINTF_LIKE(5);

/* ---- values.c. Values are in the policy's units, not normalised, and offsets where the policy has deltas ---- */

bool guard_state(guard *g, const double *state, int width, pirun_error *err);
bool guard_past_state(guard *g, const double *state, int width, pirun_error *err);
bool guard_previous_row(guard *g, const double *row, pirun_error *err);
bool guard_action_row(guard *g, const double *row, pirun_error *err);

/* "3 (wrist_flex)" for messages, and "wrist_flex" for subjects; only the number where there is no name. */
text column_label(const char *const *names, int column);
text column_subject(const char *const *names, int column);

/* ---- previous.c. Values are in robot units ---- */

void guard_remember_chunk(guard *g, const double *state, const float *chunk);

/* Whether this robot has been given a chunk before. */
bool guard_has_acted(const guard *g);

/* The rows of the last chunk that lie before the request's previous ones, or 0 if those are not its end. */
int guard_rows_played(const guard *g, const pirun_request *request);

/* Whether the robot has come most of the way to the last chunk's end, from well away. */
bool guard_reached_chunk_end(const guard *g, const double *state);

/* Whether these rows, one or more, are of the last chunk, and the robot has been moved away from it since. */
bool guard_drops_previous(guard *g, const double *state, const float *previous, size_t rows);

bool guard_previous_units(guard *g, const double *state, int state_width, const float *first_row, pirun_error *err);

/* ---- frames.c. It comes after guard_state ---- */

struct picture_view;
void guard_frame(guard *g, int slot, const struct picture_view *frame);
void guard_past_frame(guard *g, int slot, const struct picture_view *frame, bool is_latest); /* after guard_frame */

/* ---- memory.c. For a policy that remembers at least one earlier observation ---- */

/* Whether the request may lack a history, after this robot's earlier calls. */
bool guard_past_presence(guard *g, const pirun_request *request, pirun_error *err);

/* Whether one of this length can be right. `state` is the current one, in robot units. */
void guard_past_growth(guard *g, const pirun_request *request, const double *state);

/* `what` is the same as in the current observation. It comes after guard_state. */
void guard_past_is_copy(guard *g, const char *what);

/* ---- limits.c ---- */

/* Holds a row of actions, in robot units, to the recipe's limits. `from` is where each column was one step earlier; it
 * may be NULL, and is NaN where that is unknown. */
bool guard_limits(guard *g, float *row, const float *from, pirun_error *err);
