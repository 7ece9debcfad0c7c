#include "verify/layers.h"

#include "formats/json.h"

enum { SAMPLE_ROWS = 16, MAX_LAYERS = 2048 };

static const float *sampled_row(const float *values, int rows, size_t stride, int index)
{
    return values + (size_t)((int64_t)index * rows / MIN(rows, SAMPLE_ROWS)) * stride;
}

static void record(layer_drift *d, const char *name, const float *values, int rows, int cols, size_t stride)
{
    pirun_error err;
    layer_sample sample = {arena_format(d->memory, &err, "%s", name), .rows = rows, .cols = cols};
    sample.values = arena_alloc(d->memory, (size_t)MIN(rows, SAMPLE_ROWS) * (size_t)cols, sizeof(float), &err);
    d->samples = arena_grow(d->memory, d->samples, (size_t)d->count, sizeof sample, &err);
    d->failed = !sample.name || !sample.values || !d->samples;
    for (int i = 0; !d->failed && i < MIN(rows, SAMPLE_ROWS); i++)
        memcpy(sample.values + (size_t)i * (size_t)cols, sampled_row(values, rows, stride, i),
               (size_t)cols * sizeof(float));
    if (!d->failed)
        d->samples[d->count++] = sample;
}

/* Each channel is measured against its own size, or a few huge ones would hide all the others. */
static double relative_squared_error(const layer_sample *s, const float *values, size_t stride)
{
    double sum = 0;
    for (int col = 0; col < s->cols; col++) {
        double error = 0, size = 0;
        for (int i = 0; i < MIN(s->rows, SAMPLE_ROWS); i++) {
            double a = s->values[(size_t)i * (size_t)s->cols + (size_t)col],
                   b = sampled_row(values, s->rows, stride, i)[col];
            error += (a - b) * (a - b);
            size += (a * a + b * b) / 2;
        }
        sum += size > 0 ? error / size : 0;
    }
    return sum / s->cols;
}

static bool is_of_residual_stream(const char *name)
{
    return text_ends_with(name, ".input") || text_ends_with(name, ".attention") || text_ends_with(name, ".mlp");
}

void layer_drift_watch(void *drift, const char *name, const float *values, int rows, int cols, size_t stride)
{
    layer_drift *d = drift;
    if (d->failed || !is_of_residual_stream(name))
        return;
    if (!d->comparing) {
        record(d, name, values, rows, cols, stride);
        return;
    }
    layer_sample *s = d->compared < d->count ? &d->samples[d->compared++] : NULL;
    d->failed = !s || !text_equal(s->name, name) || s->rows != rows || s->cols != cols;
    if (!d->failed)
        s->squared_error = relative_squared_error(s, values, stride);
}

typedef struct {
    const char *name;
    double growth;
} layer_growth;

/* The most in any flow step. What a tower's input already has is not that tower's doing. */
static int find_growth(const layer_drift *d, layer_growth *layers)
{
    int count = 0;
    for (int i = 1; i < d->compared; i++) {
        const layer_sample *s = &d->samples[i];
        int at = 0;
        while (at < count && !text_equal(layers[at].name, s->name))
            at++;
        if (text_ends_with(s->name, ".input") || at == MAX_LAYERS)
            continue;
        if (at == count)
            layers[count++] = (layer_growth){s->name, 0};
        layers[at].growth = MAX(layers[at].growth, s->squared_error - s[-1].squared_error);
    }
    return count;
}

void layer_drift_report(const layer_drift *drift, int limit, cJSON *list)
{
    layer_growth layers[MAX_LAYERS];
    int count = drift->failed ? 0 : find_growth(drift, layers);
    double total = 0;
    for (int i = 0; i < count; i++)
        total += layers[i].growth;
    for (int rank = 0; rank < MIN(limit, count); rank++) {
        layer_growth *worst = layers;
        for (int i = 1; i < count; i++)
            worst = layers[i].growth > worst->growth ? &layers[i] : worst;
        if (!(worst->growth > 0))
            return;
        cJSON *line = json_add_object_to_array(list);
        cJSON_AddStringToObject(line, "name", worst->name);
        cJSON_AddNumberToObject(line, "share", worst->growth / total);
        worst->growth = 0;
    }
}
