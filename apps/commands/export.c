#include "base/platform.h"
#include "cli/console.h"
#include "cli/description.h"
#include "cli/loading.h"
#include "cli/onnx_ports.h"
#include "commands/commands.h"

/* Each is the setting of its name, after "export-". */
static const flag_group content_flags = {
    "Content",
    (const flag[]){
        {"cameras", "KEY,KEY|all", "the cameras that get an input (default: all that the policy was trained with)"},
        {"max-tokens", "N", "the padded prompt's length (default: the policy's); a shorter one is faster"},
        {"rtc-mode", "MODE", "the real-time chunking that the file can do: guided, trained or all"},
        {"require-inputs", NULL, "the same as --rtc-mode trained, if that is the policy's default mode"},
        {"inputs", "NAME,NAME",
         "the inputs to keep beside those that are needed: all (the default), opentau, none, or names"},
        {"weights", "TYPE", "how the matrices are stored: f32 (the default), f16 or bf16"},
        {"split", NULL, "write a prefix graph, and a graph of one flow step as FILE.step.onnx"},
        {"batch", "N|dynamic", "the observations in each call (default: 1)"},
        {"external-data", NULL, "put the weights in a second file even if they fit in 2 GB"},
        {0},
    },
};

static const flag_group output_flags = {
    "Output",
    (const flag[]){
        {"output", "FILE.onnx", "the file to write; required"},
        JSON_FLAG,
        {0},
    },
};

static bool set_content(const arguments *args, pirun_options *options, pirun_error *err)
{
    for (const flag *f = content_flags.flags; f->name; f++) {
        const char *value = flag_text(args, f->name);
        if (value && pirun_options_set(options, text_format("export-%s", f->name).s, value, err) != PIRUN_OK)
            return false;
    }
    return true;
}

static void print_file(const cJSON *file)
{
    text data = list_at(file, "data_files");
    say("Wrote %s%s%s: %s\n", string_at(file, "output"), data.s[0] ? " and " : "", data.s,
        size_text(number_at(file, "bytes")).s);
}

static void print_summary(const cJSON *summary)
{
    print_file(summary);
    if (value_at(summary, "step"))
        print_file(value_at(summary, "step"));
    say("Cameras, from image0 on: %s\n", list_at(summary, "cameras").s);
    print_onnx_ports(summary);
}

static bool run_export(const arguments *args, arena *memory, pirun_error *err)
{
    const char *output = flag_text(args, "output");
    if (!output)
        return fail(err, PIRUN_BAD_ARGUMENT, "name the file to write with --output FILE.onnx");
    char *json;
    double start = platform_seconds();
    pirun_options *options = options_from_flags(args, memory, err);
    if (!options || !set_content(args, options, err) ||
        pirun_export(args->model, options, output, &json, err) != PIRUN_OK)
        return false;
    const cJSON *written = adopt_json(json, memory, err);
    if (!written)
        return false;
    cJSON *summary = cJSON_Duplicate(written, true);
    cJSON_AddNumberToObject(summary, "seconds", platform_seconds() - start);
    cJSON_AddNumberToObject(summary, "peak_memory_bytes", (double)platform_peak_memory());
    if (flag_is_on(args, "json") || !summary)
        return say_json(summary, err);
    print_summary(summary);
    cJSON_Delete(summary);
    return true;
}

const command export_command = {
    .name = "export",
    .summary = "Write a policy as an ONNX model",
    .details =
        "The model holds the network, the recipe and the tokenizer, and works as MODEL in the other commands. Past\n"
        "2 GB its weights go into a second file; keep the files together.\n\n"
        "  pirun export my-checkpoint --output exported/policy.onnx\n"
        "  pirun export my-checkpoint --output exported/policy.onnx --split --weights bf16     # for OpenVINO\n",
    .takes_model = true,
    .groups = {&output_flags, &content_flags, &loading_flags},
    .run = run_export,
};
