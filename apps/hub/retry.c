#include "hub/retry.h"

#include "base/numbers.h"
#include "base/platform.h"
#include "cli/console.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <time.h>

#define FIRST_BACKOFF_SECONDS 0.5
#define NOT_GIVEN (-1.0)

enum { MAX_RETRIES = 5 };

retry_state retry_start(int patience)
{
    return (retry_state){.patience = patience, .start = platform_seconds()};
}

/* CURLINFO_RETRY_AFTER would measure a date by our own clock, which on a robot can be far off. */
static double retry_after_seconds(const http_reply *reply)
{
    const char *value = reply->retry_after.s;
    if (value[0] && value[strspn(value, "0123456789")] == '\0')
        return strtod(value, NULL);
    time_t until = curl_getdate(value, NULL);
    if (until < 0)
        return NOT_GIVEN;
    time_t now = curl_getdate(reply->date.s, NULL);
    return MAX(0, difftime(until, now < 0 ? time(NULL) : now));
}

/* The number after `key` in one item of a RateLimit header, such as "api";r=0;t=55. */
static double parameter(const char *item, const char *key)
{
    const char *found = strstr(item, key);
    return found ? (double)strtoul(found + strlen(key), NULL, 10) : NOT_GIVEN;
}

/* The header lists quotas, each with the requests that remain (r) and the seconds until it is renewed (t). */
static double rate_limit_seconds(const http_reply *reply)
{
    text quotas = {""};
    for (const char *at = reply->rate_limit.s; *at; at++)
        if (*at != ' ')
            text_append(&quotas, "%c", *at);
    double longest = NOT_GIVEN;
    char *rest = NULL;
    for (char *item = strtok_r(quotas.s, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
        double renewal = parameter(item, ";t=");
        if (parameter(item, ";r=") == 0 && renewal >= 0)
            longest = MAX(longest, renewal + 1); /* t may have been rounded down */
    }
    return longest;
}

static double requested_seconds(const http_reply *reply)
{
    double for_quota = reply->status == 429 ? rate_limit_seconds(reply) : NOT_GIVEN;
    double for_request = retry_after_seconds(reply);
    return MAX(for_quota, for_request);
}

static void sleep_for(double seconds)
{
    struct timespec left = {.tv_sec = (time_t)seconds};
    left.tv_nsec = (long)(1e9 * (seconds - (double)left.tv_sec));
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

bool retry_wait(retry_state *state, const http_reply *reply, pirun_error *err)
{
    /* A signed address may have expired, so the store's first refusal is worth a new one. */
    bool refused_by_store = reply->from_store && (reply->status == 401 || reply->status == 403);
    if (refused_by_store)
        return state->retries++ == 0;
    if (!reply->transient)
        return false;

    double requested = requested_seconds(reply);
    double seconds = requested >= 0 ? requested : FIRST_BACKOFF_SECONDS * (1 << state->retries);
    bool too_late = platform_seconds() + seconds > state->start + state->patience;
    if (too_late && requested > 0)
        return fail_also(err,
                         "; it asks for a wait of %.10g s, and pirun waits at most %d s in all, so try again later",
                         requested, state->patience);
    if (too_late || state->retries == MAX_RETRIES)
        return fail_also(err, "; pirun gave up after %d retries, so try again later", state->retries);
    state->retries++;
    log_info(&console, "%s; retry %d of %d in %g s", err->message, state->retries, MAX_RETRIES, seconds);
    sleep_for(seconds);
    return true;
}
