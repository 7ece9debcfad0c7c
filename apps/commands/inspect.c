#include "cli/console.h"
#include "cli/description.h"
#include "cli/loading.h"
#include "cli/onnx_ports.h"
#include "cli/timings.h"
#include "commands/commands.h"
#include "formats/json.h"
#include "recording/recording.h"
#include "recording/summary.h"

#include <stdlib.h>

enum { LABEL_COLUMN = 16 };

static const flag_group output_flags = {
    "Output",
    (const flag[]){
        {"write-recipe", "FILE", "save the recipe as JSON, to edit and give back with --recipe"},
        JSON_FLAG,
        {0},
    },
};

static void print_fact(const char *label, const char *words)
{
    say_wrapped(text_format("  %s", label).s, LABEL_COLUMN, words);
}

static void print_model(const cJSON *d)
{
    say("%s\n", string_at(d, "model"));
    text kind = text_format("%s, from %s", string_at(d, "family"), string_at(d, "framework"));
    double millions = number_at(d, "network.parameters") / 1e6;
    if (millions > 0)
        text_append(&kind, "; %.*f million parameters, stored as %s", millions < 10 ? 2 : 0, millions,
                    list_at(d, "network.stored_types").s);
    print_fact("Policy", kind.s);
    const char *label = "Network";
    const cJSON *towers = value_at(d, "network.towers"), *tower;
    cJSON_ArrayForEach (tower, towers) {
        print_fact(label, text_format("%s: %.0f layers of width %.0f, MLP %.0f", string_at(tower, "name"),
                                      number_at(tower, "layers"), number_at(tower, "width"), number_at(tower, "mlp"))
                              .s);
        label = "";
    }
    print_fact("Tokenizer", value_at(d, "tokenizer") ? string_at(d, "tokenizer") : "not found; give --tokenizer");
    if (value_at(d, "memory"))
        print_fact("Memory", text_format("%s for the weights, and %s for each context",
                                         size_text(number_at(d, "memory.weights_bytes")).s,
                                         size_text(number_at(d, "memory.context_bytes")).s)
                                 .s);
}

/* A camera or a part of the state, with the other keys that it answers to. */
static text key_with_aliases(const cJSON *input)
{
    text aliases = list_at(input, "aliases");
    return text_format(aliases.s[0] ? "%s (or %s)" : "%s%s", string_at(input, "name"), aliases.s);
}

static void print_cameras(const cJSON *d)
{
    double size = number_at(d, "recipe.images.size");
    say("\nCameras, in the network's order; frames of any size are fitted into %.0f x %.0f\n", size, size);
    const cJSON *cameras = value_at(d, "recipe.cameras"), *camera;
    cJSON_ArrayForEach (camera, cameras) {
        const char *note = is_true_at(camera, "required") ? ": required" : "";
        say("  %s%s\n", key_with_aliases(camera).s, is_true_at(camera, "spare") ? ": empty in training" : note);
    }
    text ignored = list_at(d, "recipe.ignored_cameras");
    if (ignored.s[0])
        say("  Accepted and unused: %s\n", ignored.s);
}

static void print_columns(const cJSON *d, const char *part, int first, int count)
{
    const cJSON *deltas = value_at(value_at(d, part), "delta_from");
    for (int i = first; i < first + count; i++) {
        text about = {""};
        double low, high;
        if (column_range(d, part, i, &low, &high))
            about = low == high ? text_format("always %.4g", low) : text_format("mostly %.4g to %.4g", low, high);
        const cJSON *from = cJSON_GetArrayItem(deltas, i);
        if (cJSON_IsNumber(from) && number_at(from, "") >= 0)
            text_list(&about,
                      text_format("added to state %s", column_name(d, "recipe.state", (int)number_at(from, "")).s).s);
        if (about.s[0] || cJSON_GetArraySize(value_at(value_at(d, part), "names")) > i)
            say("    %-24s %s\n", column_name(d, part, i).s, about.s[0] ? about.s : "not normalised");
    }
}

static void print_state(const cJSON *d)
{
    say("\nState\n");
    int first = 0, least = (int)number_at(d, "recipe.state.min_width");
    const cJSON *parts = value_at(d, "recipe.state.parts"), *part;
    cJSON_ArrayForEach (part, parts) {
        int width = (int)number_at(part, "width");
        say("  %s: %s%d value%s\n", key_with_aliases(part).s,
            least > 0 && least < width ? text_format("%d to ", least).s : "", width, width == 1 ? "" : "s");
        print_columns(d, "recipe.state", first, width);
        first += width;
    }
}

static void print_history(const cJSON *d)
{
    if (!value_at(d, "recipe.memory"))
        return;
    bool images = is_true_at(d, "recipe.memory.images"), states = is_true_at(d, "recipe.memory.states");
    say("\nHistory (MEM)\n  The %s of up to %.0f observations, %.0f ticks apart, the current one included\n",
        !states   ? "frames"
        : !images ? "states"
                  : "frames and states",
        number_at(d, "recipe.memory.frames"), number_at(d, "recipe.memory.stride"));
}

static void print_rtc_modes(const cJSON *d)
{
    text modes = list_at(d, "rtc_modes");
    say("  Real-time chunking: %s", modes.s[0] ? modes.s : "none");
    if (cJSON_GetArraySize(value_at(d, "rtc_modes")) > 1)
        say(" (by default %s)", string_at(d, "recipe.sampling.rtc_mode"));
    if (number_at(d, "recipe.sampling.max_delay") > 0)
        say("; trained for delays of up to %.0f rows", number_at(d, "recipe.sampling.max_delay"));
    say("\n");
}

static void print_actions(const cJSON *d)
{
    int width = (int)number_at(d, "recipe.actions.width");
    say("\nActions\n  %.0f rows of %d values, from %.0f flow steps\n", number_at(d, "recipe.actions.horizon"), width,
        number_at(d, "recipe.sampling.steps"));
    print_columns(d, "recipe.actions", 0, width);
    print_rtc_modes(d);
    const char *robot = string_at(d, "recipe.robot");
    if (robot[0] && !text_equal(robot, "plain"))
        say("  The ranges of state and actions are in the policy's units; the %s adapter converts the robot's.\n",
            robot);
}

static text describe_limits(const cJSON *limits, int column)
{
    static const struct {
        const char *field, *words;
    } kinds[] = {{"low", "at least"}, {"high", "at most"}, {"max_step", "steps of up to"}};
    text about = {""};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        const cJSON *limit = cJSON_GetArrayItem(value_at(limits, kinds[i].field), column);
        if (cJSON_IsNumber(limit))
            text_list(&about, text_format("%s %g", kinds[i].words, number_at(limit, "")).s);
    }
    return about.s[0] ? about : (text){"none"};
}

static void print_limits(const cJSON *d)
{
    if (!has_joint_limits(d)) {
        say("\nJoint limits\n  none; a recipe's \"limits\" sets them\n");
        return;
    }
    const cJSON *limits = value_at(d, "recipe.limits");
    bool clamps = text_equal(string_at(limits, "on_breach"), "clamp");
    say("\nJoint limits, in robot units; an action past them is %s\n", clamps ? "clamped" : "refused");
    for (int i = 0; i < (int)number_at(d, "recipe.actions.width"); i++)
        say("    %-24s %s\n", column_name(d, "recipe.actions", i).s, describe_limits(limits, i).s);
}

static void print_prompt(const cJSON *d)
{
    say("\nPrompt\n  %s, at most %.0f tokens\n", quoted(string_at(d, "recipe.prompt.template")).s,
        number_at(d, "recipe.prompt.max_tokens"));
}

static void print_assumptions(const cJSON *d)
{
    const cJSON *assumptions = value_at(d, "assumptions"), *sentence;
    say("\nAssumptions\n%s", cJSON_GetArraySize(assumptions) ? "" : "  none\n");
    cJSON_ArrayForEach (sentence, assumptions)
        say_wrapped("  -", 4, string_at(sentence, ""));
}

static void print_running(const cJSON *d)
{
    say("\nRunning\n");
    print_fact("Device", text_format("%s: %s", string_at(d, "device.name"), string_at(d, "device.description")).s);
    if (value_at(d, "precision"))
        print_fact("Precision", string_at(d, "precision"));
    if (value_at(d, "compile_mode"))
        print_fact("Compile mode", text_format("%s%s", string_at(d, "compile_mode"),
                                               is_true_at(d, "replay") ? ", with recorded launches" : "")
                                       .s);
    if (value_at(d, "typical_call"))
        print_fact("Typical call", typical_call_text(d).s);
    text resolved = {""};
    const cJSON *options = value_at(d, "options"), *placement = value_at(d, "placement"), *item;
    cJSON_ArrayForEach (item, options)
        text_list(&resolved, text_format("%s=%s", item->string, string_at(item, "")).s);
    if (resolved.s[0])
        print_fact("Options", resolved.s);
    if (placement)
        say("\nOperations\n");
    cJSON_ArrayForEach (item, placement)
        say("  %-32s %5.0f on %s%s%s\n", string_at(item, "operation"), number_at(item, "count"),
            string_at(item, "device"), value_at(item, "reason") ? ": " : "", string_at(item, "reason"));
}

static bool write_recipe(const cJSON *d, const char *path, arena *memory, pirun_error *err)
{
    char *json = json_print(value_at(d, "recipe"), err);
    char *content = json ? arena_format(memory, err, "%s%s", json, text_ends_with(json, "\n") ? "" : "\n") : NULL;
    free(json);
    if (!content || !file_write(path, content, strlen(content), err))
        return false;
    log_info(&console, "wrote the recipe to %s; correct any guesses in it, then add --recipe %s", path, path);
    return true;
}

static bool inspect_recording(const arguments *args, arena *memory, pirun_error *err)
{
    for (int i = 0; i < args->count; i++)
        if (!text_equal(args->items[i].flag->name, "json"))
            return fail(err, PIRUN_BAD_ARGUMENT, "--%s is for a policy, but %s is a recording",
                        args->items[i].flag->name, args->model);
    return recording_summarize(args->model, flag_is_on(args, "json"), memory, err);
}

static bool run_inspect(const arguments *args, arena *memory, pirun_error *err)
{
    if (is_recording(args->model))
        return inspect_recording(args, memory, err);
    char *json;
    const char *recipe_path;
    const pirun_options *options = options_from_flags(args, memory, err);
    if (!options || !flag_output(args, "write-recipe", &recipe_path, err) ||
        pirun_inspect(args->model, options, &json, err) != PIRUN_OK)
        return false;
    const cJSON *description = adopt_json(json, memory, err);
    if (!description || (recipe_path && !write_recipe(description, recipe_path, memory, err)))
        return false;
    if (flag_is_on(args, "json"))
        return say_json(cJSON_Duplicate(description, true), err);
    print_model(description);
    print_cameras(description);
    print_state(description);
    print_history(description);
    print_actions(description);
    print_limits(description);
    print_prompt(description);
    print_assumptions(description);
    print_running(description);
    if (value_at(description, "onnx"))
        print_onnx_ports(value_at(description, "onnx"));
    return true;
}

const command inspect_command = {
    .name = "inspect",
    .summary = "Show what a policy expects, and every assumption made",
    .details = "It lists the cameras, joints, horizon and memory, the resolved compile options, and where each\n"
               "operation would run. It does not load the large weights.\n"
               "For a recording from `serve --record`, it sums up the clients, times, prompts and warnings.\n\n"
               "  pirun inspect my-checkpoint\n"
               "  pirun inspect my-openpi-checkpoint --preset pi05_libero --write-recipe my-robot.json\n"
               "  pirun inspect policy_records/20260101-120000-1234.pirec\n",
    .takes_model = true,
    .groups = {&output_flags, &loading_flags, &running_flags, &batch_flags},
    .run = run_inspect,
};
