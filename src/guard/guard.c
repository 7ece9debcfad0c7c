#include "guard/guard.h"

#include "base/platform.h"

#include <math.h>
#include <stdarg.h>

#define HOW_TO_ALLOW ". To go on regardless, use `allow=%s`"
#define HOW_TO_ALLOW_ON_SERVER ". To go on regardless, the server must allow it, as in `pirun serve --allow %s`"

/* ---- A policy's rules ---- */

/* Training may leave the padding out of its loss, and no robot reads it. */
static void pass_over_padding(training_range *actions, int width)
{
    while (width > 0 && range_is_padding(&actions[width - 1]))
        actions[--width].known = false;
}

/* An arm that lags or is held back is further from its targets than it ever was in training. */
static void make_room_for_lag(const recipe *r, const training_range *state, training_range *previous)
{
    for (int i = 0; r->actions.delta_from && i < r->actions.width; i++) {
        int from = r->actions.delta_from[i];
        if (from >= 0)
            previous[i].reach = fmax(previous[i].reach, state[from].high - state[from].low);
    }
}

guard_rules *guard_rules_open(const recipe *r, check_set allowed, const logger *log, arena *memory, pirun_error *err)
{
    guard_rules *rules = arena_alloc(memory, 1, sizeof *rules, err);
    training_range *state = ranges_from_statistics(&r->state.normalization, r->state.padded_width, memory, err);
    training_range *actions = ranges_from_statistics(&r->actions.normalization, r->actions.width, memory, err);
    training_range *previous = ranges_from_statistics(&r->actions.previous, r->actions.width, memory, err);
    if (!rules || !state || !actions || !previous)
        return NULL;
    pass_over_padding(actions, r->actions.width);
    pass_over_padding(previous, r->actions.width);
    make_room_for_lag(r, state, previous);
    rules->recipe = r;
    rules->allowed = allowed;
    rules->log = log;
    rules->state = state;
    rules->actions = actions;
    rules->previous = previous;
    rules->positions = sweep_find_positions(r, state, actions, memory, err);
    return rules->positions ? rules : NULL;
}

bool guard_refuse_policy(guard_rules *rules, check_kind kind, const char *message, pirun_error *err)
{
    if (!(rules->allowed >> kind & 1))
        return fail(err, PIRUN_BAD_FILE, "%s [%s]" HOW_TO_ALLOW, message, CHECK_CODES[kind], CHECK_CODES[kind]);
    warnings_add(&rules->standing, CHECK_CODES[kind], "", message);
    log_warning(rules->log, "%s [%s]", message, CHECK_CODES[kind]);
    return true;
}

/* ---- One caller ---- */

void guard_begin(guard *g, const pirun_request *request)
{
    g->warnings.count = 0;
    warnings_add_all(&g->warnings, g->rules->standing.items, g->rules->standing.count);
    g->refusal = NULL;
    g->dry_run = request->dry_run;
    g->client = request->client;
    g->kept_history = request->history ? request->history : &g->own_history;
    memcpy(&g->history, g->kept_history, sizeof g->history);
    if (request->ignored_rtc_key)
        guard_warn(g, CHECK_FOREIGN_RTC_KEY, request->ignored_rtc_key,
                   "%.100s is another server's key, which pirun does not read; for real-time chunking, send previous "
                   "(in robot units) and delay",
                   request->ignored_rtc_key);
}

void guard_end(guard *g)
{
    if (g->dry_run)
        return;
    for (size_t i = g->rules->standing.count; !g->quiet && i < g->warnings.count; i++) {
        const pirun_warning *warning = &g->warnings.items[i];
        if (history_is_due(&g->history, warning, platform_seconds()))
            log_warning(g->rules->log, "%s%s%s [%s]", g->client ? g->client : "", g->client ? ": " : "",
                        warning->message, warning->code);
    }
    memcpy(g->kept_history, &g->history, sizeof g->history);
}

void guard_warn(guard *g, check_kind kind, const char *subject, const char *format, ...)
{
    text message;
    va_list args;
    va_start(args, format);
    vsnprintf(message.s, sizeof message.s, format, args);
    va_end(args);
    warnings_add(&g->warnings, CHECK_CODES[kind], subject, message.s);
}

bool guard_allows(const guard *g, check_kind kind)
{
    return g->dry_run || (g->rules->allowed >> kind & 1);
}

bool guard_refuse(guard *g, check_kind kind, const char *subject, pirun_error *err, const char *format, ...)
{
    text message;
    va_list args;
    va_start(args, format);
    vsnprintf(message.s, sizeof message.s, format, args);
    va_end(args);
    if (guard_allows(g, kind)) {
        warnings_add(&g->warnings, CHECK_CODES[kind], subject, message.s);
        return true;
    }
    g->refusal = CHECK_CODES[kind];
    error_set(err, PIRUN_BAD_REQUEST, "%s [%s]", message.s, g->refusal);
    if (kind >= CHECK_ALLOWABLE_COUNT)
        return false;
    if (g->rules->is_remote)
        return fail_also(err, HOW_TO_ALLOW_ON_SERVER, g->refusal);
    return fail_also(err, HOW_TO_ALLOW, g->refusal);
}
