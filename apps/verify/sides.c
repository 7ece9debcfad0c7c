#include "verify/sides.h"

#include "base/file.h"
#include "base/numbers.h"
#include "cli/description.h"
#include "demo/bundled.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { MOST_ADDED_FLAGS = 4 };

static const flag *flag_in(const flag_group *group, const char *name)
{
    for (const flag *f = group->flags; f->name; f++)
        if (text_equal(f->name, name))
            return f;
    return NULL;
}

static void add_flag(arguments *to, const char *name, const char *value)
{
    const flag *loading = flag_in(&loading_flags, name);
    to->items[to->count++] = (argument){loading ? loading : flag_in(&running_flags, name), value};
}

static bool start_side(const arguments *args, const char *model, arena *memory, arguments *side, pirun_error *err)
{
    *side = (arguments){.model = model,
                        .items = arena_alloc(memory, (size_t)args->count + MOST_ADDED_FLAGS, sizeof(argument), err)};
    return side->items && resolve_bundled_model(&side->model, memory, err);
}

static void copy_flags(const arguments *args, const flag_group *group, const char *const *names, bool wanted,
                       arguments *to)
{
    for (const argument *item = args->items; item < args->items + args->count; item++)
        if (flag_in(group, item->flag->name) && (text_find(names, item->flag->name) >= 0) == wanted)
            to->items[to->count++] = *item;
}

static void copy_only(const arguments *args, const flag_group *group, const char *const *names, arguments *to)
{
    copy_flags(args, group, names, true, to);
}

static void copy_all_but(const arguments *args, const flag_group *group, const char *const *names, arguments *to)
{
    copy_flags(args, group, names, false, to);
}

static const cJSON *inspect(const arguments *side, arena *memory, pirun_error *err)
{
    pirun_options *options = options_from_flags(side, memory, err);
    char *json;
    if (!options)
        return NULL;
    pirun_options_set_logger(options, NULL, NULL); /* loading repeats it all */
    return pirun_inspect(side->model, options, &json, err) == PIRUN_OK ? adopt_json(json, memory, err) : NULL;
}

static bool check_models(const char *model, const char *against, pirun_error *err)
{
    if (is_onnx_model(model) && !against)
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "an export compared with itself would always pass; name its checkpoint with --against CHECKPOINT");
    if (against && is_onnx_model(against))
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "--against takes the checkpoint that was exported, and not the export itself or another");
    return !against || is_onnx_model(model) ||
           fail(err, PIRUN_BAD_ARGUMENT,
                "--against is for an ONNX export; a checkpoint is its own reference, so leave it out");
}

/* pirun's exports carry all that the loading flags said. OpenTau's need their checkpoint to be read again. */
static void describe_export(const arguments *args, bool is_opentaus, sides *s)
{
    copy_only(args, &loading_flags, NAMES("steps", "default-prompt", "allow"), &s->tested);
    if (!is_opentaus)
        return;
    add_flag(&s->tested, "base", s->reference.model);
    copy_only(args, &loading_flags, NAMES("base", "tokenizer", "prompt-template", "padding-bin", "ignore-tensors"),
              &s->tested);
}

bool sides_choose(const arguments *args, arena *memory, sides *s, pirun_error *err)
{
    const char *against = flag_text(args, "against");
    s->is_export = against != NULL;
    if (!check_models(args->model, against, err) || !start_side(args, args->model, memory, &s->tested, err) ||
        !start_side(args, against ? against : args->model, memory, &s->reference, err))
        return false;
    const cJSON *export = against ? inspect(&s->tested, memory, &(pirun_error){0}) : NULL;
    bool is_opentaus = against && !text_equal(string_at(export, "onnx.exporter"), "pirun");
    if (against)
        describe_export(args, is_opentaus, s);
    else
        copy_all_but(args, &loading_flags, NAMES(NULL), &s->tested);
    copy_all_but(args, &running_flags, NAMES(NULL), &s->tested);

    copy_all_but(args, &loading_flags, NAMES("steps", is_opentaus ? "base" : NULL), &s->reference);
    copy_only(args, &running_flags, NAMES("threads", "cache-dir"), &s->reference);
    add_flag(&s->reference, "device", "cpu");
    add_flag(&s->reference, "precision", "f32");
    add_flag(&s->reference, "compile-mode", "none");
    s->description = inspect(&s->reference, memory, err);
    const char *steps =
        s->description ? arena_format(memory, err, "%.0f", number_at(s->description, "own_steps")) : NULL;
    if (steps)
        add_flag(&s->reference, "steps", steps);
    return steps != NULL;
}

bool sides_check_different(const sides *s, const cJSON *tested, pirun_error *err)
{
    static const char *const settings[] = {"device.name", "precision", "compile_mode", "options"};
    bool differ = number_at(tested, "recipe.sampling.steps") != number_at(s->description, "own_steps");
    for (int i = 0; i < COUNT_OF(settings); i++)
        differ = differ || !cJSON_Compare(value_at(tested, settings[i]), value_at(s->description, settings[i]), true);
    return differ || fail(err, PIRUN_BAD_ARGUMENT,
                          "these settings are the reference itself, so the comparison would always pass; give the "
                          "--device, --precision and --compile-mode that the robot will use");
}
