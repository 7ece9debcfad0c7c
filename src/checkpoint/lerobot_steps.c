/* The steps of policy_preprocessor.json and policy_postprocessor.json. Each option is honoured, or refused by name. */
#include "checkpoint/lerobot.h"

#include "formats/safetensors.h"

typedef struct {
    const cJSON *config;
    const cJSON *artifacts; /* paths that replace options of the same names; may be NULL */
    const char *state_file; /* may be NULL */
} saved_step;

/* For options that pirun has in one form only. `accepted` ends with NULL, and its first is the default. */
static bool require(reader *r, const saved_step *step, const char *option, const char *const *accepted)
{
    const char *value = accepted[0];
    if (!json_get_string(step->config, option, &value, r->err))
        return false;
    return text_find(accepted, value) >= 0 ||
           fail(r->err, PIRUN_UNSUPPORTED, "%s is %.200s, but pirun has only %s", option, value, text_join(accepted).s);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* ---- The steps ---- */

static bool read_renames(reader *r, const saved_step *step, pipeline *p)
{
    (void)r;
    p->renames = json_field(step->config, "rename_map");
    return true;
}

/* A cast to 16 bits would round the state before it is binned, or the actions after they are unnormalised. */
static bool read_device(reader *r, const saved_step *step, pipeline *p)
{
    (void)p;
    return require(r, step, "float_dtype", NAMES("float32", "float", "float64", "double")) ||
           fail_also(r->err, "; set it to null to run without the cast");
}

static bool read_relative(reader *r, const saved_step *step, pipeline *p)
{
    p->state_index_map = json_field(step->config, STATE_INDEX_MAP);
    return json_get_bool(step->config, "enabled", &p->subtracts_state, r->err) &&
           json_get_strings(step->config, "action_names", r->memory, &p->action_names, r->err) &&
           json_get_strings(step->config, "exclude_joints", r->memory, &p->absolute_joints, r->err);
}

static bool read_absolute(reader *r, const saved_step *step, pipeline *p)
{
    const cJSON *map = json_field(step->config, STATE_INDEX_MAP);
    if (map && !cJSON_Compare(map, p->state_index_map, true))
        return fail(r->err, PIRUN_BAD_FILE,
                    STATE_INDEX_MAP " is not that of " PREPROCESSOR "; take both files from one training run");
    return json_get_bool(step->config, "enabled", &p->adds_state, r->err);
}

/* The file that the step names, or else the only one of that step's kind in the folder; "" if there is none. */
static bool find_state_file(reader *r, const char *name, const char *suffix, text *path)
{
    *path = reader_path(r, name);
    if (is_file(path->s))
        return true;
    const char *const *others, *found = NULL;
    if (!statistics_search(r, &others))
        return false;
    int count = 0;
    for (; others && *others; others++) {
        if (text_ends_with(*others, suffix)) {
            found = *others;
            count++;
        }
    }
    *path = text_format("%s", count == 1 ? found : "");
    return count != 1 || reader_assume(r, "The statistics file %s is missing, so %s is used.", name, found);
}

static bool read_state_file(reader *r, const saved_step *step, const char *suffix, tensor_set *set)
{
    if (!step->state_file || r->settings->statistics || r->settings->raw)
        return true;
    if (!path_stays_inside(step->state_file))
        return fail(r->err, PIRUN_BAD_FILE, "state_file %s is outside the checkpoint", step->state_file);
    text path;
    if (!find_state_file(r, step->state_file, suffix, &path))
        return false;
    if (path.s[0])
        return safetensors_read(path.s, r->memory, set, r->err);
    if (!r->lacks_statistics)
        r->lacks_statistics =
            arena_format(r->memory, r->err, "the statistics file %s is missing", reader_path(r, step->state_file).s);
    return r->lacks_statistics != NULL;
}

static bool read_scaling(reader *r, const saved_step *step, const tensor_set *set, bool is_state, pipeline_scaling *out)
{
    const cJSON *modes = json_field(step->config, "norm_map");
    const char *type = is_state ? "STATE" : "ACTION";
    if (!reader_check_options(r, modes, NAMES("STATE", "ACTION", "VISUAL", "ENV", "REWARD", "LANGUAGE")))
        return fail_in(r->err, "norm_map");
    const char *key = is_state ? LEROBOT_STATE : LEROBOT_ACTION;
    const cJSON *feature = json_field(json_field(step->config, "features"), key);
    if (!reader_check_options(r, feature, NAMES("type", "shape")))
        return fail_in(r->err, "features.%s", key);
    /* An observation's mode goes by the type that the step gives it. */
    if (is_state && !json_get_string(feature, "type", &type, r->err))
        return fail_in(r->err, "features." LEROBOT_STATE);
    if (!json_get_double(step->config, "eps", &out->epsilon, r->err) ||
        !scaling_from_map(modes, type, &out->mode, r->err))
        return false;
    if (is_state && text_equal(type, "ACTION"))
        out->mode = SCALING_IDENTITY;
    return statistics_from_tensors(r, set, key, -1, &out->values) || fail_in(r->err, "%s", step->state_file);
}

static bool has_image_statistics(const reader *r, const tensor_set *set)
{
    for (int i = 0; i < r->recipe->camera_count; i++) {
        text key = text_format("%s.", r->recipe->cameras[i].name);
        for (int j = 0; j < set->count; j++)
            if (text_after(set->items[j].name, key.s))
                return true;
    }
    return false;
}

/* LeRobot passes images that have no statistics, whatever their mode. With `statistics` the file is unread. */
static bool check_images_pass(reader *r, const saved_step *step, const tensor_set *set)
{
    return (!r->settings->statistics && !has_image_statistics(r, set)) ||
           scaling_refuse_images(json_field(step->config, "norm_map"), "norm_map", r->err);
}

static bool read_normalizer(reader *r, const saved_step *step, pipeline *p)
{
    const char *const *only = NULL;
    p->features = json_field(step->config, "features");
    p->modes = json_field(step->config, "norm_map");
    if (!read_state_file(r, step, "_normalizer_processor.safetensors", &p->all_statistics) ||
        !check_images_pass(r, step, &p->all_statistics) ||
        !read_scaling(r, step, &p->all_statistics, true, &p->state) ||
        !read_scaling(r, step, &p->all_statistics, false, &p->previous) ||
        !json_get_strings(step->config, "normalize_observation_keys", r->memory, &only, r->err))
        return false;
    bool excluded = only && text_find(only, LEROBOT_STATE) < 0;
    if ((json_field(p->features, LEROBOT_STATE) && !excluded) || p->state.mode == SCALING_IDENTITY)
        return true;
    /* A base checkpoint lists no features at all, and gets its statistics from elsewhere. */
    if (p->state.values.count == 0 && !excluded && cJSON_GetArraySize(p->features) == 0)
        return true;
    p->state.mode = SCALING_IDENTITY;
    return reader_assume(r, "The normaliser's features or normalize_observation_keys leave out the state, so, as in "
                            "LeRobot, the state is not normalised.");
}

static bool read_unnormalizer(reader *r, const saved_step *step, pipeline *p)
{
    tensor_set *set = &p->statistics_after;
    return read_state_file(r, step, "_unnormalizer_processor.safetensors", set) &&
           read_scaling(r, step, set, false, &p->actions) &&
           statistics_from_tensors(r, set, LEROBOT_STATE, -1, &p->state_after);
}

static bool read_state_prompt(reader *r, const saved_step *step, pipeline *p)
{
    int width = r->recipe->state.padded_width;
    bool with_state = true;
    if (!require(r, step, "task_key", NAMES("task")) ||
        !json_get_int(step->config, "max_state_dim", 1, RECIPE_MAX_WIDTH, &width, r->err) ||
        !json_get_bool(step->config, "include_state_in_prompt", &with_state, r->err))
        return false;
    if (width != r->recipe->state.padded_width)
        return fail(r->err, PIRUN_BAD_FILE, "max_state_dim is %d, but %s has %d; make them agree", width,
                    path_name(r->config_path), r->recipe->state.padded_width);
    p->pi05_prompt = true;
    p->omits_state = !with_state;
    return true;
}

static bool read_newline(reader *r, const saved_step *step, pipeline *p)
{
    (void)r, (void)step;
    p->newline = true;
    return true;
}

/* Padding is masked and takes no position, so neither its length nor its side matters. */
static bool read_tokenizer(reader *r, const saved_step *step, pipeline *p)
{
    const cJSON *truncation = json_field(step->config, "truncation");
    bool truncates =
        !truncation || cJSON_IsTrue(truncation) ||
        (cJSON_IsString(truncation) && text_find(NAMES("longest_first", "only_first"), truncation->valuestring) >= 0);
    if (!truncates)
        return fail(
            r->err, PIRUN_UNSUPPORTED,
            "truncation is off, but pirun needs a limit; set it to true, and max_length above your prompts' length");
    p->max_tokens = 512;
    return require(r, step, "task_key", NAMES("task")) && require(r, step, "padding_side", NAMES("right", "left")) &&
           json_get_int(step->config, "max_length", 2, RECIPE_MAX_TOKENS, &p->max_tokens, r->err) &&
           json_get_string(step->config, "tokenizer_name", &r->tokenizer_name, r->err) &&
           json_get_string(step->artifacts, "tokenizer_name", &r->tokenizer_name, r->err);
}

/* ---- The table ---- */

typedef struct {
    const char *name, *file;
    unsigned bit;      /* 0 for a step that may stand anywhere */
    unsigned precedes; /* the steps that would do something else if they came first */
    bool (*read)(reader *r, const saved_step *step, pipeline *p);
    const char *const *options;
} step_kind;

static const char *const relative_options[] = {"enabled", "exclude_joints", "action_names", STATE_INDEX_MAP, NULL};
static const char *const scaling_options[] = {"eps",    "features", "norm_map", "normalize_observation_keys",
                                              "device", NULL};
static const char *const prompt_options[] = {"max_state_dim", "task_key", "include_state_in_prompt", NULL};
static const char *const tokenizer_options[] = {"tokenizer_name", "max_length", "task_key", "padding_side",
                                                "padding",        "truncation", NULL};

static const step_kind kinds[] = {
    {"to_batch_processor", NULL, 0, 0, NULL, NULL},
    {"device_processor", NULL, 0, 0, read_device, NAMES("device", "float_dtype")},
    {"rename_observations_processor", PREPROCESSOR, STEP_RENAME, STEP_RELATIVE | STEP_NORMALIZE, read_renames,
     NAMES("rename_map")},
    {"rename_processor", PREPROCESSOR, STEP_RENAME, STEP_RELATIVE | STEP_NORMALIZE, read_renames, NAMES("rename_map")},
    {"relative_actions_processor", PREPROCESSOR, STEP_RELATIVE, 0, read_relative, relative_options},
    {"delta_actions_processor", PREPROCESSOR, STEP_RELATIVE, 0, read_relative, relative_options},
    {"normalizer_processor", PREPROCESSOR, STEP_NORMALIZE, 0, read_normalizer, scaling_options},
    {"pi05_prepare_state_tokenizer_processor_step", PREPROCESSOR, STEP_PROMPT, STEP_TOKENIZE, read_state_prompt,
     prompt_options},
    {"pi0_new_line_processor", PREPROCESSOR, STEP_PROMPT, STEP_TOKENIZE, read_newline, NULL},
    {"smolvla_new_line_processor", PREPROCESSOR, STEP_PROMPT, STEP_TOKENIZE, read_newline, NULL},
    {"tokenizer_processor", PREPROCESSOR, STEP_TOKENIZE, 0, read_tokenizer, tokenizer_options},
    {"unnormalizer_processor", POSTPROCESSOR, STEP_UNNORMALIZE, 0, read_unnormalizer, scaling_options},
    {"absolute_actions_processor", POSTPROCESSOR, STEP_ABSOLUTE, 0, read_absolute, NAMES("enabled", STATE_INDEX_MAP)},
};

static const step_kind *find_kind(const char *name, const char *file)
{
    for (const step_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (text_equal(kind->name, name) && (!kind->file || text_equal(kind->file, file)))
            return kind;
    return NULL;
}

static bool is_out_of_order(const step_kind *kind, const pipeline *p)
{
    if (p->steps & (kind->bit | kind->precedes))
        return true;
    switch (kind->bit) {
    case STEP_NORMALIZE: return p->pi05_prompt;
    case STEP_RELATIVE: return p->subtracts_state && (p->steps & STEP_NORMALIZE);
    case STEP_UNNORMALIZE: return p->adds_state;
    default: return false;
    }
}

static bool read_entry(reader *r, const step_kind *kind, const cJSON *entry, pipeline *p)
{
    saved_step step = {.config = json_field(entry, "config"), .artifacts = json_field(entry, "artifacts")};
    if (!reader_check_options(r, entry, NAMES("registry_name", "class", "config", "state_file", "artifacts")) ||
        !reader_check_options(r, step.config, kind->options) ||
        !reader_check_options(r, step.artifacts, kind->bit == STEP_TOKENIZE ? NAMES("tokenizer_name") : NULL) ||
        !json_get_string(entry, "state_file", &step.state_file, r->err))
        return false;
    if (step.state_file && kind->options != scaling_options)
        return fail(r->err, PIRUN_UNSUPPORTED,
                    "it has a state_file, but LeRobot's own step keeps no state; pirun lacks this variant of it");
    return !kind->read || kind->read(r, &step, p);
}

bool lerobot_read_step(reader *r, const char *file, const cJSON *entry, pipeline *p)
{
    const char *name = NULL;
    if (!json_get_string(entry, "class", &name, r->err) || !json_get_string(entry, "registry_name", &name, r->err))
        return false;
    if (!name)
        return fail(r->err, PIRUN_BAD_FILE, "a step has no registry_name");
    const step_kind *kind = find_kind(name, file);
    if (!kind)
        return fail(r->err, PIRUN_UNSUPPORTED,
                    "pirun lacks the processor step %s; if your own code does its work, remove it from this file",
                    name);
    if (!read_entry(r, kind, entry, p))
        return fail_in(r->err, "%s", name);
    if (is_out_of_order(kind, p))
        return fail(r->err, PIRUN_UNSUPPORTED,
                    "step %s is repeated or comes later than LeRobot puts it, which pirun cannot reproduce", name);
    p->steps |= kind->bit;
    return true;
}
