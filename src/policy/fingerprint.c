/* Tells policies apart, so that a fleet or a robot notices when another one answers. */
#include "onnx/runtime/runtime.h"
#include "policy/policy.h"

#include <stdlib.h>

static uint64_t with_hash(uint64_t hash, uint64_t part)
{
    return hash_bytes(hash, &part, sizeof part);
}

/* It comes after loading, so it also shows that no file changed between one tensor and the next. */
static bool add_weights(const tensor_set *weights, uint64_t *hash, pirun_error *err)
{
    uint64_t sum = 0; /* the files' order of tensors does not matter */
    for (const tensor *t = weights->items; t < weights->items + weights->count; t++) {
        sum += hash_bytes(tensor_hashes(t).content, t->name, strlen(t->name));
        if (t->file && !file_check_unchanged(t->file, err))
            return false;
    }
    *hash = with_hash(*hash, sum);
    return true;
}

static bool add_file(const char *path, uint64_t *hash, pirun_error *err)
{
    enum { PARTS = 1024 };
    input_file file;
    if (!file_open(path, &file, err))
        return false;
    for (size_t at = 0, part = CEIL_DIV(file.size, PARTS); at < file.size; at += part)
        *hash = with_hash(*hash, file_hashes(&file, at, MIN(part, file.size - at)).content);
    file_close(&file);
    return true;
}

/* The model's own file names its data files, so a copy under another name differs there. */
static bool add_graph(const onnx_source_file *source, uint64_t *hash, pirun_error *err)
{
    const onnx_outline *outline = &source->outline;
    for (int i = 0; i < outline->data_file_count; i++)
        if (!add_file(path_join(path_parent(source->path).s, outline->data_files[i].name).s, hash, err))
            return false;
    return outline->data_file_count > 0 || add_file(source->path, hash, err);
}

static bool add_export(const onnx_source *source, uint64_t *hash, pirun_error *err)
{
    for (int i = 0; i < source->file_count; i++)
        if (!add_graph(&source->files[i], hash, err))
            return false;
    return true;
}

/* Which file format the tokenizer has does not matter, so it goes by what it makes of a text. */
static bool add_tokenizer(const tokenizer *t, uint64_t *hash, pirun_error *err)
{
    static const char sample[] = "Task: put the red cube in the bowl, State: 0 17 128 255;\nAction: ";
    arena scratch = {0};
    tokenizer_workspace *workspace = tokenizer_workspace_open(sizeof sample, &scratch, err);
    if (workspace) {
        int count;
        const int32_t *ids = tokenizer_encode(t, (bytes){sample, sizeof sample - 1}, 0, workspace, &count);
        *hash = hash_bytes(*hash, ids, (size_t)count * sizeof *ids);
    }
    bool ok = workspace != NULL;
    arena_free(&scratch);
    return ok;
}

bool policy_take_fingerprint(pirun_policy *p, pirun_error *err)
{
    char *printed = json_print_and_delete(recipe_to_json(&p->parts.checkpoint.recipe, err), err);
    if (!printed)
        return false;
    p->fingerprint = hash_bytes(HASH_START, printed, strlen(printed));
    free(printed);
    if (!add_tokenizer(p->parts.tokenizer, &p->fingerprint, err))
        return false;
    return p->onnx ? add_export(p->onnx, &p->fingerprint, err)
                   : add_weights(&p->parts.checkpoint.weights, &p->fingerprint, err);
}
