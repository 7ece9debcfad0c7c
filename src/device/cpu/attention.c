/* Shares attention among threads. The query heads that read one K/V head are stacked, so each key is loaded once for a
 * whole tile of them. */
#include "device/cpu/packed_keys.h"

typedef struct {
    const cpu_call *call;
    const word_tile *tile; /* NULL in float32 */
    int kv_heads;
    int group; /* query heads for each K/V head */
    int lanes; /* queries in a tile */
    int tiles; /* of queries, for each K/V head of the longest segment */
} attention_work;

/* Rows for the queries, the results, and a block's scores or products; in 16 bits also for two rounded operands. */
static size_t worker_bytes(const node_attributes *attr)
{
    _Static_assert((int)KEY_BLOCK <= PACKED_BLOCK, "this is the room for either");
    size_t rows = 4 * padded_head(attr->head_size) + 2 * (size_t)PACKED_BLOCK;
    return rows * TILE_MAX_COLS * sizeof(float);
}

size_t attention_scratch(const launch *l, int threads)
{
    return (size_t)threads * worker_bytes(&l->node->attr);
}

/* A stack is one K/V head of one segment, with the queries that read it. */
static segment segment_of(const attention_work *work, int stack)
{
    return segment_read(row_at(&work->call->in[ATTENTION_SEGMENTS], stack / work->kv_heads));
}

static key_run run_of(const attention_work *work, int stack, int run)
{
    const cpu_call *call = work->call;
    segment s = segment_of(work, stack);
    range keys = run == 0 ? (range){s.first_past, s.past_keys} : (range){s.first_own, s.own_keys};
    if (keys.count == 0)
        return (key_run){0};
    const operand *k = &call->in[run == 0 ? ATTENTION_PAST_K : ATTENTION_K];
    const operand *v = &call->in[run == 0 ? ATTENTION_PAST_V : ATTENTION_V];
    size_t col = (size_t)(stack % work->kv_heads) * (size_t)call->node->attr.head_size;
    key_run found = {row_at(k, keys.first) + col, row_at(v, keys.first) + col, k->stride, v->stride, keys.count};
    if (work->tile)
        found.packed = call->packed_keys + call->stores[run].offset + (size_t)stack * call->stores[run].head_words;
    return found;
}

/* The keys or the values of one run of one stack. */
static void pack_run(const void *shared, int task, int worker)
{
    (void)worker;
    const attention_work *work = shared;
    const cpu_call *call = work->call;
    int run = task / 2 % KEY_RUNS;
    key_run keys = run_of(work, task / 2 / KEY_RUNS, run);
    if (keys.count > 0 && !call->stores[run].filled)
        (task % 2 ? call->kernels->pack_values : call->kernels->pack_keys)(&keys, call->node->attr.head_size,
                                                                           work->tile);
}

static void attend_tile(const void *shared, int task, int worker)
{
    const attention_work *work = shared;
    const cpu_call *call = work->call;
    const node_attributes *attr = &call->node->attr;
    const operand *in = call->in;
    int first = task % work->tiles * work->lanes; /* among the segment's stacked queries */
    int stack = task / work->tiles, kv_head = stack % work->kv_heads;
    segment s = segment_of(work, stack);
    if (first >= s.queries * work->group)
        return;

    attention_job job = {
        .query_count = MIN(work->lanes, s.queries * work->group - first),
        .head_size = attr->head_size,
        .runs = {run_of(work, stack, 0), run_of(work, stack, 1)},
        .tile = work->tile,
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
    (work->tile ? call->kernels->attend_in_int16 : call->kernels->attend)(&job);
}

void attention_run(const cpu_call *call, const product_kernel *int16)
{
    const operand *segments = &call->in[ATTENTION_SEGMENTS];
    int kv_cols = call->in[ATTENTION_K].cols;
    attention_work work = {call, int16 ? usual_tile(int16) : NULL, .kv_heads = kv_cols / call->node->attr.head_size,
                           .group = call->out.cols / kv_cols};
    int longest = 0;
    for (int i = 0; i < segments->rows; i++)
        longest = MAX(longest, segment_read(row_at(segments, i)).queries);

    int stacks = segments->rows * work.kv_heads, queries = longest * work.group;
    work.lanes = call->kernels->tile_cols;
    if (!int16 && stacks * CEIL_DIV(queries, work.lanes) < pool_size(call->threads))
        work.lanes /= 2; /* a half tile is a little less efficient, but a core would be idle */
    work.tiles = CEIL_DIV(queries, work.lanes);
    if (int16)
        pool_run(call->threads, pack_run, &work, stacks * KEY_RUNS * 2);
    pool_run(call->threads, attend_tile, &work, stacks * work.tiles);
}
