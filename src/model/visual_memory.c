#include "model/visual_memory.h"

#include <math.h>

/* One request's rows. */
typedef struct {
    int first, cameras, frames, patches; /* frames for each camera, and patches for each frame */
} video;

static video video_of(const layout_turn *t)
{
    int patches = t->model->shape.patches, cameras = t->own[MODEL_CAMERAS];
    return (video){t->earlier[MODEL_FRAMES] * patches, cameras, t->own[MODEL_FRAMES] / cameras, patches};
}

static int first_row_of(video v, int camera)
{
    return v.first + camera * v.frames * v.patches;
}

static void write_ages(const layout_turn *t, float *into)
{
    video v = video_of(t);
    for (int camera = 0; camera < v.cameras; camera++)
        for (int age = v.frames - 1; age >= 0; age--)
            for (int patch = 0; patch < v.patches; patch++)
                *into++ = (float)age;
}

/* Swaps the two inner axes of each camera's rows, which are `outer` runs of `inner`. */
static void write_transposed(video v, int outer, int inner, float *into)
{
    for (int camera = 0; camera < v.cameras; camera++)
        for (int i = 0; i < inner; i++)
            for (int j = 0; j < outer; j++)
                *into++ = (float)(first_row_of(v, camera) + j * inner + i);
}

static void write_by_patch(const layout_turn *t, float *into)
{
    video v = video_of(t);
    write_transposed(v, v.frames, v.patches, into);
}

static void write_by_frame(const layout_turn *t, float *into)
{
    video v = video_of(t);
    write_transposed(v, v.patches, v.frames, into);
}

static void write_current(const layout_turn *t, float *into)
{
    video v = video_of(t);
    for (int camera = 0; camera < v.cameras; camera++)
        into = count_from(into, first_row_of(v, camera + 1) - v.patches, v.patches);
}

/* Sines and cosines of minus the age, less those of 0. */
static node *age_table(builder *b)
{
    int ages = b->model->recipe->memory.frames, width = b->model->shape.towers[TOWER_VISION].width;
    float *table = graph_alloc(b->g, (size_t)ages * (size_t)width, sizeof *table);
    for (int age = 0; table && age < ages; age++) {
        float *code = table + (size_t)age * (size_t)width;
        for (int i = 0; i < width; i++) {
            double angle = age * pow(10000, -(double)(i - i % 2) / width);
            code[i] = (float)(i % 2 == 0 ? -sin(angle) : cos(angle) - 1);
        }
    }
    return graph_constant(b->g, "age_codes", ages, width, table);
}

static node *declare_indices(builder *b, const char *name, extent rows, layout_fn *write)
{
    return declare_layout(b, (model_input){.name = name, .rows = rows, .cols = 1, .write = write});
}

visual_memory visual_memory_declare(builder *b)
{
    const model *m = b->model;
    int every = m->recipe->memory.attention_every, layers = m->shape.towers[TOWER_VISION].layers;
    if (every > layers)
        builder_fail(b, PIRUN_BAD_FILE,
                     "the memory attends across time in every %d layers, but the vision tower has only %d", every,
                     layers);
    extent rows = per_frame(m, m->shape.patches), current_rows = per_camera(m->shape.patches);
    visual_memory memory;
    memory.age_codes = graph_gather(b->g, age_table(b), declare_indices(b, "ages", rows, write_ages));
    memory.by_patch = declare_indices(b, "by_patch", rows, write_by_patch);
    memory.by_frame = declare_indices(b, "by_frame", rows, write_by_frame);
    memory.current = declare_indices(b, "current_rows", current_rows, write_current);
    memory.patches =
        declare_segments(b, "patch_segments", current_rows, (attention_rows){.queries = rows, .own_keys = rows});
    return memory;
}

node *visual_memory_attend(graph *g, const visual_memory *memory, attention_inputs heads)
{
    heads.q = graph_gather(g, heads.q, memory->by_patch);
    heads.k = graph_gather(g, heads.k, memory->by_patch);
    heads.v = graph_gather(g, heads.v, memory->by_patch);
    heads.segments = memory->patches;
    heads.causal = true;
    return graph_gather(g, graph_attention(g, heads), memory->by_frame);
}
