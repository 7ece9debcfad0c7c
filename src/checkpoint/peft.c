/* LoRA adapters as the PEFT library saves them. */
#include "checkpoint/lerobot.h"

#include "checkpoint/locate.h"
#include "checkpoint/lora.h"
#include "checkpoint/unused.h"
#include "checkpoint/weights.h"
#include "formats/safetensors.h"
#include "huggingface/hub_cache.h"

#include <math.h>

#define CONFIG "adapter_config.json"
#define PREFIX "base_model.model."
#define DOWN ".lora_A.weight"
#define UP ".lora_B.weight"

enum { MAX_RANK = 4096, MAX_PATTERNS = 2000, MAX_ADAPTER_TENSORS = 4000 };

typedef struct {
    const cJSON *config;
    int rank;
    double alpha;
    bool rank_stabilized;
    tensor_set tensors;
} adapter;

/* ---- The config ---- */

static bool is_set(const cJSON *value)
{
    bool empty = (cJSON_IsArray(value) || cJSON_IsObject(value)) && !value->child;
    return !cJSON_IsNull(value) && !cJSON_IsFalse(value) && !empty;
}

/* Each release of PEFT adds variants of LoRA, and saves all of their options. So any other option must be off. */
static bool is_plain_option(const char *name)
{
    static const char *const read[] = {
        "peft_type",    "base_model_name_or_path", "revision",          "r", "lora_alpha", "use_rslora",
        "rank_pattern", "alpha_pattern",           "init_lora_weights", NULL};
    static const char *const shown_by_tensors[] = {
        "target_modules",      "exclude_modules", "modules_to_save",     "bias",
        "layers_to_transform", "layers_pattern",  "ensure_weight_tying", NULL};
    static const char *const without_effect[] = {
        "task_type",      "auto_mapping",  "peft_version",      "inference_mode", "lora_dropout",
        "runtime_config", "megatron_core", "qalora_group_size", "eva_config",     NULL};
    return text_find(read, name) >= 0 || text_find(shown_by_tensors, name) >= 0 || text_find(without_effect, name) >= 0;
}

static bool check_plain_lora(reader *r, const cJSON *config)
{
    const char *type = "LORA";
    if (!json_get_string(config, "peft_type", &type, r->err))
        return false;
    if (!text_equal(type, "LORA"))
        return fail(r->err, PIRUN_UNSUPPORTED, "peft_type is %s, but pirun merges only LORA", type);
    for (const cJSON *option = cJSON_IsObject(config) ? config->child : NULL; option; option = option->next)
        if (is_set(option) && !is_plain_option(option->string))
            return fail(r->err, PIRUN_UNSUPPORTED, "%.200s is set, but pirun merges only plain LoRA", option->string);
    /* Other starts subtract from the base, so the adapter fits only a base that PEFT has changed the same way. */
    static const char *const harmless[] = {"gaussian", "eva", "orthogonal", NULL};
    const char *start = cJSON_GetStringValue(json_field(config, "init_lora_weights"));
    if (start && text_find(harmless, start) < 0)
        return fail(r->err, PIRUN_UNSUPPORTED, "init_lora_weights is %s, which may change the base weights", start);
    return true;
}

static bool read_config(reader *r, adapter *a)
{
    if (!check_plain_lora(r, a->config))
        return fail_also(r->err, "; save the policy after PEFT's merge_and_unload()");
    if (cJSON_GetArraySize(json_field(a->config, "rank_pattern")) > MAX_PATTERNS ||
        cJSON_GetArraySize(json_field(a->config, "alpha_pattern")) > MAX_PATTERNS)
        return fail(r->err, PIRUN_BAD_FILE, "rank_pattern or alpha_pattern is past the limit of %d", MAX_PATTERNS);
    return json_get_int(a->config, "r", 1, MAX_RANK, &a->rank, r->err) &&
           json_get_double(a->config, "lora_alpha", &a->alpha, r->err) &&
           json_get_bool(a->config, "use_rslora", &a->rank_stabilized, r->err);
}

/* ---- Patterns ----
 *
 * Their keys are regular expressions. Names, `.`, `\.`, `\d`, `*`, `+`, `^` and `$` are understood, by following all
 * the ways to match at once, so that no pattern can take long. */

enum { MAX_NAME = 255 };

typedef struct {
    bool at[MAX_NAME + 1]; /* the lengths of the name's beginnings that match so far */
} positions;

static bool atom_matches(const char *atom, char c)
{
    if (atom[0] != '\\')
        return atom[0] == '.' || atom[0] == c;
    return atom[1] == 'd' ? c >= '0' && c <= '9' : atom[1] == c;
}

static positions advance(const positions *before, const char *name, const char *atom, char repeat)
{
    positions after = repeat == '*' ? *before : (positions){{false}};
    for (size_t i = 0; name[i]; i++)
        if ((before->at[i] || (repeat && after.at[i])) && atom_matches(atom, name[i]))
            after.at[i + 1] = true;
    return after;
}

/* As in PEFT, the pattern must match the whole name or all of it after a dot. */
static bool pattern_matches(reader *r, const char *pattern, const char *name, bool *matches)
{
    if (strlen(name) > MAX_NAME || strlen(pattern) > MAX_NAME)
        return fail(r->err, PIRUN_BAD_FILE, "a module's name or pattern is past the limit of %d bytes", MAX_NAME);
    positions reached = {{true}};
    bool anchored = pattern[0] == '^';
    for (size_t i = 0; name[i] && !anchored; i++)
        reached.at[i + 1] = name[i] == '.';
    for (const char *atom = pattern + anchored; *atom && !text_equal(atom, "$");) {
        if (*atom == '\\' ? atom[1] != '.' && atom[1] != 'd' : strchr("()[]{}|?*+^$", *atom) != NULL)
            return fail(r->err, PIRUN_UNSUPPORTED, "pirun cannot read the pattern %s in %s; list the modules by name",
                        pattern, CONFIG);
        const char *next = atom + (*atom == '\\' ? 2 : 1);
        bool repeats = *next == '*' || *next == '+';
        reached = advance(&reached, name, atom, (char)(repeats ? *next : 0));
        atom = next + repeats;
    }
    *matches = reached.at[strlen(name)];
    return true;
}

/* Leaves `value` alone if no pattern of the field matches. */
static bool look_up(reader *r, const adapter *a, const char *field, const char *module, double *value)
{
    const cJSON *patterns = json_field(a->config, field), *entry;
    cJSON_ArrayForEach (entry, patterns) {
        bool matches;
        if (!entry->string || !cJSON_IsNumber(entry) || !isfinite(entry->valuedouble))
            return fail(r->err, PIRUN_BAD_FILE, "%s in %s must map names to numbers", field, CONFIG);
        if (!pattern_matches(r, entry->string, module, &matches))
            return false;
        if (matches) {
            *value = entry->valuedouble;
            break;
        }
    }
    return true;
}

/* ---- Merging ---- */

typedef struct {
    tensor base, down, up;
    float scale;
} merge;

static bool compute_merged(const tensor *self, void *into, pirun_error *err)
{
    const merge *m = self->source;
    arena scratch = {0};
    const float *down = tensor_floats(&m->down, &scratch, err);
    const float *up = down ? tensor_floats(&m->up, &scratch, err) : NULL;
    bool ok = up && tensor_read_floats(&m->base, into, err);
    if (ok)
        lora_add_product(into, up, down, (size_t)tensor_rows(self), (size_t)tensor_rows(&m->down),
                         (size_t)tensor_cols(self), m->scale);
    arena_free(&scratch);
    return ok;
}

static bool fail_misfit(reader *r, const tensor *t, const tensor *base)
{
    return fail(r->err, PIRUN_BAD_FILE,
                "the adapter's tensor %s has shape %s, which does not fit the base's %s; is "
                "`base` the checkpoint that it was trained on?",
                t->name, tensor_shape_text(t->rank, t->shape).s, tensor_shape_text(base->rank, base->shape).s);
}

/* Leaves `base` NULL if the tensor is one that inference never reads. */
static bool find_base(reader *r, const tensor *t, const char *name, tensor **base)
{
    text canonical = weights_canonical_name(name);
    *base = tensor_set_find(r->weights, canonical.s);
    if (*base)
        return true;
    bool unused;
    if (!unused_check(r, canonical.s, &unused))
        return false;
    if (unused)
        return reader_note(r, "The adapter's %s is left out: actions do not depend on that layer.", t->name);
    return fail(r->err, PIRUN_BAD_FILE, "the adapter's tensor %s belongs to no tensor of the base", t->name);
}

static bool merge_pair(reader *r, adapter *a, tensor *down)
{
    const char *start = down->name + strlen(PREFIX);
    text module = text_format("%.*s", (int)(strlen(start) - strlen(DOWN)), start);
    tensor *up = tensor_set_find(&a->tensors, text_format(PREFIX "%s" UP, module.s).s), *base;
    if (!up)
        return fail(r->err, PIRUN_BAD_FILE, "the adapter lacks tensor " PREFIX "%s" UP, module.s);
    down->used = up->used = true;
    double rank = a->rank, alpha = a->alpha;
    if (!look_up(r, a, "rank_pattern", module.s, &rank) || !look_up(r, a, "alpha_pattern", module.s, &alpha) ||
        !find_base(r, down, text_format("%s.weight", module.s).s, &base))
        return false;
    if (!base)
        return true;
    if (tensor_rows(down) != rank || rank < 1)
        return fail(r->err, PIRUN_BAD_FILE, "tensor %s has rank %d, but %s says %g", down->name, tensor_rows(down),
                    CONFIG, rank);
    if (tensor_cols(down) != tensor_cols(base))
        return fail_misfit(r, down, base);
    if (tensor_rows(up) != tensor_rows(base) || tensor_cols(up) != tensor_rows(down))
        return fail_misfit(r, up, base);
    merge m = {*base, *down, *up, (float)(alpha / (a->rank_stabilized ? sqrt(rank) : rank))};
    *base = (tensor){.name = m.base.name, .type = DTYPE_F32, .rank = m.base.rank, .compute = compute_merged};
    memcpy(base->shape, m.base.shape, sizeof base->shape);
    sample_hashes adapters = hashes_joined(tensor_hashes(down), tensor_hashes(up));
    base->source_hashes = hashes_with_bytes(hashes_joined(tensor_hashes(&m.base), adapters), &m.scale, sizeof m.scale);
    base->source = arena_copy(r->memory, &m, 1, sizeof m, r->err);
    return base->source != NULL;
}

/* A layer that was trained in full, or a bias trained beside an adapter. */
static bool replace(reader *r, tensor *t)
{
    const char *start = t->name + strlen(PREFIX), *wrapper = strstr(start, ".base_layer.");
    text name = wrapper ? text_format("%.*s%s", (int)(wrapper - start), start, wrapper + strlen(".base_layer"))
                        : text_format("%s", start);
    tensor *base;
    if (!find_base(r, t, name.s, &base))
        return false;
    if (base) {
        if (t->rank != base->rank || memcmp(t->shape, base->shape, (size_t)t->rank * sizeof *t->shape) != 0)
            return fail_misfit(r, t, base);
        const char *canonical = base->name;
        *base = *t;
        base->name = canonical;
    }
    t->used = true;
    return true;
}

static bool apply(reader *r, adapter *a)
{
    tensor *first = a->tensors.items;
    if (a->tensors.count == 0 || a->tensors.count > MAX_ADAPTER_TENSORS)
        return fail(r->err, PIRUN_BAD_FILE, "the adapter has %d tensors, but should have from 1 to %d",
                    a->tensors.count, MAX_ADAPTER_TENSORS);
    const tensor *end = first + a->tensors.count;
    for (tensor *t = first; t < end; t++)
        if (text_after(t->name, PREFIX) && !strstr(t->name, ".lora_") && !replace(r, t))
            return false;
    for (tensor *t = first; t < end; t++)
        if (text_after(t->name, PREFIX) && text_ends_with(t->name + strlen(PREFIX), DOWN) && !merge_pair(r, a, t))
            return false;
    for (const tensor *t = first; t < end; t++)
        if (!t->used)
            return fail(r->err, PIRUN_UNSUPPORTED,
                        "pirun cannot merge the adapter's tensor %s; save the policy after "
                        "PEFT's merge_and_unload()",
                        t->name);
    return true;
}

/* ---- The base ---- */

static const char *locate_base(reader *r, const cJSON *config)
{
    if (r->settings->base) {
        const char *folder = locate_checkpoint(r, r->settings->base);
        if (!folder)
            error_prefix(r->err, "`base`");
        return folder;
    }
    const char *name = "", *revision = NULL;
    if (!json_get_string(config, "base_model_name_or_path", &name, r->err) ||
        !json_get_string(config, "revision", &revision, r->err))
        return NULL;
    hub_name on_hub;
    bool is_hub_name = !is_folder(name) && !is_file(name) && hub_name_parse(name, &on_hub);
    bool pinned = revision && is_hub_name;
    /* PEFT takes no subfolder in a Hub name, so outputs/train/base is a path on the machine that trained. */
    bool is_lost_path = is_hub_name && on_hub.subfolder.s[0];
    if (is_lost_path)
        error_set(r->err, PIRUN_NOT_FOUND, "%s does not exist", name);
    text base = pinned ? text_format("%s@%s", name, revision) : text_format("%s", name);
    if (!name[0])
        error_set(r->err, PIRUN_BAD_FILE, "%s does not name it", CONFIG);
    const char *folder = name[0] && !is_lost_path ? locate_checkpoint(r, base.s) : NULL;
    if (!folder)
        error_prefix(r->err, "%s is a LoRA adapter; give the checkpoint that it was trained on with `base`",
                     r->out->folder);
    return folder;
}

bool peft_read(reader *r)
{
    text config_path = reader_path(r, CONFIG);
    adapter a = {.config = json_read(config_path.s, r->memory, r->err), .rank = 16, .alpha = 8};
    if (!a.config)
        return false;
    if (!read_config(r, &a))
        return fail_in(r->err, "%s", config_path.s);
    if (!safetensors_read(reader_path(r, "adapter_model.safetensors").s, r->memory, &a.tensors, r->err))
        return false;
    const char *base = locate_base(r, a.config);
    if (!base)
        return false;
    if (!folder_has(base, "model.safetensors") && folder_has(base, CONFIG))
        return fail(r->err, PIRUN_UNSUPPORTED, "the base, %s, is itself an adapter; give `base` whole weights", base);
    r->base_folder = base;
    if (!weights_read(r, base))
        return fail_in(r->err, "the adapter's base");
    return apply(r, &a) && reader_note(r, "The LoRA adapter is merged in float32 into the weights of %s.", base);
}
