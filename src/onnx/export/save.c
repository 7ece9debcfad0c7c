#include "onnx/export/save.h"

#include "base/platform.h"
#include "onnx/export/staging.h"

#define LARGEST_MODEL ((size_t)2000000000) /* a little under protobuf's limit */
#define PIECE_BYTES (8 * MIB)

enum { STRIP = 64, TILE = 16 }; /* a transposition takes STRIP columns at a time, in tiles of TILE rows */

typedef struct {
    onnx_builder *b;
    const logger *log;
    pirun_error *err;
    staging files;
    bool external;
    size_t weight_bytes, written; /* the total, and the progress through it */
    uint64_t hash;                /* of the weights so far */
} saver;

static size_t size_of(const onnx_weight *w)
{
    return onnx_bytes(ONNX_FLOAT, w->shape);
}

/* ---- Values ---- */

/* By words, as hash_bytes would take longer than the disk. */
static uint64_t hash_floats(uint64_t hash, const float *values, size_t count)
{
    for (size_t i = 0; i + 2 <= count; i += 2) {
        uint64_t word;
        memcpy(&word, values + i, sizeof word);
        hash = ((hash << 27 | hash >> 37) ^ word) * 0x9E3779B97F4A7C15ULL;
    }
    return hash_bytes(hash, values + count / 2 * 2, count % 2 * sizeof *values);
}

static bool put_floats(saver *s, const float *values, size_t count)
{
    s->hash = hash_floats(s->hash, values, count);
    s->written += count * sizeof *values;
    log_progress(s->log, "Exporting", 0.99 * (double)s->written / (double)s->weight_bytes);
    return staging_write(&s->files, s->external ? &s->files.data : &s->files.model, values, count * sizeof *values,
                         s->err);
}

static void transpose_strip(const matrix_reader *reader, int first_col, int cols, float *strip)
{
    const matrix *m = reader->matrix;
    for (int first_row = 0; first_row < m->rows; first_row += TILE) {
        float tile[TILE][STRIP], stored[STRIP];
        int rows = MIN(TILE, m->rows - first_row);
        for (int row = 0; row < rows; row++) {
            matrix_read(reader, first_row + row, first_col, cols, stored);
            dtype_widen(m->type, stored, (size_t)cols, tile[row]);
        }
        for (int col = 0; col < cols; col++)
            for (int row = 0; row < rows; row++)
                strip[(size_t)col * (size_t)m->rows + (size_t)(first_row + row)] = tile[row][col];
    }
}

static bool put_transposed(saver *s, const matrix *m)
{
    size_t size = STRIP * (size_t)m->rows * sizeof(float);
    float *strip = pages_alloc(size, s->err);
    matrix_reader reader = {0};
    bool ok = strip && matrix_open(m, &reader, s->err);
    for (int col = 0; ok && col < m->cols; col += STRIP) {
        int cols = MIN(STRIP, m->cols - col);
        transpose_strip(&reader, col, cols, strip);
        ok = put_floats(s, strip, (size_t)cols * (size_t)m->rows);
    }
    matrix_close(&reader);
    pages_free(strip, size);
    return ok;
}

static bool put_whole(saver *s, const tensor *t)
{
    size_t count = tensor_count(t), most = MIN(count, PIECE_BYTES / sizeof(float));
    float *piece = pages_alloc(most * sizeof *piece, s->err);
    tensor_data data = {0};
    bool ok = piece && tensor_open(t, &data, s->err);
    for (size_t at = 0; ok && at < count; at += most) {
        dtype_widen(t->type, (const char *)data.values + at * dtype_size(t->type), MIN(most, count - at), piece);
        ok = put_floats(s, piece, MIN(most, count - at));
    }
    tensor_close(&data);
    pages_free(piece, most * sizeof *piece);
    return ok;
}

/* The token table alone is gigabytes, so one that lies in a file is opened a few rows at a time. */
static bool put_plain(saver *s, const tensor *t)
{
    if (t->memory || t->compute)
        return put_whole(s, t);
    size_t row_bytes = (size_t)tensor_cols(t) * dtype_size(t->type);
    tensor part = *t;
    for (int row = 0; row < tensor_rows(t); row += part.shape[0]) {
        part.shape[0] = MIN((int)CEIL_DIV(PIECE_BYTES, row_bytes), tensor_rows(t) - row);
        part.offset = t->offset + (size_t)row * row_bytes;
        if (!put_whole(s, &part))
            return false;
    }
    return true;
}

static bool put_weight(saver *s, const onnx_weight *w)
{
    return w->transposed ? put_transposed(s, w->transposed) : put_plain(s, w->plain);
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
        wire_message stored = onnx_tensor_head(s->b, w->name, ONNX_FLOAT, w->shape);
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
    wire_message stored = onnx_tensor_head(b, w->name, ONNX_FLOAT, w->shape), field = onnx_message(b);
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
    return ok && put_message(s, b->metadata);
}

bool onnx_save(onnx_builder *b, const char *path, bool external_data, const logger *log, pirun_error *err)
{
    saver s = {b, log, err, .files = {.path = path}, .hash = HASH_START};
    for (int i = 0; i < b->weight_count; i++)
        s.weight_bytes += size_of(&b->weights[i]);
    size_t size = s.weight_bytes + b->graph.size + b->metadata.size;
    s.external = b->weight_count > 0 && (external_data || size > LARGEST_MODEL);
    bool ok = onnx_ok(b, err) && staging_open(&s.files, size, s.external, err) && (!s.external || write_data(&s)) &&
              write_model(&s) && staging_commit(&s.files, err);
    staging_close(&s.files);
    log_progress(log, "Exporting", 1);
    return ok;
}
