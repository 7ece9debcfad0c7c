#include "device/cpu/embed.h"

#include "base/platform.h"

enum { HASHED_AT_ONCE = 256 }; /* rows */

static size_t row_bytes(const tensor *table)
{
    return (size_t)tensor_cols(table) * dtype_size(table->type);
}

/* Four words at a time, as the whole table is a gigabyte. */
static uint64_t hash_row(const char *row, size_t size)
{
    uint64_t lanes[4] = {0};
    size_t at = 0;
    for (; at + sizeof lanes <= size; at += sizeof lanes) {
        for (int i = 0; i < COUNT_OF(lanes); i++) {
            uint64_t bits;
            memcpy(&bits, row + at + i * sizeof bits, sizeof bits);
            bits = (lanes[i] ^ bits) * 0x9E3779B97F4A7C15ULL;
            lanes[i] = bits ^ bits >> 32;
        }
    }
    return hash_bytes(hash_bytes(HASH_START, lanes, sizeof lanes), row + at, size - at);
}

static const uint64_t *hash_rows(const tensor *table, arena *memory, pirun_error *err)
{
    size_t size = row_bytes(table), rows = (size_t)tensor_rows(table);
    arena scratch = {0};
    uint64_t *hashes = arena_alloc(memory, rows, sizeof *hashes, err);
    char *block = arena_alloc(&scratch, HASHED_AT_ONCE, size, err);
    bool ok = hashes && block;
    for (size_t first = 0; ok && first < rows; first += HASHED_AT_ONCE) {
        size_t count = MIN(rows - first, HASHED_AT_ONCE);
        ok = file_read_at(table->file, table->offset + first * size, count * size, block, err);
        for (size_t i = 0; ok && i < count; i++)
            hashes[first + i] = hash_row(block + i * size, size);
    }
    arena_free(&scratch);
    return ok ? hashes : NULL;
}

static const char *read_whole(const tensor *table, arena *memory, pirun_error *err)
{
    char *copy = pages_alloc_in(memory, tensor_bytes(table), err);
    bool ok = copy && (table->compute ? table->compute(table, copy, err)
                                      : file_read_at(table->file, table->offset, tensor_bytes(table), copy, err));
    return ok ? copy : NULL;
}

const token_table *token_table_open(const tensor *table, bool resident, arena *memory, pirun_error *err)
{
    token_table opened = {table, table->memory};
    if (!table->memory && (resident || table->compute))
        opened.resident = read_whole(table, memory, err);
    else if (!table->memory)
        opened.row_hashes = hash_rows(table, memory, err);
    return opened.resident || opened.row_hashes ? arena_copy(memory, &opened, 1, sizeof opened, err) : NULL;
}

/* `scratch` has room for one row. */
static const char *find_row(const token_table *opened, size_t id, char *scratch, pirun_error *err)
{
    const tensor *table = opened->table;
    size_t size = row_bytes(table);
    if (opened->resident)
        return opened->resident + id * size;
    if (!file_read_at(table->file, table->offset + id * size, size, scratch, err))
        error_prefix(err, "the weights changed or were lost while they were in use");
    else if (hash_row(scratch, size) != opened->row_hashes[id])
        error_set(err, PIRUN_BAD_FILE, "%s changed while it was in use; load the policy again", table->file->path);
    else
        return scratch;
    return NULL;
}

bool embed_run(const cpu_call *call, const token_table *opened, pirun_error *err)
{
    const tensor *table = opened->table;
    size_t cols = (size_t)call->out.cols;
    for (int row = 0; row < call->out.rows; row++) {
        float id = *row_at(&call->in[0], row), *out = row_at(&call->out, row);
        if (!(id >= 0 && id < (float)tensor_rows(table)))
            return fail(err, PIRUN_BAD_REQUEST, "token %.0f is outside %s; is this the policy's own tokenizer?", id,
                        table->name);
        const char *stored = find_row(opened, (size_t)id, (char *)call->scratch, err);
        if (!stored)
            return false;
        dtype_widen(table->type, stored, cols, out);
        for (size_t i = 0; i < cols; i++)
            out[i] *= call->node->attr.scale;
    }
    return true;
}
