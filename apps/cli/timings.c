#include "cli/timings.h"

#include "base/numbers.h"
#include "cli/console.h"
#include "cli/description.h"

#include <math.h>
#include <stdlib.h>

double sort_for_median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void add_time(cJSON *to, const char *name, double milliseconds)
{
    cJSON_AddNumberToObject(to, name, round(milliseconds * 1e3) / 1e3);
}

void add_summary(cJSON *to, double *times, int count)
{
    add_time(to, "median_ms", sort_for_median(times, count));
    add_time(to, "min_ms", times[0]);
    add_time(to, "p90_ms", times[CEIL_DIV(count * 90, 100) - 1]);
    add_time(to, "p99_ms", times[CEIL_DIV(count * 99, 100) - 1]);
    add_time(to, "max_ms", times[count - 1]);
}

void add_conditions(cJSON *to, const cJSON *description)
{
    static const char *const copied[] = {"model", "device", "compile_mode", "precision"};
    for (int i = 0; i < COUNT_OF(copied); i++)
        cJSON_AddItemToObject(to, copied[i], cJSON_Duplicate(value_at(description, copied[i]), true));
}

text conditions_text(const cJSON *report)
{
    text line = text_format("%s: %s; %s", string_at(report, "device.name"), string_at(report, "device.description"),
                            string_at(report, "precision"));
    if (string_at(report, "compile_mode")[0])
        text_list(&line, string_at(report, "compile_mode"));
    return line;
}

text typical_call_text(const cJSON *description)
{
    const cJSON *call = value_at(description, "typical_call");
    text words = text_format("%.0f launches, which read and write %s", number_at(call, "launches"),
                             size_text(number_at(call, "traffic_bytes")).s);
    if (number_at(call, "requests") > 1)
        text_append(&words, ", for a batch of %.0f", number_at(call, "requests"));
    return words;
}
