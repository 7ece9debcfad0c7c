/* Attention with a running softmax, in bfloat16 on the tensor cores or exactly in float32.
 *
 * The heads that share a K/V head are stacked as further queries. A block takes 32 of a segment's queries (GROUP_X)
 * for one K/V head (GROUP_Y) through one part of the segment's keys (GROUP_Z), 64 at a time:
 *
 *     1. each warp scores 8 of the keys;
 *     2. eight threads for each query turn its scores into weights;
 *     3. each warp adds up 32 columns of the values.
 *
 * So each number of K and V is needed by one warp only, and goes from global memory straight to its registers.
 */

#define HIDDEN __uint_as_float(0xFF800000u) /* minus infinity */
#define LANE_ROW (THREAD % WARP / 4)
#define LANE_QUARTER (THREAD % 4)
#define WARP_INDEX (THREAD / WARP)

/* A thread's share of the result: queries LANE_ROW + 8i, and eight columns from OWN_COLUMN. */
#define OWN_COLUMN (WARP_INDEX * 32 + LANE_QUARTER * 8)
typedef float results[4][8];

typedef float score_tile[ATTENTION_QUERIES][ATTENTION_KEYS + 8]; /* paddings spread a column over the banks */

/* From a head, with zeros past its end. With ALIGNED, every head starts and ends on a multiple of 16 bytes. */
template <bool ALIGNED> FUNCTION float4 load_four(const float *head, int col, int size)
{
    if (ALIGNED)
        return col < size ? __ldg((const float4 *)(head + col)) : make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    return make_float4(col < size ? head[col] : 0.0f, col + 1 < size ? head[col + 1] : 0.0f,
                       col + 2 < size ? head[col + 2] : 0.0f, col + 3 < size ? head[col + 3] : 0.0f);
}

/* One head of K or V. */
template <bool ALIGNED> struct head_rows {
    const float *past, *own;
    int past_stride, own_stride, past_rows, last, size;

    /* Keys past the end get no weight, but what lies there may be NaN, so the last one stands in for them. */
    __device__ const float *row(int key) const
    {
        key = min(key, last);
        return key < past_rows ? past + key * past_stride : own + (key - past_rows) * own_stride;
    }

    __device__ float4 four(const float *from, int col) const { return load_four<ALIGNED>(from, col, size); }
};

FUNCTION uint2 four_bfloats(float4 v)
{
    return make_uint2(bfloat_pair(v.x, v.y), bfloat_pair(v.z, v.w));
}

FUNCTION float element(float4 v, int i)
{
    return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

/* The two kinds of arithmetic. Each is the block's shared memory, with steps 1 and 3. */
struct on_tensor_cores {
    enum { LOADS_AT_ONCE = 8 }; /* of K, and of V; more would spill registers */

    uint2 queries[ATTENTION_QUERIES][ATTENTION_MAX_HEAD / 4 + 4];
    uint2 weights[ATTENTION_QUERIES][ATTENTION_KEYS / 4 + 4];
    score_tile scores;

    __device__ void set_query(int query, int col, float4 v) { queries[query][col / 4] = four_bfloats(v); }
    __device__ void set_weights(int query, int key, float4 v) { weights[query][key / 4] = four_bfloats(v); }

    template <class ROWS> __device__ void score(const ROWS &keys, int first)
    {
        const float *key = keys.row(first + WARP_INDEX * 8 + LANE_ROW);
        float sums[2][4] = {};
        _Pragma("unroll 1") for (int col = 0; col < keys.size; col += 16 * LOADS_AT_ONCE) {
            uint2 terms[LOADS_AT_ONCE];
            UNROLL for (int step = 0; step < LOADS_AT_ONCE; step++)
                terms[step] = four_bfloats(keys.four(key, col + step * 16 + LANE_QUARTER * 4));
            UNROLL for (int step = 0; step < LOADS_AT_ONCE; step++) {
                int at = col / 4 + step * 4 + LANE_QUARTER;
                UNROLL for (int half = 0; half < 2; half++)
                    if (col + step * 16 < keys.size)
                        multiply_tiles(sums[half], queries[half * 16 + LANE_ROW][at],
                                       queries[half * 16 + LANE_ROW + 8][at], terms[step]);
            }
        }
        UNROLL for (int i = 0; i < 8; i++)
            scores[i / 2 * 8 + LANE_ROW][WARP_INDEX * 8 + LANE_QUARTER * 2 + i % 2] = sums[i / 4][i % 4];
    }

    /* A lane loads four neighbouring columns, which go to four products. So column c of product n is 4c + n. */
    template <class ROWS> __device__ void add_values(const ROWS &values, int first, results &totals)
    {
        if (WARP_INDEX * 32 >= values.size)
            return;
        _Pragma("unroll 2") for (int step = 0; step < ATTENTION_KEYS / 16; step++) {
            int at = step * 4 + LANE_QUARTER;
            float4 v[4];
            UNROLL for (int i = 0; i < 4; i++)
                v[i] = values.four(values.row(first + at * 4 + i), WARP_INDEX * 32 + LANE_ROW * 4);
            UNROLL for (int n = 0; n < 4; n++) {
                uint2 column =
                    four_bfloats(make_float4(element(v[0], n), element(v[1], n), element(v[2], n), element(v[3], n)));
                UNROLL for (int i = 0; i < 4; i += 2) {
                    float sums[4] = {totals[i][n], totals[i][n + 4], totals[i + 1][n], totals[i + 1][n + 4]};
                    multiply_tiles(sums, weights[i * 8 + LANE_ROW][at], weights[i * 8 + LANE_ROW + 8][at], column);
                    UNROLL for (int j = 0; j < 4; j++)
                        totals[i + j / 2][n + j % 2 * 4] = sums[j];
                }
            }
        }
    }
};

struct in_float32 {
    float4 queries[ATTENTION_QUERIES][ATTENTION_MAX_HEAD / 4 + 1];
    score_tile scores; /* then the weights; there is no room for both */

    __device__ void set_query(int query, int col, float4 v) { queries[query][col / 4] = v; }

    __device__ void set_weights(int query, int key, float4 v)
    {
        UNROLL for (int i = 0; i < 4; i++)
            scores[query][key + i] = element(v, i);
    }

    template <class ROWS> __device__ void score(const ROWS &keys, int first)
    {
        const float *key = keys.row(first + WARP_INDEX * 8 + LANE_ROW);
        float sums[8] = {};
        _Pragma("unroll 4") for (int col = 0; col < keys.size; col += 4) {
            float4 k = keys.four(key, col);
            UNROLL for (int i = 0; i < 8; i++) {
                float4 q = queries[i * 4 + LANE_QUARTER][col / 4];
                sums[i] = fmaf(q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, sums[i]))));
            }
        }
        BARRIER(); /* the last weights may still be in use */
        UNROLL for (int i = 0; i < 8; i++)
            scores[i * 4 + LANE_QUARTER][WARP_INDEX * 8 + LANE_ROW] = sums[i];
    }

    template <class ROWS> __device__ void add_values(const ROWS &values, int first, results &totals)
    {
        if (OWN_COLUMN >= values.size)
            return;
        _Pragma("unroll 4") for (int key = 0; key < ATTENTION_KEYS; key++) {
            const float *row = values.row(first + key);
            float4 v[2] = {values.four(row, OWN_COLUMN), values.four(row, OWN_COLUMN + 4)};
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < 8; j++)
                    totals[i][j] = fmaf(scores[i * 8 + LANE_ROW][key], element(v[j / 4], j % 4), totals[i][j]);
        }
    }
};

/* Which queries a block has: those of a segment of `rows` rows, from `first` on. */
struct query_tile {
    int stacked, first_row, rows, first;

    __device__ bool has(int query) const { return first + query < rows * stacked; }
    __device__ int row(int query) const { return first_row + (first + query) / stacked; }
    __device__ int head(int query) const { return GROUP_Y * stacked + (first + query) % stacked; }
};

template <bool ALIGNED>
FUNCTION head_rows<ALIGNED> head_of(operand own, operand past, operand table, int segment, int size)
{
    int past_keys = segment_field(table, segment, SEGMENT_PAST_KEYS);
    return {row_at(past, segment_field(table, segment, SEGMENT_FIRST_PAST)) + GROUP_Y * size,
            row_at(own, segment_field(table, segment, SEGMENT_FIRST_OWN)) + GROUP_Y * size,
            past.stride,
            own.stride,
            past_keys,
            past_keys + segment_field(table, segment, SEGMENT_OWN_KEYS) - 1,
            size};
}

struct softmax {
    float largest, total;
};

/* In shared memory, which leaves the registers for two blocks at once. */
struct progress {
    softmax states[ATTENTION_QUERIES];
    float factors[ATTENTION_QUERIES]; /* that bring earlier results to the latest scale */
    operand mask;
    int end;                     /* of this part of the keys */
    int ends[ATTENTION_QUERIES]; /* of those that each query sees */
    float scale;
};

/* Step 2. */
template <class TILES> FUNCTION void weigh(TILES &tiles, progress &p, int first)
{
    int query = THREAD / 8, own = THREAD % 8 * 8;
    softmax s = p.states[query];
    float x[8], largest = s.largest, total = 0.0f;
    UNROLL for (int i = 0; i < 8; i++) {
        int key = first + own + i;
        bool hidden = key >= p.ends[query] || (key < p.mask.rows && *row_at(p.mask, key) == 0.0f);
        x[i] = hidden ? HIDDEN : tiles.scores[query][own + i] * p.scale;
        largest = fmaxf(largest, x[i]);
    }
    UNROLL for (int step = 1; step < 8; step *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, step));
    float base = largest == HIDDEN ? 0.0f : largest;
    UNROLL for (int i = 0; i < 8; i++)
        total += x[i] = expf(x[i] - base);
    UNROLL for (int step = 1; step < 8; step *= 2)
        total += __shfl_xor_sync(~0u, total, step);
    tiles.set_weights(query, own, make_float4(x[0], x[1], x[2], x[3]));
    tiles.set_weights(query, own + 4, make_float4(x[4], x[5], x[6], x[7]));
    float factor = expf(s.largest - base);
    __syncwarp(); /* all eight have read the old state */
    if (own == 0) {
        p.factors[query] = factor;
        p.states[query] = {largest, s.total * factor + total};
    }
}

FUNCTION int part_index(const gpu_arguments &a, attention_split split, int part, int row, int head)
{
    return (part * split.rows + row) * (a.out.cols / a.attr.head_size) + head;
}

FUNCTION softmax *part_states(const gpu_arguments &a, attention_split split, float *scratch)
{
    return (softmax *)(scratch + split.parts * split.rows * a.out.cols);
}

template <bool ALIGNED> FUNCTION void store_four(float *wide, bfloat *narrow, int col, int size, float4 v)
{
    if (ALIGNED && col < size && narrow)
        *(uint2 *)(narrow + col) = four_bfloats(v);
    else if (ALIGNED && col < size)
        *(float4 *)(wide + col) = v;
    UNROLL for (int i = 0; i < 4; i++) {
        if (!ALIGNED && col + i < size && narrow)
            narrow[col + i] = to_bfloat(element(v, i));
        else if (!ALIGNED && col + i < size)
            wide[col + i] = element(v, i);
    }
}

template <bool ALIGNED>
FUNCTION void store_totals(PARAMETERS, attention_split split, float *scratch, const query_tile &tile,
                           const progress &p, const results &totals)
{
    bool whole = split.parts == 1;
    UNROLL for (int i = 0; i < 4; i++) {
        int query = i * 8 + LANE_ROW;
        if (!tile.has(query))
            continue;
        int index = part_index(a, split, GROUP_Z, tile.row(query), tile.head(query)), size = a.attr.head_size;
        if (!whole && OWN_COLUMN == 0)
            part_states(a, split, scratch)[index] = p.states[query];
        float *wide = whole ? OUTPUT_ROW(tile.row(query)) + tile.head(query) * size : scratch + index * size;
        bool narrows = whole && a.attr.type == TYPE_BF16;
        bfloat *narrow = narrows ? narrow_row(work, a, tile.row(query)) + tile.head(query) * size : nullptr;
        float f = whole ? 1.0f / p.states[query].total : 1.0f;
        UNROLL for (int j = 0; j < 8; j += 4) {
            float4 v = make_float4(totals[i][j] * f, totals[i][j + 1] * f, totals[i][j + 2] * f, totals[i][j + 3] * f);
            store_four<ALIGNED>(wide, narrow, OWN_COLUMN + j, size, v);
        }
    }
}

template <class TILES, bool ALIGNED>
FUNCTION void attend(PARAMETERS, attention_split split, float *scratch)
{
    SHARED TILES tiles;
    SHARED progress p;
    SHARED head_rows<ALIGNED> keys, values;
    SHARED query_tile kept_tile;
    operand table = INPUT(SLOT_SEGMENTS);
    int segment = GROUP_X / split.tiles;
    if (segment >= table.rows)
        return;
    query_tile tile = {a.out.cols / a.in[SLOT_K].cols, segment_field(table, segment, SEGMENT_FIRST_QUERY),
                       segment_field(table, segment, SEGMENT_QUERIES), GROUP_X % split.tiles * ATTENTION_QUERIES};
    if (!tile.has(0))
        return;
    int size = a.attr.head_size, query = THREAD / 8, source = tile.has(query) ? query : 0;
    int past_keys = segment_field(table, segment, SEGMENT_PAST_KEYS);
    int end = min(past_keys + segment_field(table, segment, SEGMENT_OWN_KEYS), (GROUP_Z + 1) * split.keys_per_part);
    if (THREAD == 0) {
        kept_tile = tile;
        keys = head_of<ALIGNED>(INPUT(SLOT_K), INPUT(SLOT_PAST_K), table, segment, size);
        values = head_of<ALIGNED>(INPUT(SLOT_V), INPUT(SLOT_PAST_V), table, segment, size);
        p.mask = INPUT(SLOT_MASK);
        p.end = end;
        p.scale = 1.0f / sqrtf((float)size);
    }
    if (THREAD < ATTENTION_QUERIES) {
        p.states[THREAD] = {HIDDEN, 0.0f};
        p.ends[THREAD] = a.attr.causal ? min(end, past_keys + tile.row(THREAD) - tile.first_row + 1) : end;
    }
    const float *q = row_at(INPUT(SLOT_Q), tile.row(source)) + tile.head(source) * size;
    UNROLL for (int i = 0; i < ATTENTION_MAX_HEAD / 32; i++)
        if (i * 32 < size)
            tiles.set_query(query, i * 32 + THREAD % 8 * 4, load_four<ALIGNED>(q, i * 32 + THREAD % 8 * 4, size));
    BARRIER();

    results totals = {};
    for (int first = GROUP_Z * split.keys_per_part; first < p.end; first += ATTENTION_KEYS) {
        tiles.score(keys, first);
        BARRIER();
        weigh(tiles, p, first);
        BARRIER();
        UNROLL for (int i = 0; i < 32; i++)
            totals[i / 8][i % 8] *= p.factors[i / 8 * 8 + LANE_ROW];
        tiles.add_values(values, first, totals);
    }
    store_totals<ALIGNED>(work, constants, a, split, scratch, kept_tile, p, totals);
}

#define ATTENTION_KERNEL(name, TILES, ALIGNED, BLOCKS_AT_ONCE)        \
    KERNEL __launch_bounds__(ATTENTION_THREADS, BLOCKS_AT_ONCE)       \
        name(PARAMETERS, attention_split split, float *scratch)       \
    {                                                                 \
        attend<TILES, ALIGNED>(work, constants, a, split, scratch);   \
    }

ATTENTION_KERNEL(pirun_attention_f32_ragged, in_float32, false, 1)
ATTENTION_KERNEL(pirun_attention_f32, in_float32, true, 2)
ATTENTION_KERNEL(pirun_attention_bf16_ragged, on_tensor_cores, false, 1)
ATTENTION_KERNEL(pirun_attention_bf16, on_tensor_cores, true, 2)

/* GROUP_X is the row, and each thread has one column. */
KERNEL pirun_merge(PARAMETERS, attention_split split, float *scratch)
{
    int col = GROUP_Y * THREADS + THREAD;
    if (GROUP_X >= OUTPUT_ROWS || col >= a.out.cols)
        return;
    const softmax *states = part_states(a, split, scratch);
    float largest = HIDDEN, total = 0.0f, result = 0.0f;
    _Pragma("unroll 8") for (int part = 0; part < split.parts; part++)
        largest = fmaxf(largest, states[part_index(a, split, part, GROUP_X, col / a.attr.head_size)].largest);
    _Pragma("unroll 8") for (int part = 0; part < split.parts; part++) {
        softmax s = states[part_index(a, split, part, GROUP_X, col / a.attr.head_size)];
        float factor = expf(s.largest - largest);
        total += factor * s.total;
        result += factor * scratch[(part * split.rows + GROUP_X) * a.out.cols + col];
    }
    store_result(work, a, GROUP_X, col, result / total);
}
