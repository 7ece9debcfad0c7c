/* Attention with an online softmax: scores live only a tile at a time, in registers and local memory.
 *
 * The query heads that share a K/V head are stacked as rows, so they share each load of it. A group takes TILE_ROWS of
 * a segment's queries and up to 4 * TILE_VECTORS columns of their results, and goes through the keys KEYS at a time.
 * Tilings differ only in DOWN, ROWS and VECTORS, which leave the order of every sum alone.
 */

#define KEYS (4 * ACROSS)
#define KEY_PITCH (DEPTH_VECTORS + 1) /* odd, so that neighbours' keys are in different banks */
#define VALUE_KEYS (VECTORS > 2 ? 16 : 32) /* whose values are staged at once */

/* Queries and keys take turns with values in the same memory. Rusticl 22 counts local memory twice, so the smallest
 * tiling must do with 16 KB. */
#define SCORE_STAGING (TILE_ROWS * DEPTH_VECTORS + KEYS * KEY_PITCH)
#define VALUE_STAGING (VALUE_KEYS * TILE_VECTORS)
#define STAGING (SCORE_STAGING > VALUE_STAGING ? SCORE_STAGING : VALUE_STAGING)

#if TILE_ROWS * DEPTH_VECTORS % GROUP || KEYS * DEPTH_VECTORS % GROUP || GROUP % TILE_VECTORS
#error "a step does not divide evenly among the threads"
#endif

/* The rows of K or V that a segment sees. */
typedef struct {
    operand past, own;
} sequence;

/* A group's share of the work. */
typedef struct {
    operand q, mask;
    sequence k, v;
    int head_size, stack, shared_head;
    int first_row, first_query, queries; /* queries count from the segment's first row */
    int keys, first_col;
} task;

FUNCTION operand rows_from(operand o, int first, int count)
{
    operand some = {row_at(o, first), o.stride, count, o.cols};
    return some;
}

FUNCTION sequence sequence_of(operand past, operand own, operand table, int segment)
{
    int first_past = segment_field(table, segment, SEGMENT_FIRST_PAST);
    int first_own = segment_field(table, segment, SEGMENT_FIRST_OWN);
    sequence s = {rows_from(past, first_past, segment_field(table, segment, SEGMENT_PAST_KEYS)),
                  rows_from(own, first_own, segment_field(table, segment, SEGMENT_OWN_KEYS))};
    return s;
}

FUNCTION task task_of(PARAMETERS)
{
    task t;
    t.q = INPUT(SLOT_Q);
    t.mask = INPUT(SLOT_MASK);
    t.head_size = a.attr.head_size;
    t.stack = a.out.cols / a.in[SLOT_K].cols;

    int slices = (t.head_size + 4 * TILE_VECTORS - 1) / (4 * TILE_VECTORS);
    t.shared_head = GROUP_Y / slices;
    t.first_col = GROUP_Y % slices * 4 * TILE_VECTORS;

    operand table = INPUT(SLOT_SEGMENTS);
    int tiles = (min(a.attr.most_queries, t.q.rows) * t.stack + TILE_ROWS - 1) / TILE_ROWS;
    int segment = GROUP_X / tiles;
    t.k = sequence_of(INPUT(SLOT_PAST_K), INPUT(SLOT_K), table, segment);
    t.v = sequence_of(INPUT(SLOT_PAST_V), INPUT(SLOT_V), table, segment);
    t.first_row = segment_field(table, segment, SEGMENT_FIRST_QUERY);
    t.first_query = GROUP_X % tiles * TILE_ROWS;
    t.queries = segment_field(table, segment, SEGMENT_QUERIES) * t.stack;

    /* A group past its segment's end stores nothing, but goes through one step to meet the barriers: see tiles.cl. */
    t.keys = t.first_query < t.queries ? t.k.past.rows + t.k.own.rows : 1;
    return t;
}

/* Where a query's head starts, in rows that are `stride` apart. Past the last query or key, these two repeat it. */
FUNCTION int query_offset(const task *t, int place, int stride)
{
    int query = min(t->first_query + place, t->queries - 1);
    return (t->first_row + query / t->stack) * stride + (t->shared_head * t->stack + query % t->stack) * t->head_size;
}

FUNCTION GLOBAL const float *key_head(const task *t, sequence s, int key)
{
    key = min(key, t->keys - 1);
    return (key < s.past.rows ? row_at(s.past, key) : row_at(s.own, key - s.past.rows)) +
           t->shared_head * t->head_size;
}

FUNCTION float add_dot(float4 q, float4 k, float sum)
{
    sum = MULTIPLY_ADD(q.x, k.x, sum);
    sum = MULTIPLY_ADD(q.y, k.y, sum);
    sum = MULTIPLY_ADD(q.z, k.z, sum);
    return MULTIPLY_ADD(q.w, k.w, sum);
}

/* A thread gets the products of its queries with four keys in a row. Those are staged ACROSS apart. */
FUNCTION void multiply_keys(const task *t, int first_key, LOCAL float4 *staging, float4 scores[ROWS])
{
    LOCAL float4 *queries = staging, *keys = staging + TILE_ROWS * DEPTH_VECTORS;
    UNROLLED (r, ROWS)
        scores[r] = 0.0f;
    int start = 0;
    do {
        int vector = THREAD % DEPTH_VECTORS, col = start + 4 * vector;
        UNROLLED (i, TILE_ROWS * DEPTH_VECTORS / GROUP) {
            int place = i * GROUP + THREAD, offset = query_offset(t, place / DEPTH_VECTORS, t->q.stride);
            queries[place] = load4(t->q.values + offset, col, t->head_size);
        }
        ROLLED for (int i = 0; i < KEYS * DEPTH_VECTORS / GROUP; i++) {
            int place = (i * GROUP + THREAD) / DEPTH_VECTORS, key = first_key + place % ACROSS * 4 + place / ACROSS;
            keys[place * KEY_PITCH + vector] = load4(key_head(t, t->k, key), col, t->head_size);
        }
        BARRIER();
        ROLLED for (int d = 0; d < vectors_in(DEPTH, t->head_size - start); d++) {
            LOCAL const float4 *my_keys = keys + (MY_X * KEY_PITCH + d);
            LOCAL const float4 *my_queries = queries + (MY_Y * DEPTH_VECTORS + d);
            float4 k[4];
            UNROLLED (i, 4)
                k[i] = my_keys[i * ACROSS * KEY_PITCH];
            UNROLLED (r, ROWS) {
                float4 q = my_queries[r * DOWN * DEPTH_VECTORS], s = scores[r];
                scores[r] = (float4)(add_dot(q, k[0], s.x), add_dot(q, k[1], s.y), add_dot(q, k[2], s.z),
                                     add_dot(q, k[3], s.w));
            }
        }
        BARRIER();
    } while ((start += DEPTH) < t->head_size);
}

FUNCTION float largest_of(float4 values)
{
    return fmax(fmax(values.x, values.y), fmax(values.z, values.w));
}

/* As `select` takes it: all ones if so. */
FUNCTION int is_hidden(const task *t, int key)
{
    return key >= t->keys || (key < t->mask.rows && *row_at(t->mask, key) == 0.0f) ? -1 : 0;
}

FUNCTION void add_values(const task *t, int first_key, LOCAL const float4 *weights, LOCAL float4 *staging,
                         float4 sums[ROWS][VECTORS])
{
    int start = 0;
    do {
        int vectors = vectors_in(VALUE_KEYS, t->keys - first_key - start);
        int col = t->first_col + THREAD % TILE_VECTORS * 4;
        ROLLED for (int place = THREAD; place < 4 * vectors * TILE_VECTORS; place += GROUP)
            staging[place] = load4(key_head(t, t->v, first_key + start + place / TILE_VECTORS), col, t->head_size);
        BARRIER();
        ROLLED for (int k = 0; k < vectors; k++)
            add_terms(sums, weights + start / 4 + k, ACROSS, staging + 4 * k * TILE_VECTORS);
        BARRIER();
    } while ((start += VALUE_KEYS) < min(KEYS, t->keys - first_key));
}

TILED_KERNEL pirun_attention(PARAMETERS)
{
    SHARED float4 staging[STAGING], weights[TILE_ROWS * ACROSS];
    SHARED float shares[TILE_ROWS * ACROSS]; /* what each thread knows of its queries, for the others in its row */
    task t = task_of(work, constants, a);

    float4 sums[ROWS][VECTORS], scores[ROWS];
    float largest[ROWS], total[ROWS], scale = 1.0f / sqrt((float)t.head_size);
    UNROLLED (r, ROWS) {
        largest[r] = -FLT_MAX; /* finite, so that a tile of hidden keys gives zeros and not NaN */
        total[r] = 0.0f;
    }
    clear_sums(sums);
    int first_key = 0;
    do {
        multiply_keys(&t, first_key, staging, scores);
        int key = first_key + 4 * MY_X;
        int4 hidden =
            (int4)(is_hidden(&t, key), is_hidden(&t, key + 1), is_hidden(&t, key + 2), is_hidden(&t, key + 3));
        /* If it is causal, the first stacked query that sees each key. */
        int4 first_to_see = (key + (int4)(0, 1, 2, 3) - t.k.past.rows) * (a.attr.causal ? t.stack : 0);
        UNROLLED (r, ROWS) {
            int4 later = first_to_see > t.first_query + r * DOWN + MY_Y;
            float4 s = scores[r] = select(scores[r] * scale, (float4)-INFINITY, hidden | later);
            shares[r * GROUP + THREAD] = largest_of(s);
        }
        BARRIER();
        UNROLLED (r, ROWS) {
            float before = largest[r];
            ROLLED for (int i = 0; i < vectors_in(ACROSS, t.keys - first_key); i++)
                largest[r] = fmax(largest[r], largest_of(vload4(i, shares + r * GROUP + MY_Y * ACROSS)));
            float shrink = exp(before - largest[r]);
            float4 w = weights[r * GROUP + THREAD] = exp(scores[r] - largest[r]);
            total[r] = MULTIPLY_ADD(total[r], shrink, (w.x + w.y) + (w.z + w.w));
            UNROLLED (v, VECTORS)
                sums[r][v] *= shrink;
        }
        add_values(&t, first_key, weights, staging, sums);
    } while ((first_key += KEYS) < t.keys);

    UNROLLED (r, ROWS)
        shares[r * GROUP + THREAD] = total[r];
    BARRIER();
    UNROLLED (r, ROWS) {
        float all = 0.0f;
        ROLLED for (int i = 0; i < vectors_in(KEYS, t.keys); i++)
            all += shares[r * GROUP + MY_Y * ACROSS + i];
        int place = r * DOWN + MY_Y, cols = t.first_query + place < t.queries ? t.head_size : 0;
        GLOBAL float *head = OUTPUT_ROW(0) + query_offset(&t, place, a.out.stride);
        UNROLLED (v, VECTORS)
            store4(head, t.first_col + (v * ACROSS + MY_X) * 4, cols, sums[r][v] / all);
    }
}
