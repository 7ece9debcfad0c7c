/* Decides where attention keeps its packed keys. Those that several launches read stay for the whole call, and the rest
 * take turns in one place. */
#include "device/cpu/packed_keys.h"

static const struct {
    int k, v;
} RUNS[KEY_RUNS] = {{ATTENTION_PAST_K, ATTENTION_PAST_V}, {ATTENTION_K, ATTENTION_V}};

static bool packs_run(const launch *l, const device *d, int run)
{
    return l->device == d && l->node->op == OP_ATTENTION && l->node->attr.precision == PRECISION_INT16 &&
           l->node->in[RUNS[run].k];
}

static bool share_run(const node *a, const node *b, int run)
{
    return a->in[RUNS[run].k] == b->in[RUNS[run].k] && a->in[RUNS[run].v] == b->in[RUNS[run].v] &&
           a->in[ATTENTION_SEGMENTS] == b->in[ATTENTION_SEGMENTS] && a->attr.head_size == b->attr.head_size;
}

/* The nearest launch in that direction that reads the same run, or -1. */
static int find_sharer(const plan *layout, int index, int run, int direction)
{
    const launch *l = &layout->launches[index];
    if (l->node->in[RUNS[run].k]->uses < 2)
        return -1;
    for (int i = index + direction; i >= 0 && i < layout->launch_count; i += direction)
        if (packs_run(&layout->launches[i], l->device, run) && share_run(l->node, layout->launches[i].node, run))
            return i;
    return -1;
}

static size_t head_words(const launch *l, int run, const int *limits)
{
    const node_attributes *attr = &l->node->attr;
    return packed_head_words(attr->head_size, MIN(attr->most_keys, extent_value(l->in[RUNS[run].k].rows, limits)));
}

static size_t run_words(const launch *l, int run, const int *limits)
{
    size_t heads = (size_t)(l->in[ATTENTION_K].cols / l->node->attr.head_size);
    return (size_t)extent_value(l->in[ATTENTION_SEGMENTS].rows, limits) * heads * head_words(l, run, limits);
}

size_t plan_key_stores(const plan *layout, const device *d, key_store *stores)
{
    const int *limits = layout->graph->limits;
    size_t in_turn[KEY_RUNS] = {0};
    for (const launch *l = layout->launches; l < layout->launches + layout->launch_count; l++)
        for (int run = 0; run < KEY_RUNS; run++)
            in_turn[run] = MAX(in_turn[run], packs_run(l, d, run) ? run_words(l, run, limits) : 0);

    size_t end = in_turn[0] + in_turn[1];
    for (int i = 0; i < layout->launch_count * KEY_RUNS; i++) {
        int index = i / KEY_RUNS, run = i % KEY_RUNS;
        const launch *l = &layout->launches[index];
        if (!packs_run(l, d, run))
            continue;
        key_store store = {run == 0 ? 0 : in_turn[0], head_words(l, run, limits)};
        int earlier = find_sharer(layout, index, run, -1);
        if (earlier >= 0 && stores) {
            store = stores[earlier * KEY_RUNS + run];
            store.filled = true;
        } else if (earlier < 0 && find_sharer(layout, index, run, 1) >= 0) {
            store.offset = end;
            end += run_words(l, run, limits);
        }
        if (stores)
            stores[i] = store;
    }
    return end;
}
