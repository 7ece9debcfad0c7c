#include "guard/checks.h"

#include "base/text.h"

const char *const CHECK_CODES[] = {
    [CHECK_MISSING_CAMERA] = "missing-camera",
    [CHECK_MISSING_HISTORY] = "missing-history",
    [CHECK_TRUNCATED_PROMPT] = "truncated-prompt",
    [CHECK_STATE_RANGE] = "state-range",
    [CHECK_PREVIOUS_RANGE] = "previous-range",
    [CHECK_STALE_PREVIOUS] = "stale-previous",
    [CHECK_ACTION_RANGE] = "action-range",
    [CHECK_TOKENIZER] = "tokenizer",
    [CHECK_DROPPED_STATE] = "dropped-state",
    [CHECK_DROPPED_DELTAS] = "dropped-deltas",
    [CHECK_JOINT_LIMIT] = "joint-limit",
    [CHECK_JOINT_STEP] = "joint-step",
    [CHECK_GUESSED_DELTAS] = "guessed-deltas",
    [CHECK_UNUSUAL_STATE] = "unusual-state",
    [CHECK_RADIANS] = "radians",
    [CHECK_SHORT_STATE] = "short-state",
    [CHECK_PADDED_STATE] = "padded-state",
    [CHECK_EMPTY_PROMPT] = "empty-prompt",
    [CHECK_BLANK_CAMERA] = "blank-camera",
    [CHECK_FROZEN_CAMERA] = "frozen-camera",
    [CHECK_FOREIGN_RTC_KEY] = "foreign-rtc-key",
    [CHECK_LONG_DELAY] = "long-delay",
    [CHECK_QUEUE_DRY] = "queue-dry",
    [CHECK_QUEUE_GAP] = "queue-gap",
    [CHECK_NO_ANSWER] = "no-answer",
    [CHECK_COUNT] = NULL,
};

const char *pirun_warning_code(int index)
{
    return index >= 0 && index < CHECK_COUNT ? CHECK_CODES[index] : NULL;
}

static bool allow_one(const char *code, check_set *allowed, pirun_error *err)
{
    if (text_find((const char *const[]){"all", NULL}, code) == 0) {
        *allowed |= ALL_ALLOWABLE;
        return true;
    }
    int kind = text_find(CHECK_CODES, code);
    if (kind >= 0 && kind < CHECK_ALLOWABLE_COUNT) {
        *allowed |= 1U << kind;
        return true;
    }
    if (kind == CHECK_JOINT_LIMIT || kind == CHECK_JOINT_STEP)
        return fail(err, PIRUN_BAD_ARGUMENT, "%s cannot be allowed; change the recipe's limits instead", code);
    text known = {"all"};
    for (int i = 0; i < CHECK_ALLOWABLE_COUNT; i++)
        text_list(&known, CHECK_CODES[i]);
    return fail(err, PIRUN_BAD_ARGUMENT, "\"%s\" %s; allow takes %s", code,
                kind < 0 ? "is no check" : "is only a warning already", known.s);
}

bool checks_parse(const char *list, check_set *allowed, pirun_error *err)
{
    text codes = text_format("%s", list ? list : "");
    for (char *at = codes.s; (at = strchr(at, '_'));)
        *at = '-';
    char *rest = NULL;
    for (char *code = strtok_r(codes.s, ", \n", &rest); code; code = strtok_r(NULL, ", \n", &rest))
        if (!allow_one(code, allowed, err))
            return false;
    return true;
}
