#include "base/utf8.h"
#include "formats/base64.h"
#include "onnx/runtime/runtime.h"

bool fail_naming_export(const char *folder, pirun_error *err)
{
    arena scratch = {0};
    pirun_error unseen;
    const char **names = err->code == PIRUN_NOT_FOUND ? folder_list(folder, &scratch, &unseen) : NULL;
    while (names && *names && !is_onnx_model(path_join(folder, *names).s))
        names++;
    if (names && *names)
        error_append(err, ". To run the ONNX model there, name its file, %s", path_join(folder, *names).s);
    arena_free(&scratch);
    return false;
}

static bool assume(policy_parts *p, const char *sentence, bool warn, pirun_error *err)
{
    checkpoint *c = &p->checkpoint;
    char *kept = arena_format(&c->memory, err, "%s", sentence);
    const char **list = arena_grow(&c->memory, c->assumptions, (size_t)c->assumption_count, sizeof *list, err);
    if (!kept || !list)
        return false;
    utf8_make_printable(kept);
    list[c->assumption_count++] = kept;
    c->assumptions = list;
    if (warn && !p->options.checkpoint.inspecting)
        log_warning(&p->options.log, "%s", kept);
    return true;
}

static bool is_split(const onnx_source *source)
{
    return onnx_outline_port(&source->files[0].outline, "prefix_cache") != NULL;
}

static bool check_loading_settings(const checkpoint_settings *s, const onnx_source *source, pirun_error *err)
{
    if (s->steps && !is_split(source))
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "`steps` cannot change %s, where that was settled at export; give it to `pirun export` with the "
                    "checkpoint, or leave it open with `pirun export --split`",
                    source->files[0].path);
    const struct {
        const char *setting;
        bool refused;
    } rules[] = {
        {"recipe", s->recipe},
        {"preset", s->preset},
        {"raw", s->raw},
        {"preprocessing", s->preprocessing},
        {"statistics", s->statistics},
        {"statistics_set", s->statistics_set && (source->own || !text_equal(s->statistics_set, "0"))},
        {"ignore_tensors", s->ignore_tensors && source->own},
        {"backbone", s->backbone},
        {"base", s->base && source->own},
        {"prompt_template", s->prompt_template && source->own},
        {"padding_bin", s->padding_bin && source->own},
    };
    for (int i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].refused)
            return fail(err, PIRUN_BAD_ARGUMENT,
                        "`%s` cannot change %s, where that was settled at export; give it to `pirun export` with the "
                        "checkpoint",
                        rules[i].setting, source->files[0].path);
    return true;
}

/* ---- pirun's exports ---- */

static bool read_about(policy_parts *p, onnx_source *source, pirun_error *err)
{
    checkpoint *c = &p->checkpoint;
    const cJSON *about = json_parse(source->files[0].outline.about, &c->memory, err);
    const char *const *assumptions = NULL;
    int format = 0;
    if (!about || !json_get_int(about, "format", 1, INT32_MAX, &format, err))
        return false;
    if (format > EXPORT_FORMAT)
        return fail(err, PIRUN_UNSUPPORTED, "the export has format %d, but pirun %s reads up to %d; update pirun",
                    format, PIRUN_VERSION, EXPORT_FORMAT);
    c->framework = source->family = "unknown";
    source->warnings = json_field(about, "warnings");
    bool ok = json_get_string(about, "family", &source->family, err) &&
              json_get_string(about, "framework", &c->framework, err) &&
              json_get_string(about, "weights", &source->weights, err) &&
              json_get_int(about, "max_steps", 1, RECIPE_MAX_STEPS, &source->max_steps, err) &&
              json_get_int(about, "vocabulary", 1, INT32_MAX, &p->model.shape.vocabulary, err) &&
              json_get_strings(about, "assumptions", &c->memory, &assumptions, err);
    for (; ok && assumptions && *assumptions; assumptions++)
        ok = assume(p, *assumptions, false, err);
    return ok;
}

static bool read_recipe(policy_parts *p, const onnx_source *source, pirun_error *err)
{
    checkpoint *c = &p->checkpoint;
    const cJSON *json = json_parse(source->files[0].outline.recipe, &c->memory, err);
    c->recipe = recipe_defaults();
    if (!json || !recipe_update(&c->recipe, json, &c->memory, err) || !recipe_check(&c->recipe, err))
        return false;
    if (c->recipe.memory.frames > 0)
        return fail(err, PIRUN_UNSUPPORTED, "it has a memory, but an export has no inputs for past observations");
    if (p->options.checkpoint.default_prompt)
        c->recipe.prompt.fallback = p->options.checkpoint.default_prompt;
    return recipe_check(&c->recipe, err);
}

static bool read_tokenizer(policy_parts *p, const onnx_source *source, pirun_error *err)
{
    arena scratch = {0};
    bytes file;
    if (base64_decode(source->files[0].outline.tokenizer, &scratch, &file, err))
        p->tokenizer = tokenizer_parse(file, &p->memory, err);
    arena_free(&scratch);
    p->checkpoint.tokenizer = source->files[0].path;
    if (p->options.checkpoint.tokenizer)
        log_warning(&p->options.log, "`tokenizer` is ignored, since the export carries its own");
    return p->tokenizer != NULL;
}

static bool read_step_graph(policy_parts *p, onnx_source *source, pirun_error *err)
{
    onnx_source_file *first = &source->files[0], *second = &source->files[source->file_count++];
    first->part = GRAPH_PREFIX;
    second->part = GRAPH_STEP;
    second->path = arena_format(&p->memory, err, "%s", contract_step_path(first->path).s);
    if (!second->path)
        return false;
    if (!onnx_outline_read(second->path, &p->memory, &second->outline, err))
        return fail_also(err, "; the export is split, so keep its files together, and rename them alike");
    return onnx_outlines_pair(&first->outline, &second->outline) ||
           fail(err, PIRUN_BAD_FILE, "%s is of another export; copy both files again, or export again", second->path);
}

static bool choose_steps(policy_parts *p, const onnx_source *source, pirun_error *err)
{
    checkpoint *c = &p->checkpoint;
    c->own_steps = c->recipe.sampling.steps;
    int steps = p->options.checkpoint.steps ? p->options.checkpoint.steps : c->own_steps;
    c->recipe.sampling.steps = steps;
    return steps <= source->max_steps ||
           fail(err, PIRUN_BAD_ARGUMENT,
                "`steps` is %d, but the export has times for up to %d; give it to `pirun export`", steps,
                source->max_steps);
}

static bool read_own(policy_parts *p, onnx_source *source, pirun_error *err)
{
    if (!source->files[0].outline.recipe.data || !source->files[0].outline.tokenizer.data)
        return fail(err, PIRUN_BAD_FILE,
                    "its metadata has lost " EXPORT_RECIPE " or " EXPORT_TOKENIZER "; export again");
    if (!read_about(p, source, err))
        return fail_in(err, EXPORT_ABOUT);
    if (!read_recipe(p, source, err))
        return fail_in(err, EXPORT_RECIPE);
    if (!read_tokenizer(p, source, err))
        return fail_in(err, EXPORT_TOKENIZER);
    return !is_split(source) || (read_step_graph(p, source, err) && choose_steps(p, source, err));
}

/* ---- OpenTau's exports ---- */

static bool open_opentau_checkpoint(policy_parts *p, const onnx_source *source, pirun_error *err)
{
    checkpoint_settings settings = p->options.checkpoint;
    text folder = settings.base ? text_format("%s", settings.base) : path_parent(source->files[0].path);
    if (!settings.base && !folder_has(folder.s, "config.json") && !folder_has(folder.s, "train_config.json"))
        return fail(err, PIRUN_NOT_FOUND,
                    "it has no recipe, so it is taken as OpenTau's export, which needs the statistics in its "
                    "checkpoint; put it in the checkpoint's folder, or name that with `base`");
    settings.base = NULL;
    settings.statistics_set = "0"; /* the one that OpenTau's exporter builds in */
    checkpoint *c = &p->checkpoint;
    bool opened = checkpoint_open(folder.s, &settings, &p->options.log, c, err);
    if (c->framework && !c->has_own_exporter)
        return fail(err, PIRUN_BAD_FILE,
                    "it has no recipe, so it is taken as OpenTau's export, but %s saved the checkpoint %s; export "
                    "that with `pirun export`",
                    c->framework, folder.s);
    return opened && model_read_shape(&c->weights, &c->recipe, &p->model.shape, err) &&
           assume(
               p,
               text_format("The export is taken to be of the checkpoint %s, whose statistics are used.", c->folder).s,
               false, err);
}

/* The export has no camera masks, and may take pictures of another size than the network's. */
static bool fit_opentau_cameras(policy_parts *p, const onnx_source *source, pirun_error *err)
{
    recipe *r = &p->checkpoint.recipe;
    while (r->camera_count > 1 && r->cameras[r->camera_count - 1].spare &&
           !onnx_outline_port(&source->files[0].outline, text_format("image%d", r->camera_count - 1).s))
        r->camera_count--;
    for (int i = 0; i < r->camera_count; i++) {
        r->cameras[i].required = true;
        r->cameras[i].spare = false;
    }
    const onnx_port *image = onnx_outline_port(&source->files[0].outline, "image0");
    int64_t side = image->shape.dims[3];
    if (side != image->shape.dims[2] || side < 1 || side > RECIPE_MAX_IMAGE_SIZE)
        return fail(err, PIRUN_UNSUPPORTED,
                    "image0 is %s, but pirun prepares square pictures of up to %d px; export the checkpoint with "
                    "`pirun export`",
                    onnx_port_text(image).s, RECIPE_MAX_IMAGE_SIZE);
    text sentence =
        text_format("Frames are fitted into %d px, which the export resizes again to %d.", (int)side, r->images.size);
    bool same = side == r->images.size;
    r->images.size = (int)side;
    return same || assume(p, sentence.s, true, err);
}

static bool read_opentau(policy_parts *p, onnx_source *source, pirun_error *err)
{
    source->family = "pi0.5";
    if (onnx_outline_port(&source->files[0].outline, "steps"))
        return fail(err, PIRUN_BAD_FILE, "it is a split export's step graph; name the file without .step instead");
    if (onnx_outline_port(&source->files[0].outline, "normalized_actions") || is_split(source))
        return fail(err, PIRUN_BAD_FILE, "it is pirun's export, but a tool has removed its metadata; copy that back");
    if (!onnx_outline_port(&source->files[0].outline, "lang_tokens") ||
        !onnx_outline_port(&source->files[0].outline, "image0"))
        return fail(err, PIRUN_UNSUPPORTED,
                    "it lacks the inputs lang_tokens and image0, so neither pirun nor OpenTau exported it; export the "
                    "checkpoint with `pirun export`");
    if (!open_opentau_checkpoint(p, source, err))
        return false;
    if (p->model.shape.takes_state)
        return fail(err, PIRUN_UNSUPPORTED,
                    "the policy has a continuous state, which OpenTau's exporter leaves out, so its actions would be "
                    "wrong; export the checkpoint with `pirun export`");
    if (!fit_opentau_cameras(p, source, err))
        return false;
    if (p->checkpoint.tokenizer)
        p->tokenizer = tokenizer_read(p->checkpoint.tokenizer, &p->memory, err);
    return p->tokenizer || !p->checkpoint.tokenizer;
}

/* ---- Either kind ---- */

/* What was allowed at export is no less true now, and whoever runs the file may not know of it. */
static void restore_warnings(policy_parts *p, const cJSON *warnings)
{
    for (int kind = 0; kind < CHECK_COUNT; kind++) {
        const char *message = cJSON_GetStringValue(json_field(warnings, CHECK_CODES[kind]));
        if (!message)
            continue;
        text printable = text_format("%s", message);
        utf8_make_printable(printable.s);
        warnings_add(&p->guard->standing, CHECK_CODES[kind], "", printable.s);
        log_warning(&p->options.log, "at export: %s [%s]", printable.s, CHECK_CODES[kind]);
    }
}

static bool read_source(policy_parts *p, onnx_source *source, pirun_error *err)
{
    const char *path = source->files[0].path;
    if (!onnx_outline_read(path, &p->memory, &source->files[0].outline, err))
        return false;
    source->own = source->files[0].outline.about.data != NULL;
    if (!check_loading_settings(&p->options.checkpoint, source, err))
        return false;
    const recipe *r = &p->checkpoint.recipe;
    if (!(source->own ? read_own : read_opentau)(p, source, err))
        return fail_in(err, "%s", path);
    if (!onnx_match_contract(r, source, err))
        return fail_in(err, "%s does not fit %s", path, source->own ? "its own recipe" : p->checkpoint.folder);
    p->checkpoint.folder = path;
    if (!parts_open_processing(p, err))
        return false;
    restore_warnings(p, source->warnings);
    return true;
}

const onnx_source *onnx_policy_read(policy_parts *p, const char *path, pirun_error *err)
{
    onnx_source *source = arena_alloc(&p->memory, 1, sizeof *source, err);
    if (!source)
        return NULL;
    *source = (onnx_source){.file_count = 1, .weights = "f32"};
    source->files[0].path = arena_format(&p->memory, err, "%s", path);
    return source->files[0].path && read_source(p, source, err) ? source : NULL;
}
