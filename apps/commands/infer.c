#include "base/numbers.h"
#include "cli/console.h"
#include "cli/debug_pictures.h"
#include "cli/description.h"
#include "cli/flag_names.h"
#include "cli/history.h"
#include "cli/observation.h"
#include "commands/commands.h"
#include "formats/json.h"
#include "formats/npy.h"

#include <math.h>
#include <stdlib.h>

static const flag_group output_flags = {
    "Output",
    (const flag[]){
        {"output", "FILE.npy", "write the actions as float32 [horizon, action width], in place of the table"},
        JSON_FLAG,
        {0},
    },
};

static int column_width(const text *name)
{
    return MAX((int)strlen(name->s), 10);
}

static void print_table(const loaded_policy *loaded)
{
    say("step");
    for (int j = 0; j < loaded->action_width; j++) {
        text name = column_name(loaded->description, "recipe.actions", j);
        say("  %*s", column_width(&name), name.s);
    }
    for (int i = 0; i < loaded->horizon; i++) {
        say("\n%4d", i);
        for (int j = 0; j < loaded->action_width; j++) {
            text name = column_name(loaded->description, "recipe.actions", j);
            say("  %*.4f", column_width(&name), loaded->actions[(size_t)i * loaded->action_width + j]);
        }
    }
    say("\n");
}

/* The double with the fewest digits that rounds to this float, so that 0.1 does not print as 0.10000000149. */
static double without_false_digits(float value)
{
    for (int digits = 6; digits <= 9; digits++) {
        double shorter = strtod(text_format("%.*g", digits, value).s, NULL);
        if ((float)shorter == value)
            return shorter;
    }
    return value;
}

static cJSON *actions_as_json(const loaded_policy *loaded)
{
    cJSON *rows = cJSON_CreateArray();
    const float *next = loaded->actions;
    for (int i = 0; i < loaded->horizon; i++) {
        cJSON *row = cJSON_CreateArray();
        for (int j = 0; j < loaded->action_width; j++)
            cJSON_AddItemToArray(row, cJSON_CreateNumber(without_false_digits(*next++)));
        cJSON_AddItemToArray(rows, row);
    }
    return rows;
}

static void add_warnings(const pirun_context *context, cJSON *list)
{
    size_t count;
    const pirun_warning *warnings = pirun_context_warnings(context, &count);
    for (size_t i = 0; i < count; i++) {
        cJSON *item = json_add_object_to_array(list);
        cJSON_AddStringToObject(item, "code", warnings[i].code);
        cJSON_AddStringToObject(item, "subject", warnings[i].subject);
        cJSON_AddStringToObject(item, "message", with_flags(warnings[i].message).s);
    }
}

static cJSON *result_as_json(const loaded_policy *loaded)
{
    cJSON *result = cJSON_CreateObject();
    cJSON_AddItemToObject(result, "actions", actions_as_json(loaded));
    const cJSON *names = value_at(loaded->description, "recipe.actions.names");
    cJSON_AddItemToObject(result, "action_names", names ? cJSON_Duplicate(names, true) : cJSON_CreateArray());

    add_warnings(loaded->context, cJSON_AddArrayToObject(result, "warnings"));

    size_t count = 0;
    const int32_t *ids = pirun_context_tokens(loaded->context, &count);
    cJSON_AddItemToObject(result, "token_ids", cJSON_CreateIntArray(ids, (int)count));

    const char *name;
    cJSON *cameras = cJSON_AddArrayToObject(result, "cameras");
    for (int i = 0, size; pirun_context_image(loaded->context, i, &name, &size); i++)
        cJSON_AddItemToArray(cameras, cJSON_CreateString(name));

    double milliseconds;
    cJSON *stages = cJSON_AddObjectToObject(result, "stage_ms");
    for (int i = 0; (name = pirun_context_stage(loaded->context, i, &milliseconds)); i++)
        cJSON_AddNumberToObject(stages, name, round(milliseconds * 1e3) / 1e3);
    return result;
}

static bool report(const loaded_policy *loaded, const char *output, bool json, pirun_error *err)
{
    if (output && !npy_write(output, &(npy_matrix){loaded->horizon, loaded->action_width, loaded->actions}, err))
        return false;
    if (json)
        return say_json(result_as_json(loaded), err);
    if (output)
        log_info(&console, "wrote %d x %d actions to %s", loaded->horizon, loaded->action_width, output);
    else
        print_table(loaded);
    return true;
}

static bool run_infer(const arguments *args, arena *memory, pirun_error *err)
{
    given_observation given;
    loaded_policy loaded;
    const char *output;
    const pirun_options *options = options_from_flags(args, memory, err);
    return options && observation_from_flags(args, memory, &given, err) &&
           flag_output_as(args, "output", ".npy", &output, err) && pictures_check(args, err) &&
           policy_load(args->model, options, memory, &loaded, err) &&
           history_check_unfolded(&given.request, loaded.description, err) &&
           observation_check_shapes(&given, loaded.policy, err) && policy_run(&loaded, &given.request, err) &&
           pictures_write(args, &loaded, memory, err) && report(&loaded, output, flag_is_on(args, "json"), err);
}

const command infer_command = {
    .name = "infer",
    .summary = "Turn one observation into a chunk of actions",
    .details = "It prints a row for each step and a column for each joint, in robot units.\n"
               "`pirun inspect MODEL` lists the cameras and joints that a policy expects.\n\n"
               "  pirun infer my-checkpoint --prompt \"pick up the cube\" --state 0,-90,90,70,0,5 \\\n"
               "      --image observation.images.front=front.png --image observation.images.wrist=wrist.jpg\n",
    .takes_model = true,
    .groups = {&observation_flags, &output_flags, &picture_flags, &chunking_flags, &loading_flags, &running_flags},
    .run = run_infer,
};
