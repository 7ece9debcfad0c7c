#include "queue/timeline.h"

#include "base/numbers.h"

#include <string.h>

enum { SPARE_ROWS = 1 }; /* for an inference that ends just after a tick where it used to end just before */

int timeline_expected_delay(const timeline *t)
{
    int longest = t->rules.min_delay;
    for (int i = 0; i < TIMELINE_MEMORY; i++)
        longest = MAX(longest, t->delays[i]);
    return longest;
}

void timeline_receive(timeline *t)
{
    memmove(t->delays + 1, t->delays, sizeof t->delays - sizeof *t->delays);
    t->delays[0] = t->elapsed;
    t->left = t->rules.horizon - t->played;
    t->late_chunks += t->rules.rtc && t->played > t->held;
    t->chunks++;
    t->started = true;
    t->asked = false;
}

bool timeline_is_due(const timeline *t)
{
    const timeline_rules *rules = &t->rules;
    int delay = timeline_expected_delay(t);
    if (t->asked)
        return false;
    if (delay >= rules->horizon) /* an answer would be stale on arrival, unless the robot stands still for it */
        return t->left == 0;
    if (rules->rtc && rules->max_prefix > 0 && delay > rules->max_prefix) /* better a pause than a jump */
        return t->left <= rules->max_prefix;
    return rules->horizon - t->left >= rules->interval || t->left <= delay + SPARE_ROWS;
}

int timeline_ask(timeline *t)
{
    const timeline_rules *rules = &t->rules;
    int most = !rules->rtc ? 0 : rules->max_prefix > 0 ? MIN(rules->max_prefix, t->left) : t->left;
    t->held = MIN(timeline_expected_delay(t), most);
    t->elapsed = t->played = 0;
    t->asked = true;
    return t->held;
}

int timeline_play(timeline *t)
{
    t->ticks++;
    t->elapsed += t->asked && t->elapsed < TIMELINE_MAX_DELAY;
    if (t->left == 0) {
        t->dry_ticks += t->started;
        return TIMELINE_DRY;
    }
    t->played += t->asked;
    return t->rules.horizon - t->left--;
}

void timeline_withdraw(timeline *t)
{
    t->asked = false;
}

void timeline_reset(timeline *t)
{
    t->left = 0;
    t->started = t->asked = false;
}
