#include "onnx/export/save.h"

#include "base/platform.h"
#include "onnx/contract.h"
#include "onnx/export/staging.h"

#include <inttypes.h>
#include <math.h>

#define LARGEST_MODEL ((size_t)2000000000) /* a little under protobuf's limit */
#define PIECE_BYTES (8 * MIB)

typedef struct {
    const logger *log;
    size_t total, done; /* bytes of weights */
} progress;

typedef struct {
    onnx_builder *b;
    progress *progress;
    pirun_error *err;
    staging files;
    bool external;
    size_t size;   /* roughly */
    uint64_t hash; /* of the weights so far */
} saver;

static size_t size_of(const onnx_weight *w)
{
    return onnx_bytes(onnx_type_of(w->type), w->shape);
}

/* ---- Values ---- */

/* By words, as hash_bytes would take longer than the disk. */
static uint64_t hash_words(uint64_t hash, const char *data, size_t size)
{
    uint64_t word;
    for (; size >= sizeof word; data += sizeof word, size -= sizeof word) {
        memcpy(&word, data, sizeof word);
        hash = ((hash << 27 | hash >> 37) ^ word) * 0x9E3779B97F4A7C15ULL;
    }
    return hash_bytes(hash, data, size);
}

/* In place. */
static bool narrow(const onnx_weight *w, float *values, size_t count, pirun_error *err)
{
    for (size_t i = 0; w->type != DTYPE_F32 && i < count; i++) {
        float value = dtype_load(DTYPE_F32, values, i);
        dtype_store(w->type, values, i, value);
        if (!isfinite(dtype_load(w->type, values, i)))
            return fail(err, PIRUN_UNSUPPORTED, "%s has the value %g, which does not fit in %s; %s", w->name, value,
                        dtype_name(w->type),
                        isfinite(value) ? "use `export_weights=bf16` or f32" : "the checkpoint is damaged");
    }
    return true;
}

/* Overwrites `values`. */
static bool put_floats(saver *s, const onnx_weight *w, float *values, size_t count)
{
    if (!narrow(w, values, count, s->err))
        return false;
    size_t size = count * dtype_size(w->type);
    s->hash = hash_words(s->hash, (const char *)values, size);
    s->progress->done += size;
    log_progress(s->progress->log, "Exporting", 0.99 * (double)s->progress->done / (double)s->progress->total);
    return staging_write(&s->files, s->external ? &s->files.data : &s->files.model, values, size, s->err);
}

static bool put_view(saver *s, const onnx_weight *w)
{
    const matrix *m = w->view;
    size_t cols = (size_t)m->cols;
    float *row = pages_alloc(2 * cols * sizeof *row, s->err);
    matrix_reader reader = {0};
    bool ok = row && matrix_open(m, &reader, s->err);
    for (int index = 0; ok && index < m->rows; index++) {
        void *stored = row + cols;
        matrix_read(&reader, index, 0, m->cols, stored);
        dtype_widen(m->type, stored, cols, row);
        ok = put_floats(s, w, row, cols);
    }
    matrix_close(&reader);
    pages_free(row, 2 * cols * sizeof *row);
    return ok;
}

static bool put_tensor(saver *s, const onnx_weight *w, const tensor *t)
{
    size_t count = tensor_count(t), most = MIN(count, PIECE_BYTES / sizeof(float));
    float *piece = pages_alloc(most * sizeof *piece, s->err);
    tensor_data data = {0};
    bool ok = piece && tensor_open(t, &data, s->err);
    for (size_t at = 0; ok && at < count; at += most) {
        dtype_widen(t->type, (const char *)data.values + at * dtype_size(t->type), MIN(most, count - at), piece);
        ok = put_floats(s, w, piece, MIN(most, count - at));
    }
    tensor_close(&data);
    pages_free(piece, most * sizeof *piece);
    return ok;
}

/* The token table alone is gigabytes, so one that lies in a file is opened a few rows at a time. */
static bool put_whole_tensor(saver *s, const onnx_weight *w)
{
    const tensor *t = w->whole;
    if (t->memory || t->compute)
        return put_tensor(s, w, t);
    size_t row_bytes = (size_t)tensor_cols(t) * dtype_size(t->type);
    tensor part = *t;
    for (int row = 0; row < tensor_rows(t); row += part.shape[0]) {
        part.shape[0] = MIN((int)CEIL_DIV(PIECE_BYTES, row_bytes), tensor_rows(t) - row);
        part.offset = t->offset + (size_t)row * row_bytes;
        if (!put_tensor(s, w, &part))
            return false;
    }
    return true;
}

static bool put_weight(saver *s, const onnx_weight *w)
{
    return w->view ? put_view(s, w) : put_whole_tensor(s, w);
}

/* ---- The data file ---- */

/* Each weight starts on a page so that it can be mapped, and a large one on the coarser boundary that Windows needs. */
static size_t aligned_offset(size_t end, const onnx_weight *w)
{
    size_t alignment = size_of(w) >= MIB ? 64 * KIB : 4 * KIB;
    return ROUND_UP(end, alignment);
}

static bool write_data(saver *s)
{
    static const char zeros[64 * KIB];
    size_t end = 0;
    for (const onnx_weight *w = s->b->weights; w < s->b->weights + s->b->weight_count; w++) {
        size_t offset = aligned_offset(end, w);
        if (!staging_write(&s->files, &s->files.data, zeros, offset - end, s->err) || !put_weight(s, w))
            return false;
        end = offset + size_of(w);
        s->hash = hash_bytes(s->hash, &end, sizeof end);
    }
    staging_name_data(&s->files, s->hash);
    return true;
}

/* ---- The model ---- */

static void refer_to_data(saver *s)
{
    size_t end = 0;
    for (const onnx_weight *w = s->b->weights; w < s->b->weights + s->b->weight_count; w++) {
        size_t offset = aligned_offset(end, w);
        wire_message stored = onnx_tensor_head(s->b, w->name, onnx_type_of(w->type), w->shape);
        onnx_put_entry(&stored, STORED_EXTERNAL, "location", path_name(s->files.data_path.s));
        onnx_put_entry(&stored, STORED_EXTERNAL, "offset", text_format("%zu", offset).s);
        onnx_put_entry(&stored, STORED_EXTERNAL, "length", text_format("%zu", size_of(w)).s);
        wire_put_integer(&stored, STORED_LOCATION, LOCATION_EXTERNAL);
        wire_put_message(&s->b->graph, GRAPH_INITIALIZER, &stored);
        end = offset + size_of(w);
    }
}

/* An initializer of the graph, up to its values. */
static wire_message inline_head(onnx_builder *b, const onnx_weight *w)
{
    wire_message stored = onnx_tensor_head(b, w->name, onnx_type_of(w->type), w->shape), field = onnx_message(b);
    wire_put_length(&stored, STORED_RAW, size_of(w));
    wire_put_length(&field, GRAPH_INITIALIZER, stored.size + size_of(w));
    wire_put_raw(&field, stored.data, stored.size);
    b->failed = b->failed || stored.failed || field.failed;
    return field;
}

static bool put_message(saver *s, wire_message m)
{
    s->b->failed = s->b->failed || m.failed;
    return onnx_ok(s->b, s->err) && staging_write(&s->files, &s->files.model, m.data, m.size, s->err);
}

/* All but the metadata. */
static bool write_model(saver *s)
{
    onnx_builder *b = s->b;
    int inline_count = s->external ? 0 : b->weight_count;
    if (s->external)
        refer_to_data(s);
    size_t graph_size = b->graph.size;
    for (int i = 0; i < inline_count; i++)
        graph_size += inline_head(b, &b->weights[i]).size + size_of(&b->weights[i]);

    wire_message head = onnx_message(b), opset = head;
    wire_put_integer(&head, FILE_IR_VERSION, ONNX_IR_VERSION);
    wire_put_string(&head, FILE_PRODUCER, "pirun");
    wire_put_string(&head, FILE_PRODUCER_VERSION, PIRUN_VERSION);
    wire_put_integer(&opset, OPSET_VERSION, ONNX_OPSET);
    wire_put_message(&head, FILE_OPSET, &opset);
    wire_put_length(&head, FILE_GRAPH, graph_size);
    bool ok = put_message(s, head) && put_message(s, b->graph);
    for (int i = 0; ok && i < inline_count; i++)
        ok = put_message(s, inline_head(b, &b->weights[i])) && put_weight(s, &b->weights[i]);
    return ok;
}

/* ---- The files together ---- */

static saver plan_file(onnx_file file, bool external_data, progress *p, pirun_error *err)
{
    saver s = {file.b, p, err, .files = {.path = file.path}, .hash = HASH_START};
    for (int i = 0; i < s.b->weight_count; i++)
        s.size += size_of(&s.b->weights[i]);
    p->total += s.size;
    s.size += s.b->graph.size + s.b->metadata.size;
    s.external = s.b->weight_count > 0 && (external_data || s.size > LARGEST_MODEL);
    return s;
}

static void mark_as_pair(saver *savers, int count)
{
    uint64_t hash = HASH_START;
    for (const saver *s = savers; s < savers + count; s++) {
        hash = hash_bytes(hash, &s->hash, sizeof s->hash);
        hash = hash_bytes(hash, s->b->graph.data, s->b->graph.size);
    }
    for (int i = 0; i < count; i++)
        onnx_metadata(savers[i].b, EXPORT_PAIR, text_format("%016" PRIx64, hash).s);
}

static bool write_files(saver *savers, int count, size_t size, pirun_error *err)
{
    saver *end = savers + count;
    for (saver *s = savers; s < end; s++)
        if (!onnx_ok(s->b, err) || !staging_open(&s->files, size, s->external, err))
            return false;
    for (saver *s = savers; s < end; s++)
        if ((s->external && !write_data(s)) || !write_model(s))
            return false;
    if (count > 1)
        mark_as_pair(savers, count);
    for (saver *s = savers; s < end; s++)
        if (!put_message(s, s->b->metadata) || !staging_flush(&s->files, err))
            return false;
    for (saver *s = savers; s < end; s++)
        if (!staging_commit(&s->files, err))
            return false;
    return true;
}

bool onnx_save(const onnx_file *files, int count, bool external_data, const logger *log, pirun_error *err)
{
    progress p = {log};
    saver savers[SAVE_MAX_FILES];
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        savers[i] = plan_file(files[i], external_data, &p, err);
        size += savers[i].size;
    }
    bool ok = write_files(savers, count, size, err);
    for (int i = 0; i < count; i++)
        staging_close(&savers[i].files);
    log_progress(log, "Exporting", 1);
    return ok;
}
