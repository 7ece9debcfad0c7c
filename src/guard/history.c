#include "guard/history.h"

static uint32_t topic_of(const pirun_warning *warning)
{
    uint64_t hash = hash_bytes(HASH_START, warning->code, strlen(warning->code) + 1);
    return (uint32_t)(hash_bytes(hash, warning->subject, strlen(warning->subject)) >> 16) | 1;
}

bool history_is_due(history *h, const pirun_warning *warning, double seconds)
{
    uint32_t topic = topic_of(warning), now = (uint32_t)seconds;
    int free_entry = -1;
    for (int i = 0; i < HISTORY_LOG_ENTRIES; i++) {
        /* Unsigned, so a time from another machine's clock counts as long ago. */
        bool is_recent = h->logged[i].topic && now - h->logged[i].second < HISTORY_LOG_SECONDS;
        if (is_recent && h->logged[i].topic == topic)
            return false;
        if (!is_recent)
            free_entry = i;
    }
    if (free_entry < 0)
        return false;
    h->logged[free_entry].topic = topic;
    h->logged[free_entry].second = now;
    return true;
}
