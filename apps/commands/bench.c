#include "base/platform.h"
#include "cli/consistency.h"
#include "cli/console.h"
#include "cli/description.h"
#include "cli/loading.h"
#include "cli/made_up_batch.h"
#include "cli/timings.h"
#include "commands/commands.h"

enum { MAX_RUNS = 1000000, MAX_STAGES = 8 };

static const flag_group bench_flags = {
    "Measuring",
    (const flag[]){
        {"runs", "N", "timed calls (default: 10)"},
        {"warmup", "N", "untimed calls before them (default: 1)"},
        {"batch", "N", "observations in each call (default: 1); it is also the default of --max-batch"},
        {"no-stages", NULL, "time the network as a whole, which spares a GPU the waits between its parts"},
        {"check", NULL, "then repeat the last call as often, and run it in a fresh context; report any difference"},
        JSON_FLAG,
        {0},
    },
};

/* One value for each run. */
typedef struct {
    int runs, warmup, batch, stage_count;
    const char *stage_names[MAX_STAGES];
    double *stage_ms[MAX_STAGES], *total_ms, *tokens;
} samples;

static bool samples_from_flags(const arguments *args, arena *memory, samples *s, pirun_error *err)
{
    *s = (samples){.runs = 10, .warmup = 1, .batch = 1};
    if (!flag_int(args, "runs", 1, MAX_RUNS, &s->runs, err))
        return false;
    if (!flag_int(args, "warmup", 0, MAX_RUNS, &s->warmup, err))
        return false;
    if (!flag_int(args, "batch", 1, PIRUN_MAX_BATCH, &s->batch, err))
        return false;

    size_t runs = (size_t)s->runs;
    s->total_ms = arena_alloc(memory, runs * (MAX_STAGES + 2), sizeof(double), err);
    if (!s->total_ms)
        return false;
    s->tokens = s->total_ms + runs;
    for (int i = 0; i < MAX_STAGES; i++)
        s->stage_ms[i] = s->total_ms + (i + 2) * runs;
    return true;
}

static double mean_tokens(pirun_context *context, int batch)
{
    size_t total = 0;
    for (size_t i = 0; pirun_context_select(context, i); i++) {
        size_t count = 0;
        pirun_context_tokens(context, &count);
        total += count;
    }
    return (double)total / batch;
}

static bool record(samples *s, int run, pirun_context *context, arena *memory, pirun_error *err)
{
    s->tokens[run] = mean_tokens(context, s->batch);
    for (int i = 0; i < MAX_STAGES; i++) {
        const char *name = pirun_context_stage(context, i, &s->stage_ms[i][run]);
        if (!name)
            break;
        if (i < s->stage_count) /* an earlier run has named it */
            continue;
        s->stage_names[i] = arena_format(memory, err, "%s", name);
        if (!s->stage_names[i])
            return false;
        s->stage_count++;
    }
    return true;
}

static bool measure(pirun_context *context, made_up_batch *batch, samples *s, arena *memory, pirun_error *err)
{
    for (int run = -s->warmup; run < s->runs; run++) {
        log_progress(&console, "Timing", (double)(run + s->warmup) / (s->runs + s->warmup));
        made_up_batch_refresh(batch);
        double start = platform_seconds();
        if (!made_up_batch_run(batch, context, err))
            return false;
        if (run < 0)
            continue;
        s->total_ms[run] = 1e3 * (platform_seconds() - start);
        if (!record(s, run, context, memory, err))
            return false;
    }
    return true;
}

static void add_workload(cJSON *to, const loaded_policy *loaded, const made_up_observation *o, samples *s)
{
    cJSON *cameras = cJSON_AddArrayToObject(to, "cameras");
    for (size_t i = 0; i < o->request.image_count; i++)
        cJSON_AddItemToArray(cameras, cJSON_CreateString(o->request.images[i].key));
    cJSON_AddNumberToObject(to, "batch", s->batch);
    cJSON_AddNumberToObject(to, "frame_width", o->width);
    cJSON_AddNumberToObject(to, "frame_height", o->height);
    cJSON_AddNumberToObject(to, "median_tokens", sort_for_median(s->tokens, s->runs));
    cJSON_AddNumberToObject(to, "horizon", loaded->horizon);
    cJSON_AddNumberToObject(to, "steps", number_at(loaded->description, "recipe.sampling.steps"));
}

static cJSON *summarize(const loaded_policy *loaded, const made_up_observation *o, samples *s)
{
    cJSON *result = cJSON_CreateObject();
    add_conditions(result, loaded->description);
    add_workload(cJSON_AddObjectToObject(result, "workload"), loaded, o, s);
    cJSON_AddNumberToObject(result, "runs", s->runs);
    cJSON_AddNumberToObject(result, "warmup", s->warmup);
    cJSON_AddNumberToObject(result, "max_batch", pirun_policy_max_batch(loaded->policy));
    add_summary(result, s->total_ms, s->runs);
    cJSON_AddNumberToObject(result, "chunks_per_second", s->batch * 1e3 / sort_for_median(s->total_ms, s->runs));
    cJSON *stages = cJSON_AddObjectToObject(result, "stages");
    for (int i = 0; i < s->stage_count; i++)
        add_summary(cJSON_AddObjectToObject(stages, s->stage_names[i]), s->stage_ms[i], s->runs);
    const cJSON *call = value_at(loaded->description, "typical_call");
    if (call)
        cJSON_AddItemToObject(result, "typical_call", cJSON_Duplicate(call, true));
    add_time(result, "load_ms", loaded->load_ms);
    cJSON_AddNumberToObject(result, "peak_memory_bytes", (double)platform_peak_memory());
    return result;
}

static void print_times(const char *name, const cJSON *times)
{
    say("%-12s %10.2f %10.2f %10.2f %10.2f\n", name, number_at(times, "median_ms"), number_at(times, "p90_ms"),
        number_at(times, "p99_ms"), number_at(times, "max_ms"));
}

static void print_summary(const cJSON *r)
{
    say("Device       %s\n", conditions_text(r).s);
    const cJSON *work = value_at(r, "workload"), *stages = value_at(r, "stages"), *stage;
    int cameras = cJSON_GetArraySize(value_at(work, "cameras"));
    say("Workload     %d camera%s at %.0fx%.0f, %.0f tokens, %.0f actions, %.0f steps\n", cameras,
        cameras == 1 ? "" : "s", number_at(work, "frame_width"), number_at(work, "frame_height"),
        number_at(work, "median_tokens"), number_at(work, "horizon"), number_at(work, "steps"));
    say("Runs         %.0f, after %.0f to warm up\n", number_at(r, "runs"), number_at(r, "warmup"));
    say("Throughput   %.4g chunks a second; a batch of %.0f takes %.2f ms\n", number_at(r, "chunks_per_second"),
        number_at(work, "batch"), number_at(r, "median_ms"));
    if (value_at(r, "typical_call"))
        say("Typical call %s\n", typical_call_text(r).s);
    if (value_at(r, "repeat_difference"))
        say("Differences  %.2g between repeats, %.2g from each observation alone in a fresh context\n",
            number_at(r, "repeat_difference"), number_at(r, "alone_difference"));
    say("Load time    %.2f s\n", number_at(r, "load_ms") / 1e3);
    say("Peak memory  %s\n\n", size_text(number_at(r, "peak_memory_bytes")).s);
    say("%-12s %10s %10s %10s %10s\n", "ms", "median", "p90", "p99", "max");
    cJSON_ArrayForEach (stage, stages)
        print_times(stage->string, stage);
    print_times("total", r);
}

static bool set_max_batch(const arguments *args, int batch, pirun_options *options, pirun_error *err)
{
    int most = batch;
    if (!flag_int(args, "max-batch", 1, PIRUN_MAX_BATCH, &most, err))
        return false;
    if (most < batch)
        return fail(err, PIRUN_BAD_ARGUMENT, "--batch is %d, but --max-batch is only %d; leave --max-batch out", batch,
                    most);
    return pirun_options_set(options, "max_batch", text_format("%d", most).s, err) == PIRUN_OK;
}

static bool load(const arguments *args, int batch, arena *memory, loaded_policy *loaded, pirun_error *err)
{
    pirun_options *options = options_from_flags(args, memory, err);
    if (!options || !set_max_batch(args, batch, options, err))
        return false;
    const char *time_stages = flag_is_on(args, "no-stages") ? "false" : "true";
    if (pirun_options_set(options, "time_stages", time_stages, err) != PIRUN_OK)
        return false;
    if (pirun_options_set(options, "allow", "all", err) != PIRUN_OK)
        return false;
    return policy_load(args->model, options, memory, loaded, err);
}

static bool run_bench(const arguments *args, arena *memory, pirun_error *err)
{
    samples s;
    made_up_observation pattern;
    if (!samples_from_flags(args, memory, &s, err) || !made_up_from_flags(args, &pattern, err))
        return false;

    loaded_policy loaded;
    made_up_batch batch;
    if (!load(args, s.batch, memory, &loaded, err))
        return false;
    if (!made_up_batch_fit(&batch, &pattern, s.batch, &loaded, memory, err))
        return false;
    if (!measure(loaded.context, &batch, &s, memory, err))
        return false;

    bool checks = flag_is_on(args, "check");
    consistency found;
    if (checks && !consistency_measure(&loaded, &batch, s.runs, memory, &found, err))
        return false;

    cJSON *result = summarize(&loaded, &batch.observations[0], &s);
    if (checks) {
        cJSON_AddNumberToObject(result, "repeat_difference", found.repeated);
        cJSON_AddNumberToObject(result, "alone_difference", found.alone);
    }
    if (flag_is_on(args, "json") || !result)
        return say_json(result, err);
    print_summary(result);
    cJSON_Delete(result);
    return true;
}

const command bench_command = {
    .name = "bench",
    .summary = "Time a policy, from an observation to its actions",
    .details = "Every run gets fresh frames, noise and a state inside the training range, so the prompt's length\n"
               "varies as it does on a robot. Peak memory is this process's on the host.\n\n"
               "  pirun bench my-checkpoint --runs 20 --cameras 2 --frame-size 1280x720\n"
               "  pirun bench my-checkpoint --batch 16\n",
    .takes_model = true,
    .groups = {&bench_flags, &made_up_flags, &loading_flags, &running_flags, &batch_flags},
    .run = run_bench,
};
