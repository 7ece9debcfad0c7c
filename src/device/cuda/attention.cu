/* Attention with a running softmax.
 *
 * The heads that share a K/V head are stacked as further queries. A block takes 32 of a segment's queries (GROUP_X)
 * for one K/V head (GROUP_Y) through one part of the segment's keys (GROUP_Z), 64 at a time:
 *
 *     1. each warp scores 8 of the keys;
 *     2. eight threads for each query turn its scores into weights;
 *     3. each warp adds up 32 columns of the values.
 *
 * So each number of K and V is needed by one warp only, and goes from global memory straight to its registers. Of the
 * blocks that share their queries, the last to finish merges the parts.
 */

#define HIDDEN __uint_as_float(0xFF800000u) /* minus infinity */

/* Which queries a block has: those of a segment of `rows` rows, from `first` on. */
struct query_tile {
    int stacked, first_row, rows, first;

    __device__ bool has(int query) const { return first + query < rows * stacked; }
    __device__ int row(int query) const { return first_row + (first + query) / stacked; }
    __device__ int head(int query) const { return GROUP_Y * stacked + (first + query) % stacked; }
};

FUNCTION int element_bytes(bool is_narrow)
{
    return is_narrow ? sizeof(bfloat) : sizeof(float);
}

FUNCTION typed_row from_column(typed_row row, int col)
{
    return {row.start + col * element_bytes(row.is_narrow), row.is_narrow};
}

template <bool PACKED> FUNCTION head_rows<PACKED> head_of(PARAMETERS, int own, int past, int segment, int end)
{
    operand table = INPUT(SLOT_SEGMENTS);
    int size = a.attr.head_size, past_keys = segment_field(table, segment, SEGMENT_PAST_KEYS);
    return {from_column(TYPED_INPUT(past, segment_field(table, segment, SEGMENT_FIRST_PAST)), GROUP_Y * size),
            from_column(TYPED_INPUT(own, segment_field(table, segment, SEGMENT_FIRST_OWN)), GROUP_Y * size),
            a.in[past].stride * element_bytes(a.in[past].is_narrow),
            a.in[own].stride * element_bytes(a.in[own].is_narrow),
            past_keys,
            end - 1,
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
    bool is_last; /* of the parts to finish */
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

FUNCTION float4 quad_of(const results &totals, int quad)
{
    const float *own = totals[quad / 2] + quad % 2 * 4;
    return make_float4(own[0], own[1], own[2], own[3]);
}

/* Returns whether all other parts are there too. The count of arrivals wraps to 0, ready for the next launch. */
FUNCTION bool hand_in(attention_part *own, unsigned *arrivals, int parts, int size, progress &p, const results &totals)
{
    UNROLL for (int quad = 0; quad < 8; quad++)
        if (OWN_COLUMN < size)
            *(float4 *)own->totals[quad][THREAD] = quad_of(totals, quad);
    if (THREAD < ATTENTION_QUERIES) {
        own->largest[THREAD] = p.states[THREAD].largest;
        own->total[THREAD] = p.states[THREAD].total;
    }
    __threadfence(); /* other blocks see all that before they see the count */
    BARRIER();
    if (THREAD == 0) {
        p.is_last = atomicInc(arrivals, parts - 1) == parts - 1;
        __threadfence();
    }
    BARRIER();
    return p.is_last;
}

/* In the order of the parts, whichever block does it. __ldcg reads past this multiprocessor's own cache. */
FUNCTION void merge(const attention_part *all, int parts, int size, progress &p, score_tile &factors, results &totals)
{
    if (THREAD < ATTENTION_QUERIES) {
        softmax states[ATTENTION_MAX_PARTS], whole = {HIDDEN, 0.0f};
        UNROLL for (int i = 0; i < ATTENTION_MAX_PARTS; i++) {
            const attention_part *part = &all[min(i, parts - 1)];
            states[i] = {__ldcg(&part->largest[THREAD]), __ldcg(&part->total[THREAD])};
            whole.largest = fmaxf(whole.largest, states[i].largest);
        }
        UNROLL for (int i = 0; i < ATTENTION_MAX_PARTS; i++) {
            factors[THREAD][i] = i < parts ? expf(states[i].largest - whole.largest) : 0.0f;
            whole.total += factors[THREAD][i] * states[i].total;
        }
        p.states[THREAD] = whole;
    }
    BARRIER();
    UNROLL for (int i = 0; i < 32; i++)
        totals[i / 8][i % 8] = 0.0f;
    _Pragma("unroll 2") for (int part = 0; part < parts && OWN_COLUMN < size; part++) {
        UNROLL for (int quad = 0; quad < 8; quad++) {
            float4 v = __ldcg((const float4 *)all[part].totals[quad][THREAD]) * factors[quad / 2 * 8 + LANE_ROW][part];
            UNROLL for (int j = 0; j < 4; j++)
                totals[quad / 2][quad % 2 * 4 + j] += element(v, j);
        }
    }
}

FUNCTION void store_totals(PARAMETERS, const query_tile &tile, const progress &p, const results &totals)
{
    int size = a.attr.head_size;
    UNROLL for (int quad = 0; quad < 8; quad++) {
        int query = quad / 2 * 8 + LANE_ROW, col = OWN_COLUMN + quad % 2 * 4;
        if (tile.has(query))
            store_quad(TYPED_OUTPUT(tile.row(query)), tile.head(query) * size + col, size - col,
                       quad_of(totals, quad) * (1.0f / p.states[query].total));
    }
}

/* Eight threads take each query. */
template <bool PACKED, class TILES> FUNCTION void load_queries(PARAMETERS, const query_tile &tile, TILES &tiles)
{
    int size = a.attr.head_size, query = THREAD / 8, source = tile.has(query) ? query : 0;
    typed_row head = from_column(TYPED_INPUT(SLOT_Q, tile.row(source)), tile.head(source) * size);
    tiles.load_query(query, head_row<PACKED>{head, size});
}

template <class TILES, bool PACKED>
FUNCTION void attend(PARAMETERS, attention_split split, attention_part *parts, unsigned *arrivals)
{
    SHARED TILES tiles;
    SHARED progress p;
    SHARED head_rows<PACKED> keys, values;
    SHARED query_tile kept_tile;
    operand table = INPUT(SLOT_SEGMENTS);
    int segment = GROUP_X / split.tiles;
    if (segment >= table.rows)
        return;
    query_tile tile = {a.out.cols / a.in[SLOT_K].cols, segment_field(table, segment, SEGMENT_FIRST_QUERY),
                       segment_field(table, segment, SEGMENT_QUERIES), GROUP_X % split.tiles * ATTENTION_QUERIES};
    if (!tile.has(0))
        return;
    int size = a.attr.head_size;
    int past_keys = segment_field(table, segment, SEGMENT_PAST_KEYS);
    int end = min(past_keys + segment_field(table, segment, SEGMENT_OWN_KEYS), (GROUP_Z + 1) * split.keys_per_part);
    if (THREAD == 0) {
        kept_tile = tile;
        keys = head_of<PACKED>(work, constants, a, SLOT_K, SLOT_PAST_K, segment, end);
        values = head_of<PACKED>(work, constants, a, SLOT_V, SLOT_PAST_V, segment, end);
        p.mask = INPUT(SLOT_MASK);
        p.end = end;
        p.scale = 1.0f / sqrtf((float)size);
    }
    if (THREAD < ATTENTION_QUERIES) {
        p.states[THREAD] = {HIDDEN, 0.0f};
        p.ends[THREAD] = a.attr.causal ? min(end, past_keys + tile.row(THREAD) - tile.first_row + 1) : end;
    }
    load_queries<PACKED>(work, constants, a, tile, tiles);
    BARRIER();

    results totals = {};
    int first = GROUP_Z * split.keys_per_part;
    auto own_keys = TILES::load_keys(keys, first);
    for (; first < p.end; first += ATTENTION_KEYS) {
        tiles.score(keys, first, own_keys);
        auto own_values = TILES::load_values(values, first);
        BARRIER();
        weigh(tiles, p, first);
        BARRIER();
        UNROLL for (int i = 0; i < 32; i++)
            totals[i / 8][i % 8] *= p.factors[i / 8 * 8 + LANE_ROW];
        tiles.add_values(values, first, 0, own_values, totals);
        own_keys = TILES::load_keys(keys, first + ATTENTION_KEYS); /* any sooner, and the registers would run out */
        tiles.add_values(values, first, 1, own_values, totals);
    }

    if (split.parts > 1) {
        int queries = GROUP_Y * gridDim.x + GROUP_X;
        attention_part *all = parts + queries * split.parts;
        if (!hand_in(all + GROUP_Z, arrivals + queries, split.parts, size, p, totals))
            return;
        merge(all, split.parts, size, p, tiles.scores, totals);
    }
    store_totals(work, constants, a, kept_tile, p, totals);
}

#define ATTENTION_KERNEL(name, TILES, PACKED, BLOCKS_AT_ONCE)                              \
    KERNEL __launch_bounds__(ATTENTION_THREADS, BLOCKS_AT_ONCE)                            \
        name(PARAMETERS, attention_split split, attention_part *parts, unsigned *arrivals) \
    {                                                                                      \
        attend<TILES, PACKED>(work, constants, a, split, parts, arrivals);                 \
    }

ATTENTION_KERNEL(pirun_attention_f32_ragged, in_float32, false, 1)
ATTENTION_KERNEL(pirun_attention_f32, in_float32, true, 2)
ATTENTION_KERNEL(pirun_attention_bf16_ragged, on_tensor_cores, false, 1)
ATTENTION_KERNEL(pirun_attention_bf16, on_tensor_cores, true, 2)
