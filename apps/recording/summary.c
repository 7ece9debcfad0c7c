#include "recording/summary.h"

#include "cli/console.h"
#include "cli/description.h"
#include "cli/timings.h"
#include "formats/json.h"
#include "recording/index.h"

#include <math.h>
#include <time.h>

enum { LISTED = 10 }; /* of each kind, in the text; the JSON has all */

static void add_span(cJSON *to, const indexed_step *steps, size_t count)
{
    double first = INFINITY, last = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        first = fmin(first, steps[i].time);
        last = fmax(last, steps[i].time);
    }
    cJSON_AddNumberToObject(to, "steps", (double)count);
    if (count == 0)
        return;
    cJSON_AddNumberToObject(to, "start", first);
    cJSON_AddNumberToObject(to, "seconds", last - first);
}

static void add_tally(cJSON *to, const char *name, const char *key, const tally *t)
{
    cJSON *list = cJSON_AddArrayToObject(to, name);
    for (int i = 0; i < t->size; i++) {
        cJSON *item = json_add_object_to_array(list);
        cJSON_AddStringToObject(item, key, t->texts[i]);
        cJSON_AddNumberToObject(item, "steps", (double)t->counts[i]);
    }
}

/* A recording without times has no warnings either, which must not read as "none". */
static bool add_times_and_warnings(cJSON *to, const recording_index *index, arena *memory, pirun_error *err)
{
    double *inference = arena_alloc(memory, index->step_count, sizeof *inference, err);
    double *waiting = arena_alloc(memory, index->step_count, sizeof *waiting, err);
    if (!inference || !waiting)
        return false;
    int count = 0;
    for (size_t i = 0; i < index->step_count; i++) {
        inference[count] = index->steps[i].infer_ms;
        waiting[count] = index->steps[i].wait_ms;
        count += !isnan(inference[count]) && !isnan(waiting[count]);
    }
    if (count == 0)
        return true;
    add_summary(cJSON_AddObjectToObject(to, "inference"), inference, count);
    add_summary(cJSON_AddObjectToObject(to, "waiting"), waiting, count);
    add_tally(to, "warnings", "code", &index->warnings);
    return true;
}

static bool fill_summary(cJSON *summary, const recording_index *index, arena *memory, pirun_error *err)
{
    const input_file *file = recording_file(index->reader);
    cJSON_AddStringToObject(summary, "recording", file->path);
    cJSON_AddNumberToObject(summary, "bytes", (double)file->size);
    add_span(summary, index->steps, index->step_count);
    cJSON *clients = cJSON_AddArrayToObject(summary, "clients");
    for (size_t i = 0; i < index->client_count; i++) {
        cJSON *client = json_add_object_to_array(clients);
        cJSON_AddNumberToObject(client, "number", (double)index->clients[i].number);
        add_span(client, index->clients[i].steps, index->clients[i].count);
    }
    add_tally(summary, "prompts", "text", &index->prompts);
    cJSON_AddNumberToObject(summary, "steps_with_other_prompts", (double)index->prompts.others);
    cJSON_AddItemToObject(summary, "policy", cJSON_Duplicate(recording_description(index->reader), true));
    return add_times_and_warnings(summary, index, memory, err);
}

static text span_text(const cJSON *span)
{
    double steps = number_at(span, "steps");
    text result = text_format("%.0f step%s", steps, steps == 1 ? "" : "s");
    time_t start = (time_t)fmax(0, fmin(number_at(span, "start"), 1e11));
    struct tm parts;
    char stamp[64];
    if (steps > 0 && gmtime_r(&start, &parts) && strftime(stamp, sizeof stamp, "%Y-%m-%d %H:%M:%S", &parts))
        text_append(&result, " in %.1f s, from %s UTC", number_at(span, "seconds"), stamp);
    return result;
}

static void print_times(const char *label, const cJSON *times)
{
    say("  %-10s median %.1f ms, 99th percentile %.1f ms, worst %.1f ms\n", label, number_at(times, "median_ms"),
        number_at(times, "p99_ms"), number_at(times, "max_ms"));
}

static void print_clients(const cJSON *clients)
{
    int count = cJSON_GetArraySize(clients);
    say("\nClients\n");
    for (int i = 0; i < MIN(count, LISTED); i++) {
        const cJSON *client = cJSON_GetArrayItem(clients, i);
        say("  %6.0f  %s\n", number_at(client, "number"), span_text(client).s);
    }
    if (count > LISTED)
        say("  and %d more\n", count - LISTED);
}

static void print_tally(const char *title, const cJSON *list, const char *key, int most)
{
    int count = cJSON_GetArraySize(list);
    say("\n%s, with the steps that had each\n%s", title, count == 0 ? "  none\n" : "");
    for (int i = 0; i < MIN(count, most); i++) {
        const cJSON *item = cJSON_GetArrayItem(list, i);
        say("  %6.0f  %s\n", number_at(item, "steps"), quoted(text_format("%.300s", string_at(item, key)).s).s);
    }
    if (count > most)
        say("  and others\n");
}

static void print_summary(const cJSON *s)
{
    const cJSON *policy = value_at(s, "policy");
    say("%s\n", string_at(s, "recording"));
    say("  %-10s %s; %s\n", "Recording", span_text(s).s, size_text(number_at(s, "bytes")).s);
    say("  %-10s %s, from %s\n", "Policy", string_at(policy, "family"), string_at(policy, "model"));
    say("  %-10s %s\n", "Device", conditions_text(policy).s);
    if (number_at(s, "steps") == 0)
        return;
    if (value_at(s, "inference")) {
        print_times("Inference", value_at(s, "inference"));
        print_times("Waiting", value_at(s, "waiting"));
    } else {
        say("  Its server recorded no times and no warnings.\n");
    }
    print_clients(value_at(s, "clients"));
    print_tally("Prompts", value_at(s, "prompts"), "text", LISTED);
    if (value_at(s, "warnings"))
        print_tally("Warnings", value_at(s, "warnings"), "code", TALLY_LIMIT);
    say("\n`pirun view` shows its steps in a browser.\n");
}

bool recording_summarize(const char *path, bool as_json, arena *memory, pirun_error *err)
{
    recording_index index;
    if (!recording_index_build(path, memory, &index, err))
        return false;
    cJSON *summary = cJSON_CreateObject();
    bool ok = summary ? fill_summary(summary, &index, memory, err) : fail_no_memory(err);
    if (ok && as_json)
        return say_json(summary, err);
    if (ok)
        print_summary(summary);
    cJSON_Delete(summary);
    return ok;
}
