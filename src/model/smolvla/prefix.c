/* The prefix's rows: the cameras, any empty slots, the text, and last the state. */
#include "model/siglip.h"
#include "model/smolvla/smolvla.h"

#include <math.h>

/* The values that are joined. */
enum { PART_IMAGES, PART_TEXT, PART_STATE, PART_MARKERS, PART_COUNT };

static int image_rows(const model *m)
{
    return m->shape.patches / smolvla_merged_patches(&m->shape, m->recipe);
}

/* The pixel shuffle: for each square block of patches, those patches. Both go in row-major order. */
static void write_blocks(const layout_turn *t, float *into)
{
    const model *m = t->model;
    int side = recipe_patch_grid(&m->recipe->images, m->shape.patch);
    int block = (int)lround(sqrt(t->input->cols));
    int first = turn_first_row(t, per_camera(m->shape.patches));
    for (int camera = 0; camera < t->own[MODEL_CAMERAS]; camera++, first += m->shape.patches)
        for (int top = 0; top < side; top += block)
            for (int left = 0; left < side; left += block)
                for (int y = top; y < top + block; y++)
                    into = count_from(into, first + y * side + left, block);
}

static node *embed_images(builder *b, float scale)
{
    const model *m = b->model;
    graph *g = b->g;
    node *patches = siglip(b, VISION, declare_input(b, INPUT_PATCHES));
    model_input blocks = {.name = "blocks",
                          .rows = per_camera(image_rows(m)),
                          .cols = smolvla_merged_patches(&m->shape, m->recipe),
                          .write = write_blocks};
    node *merged = graph_gather(g, patches, declare_layout(b, blocks));

    int width = m->shape.towers[TOWER_LANGUAGE].width;
    dense connector = {.weights = take_matrix(b, CONNECTOR, "proj", width, merged->cols)};
    node *rows = graph_mul(g, apply(b, sensitive(b, connector), merged), graph_filled(g, width, scale));
    return graph_tap(g, rows, "vision.output");
}

/* An empty slot keeps its markers, and has no rows between them. */
static void write_marked_order(const layout_turn *t, float *into)
{
    int cameras = t->own[MODEL_CAMERAS], rows = image_rows(t->model);
    int markers = turn_joined_row(t, PART_MARKERS), images = turn_joined_row(t, PART_IMAGES);
    for (int slot = 0; slot < cameras + t->own[MODEL_EXTRAS]; slot++) {
        into = count_from(into, markers, MARKERS_BEFORE);
        into = count_from(into, images + slot * rows, slot < cameras ? rows : 0);
        into = count_from(into, markers + MARKERS_BEFORE, MARKERS_AFTER);
    }
    into = count_from(into, turn_joined_row(t, PART_TEXT), t->own[MODEL_TOKENS]);
    count_from(into, turn_joined_row(t, PART_STATE), 1);
}

/* Unlike the text's rows, they are not scaled. */
static node *embed_markers(builder *b)
{
    static const int32_t unknown[MARKERS]; /* an inspection may lack the tokenizer */
    token_list markers = b->model->tokens.image_markers;
    if (!markers.ids)
        markers = (token_list){unknown, MARKERS};
    if (markers.count != MARKERS)
        builder_fail(b, PIRUN_BAD_FILE,
                     "the tokenizer lacks the special tokens that stand around an image; give the backbone's with "
                     "`tokenizer`");
    return embed_fixed_tokens(b, LANGUAGE, markers, 1);
}

node *smolvla_embed_prefix(builder *b)
{
    const model *m = b->model;
    int width = m->shape.towers[TOWER_LANGUAGE].width;
    float scale = sqrtf((float)width);
    node *parts[PART_COUNT];

    b->g->stage = m->shape.towers[TOWER_VISION].stage;
    parts[PART_IMAGES] = embed_images(b, scale);

    b->g->stage = m->shape.towers[TOWER_LANGUAGE].stage;
    parts[PART_TEXT] = embed_tokens(b, LANGUAGE, declare_input(b, INPUT_TOKENS), scale);
    node *state = declare_input(b, INPUT_STATE);
    parts[PART_STATE] = apply(b, take_outer(b, "state_proj", width, state->cols), state);
    if (!m->recipe->network.image_markers)
        return join_rows(b, declare_joiner(b, "prefix_order", parts, PART_MARKERS), parts);

    parts[PART_MARKERS] = embed_markers(b);
    extent rows = {.per = {[MODEL_CAMERAS] = m->shape.camera_rows,
                           [MODEL_EXTRAS] = m->shape.empty_slot_rows,
                           [MODEL_TOKENS] = 1,
                           [MODEL_REQUESTS] = 1}};
    model_input order = {.name = "prefix_order", .rows = rows, .write = write_marked_order};
    return join_rows(b, declare_ordered_joiner(b, order, parts, PART_COUNT), parts);
}
