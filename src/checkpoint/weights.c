#include "checkpoint/weights.h"

#include "checkpoint/unused.h"
#include "formats/safetensors.h"

#include <math.h>

enum { MAX_SHARDS = 200, MAX_TENSORS = 10000 }; /* a full-size model has 813 tensors */

#define HEAD PALIGEMMA "lm_head.weight"

/* ---- Names ---- */

/* Tried in order, each on the result of those before it. */
static const struct {
    const char *from, *to;
} respellings[] = {
    {"module.", ""},
    {"_orig_mod.", ""},
    {"model.", ""},
    {"_orig_mod.", ""},
    {"paligemma.", PALIGEMMA},
    {"gemma_expert.", "paligemma_with_expert.gemma_expert."},
    {PALIGEMMA "language_model.lm_head.", PALIGEMMA "lm_head."},
    {PALIGEMMA "language_model.model.", LANGUAGE},
    {PALIGEMMA "multi_modal_projector.", PROJECTOR},
    {PALIGEMMA "vision_tower.", PALIGEMMA "model.vision_tower."},
    {VISION, PALIGEMMA "model.vision_tower."},
    {PALIGEMMA "model.vision_tower.", VISION},
};

text weights_canonical_name(const char *stored)
{
    text name = text_format("%s", stored);
    for (int i = 0; i < COUNT_OF(respellings); i++) {
        const char *rest = text_after(name.s, respellings[i].from);
        if (rest)
            name = text_format("%s%s", respellings[i].to, rest);
    }
    return name;
}

static bool fail_twice(reader *r, const char *name)
{
    return fail(r->err, PIRUN_BAD_FILE, "the weights have tensor %s twice, under two spellings; keep one", name);
}

bool weights_rename(reader *r, const char *from, const char *to)
{
    tensor_set renamed = {0};
    for (int i = 0; i < r->weights->count; i++) {
        tensor t = r->weights->items[i];
        const char *rest = text_after(t.name, from);
        if (rest && !to)
            continue;
        if (rest) {
            t.name = arena_format(r->memory, r->err, "%s%s", to, rest);
            if (!t.name || (tensor_set_find(r->weights, t.name) && !fail_twice(r, t.name)))
                return false;
        }
        if (!tensor_set_add(&renamed, &t, r->memory, r->err))
            return false;
    }
    *r->weights = renamed;
    return true;
}

static bool adopt_one(reader *r, tensor t, tensor *head)
{
    weight_signs *signs = &r->signs;
    signs->model_prefix = signs->model_prefix || text_after(t.name, "model.");
    t.name = arena_format(r->memory, r->err, "%s", weights_canonical_name(t.name).s);
    if (!t.name)
        return false;
    signs->pi05 = signs->pi05 || (text_after(t.name, EXPERT) && text_ends_with(t.name, ".dense.weight"));
    signs->smolvla = signs->smolvla || text_after(t.name, SMOLVLA);
    signs->discrete_head = signs->discrete_head || strstr(t.name, ".da_head.");
    if (text_equal(t.name, HEAD))
        *head = t;
    bool unused;
    if (!unused_check(r, t.name, &unused))
        return false;
    if (unused)
        return true;
    bool buffer = strstr(t.name, "buffer_") && (text_after(t.name, "normalize_") || text_after(t.name, "unnormalize_"));
    tensor_set *set = buffer ? &signs->buffers : r->weights;
    return tensor_set_find(set, t.name) ? fail_twice(r, t.name) : tensor_set_add(set, &t, r->memory, r->err);
}

/* Converted files may have the other family's name for the time layers. */
static bool respell_time_layers(reader *r)
{
    const char *own = r->signs.pi05 ? "time_mlp_" : "action_time_mlp_";
    const char *other = r->signs.pi05 ? "action_time_mlp_" : "time_mlp_";
    return tensor_set_find(r->weights, text_format("%sin.weight", own).s) || weights_rename(r, other, own);
}

bool weights_adopt(reader *r, const tensor_set *stored)
{
    if (stored->count > MAX_TENSORS)
        return fail(r->err, PIRUN_BAD_FILE, "the weights have %d tensors, past the limit of %d", stored->count,
                    MAX_TENSORS);
    tensor head = {0};
    for (int i = 0; i < stored->count; i++)
        if (!adopt_one(r, stored->items[i], &head))
            return false;
    r->signs.tied_table = head.name && !tensor_set_find(r->weights, TOKEN_TABLE);
    head.name = TOKEN_TABLE;
    return (!r->signs.tied_table || tensor_set_add(r->weights, &head, r->memory, r->err)) && respell_time_layers(r);
}

/* ---- Files ---- */

static bool read_shards(reader *r, const char *folder, const char *index_path, tensor_set *stored)
{
    const cJSON *index = json_read(index_path, r->memory, r->err), *map = json_field(index, "weight_map"), *entry;
    if (!index)
        return false;
    if (!cJSON_IsObject(map) || cJSON_GetArraySize(map) > MAX_TENSORS)
        return fail(r->err, PIRUN_BAD_FILE, "%s needs a weight_map of at most %d tensors", index_path, MAX_TENSORS);
    const char *shards[MAX_SHARDS + 1] = {NULL};
    int count = 0;
    cJSON_ArrayForEach (entry, map) {
        const char *shard = cJSON_GetStringValue(entry);
        if (!shard || !path_stays_inside(shard))
            return fail(r->err, PIRUN_BAD_FILE, "%s: %s is not mapped to a file in that folder", index_path,
                        entry->string);
        if (text_find(shards, shard) < 0) {
            if (count == MAX_SHARDS || stored->count > MAX_TENSORS)
                return fail(r->err, PIRUN_BAD_FILE, "%s is past the limit of %d files or %d tensors", index_path,
                            MAX_SHARDS, MAX_TENSORS);
            shards[count++] = shard;
            if (!safetensors_read(path_join(folder, shard).s, r->memory, stored, r->err))
                return fail_in(r->err, "a shard that %s lists", path_name(index_path));
        }
    }
    return true;
}

bool weights_read(reader *r, const char *folder)
{
    text single = path_join(folder, "model.safetensors"), index = path_join(folder, "model.safetensors.index.json");
    tensor_set stored = {0};
    if (is_file(single.s))
        return safetensors_read(single.s, r->memory, &stored, r->err) && weights_adopt(r, &stored);
    if (is_file(index.s))
        return read_shards(r, folder, index.s, &stored) && weights_adopt(r, &stored);
    return fail(r->err, PIRUN_NOT_FOUND,
                "%s has no weights: no model.safetensors, model.safetensors.index.json, adapter_model.safetensors or "
                "params/; give the folder that holds them, or finish its download",
                folder);
}

/* ---- What the shapes tell ---- */

static const tensor *find_of_rank(const tensor_set *weights, const char *name, int rank)
{
    const tensor *t = tensor_set_find(weights, name);
    return t && t->rank == rank ? t : NULL;
}

bool weights_check_family(reader *r, bool pi05, const char *source)
{
    if (r->signs.smolvla)
        return fail(r->err, PIRUN_BAD_FILE,
                    "%s is for %s, but the weights are SmolVLA's; use the config.json that LeRobot saved with them",
                    source, pi05 ? "pi0.5" : "pi0");
    if (pi05 == r->signs.pi05)
        return true;
    if (pi05 && !tensor_set_find(r->weights, EXPERT "norm.weight"))
        return fail(r->err, PIRUN_BAD_FILE, "the weights lack tensor %s; are they those of a pi0.5 policy?",
                    EXPERT "norm.dense.weight");
    return fail(r->err, PIRUN_BAD_FILE, "%s is for %s, but the weights are those of %s", source, pi05 ? "pi0.5" : "pi0",
                pi05 ? "pi0" : "pi0.5");
}

bool weights_take_state(const tensor_set *weights)
{
    return tensor_set_find(weights, "state_proj.weight") || tensor_set_find(weights, "prefix_state_proj.weight") ||
           tensor_set_find(weights, "proprio_history_proj.weight");
}

int weights_patch_size(const tensor_set *weights)
{
    const tensor *patches = find_of_rank(weights, VISION "embeddings.patch_embedding.weight", 4);
    return patches ? patches->shape[3] : 0;
}

void weights_tell_sizes(const tensor_set *weights, recipe *sizes)
{
    const tensor *actions = find_of_rank(weights, "action_in_proj.weight", 2);
    const tensor *state = find_of_rank(weights, "state_proj.weight", 2);
    int patch = weights_patch_size(weights);
    const tensor *positions = find_of_rank(weights, VISION "embeddings.position_embedding.weight", 2);
    if (!state)
        state = find_of_rank(weights, "prefix_state_proj.weight", 2);
    if (actions)
        sizes->actions.padded_width = actions->shape[1];
    if (state)
        sizes->state.padded_width = state->shape[1];
    if (patch > 0 && positions) {
        int64_t side = llround(sqrt(positions->shape[0]));
        if (side * side == positions->shape[0]) /* else the model names the misshapen tensor */
            sizes->images.size = (int)MIN(side * patch, INT32_MAX);
    }
}
