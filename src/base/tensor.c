#include "base/tensor.h"

#include "base/numbers.h"
#include "base/platform.h"

#include <unistd.h>

size_t tensor_count(const tensor *t)
{
    size_t count = 1;
    for (int axis = 0; axis < t->rank; axis++)
        count *= (size_t)t->shape[axis];
    return count;
}

size_t tensor_bytes(const tensor *t)
{
    return tensor_count(t) * dtype_size(t->type);
}

int tensor_rows(const tensor *t)
{
    return t->rank > 0 ? t->shape[0] : 1;
}

int tensor_cols(const tensor *t)
{
    return tensor_rows(t) > 0 ? (int)(tensor_count(t) / (size_t)tensor_rows(t)) : 0;
}

static sample_hashes hashes_of_values(const tensor *t)
{
    if (t->memory)
        return hashes_with_bytes((sample_hashes){HASH_START, HASH_START}, t->memory, tensor_bytes(t));
    return t->compute ? t->source_hashes : file_hashes(t->file, t->offset, tensor_bytes(t));
}

sample_hashes tensor_hashes(const tensor *t)
{
    sample_hashes typed = hashes_with_bytes(hashes_of_values(t), &t->type, sizeof t->type);
    return hashes_with_bytes(typed, t->shape, (size_t)t->rank * sizeof *t->shape);
}

text tensor_shape_text(int rank, const int *shape)
{
    text list = {"["};
    for (int axis = 0; axis < rank; axis++)
        text_append(&list, "%s%d", axis ? ", " : "", shape[axis]);
    text_append(&list, "]");
    return list;
}

bool tensor_check_readable(const tensor *t, pirun_error *err)
{
    return !t->foreign_type || fail(err, PIRUN_UNSUPPORTED,
                                    "tensor %s has type %s, but pirun reads F32, BF16 and F16; save it in one of those",
                                    t->name, t->foreign_type);
}

static bool map_from_file(const tensor *t, tensor_data *data, pirun_error *err)
{
    if (!file_check_unchanged(t->file, err))
        return false;
    size_t lead = t->offset % (size_t)sysconf(_SC_PAGESIZE);
    data->page_bytes = lead + tensor_bytes(t);
    data->pages = pages_map(t->file->descriptor, t->offset - lead, data->page_bytes);
    if (data->pages) {
        data->values = (const char *)data->pages + lead;
        return true;
    }
    data->values = data->pages = pages_alloc(data->page_bytes, err); /* some file systems cannot map */
    return data->pages && file_read_at(t->file, t->offset, tensor_bytes(t), data->pages, err);
}

static bool compute(const tensor *t, tensor_data *data, pirun_error *err)
{
    data->page_bytes = tensor_bytes(t);
    data->values = data->pages = pages_alloc(data->page_bytes, err);
    return data->pages && t->compute(t, data->pages, err);
}

bool tensor_open(const tensor *t, tensor_data *data, pirun_error *err)
{
    *data = (tensor_data){.values = t->memory};
    if (tensor_check_readable(t, err) && (t->memory || (t->compute ? compute : map_from_file)(t, data, err)))
        return true;
    tensor_close(data);
    return false;
}

void tensor_close(tensor_data *data)
{
    pages_free(data->pages, data->page_bytes);
    *data = (tensor_data){0};
}

bool tensor_read_floats(const tensor *t, float *into, pirun_error *err)
{
    tensor_data data;
    if (!tensor_open(t, &data, err))
        return false;
    dtype_widen(t->type, data.values, tensor_count(t), into);
    tensor_close(&data);
    return true;
}

float *tensor_floats(const tensor *t, arena *memory, pirun_error *err)
{
    float *values = arena_alloc(memory, tensor_count(t), sizeof *values, err);
    return values && tensor_read_floats(t, values, err) ? values : NULL;
}

bool tensor_set_add(tensor_set *set, const tensor *t, arena *memory, pirun_error *err)
{
    tensor added = *t; /* `t` may point into the set */
    tensor *items = arena_grow(memory, set->items, (size_t)set->count, sizeof *items, err);
    if (!items)
        return false;
    items[set->count++] = added;
    set->items = items;
    return true;
}

tensor *tensor_set_find(const tensor_set *set, const char *name)
{
    for (int i = 0; i < set->count; i++)
        if (text_equal(set->items[i].name, name))
            return &set->items[i];
    return NULL;
}
