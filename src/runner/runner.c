#include "runner/runner.h"

void stage_times_add(stage_times *times, const char *name, double seconds)
{
    int at = 0;
    while (at < times->count && !text_equal(times->names[at], name))
        at++;
    if (at == MAX_STAGES)
        return;
    if (at == times->count)
        times->count++;
    times->names[at] = name;
    times->seconds[at] += seconds;
}

void describe_rtc_modes(bool guided, bool trained, cJSON *into)
{
    cJSON *modes = cJSON_AddArrayToObject(into, "rtc_modes");
    if (modes && guided)
        cJSON_AddItemToArray(modes, cJSON_CreateString("guided"));
    if (modes && trained)
        cJSON_AddItemToArray(modes, cJSON_CreateString("trained"));
}
