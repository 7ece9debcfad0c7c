#include "cli/console.h"
#include "cli/dataset.h"
#include "cli/description.h"
#include "cli/loading.h"
#include "cli/made_up.h"
#include "cli/timings.h"
#include "commands/commands.h"
#include "formats/json.h"
#include "recording/recording.h"
#include "verify/from_dataset.h"
#include "verify/layers.h"
#include "verify/sides.h"

#include <stdlib.h>

enum { MAX_OBSERVATIONS = 10000, NAMED_LAYERS = 5, RESEEDED_OBSERVATIONS = 3 };
static const double MERE_ROUNDING = 2e-5; /* of float32, for which no layer is to blame */

static const flag_group verify_flags = {
    "Verifying",
    (const flag[]){
        {"against", "CHECKPOINT", "for an ONNX export: the checkpoint that it was made from"},
        {"recording", "PATH", "observations from `serve --record`: a file or a folder (default: made-up ones)"},
        {"dataset", "DATASET", "observations from a LeRobot dataset: a folder, or owner/name on the Hub"},
        {"observations", "N", "how many to run (default: 3 made-up ones, a recording's first 100, or 20 of a dataset)"},
        {"tolerance", "SHARE", "the largest error allowed, as a share of a joint's range: 0.02 (the default) or 2%"},
        JSON_FLAG,
        {0},
    },
};

/* One policy's answers. The two are loaded in turn, as both may not fit in memory. */
typedef struct {
    cJSON *description;
    float **chunks;
    float *reseeded[RESEEDED_OBSERVATIONS]; /* the reference's first chunks again, from other noise */
    int count, horizon, width;
} answers;

typedef struct {
    const arguments *args;
    arena *memory;
    const char *recording; /* the user's, or one that was made from a dataset */
    int limit;
    double tolerance;
    sides sides;
    layer_drift drift;
} verification;

typedef struct {
    recording *recording; /* or if this is NULL, */
    made_up_observation made_up;
} observations;

/* Leaves `request` NULL at the end. */
static bool next_request(observations *source, const pirun_request **request, pirun_error *err)
{
    const recorded_step *step;
    if (source->recording && !recording_next(source->recording, &step, err))
        return false;
    if (!source->recording)
        made_up_refresh(&source->made_up);
    *request = !source->recording ? &source->made_up.request : step ? &step->request : NULL;
    return true;
}

static float *copy_chunk(const verification *v, const loaded_policy *loaded, pirun_error *err)
{
    size_t count = (size_t)loaded->horizon * (size_t)loaded->action_width;
    return arena_copy(v->memory, loaded->actions, count, sizeof(float), err);
}

static bool keep_chunk(verification *v, const loaded_policy *loaded, answers *a, pirun_error *err)
{
    a->chunks = arena_grow(v->memory, a->chunks, (size_t)a->count, sizeof *a->chunks, err);
    if (a->chunks)
        a->chunks[a->count] = copy_chunk(v, loaded, err);
    return a->chunks && a->chunks[a->count++];
}

/* How far other noise moves the actions shows whether an error is large. */
static bool keep_reseeded(verification *v, const loaded_policy *loaded, pirun_request request, answers *a,
                          pirun_error *err)
{
    request.noise = NULL;
    request.noise_count = 0;
    request.use_seed = true;
    request.seed = ~request.seed;
    if (policy_run(loaded, &request, err))
        a->reseeded[a->count - 1] = copy_chunk(v, loaded, err);
    return a->reseeded[a->count - 1] != NULL;
}

static bool has_camera(const cJSON *description, const char *name)
{
    const cJSON *cameras = value_at(description, "recipe.cameras"), *camera;
    cJSON_ArrayForEach (camera, cameras)
        if (text_equal(string_at(camera, "name"), name))
            return true;
    return false;
}

/* An export that left a camera out runs without it, and the comparison shows what that costs. */
static bool drop_cameras_left_out(const verification *v, const loaded_policy *loaded, pirun_request *request,
                                  pirun_error *err)
{
    pirun_image *images = arena_alloc(v->memory, request->image_count, sizeof *images, err);
    size_t kept = 0;
    for (size_t i = 0; images && i < request->image_count; i++) {
        const char *name = request->images[i].key;
        if (has_camera(loaded->description, name) || !has_camera(v->sides.description, name))
            images[kept++] = request->images[i];
    }
    request->images = images;
    request->image_count = kept;
    return images != NULL;
}

/* In a call of its own, since watching makes a GPU run otherwise than it will for the robot. */
static bool watch_layers(verification *v, const loaded_policy *loaded, const pirun_request *request, pirun_error *err)
{
    loaded_policy watched = *loaded;
    bool ok =
        pirun_context_open_watched(loaded->policy, layer_drift_watch, &v->drift, &watched.context, err) == PIRUN_OK &&
        policy_run(&watched, request, err);
    pirun_context_close(watched.context);
    return ok;
}

static bool answer_one(verification *v, const loaded_policy *loaded, pirun_request request, answers *a,
                       pirun_error *err)
{
    bool is_reference = v->drift.comparing;
    request.dry_run = true; /* no robot plays these, but a policy that the guard refuses at loading still fails */
    if (!drop_cameras_left_out(v, loaded, &request, err))
        return false;
    if (!policy_run(loaded, &request, err))
        return fail_in(err, "observation %d", a->count + 1);
    if (!keep_chunk(v, loaded, a, err))
        return false;
    if (is_reference && a->count <= RESEEDED_OBSERVATIONS && !keep_reseeded(v, loaded, request, a, err))
        return false;
    return a->count > 1 || v->sides.is_export || watch_layers(v, loaded, &request, err);
}

static bool answer_all(verification *v, const loaded_policy *loaded, observations *source, const char *task, answers *a,
                       pirun_error *err)
{
    for (const pirun_request *request; a->count < v->limit;) {
        if (!next_request(source, &request, err))
            return false;
        if (!request)
            break;
        log_progress(&console, task, (double)a->count / v->limit);
        if (!answer_one(v, loaded, *request, a, err))
            return false;
    }
    console_clear_progress();
    return a->count > 0 || fail(err, PIRUN_BAD_FILE, "%s holds no observation", v->recording);
}

static void release_json(void *value)
{
    cJSON_Delete(value);
}

static bool load_and_answer(verification *v, const arguments *args, bool reference, arena *memory, answers *a,
                            pirun_error *err)
{
    observations source = {0};
    loaded_policy loaded;
    pirun_options *options = options_from_flags(args, memory, err);
    if (!options || !made_up_from_flags(v->args, &source.made_up, err) ||
        (v->recording && !(source.recording = recording_open(v->recording, memory, err))))
        return false;
    if (reference && !v->sides.is_export) /* it would only repeat the other's warnings */
        pirun_options_set_logger(options, NULL, NULL);
    if (!policy_load(args->model, options, memory, &loaded, err) ||
        (!v->recording && !made_up_fit(&source.made_up, v->sides.description, memory, err)))
        return false;
    if (!reference && !sides_check_different(&v->sides, loaded.description, err))
        return false;
    *a = (answers){cJSON_Duplicate(loaded.description, true), .horizon = loaded.horizon, .width = loaded.action_width};
    v->drift.comparing = reference;
    return (a->description || fail_no_memory(err)) && arena_defer(v->memory, release_json, a->description, err) &&
           answer_all(v, &loaded, &source, reference ? "Running float32" : "Running", a, err);
}

static bool collect(verification *v, const arguments *args, bool reference, answers *a, pirun_error *err)
{
    arena memory = {0};
    bool ok = load_and_answer(v, args, reference, &memory, a, err);
    arena_free(&memory);
    return ok;
}

static double noise_spread(const answers *reference, int column)
{
    double spread = 0;
    for (int i = 0; i < MIN(reference->count, RESEEDED_OBSERVATIONS); i++)
        for (int at = column; at < reference->horizon * reference->width; at += reference->width)
            spread = fmax(spread, fabsf(reference->reseeded[i][at] - reference->chunks[i][at]));
    return spread;
}

/* Returns the joint's worst error as a share of its range. */
static double add_joint(cJSON *list, const answers *tested, const answers *reference, int column)
{
    double worst = 0, least = INFINITY, most = -INFINITY, low, high;
    for (int i = 0; i < tested->count; i++) {
        for (int at = column; at < tested->horizon * tested->width; at += tested->width) {
            double expected = reference->chunks[i][at];
            worst = fmax(worst, fabs(tested->chunks[i][at] - expected));
            least = fmin(least, expected);
            most = fmax(most, expected);
        }
    }
    bool trained = column_range(reference->description, "recipe.actions", column, &low, &high) && high > low;
    /* A joint that never moved has no range, and the last bit of its value is no error. */
    double range = fmax(trained ? high - low : most - least, 1e-4 * fmax(fabs(least), fabs(most)));
    double share = worst > 0 ? worst / fmax(range, 1e-30) : 0;
    cJSON *joint = json_add_object_to_array(list);
    cJSON_AddStringToObject(joint, "name", column_name(reference->description, "recipe.actions", column).s);
    cJSON_AddNumberToObject(joint, "error", worst);
    cJSON_AddNumberToObject(joint, "seed_spread", noise_spread(reference, column));
    cJSON_AddNumberToObject(joint, "range", range);
    cJSON_AddNumberToObject(joint, "share", share);
    return share;
}

static cJSON *summarize(const verification *v, const answers *tested, const answers *reference)
{
    cJSON *result = cJSON_CreateObject();
    add_conditions(result, tested->description);
    cJSON_AddNumberToObject(result, "steps", number_at(tested->description, "recipe.sampling.steps"));
    cJSON_AddNumberToObject(result, "reference_steps", number_at(reference->description, "recipe.sampling.steps"));
    cJSON_AddNumberToObject(result, "observations", tested->count);
    cJSON_AddBoolToObject(result, "recorded", v->recording != NULL);
    if (flag_text(v->args, "dataset"))
        cJSON_AddStringToObject(result, "dataset", flag_text(v->args, "dataset"));
    cJSON *joints = cJSON_AddArrayToObject(result, "joints");
    double worst = 0;
    for (int column = 0; column < tested->width; column++)
        worst = fmax(worst, add_joint(joints, tested, reference, column));
    layer_drift_report(&v->drift, worst > MERE_ROUNDING ? NAMED_LAYERS : 0, cJSON_AddArrayToObject(result, "layers"));
    cJSON_AddNumberToObject(result, "worst_share", worst);
    cJSON_AddNumberToObject(result, "tolerance", v->tolerance);
    cJSON_AddBoolToObject(result, "passed", worst <= v->tolerance);
    return result;
}

static text source_text(const cJSON *result)
{
    if (value_at(result, "dataset"))
        return text_format("from %s", string_at(result, "dataset"));
    return text_format("%s", is_true_at(result, "recorded") ? "recorded" : "made up");
}

static void print_summary(const cJSON *r)
{
    const cJSON *joints = value_at(r, "joints"), *layers = value_at(r, "layers"), *item;
    say("Device        %s\n", conditions_text(r).s);
    say("Against       the checkpoint in float32 on the CPU, with its own %.0f steps\n",
        number_at(r, "reference_steps"));
    say("Observations  %.0f, %s\n\n", number_at(r, "observations"), source_text(r).s);
    say("%-24s %12s %12s %12s %10s\n", "Joint", "worst error", "seed spread", "range", "share");
    cJSON_ArrayForEach (item, joints)
        say("%-24s %12.3g %12.3g %12.4g %8.3f %%\n", string_at(item, "name"), number_at(item, "error"),
            number_at(item, "seed_spread"), number_at(item, "range"), 100 * number_at(item, "share"));
    if (cJSON_GetArraySize(layers) > 0)
        say("\nThe error grows most in\n");
    cJSON_ArrayForEach (item, layers)
        say("  %-22s %4.0f %%\n", string_at(item, "name"), 100 * number_at(item, "share"));
    if (is_true_at(r, "passed"))
        say("\nPassed: every joint is within %g %% of its range.\n", 100 * number_at(r, "tolerance"));
}

/* A bare 2 is refused: whoever types it means per cent. */
static bool read_tolerance(const char *typed, double *share, pirun_error *err)
{
    if (!typed)
        return true;
    char *end;
    double number = strtod(typed, &end);
    bool percent = text_equal(end + strspn(end, " "), "%");
    *share = percent ? number / 100 : number;
    return (number > 0 && isfinite(number) && (percent || (!*end && number < 1))) ||
           fail(err, PIRUN_BAD_ARGUMENT,
                "--tolerance takes a share below 1 or a percentage, such as 0.02 or 2%%; not '%s'", typed);
}

static text advice(const verification *v, const cJSON *result)
{
    if (number_at(result, "steps") != number_at(result, "reference_steps"))
        return (text){"use the checkpoint's own number of steps"};
    if (v->sides.is_export)
        return (text){"check that it is this checkpoint's export and that the loading flags are those given to `pirun "
                      "export`; if so, do not drive a robot with this file or provider"};
    if (text_equal(string_at(result, "precision"), "f32"))
        return (text){"float32 should agree closely, so do not drive a robot with this device"};
    const cJSON *worst = cJSON_GetArrayItem(value_at(result, "layers"), 0);
    if (!worst)
        return (text){"use --precision f32"};
    const char *layer = string_at(worst, "name"); /* which starts with its tower's */
    int tower_length = (int)strcspn(layer, ".");
    return text_format("widen the tower named first, by adding --precision %.*s=f32", tower_length, layer);
}

static bool run_verify(const arguments *args, arena *memory, pirun_error *err)
{
    verification v = {args, memory, flag_text(args, "recording"), .tolerance = 0.02, .drift.memory = memory};
    answers tested, reference;
    bool has_dataset = flag_text(args, "dataset");
    v.limit = v.recording ? 100 : has_dataset ? 20 : 3;
    if (!flag_int(args, "observations", 1, MAX_OBSERVATIONS, &v.limit, err) ||
        !read_tolerance(flag_text(args, "tolerance"), &v.tolerance, err) || !from_dataset_check_flags(args, err))
        return false;
    if (!sides_choose(args, memory, &v.sides, err))
        return false;
    if (has_dataset && !from_dataset_record(args, &v.sides.reference, v.limit, memory, &v.recording, err))
        return false;
    if (!collect(&v, &v.sides.tested, false, &tested, err))
        return false;
    v.limit = tested.count; /* a server may still be adding to the recording */
    if (!collect(&v, &v.sides.reference, true, &reference, err))
        return false;
    if (reference.count != tested.count || reference.horizon != tested.horizon || reference.width != tested.width)
        return fail(err, PIRUN_BAD_FILE,
                    "the two runs gave chunks of different shapes or numbers; check --against, and that no file "
                    "changed meanwhile");

    cJSON *result = summarize(&v, &tested, &reference);
    if (!(result || fail_no_memory(err)) || !arena_defer(memory, release_json, result, err))
        return false;
    if (!flag_is_on(args, "json"))
        print_summary(result);
    else if (!say_json(cJSON_Duplicate(result, true), err))
        return false;
    return is_true_at(result, "passed") ||
           fail(err, PIRUN_UNSUPPORTED,
                "the worst error is %.3g %% of a joint's range, past the tolerance of %g %%; %s",
                100 * number_at(result, "worst_share"), 100 * v.tolerance, advice(&v, result).s);
}

const command verify_command = {
    .name = "verify",
    .summary = "Compare a device, precision or export with the checkpoint in float32",
    .details =
        "Both run the same observations with the same noise. The exit status is 1 if a joint's worst error is\n"
        "past the tolerance. Made-up frames are noise, so prefer a recording or a dataset from your own robot.\n\n"
        "  pirun verify my-checkpoint --precision int8 --recording policy_records\n"
        "  pirun verify my-checkpoint --precision int8 --dataset my-dataset\n"
        "  pirun verify policy.onnx --against my-checkpoint\n",
    .takes_model = true,
    .groups = {&verify_flags, &dataset_flags, &made_up_flags, &loading_flags, &running_flags},
    .run = run_verify,
};
