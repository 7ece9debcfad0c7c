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

static bool check_loading_settings(const checkpoint_settings *s, const onnx_source *source, pirun_error *err)
{
    const struct {
        const char *setting;
        bool refused;
    } rules[] = {
        {"steps", s->steps},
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
                        rules[i].setting, source->path);
    return true;
}

/* ---- pirun's exports ---- */

static bool read_about(policy_parts *p, onnx_source *source, pirun_error *err)
{
    checkpoint *c = &p->checkpoint;
    const cJSON *about = json_parse(source->outline.about, &c->memory, err);
    const char *const *assumptions = NULL;
    int format = 0;
    if (!about || !json_get_int(about, "format", 1, INT32_MAX, &format, err))
        return false;
    if (format != EXPORT_FORMAT)
        return fail(err, PIRUN_UNSUPPORTED, "the export has format %d, but pirun %s reads only %d; update pirun",
                    format, PIRUN_VERSION, EXPORT_FORMAT);
    c->framework = source->family = "unknown";
    source->warnings = json_field(about, "warnings");
    bool ok = json_get_string(about, "family", &source->family, err) &&
              json_get_string(about, "framework", &c->framework, err) &&
              json_get_int(about, "vocabulary", 1, INT32_MAX, &p->model.shape.vocabulary, err) &&
              json_get_strings(about, "assumptions", &c->memory, &assumptions, err);
    for (; ok && assumptions && *assumptions; assumptions++)
        ok = assume(p, *assumptions, false, err);
    return ok;
}

static bool read_recipe(policy_parts *p, const onnx_source *source, pirun_error *err)
{
    checkpoint *c = &p->checkpoint;
    const cJSON *json = json_parse(source->outline.recipe, &c->memory, err);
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
    if (base64_decode(source->outline.tokenizer, &scratch, &file, err))
        p->tokenizer = tokenizer_parse(file, &p->memory, err);
    arena_free(&scratch);
    p->checkpoint.tokenizer = source->path;
    if (p->options.checkpoint.tokenizer)
        log_warning(&p->options.log, "`tokenizer` is ignored, since the export carries its own");
    return p->tokenizer != NULL;
}

static bool read_own(policy_parts *p, onnx_source *source, pirun_error *err)
{
    if (!source->outline.recipe.data || !source->outline.tokenizer.data)
        return fail(err, PIRUN_BAD_FILE,
                    "its metadata has lost " EXPORT_RECIPE " or " EXPORT_TOKENIZER "; export again");
    return (read_about(p, source, err) || fail_in(err, EXPORT_ABOUT)) &&
           (read_recipe(p, source, err) || fail_in(err, EXPORT_RECIPE)) &&
           (read_tokenizer(p, source, err) || fail_in(err, EXPORT_TOKENIZER));
}

/* ---- OpenTau's exports ---- */

static bool open_opentau_checkpoint(policy_parts *p, const onnx_source *source, pirun_error *err)
{
    checkpoint_settings settings = p->options.checkpoint;
    text folder = settings.base ? text_format("%s", settings.base) : path_parent(source->path);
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
           !onnx_outline_port(&source->outline, text_format("image%d", r->camera_count - 1).s))
        r->camera_count--;
    for (int i = 0; i < r->camera_count; i++) {
        r->cameras[i].required = true;
        r->cameras[i].spare = false;
    }
    const onnx_port *image = onnx_outline_port(&source->outline, "image0");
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
    if (onnx_outline_port(&source->outline, "normalized_actions"))
        return fail(err, PIRUN_BAD_FILE, "it is pirun's export, but a tool has removed its metadata; copy that back");
    if (!onnx_outline_port(&source->outline, "lang_tokens") || !onnx_outline_port(&source->outline, "image0"))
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

/* ---- The file against its recipe ---- */

static bool check_port(onnx_port *expected, bool dispensable, const onnx_outline *outline, pirun_error *err)
{
    const onnx_port *found = onnx_outline_port(outline, expected->name);
    if (!found && !dispensable)
        return fail(err, PIRUN_BAD_FILE, "it lacks %s, which the policy needs", expected->name);
    if (found && !text_equal(onnx_port_text(found).s, onnx_port_text(expected).s))
        return fail(err, PIRUN_BAD_FILE, "%s is %s, but the policy implies %s", expected->name, onnx_port_text(found).s,
                    onnx_port_text(expected).s);
    expected->name = found ? expected->name : NULL;
    expected->optional = found && found->optional;
    return true;
}

static bool has_port(const contract *c, const char *name)
{
    for (int i = 0; i < CONTRACT_PORTS; i++)
        if (c->ports[i].name && text_equal(c->ports[i].name, name))
            return true;
    return false;
}

/* Optimisers turn optional inputs into constants, so a file may lack those; the runner refuses what needs them. */
static bool match_contract(const recipe *r, onnx_source *source, pirun_error *err)
{
    const onnx_outline *outline = &source->outline;
    const onnx_port *tokens = onnx_outline_port(outline, "lang_tokens");
    int length = tokens ? (int)MIN(MAX(tokens->shape.dims[1], 1), RECIPE_MAX_TOKENS) : 1;
    source->contract = contract_for(r, length, onnx_outline_port(outline, "state") != NULL);
    for (int i = 0; i < CONTRACT_PORTS; i++) {
        onnx_port *port = &source->contract.ports[i];
        bool dispensable = port->optional || i == IN_ROBOT_STATE || i == (source->own ? OUT_ACTIONS : OUT_NORMALIZED);
        if (port->name && !check_port(port, dispensable, outline, err))
            return false;
    }
    for (int i = 0; i < outline->input_count; i++)
        if (!outline->inputs[i].optional && !has_port(&source->contract, outline->inputs[i].name))
            return fail(err, PIRUN_BAD_FILE, "the policy has nothing for its input %s", outline->inputs[i].name);
    return true;
}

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
    const char *path = source->path;
    if (!onnx_outline_read(path, &p->memory, &source->outline, err))
        return false;
    source->own = source->outline.about.data != NULL;
    if (!check_loading_settings(&p->options.checkpoint, source, err))
        return false;
    const recipe *r = &p->checkpoint.recipe;
    if (!(source->own ? read_own : read_opentau)(p, source, err))
        return fail_in(err, "%s", path);
    if (!match_contract(r, source, err))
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
    source->path = arena_format(&p->memory, err, "%s", path);
    return source->path && read_source(p, source, err) ? source : NULL;
}
