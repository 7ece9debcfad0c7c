/* Shares attention among threads. The query heads that read one K/V head are stacked, so each key is loaded once for a
 * whole tile of them. */
#include "device/cpu/kernels.h"

typedef struct {
    const cpu_call *call;
    int kv_heads;
    int group; /* query heads for each K/V head */
    int lanes; /* queries in a tile */
    int tiles; /* of queries, for each K/V head of the longest segment */
} attention_work;

static size_t worker_bytes(const node_attributes *attr)
{
    size_t rows = KEY_BLOCK + 2 * (size_t)attr->head_size + 3 * (size_t)TILE_MAX_COLS;
    return rows * TILE_MAX_COLS * sizeof(float);
}

size_t attention_scratch(const launch *l, int threads)
{
    return (size_t)threads * worker_bytes(&l->node->attr);
}

static key_run keys_from(const operand *k, const operand *v, int first_row, int count, size_t col)
{
    return count == 0 ? (key_run){0}
                      : (key_run){row_at(k, first_row) + col, row_at(v, first_row) + col, k->stride, v->stride, count};
}

static void attend_tile(const void *shared, int task, int worker)
{
    const attention_work *work = shared;
    const cpu_call *call = work->call;
    const node_attributes *attr = &call->node->attr;
    const operand *in = call->in;
    int first = task % work->tiles * work->lanes; /* among the segment's stacked queries */
    int kv_head = task / work->tiles % work->kv_heads;
    segment s = segment_read(row_at(&in[ATTENTION_SEGMENTS], task / work->tiles / work->kv_heads));
    if (first >= s.queries * work->group)
        return;

    size_t kv_col = (size_t)kv_head * (size_t)attr->head_size;
    attention_job job = {
        .query_count = MIN(work->lanes, s.queries * work->group - first),
        .head_size = attr->head_size,
        .runs = {keys_from(&in[ATTENTION_PAST_K], &in[ATTENTION_PAST_V], s.first_past, s.past_keys, kv_col),
                 keys_from(&in[ATTENTION_K], &in[ATTENTION_V], s.first_own, s.own_keys, kv_col)},
        .mask = in[ATTENTION_MASK],
        .causal = attr->causal,
        .scratch = (float *)(call->scratch + (size_t)worker * worker_bytes(attr)),
    };
    for (int i = 0; i < job.query_count; i++) {
        int place = (first + i) / work->group;
        int head = kv_head * work->group + (first + i) % work->group;
        size_t col = (size_t)head * (size_t)attr->head_size;
        job.places[i] = place;
        job.queries[i] = row_at(&in[ATTENTION_Q], s.first_query + place) + col;
        job.outs[i] = row_at(&call->out, s.first_query + place) + col;
    }
    call->kernels->attend(&job);
}

void attention_run(const cpu_call *call)
{
    const operand *segments = &call->in[ATTENTION_SEGMENTS];
    int kv_cols = call->in[ATTENTION_K].cols;
    attention_work work = {call, .kv_heads = kv_cols / call->node->attr.head_size, .group = call->out.cols / kv_cols};
    int longest = 0;
    for (int i = 0; i < segments->rows; i++)
        longest = MAX(longest, segment_read(row_at(segments, i)).queries);

    int stacks = segments->rows * work.kv_heads, queries = longest * work.group;
    work.lanes = call->kernels->tile_cols;
    if (stacks * CEIL_DIV(queries, work.lanes) < pool_size(call->threads))
        work.lanes /= 2; /* a half tile is a little less efficient, but a core would be idle */
    work.tiles = CEIL_DIV(queries, work.lanes);
    pool_run(call->threads, attend_tile, &work, stacks * work.tiles);
}
