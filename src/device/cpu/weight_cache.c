/* An entry is the packed bytes and then their checksum. Its name comes from all that the bytes depend on. */
#include "device/cpu/weight_cache.h"

#include "base/platform.h"
#include "base/random.h"
#include "device/cpu/panels.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#define KIND "weights"
#define BLOCK_BYTES (4 * MIB)
enum { CHAINS = 8 };

/* Returns 0 if some part's values cannot be identified. */
static uint64_t hash_matrix(uint64_t hash, const matrix *m)
{
    int facts[] = {m->rows, m->cols, m->first_col, m->gated, (int)m->format};
    hash = hash_bytes(hash, facts, sizeof facts);
    if (m->column_scale)
        hash = hash_bytes(hash, m->column_scale, (size_t)m->cols * sizeof(float));
    for (int i = 0; hash && i < m->part_count; i++) {
        uint64_t identity = tensor_hashes(m->parts[i]).identity;
        hash = identity ? hash_bytes(hash, &identity, sizeof identity) : 0;
    }
    return hash;
}

/* Packs a small matrix of the same kind, so that any change to the kernels' layout changes the key. */
static uint64_t hash_layout(uint64_t hash, const matrix *like, const product_kernel *product, pool *threads)
{
    enum { ROWS = 2 * TILE_MAX_COLS + 6, COLS = 2 * SPAN_VALUES + 3 };
    arena memory = {0};
    pirun_error err;
    uint16_t *values = arena_alloc(&memory, (size_t)ROWS * COLS, sizeof(float), &err);
    tensor sample = {.type = like->type, .rank = 2, .shape = {ROWS, COLS}, .memory = values};
    matrix m = {
        .rows = ROWS, .cols = COLS, .type = like->type, .part_count = 1, .parts = {&sample}, .gated = like->gated};
    char *packed = arena_alloc(&memory, packed_bytes(&m, product), 1, &err);
    rng random = {1};
    for (size_t i = 0; values && i < 2 * (size_t)ROWS * COLS; i++)
        values[i] = (uint16_t)(0x3C00 | (random_bits(&random) & 0x83FF)); /* ordinary numbers, read as any type */
    bool ok = values && packed && pack_matrix(&m, product, threads, packed, &err);
    hash = ok ? hash_bytes(hash, packed, packed_bytes(&m, product)) : 0;
    arena_free(&memory);
    return hash;
}

weight_cache weight_cache_for(const device *d, const matrix *const *matrices, size_t size)
{
    weight_cache c = {&d->settings, .size = size};
    uint64_t hash = option_flag(d->settings.options, "cpu.weight_cache") ? HASH_START : 0;
    bool stored = false; /* a probe's weights are not */
    for (const matrix *const *m = matrices; hash && *m; m++) {
        hash = hash_matrix(hash, *m);
        stored = stored || !(*m)->parts[0]->memory;
    }
    bool seen[FORMAT_COUNT][DTYPE_COUNT][2] = {{{false}}};
    for (const matrix *const *m = matrices; hash && stored && *m; m++) {
        if (!seen[(*m)->format][(*m)->type][(*m)->gated])
            hash = hash_layout(hash, *m, product_for(d, *m), d->settings.threads);
        seen[(*m)->format][(*m)->type][(*m)->gated] = true;
    }
    if (hash && stored)
        c.key = text_format("%zu|%" PRIx64, size, hash);
    return c;
}

typedef struct {
    const char *data;
    size_t size; /* a multiple of CHAINS words, as every packed matrix is */
    _Atomic uint64_t *sum;
} checksum_work;

static void checksum_block(const void *job, int block, int worker)
{
    (void)worker;
    const checksum_work *work = job;
    size_t start = (size_t)block * BLOCK_BYTES, end = MIN(start + BLOCK_BYTES, work->size);
    uint64_t chains[CHAINS] = {(uint64_t)block};
    for (const char *at = work->data + start; at < work->data + end;) {
#pragma GCC unroll 8
        for (int i = 0; i < CHAINS; i++, at += sizeof(uint64_t)) {
            uint64_t bits;
            memcpy(&bits, at, sizeof bits);
            uint64_t mixed = (chains[i] ^ bits) * 0x9E3779B97F4A7C15ULL;
            chains[i] = mixed << 29 | mixed >> 35;
        }
    }
    atomic_fetch_add(work->sum, hash_bytes(HASH_START, chains, sizeof chains));
}

/* As fast as memory can be read, since every start pays for it. One flipped bit would move the arm wrongly. */
static uint64_t checksum(const weight_cache *c, const char *data)
{
    _Atomic uint64_t sum = hash_bytes(HASH_START, c->key.s, strlen(c->key.s));
    pool_run(c->settings->threads, checksum_block, &(checksum_work){data, c->size, &sum},
             (int)CEIL_DIV(c->size, BLOCK_BYTES));
    return sum;
}

const char *weight_cache_map(const weight_cache *c, arena *memory)
{
    cache *folder = c->settings->cache;
    text path = cache_path(folder, KIND, c->key.s);
    if (!c->key.s[0] || !folder->folder.s[0] || !is_file(path.s))
        return NULL;
    pirun_error err;
    input_file file;
    const char *data = NULL;
    arena trial = {0};
    if (file_open(path.s, &file, &err) && file.size == c->size + sizeof(uint64_t))
        data = pages_map_in(&trial, file.descriptor, file.size, &err);
    bool whole = data && memcmp(data + c->size, &(uint64_t){checksum(c, data)}, sizeof(uint64_t)) == 0;
    if (whole)
        futimens(file.descriptor, NULL); /* it is now the last to be evicted */
    else
        log_warning(folder->log, "the cache entry %s is damaged or unreadable, so the weights are packed again",
                    path.s);
    file_close(&file);
    folder->in_use += whole ? file.size : 0;
    if (whole)
        return arena_adopt(memory, &trial, &err) ? data : NULL;
    arena_free(&trial);
    return NULL;
}

/* Removing a file does no harm to a process that has it mapped. */
static bool make_room(const cache *folder, size_t room, pirun_error *err)
{
    arena memory = {0};
    cache_entry *entries;
    int count;
    bool ok = cache_list(folder, &memory, &entries, &count, err);
    size_t kept = 0;
    for (int i = count - 1; ok && i >= 0; i--) {
        kept += text_equal(entries[i].kind, KIND) ? entries[i].size : 0;
        if (kept > room && text_equal(entries[i].kind, KIND))
            unlink(entries[i].path);
    }
    arena_free(&memory);
    return ok;
}

void weight_cache_store(const weight_cache *c, const char *packed)
{
    cache *folder = c->settings->cache;
    size_t limit = (size_t)option_number(c->settings->options, "cpu.weight_cache_mb") * 1000000;
    size_t needed = c->size + sizeof(uint64_t);
    if (!c->key.s[0])
        return;
    if (folder->in_use + needed > limit) {
        log_warning(folder->log, "packed weights are not cached; raise the option cpu.weight_cache_mb to at least %zu",
                    CEIL_DIV(folder->in_use + needed, 1000000));
        return;
    }
    folder->in_use += needed;
    pirun_error err;
    output_file file;
    bool ok = make_room(folder, limit - needed, &err) && cache_create(folder, KIND, c->key.s, &file, &err);
    if (ok) {
        fwrite(packed, 1, c->size, file.stream);
        fwrite(&(uint64_t){checksum(c, packed)}, sizeof(uint64_t), 1, file.stream);
    }
    if (!ok || !output_commit(&file, &err))
        cache_warn(folder, &err);
}
