/* The two products of attention, in bfloat16 on the tensor cores or exactly in float32. attention.cu has the steps. */

/* A thread's share of the result: queries LANE_ROW + 8i, and eight columns from OWN_COLUMN. */
#define OWN_COLUMN (WARP_INDEX * 32 + LANE_QUARTER * 8)
typedef float results[4][8];

enum { HALF_KEYS = ATTENTION_KEYS / 2 }; /* step 3 comes in two halves */

typedef float score_tile[ATTENTION_QUERIES][ATTENTION_KEYS + 8]; /* paddings spread a column over the banks */

/* One head of a query, key or value, with zeros past its end. With PACKED, it has the type that the arithmetic wants,
 * and starts and ends on a multiple of 16 bytes. */
template <bool PACKED> struct head_row {
    typed_row from;
    int size;

    __device__ float4 floats(int col) const
    {
        if (!PACKED)
            return load_quad(from, col, size - col);
        return col < size ? __ldg((const float4 *)((const float *)from.start + col)) : same_four(0.0f);
    }

    __device__ uint2 four(int col) const
    {
        if (!PACKED)
            return four_bfloats(floats(col));
        return col < size ? __ldg((const uint2 *)((const bfloat *)from.start + col)) : make_uint2(0, 0);
    }

    __device__ uint4 eight(int col) const
    {
        if (!PACKED)
            return eight_bfloats(floats(col), floats(col + 4));
        return col < size ? __ldg((const uint4 *)((const bfloat *)from.start + col)) : make_uint4(0, 0, 0, 0);
    }
};

/* One head of K or V. */
template <bool PACKED> struct head_rows {
    typed_row past, own;
    int past_bytes, own_bytes; /* from row to row */
    int past_rows, last, size;

    /* Keys past the end get no weight, but what lies there may be NaN, so the last one stands in for them. */
    __device__ head_row<PACKED> row(int key) const
    {
        key = min(key, last);
        bool is_past = key < past_rows;
        unsigned offset = is_past ? (unsigned)key * past_bytes : (unsigned)(key - past_rows) * own_bytes;
        return {{(is_past ? past.start : own.start) + offset, is_past ? past.is_narrow : own.is_narrow}, size};
    }
};

/* Element n of each of two runs of four bfloats. */
FUNCTION unsigned pair_of_column(uint2 first, uint2 second, int n)
{
    return __byte_perm(n < 2 ? first.x : first.y, n < 2 ? second.x : second.y, n % 2 ? 0x7632 : 0x5410);
}

/* The two kinds of arithmetic. Each is the block's shared memory, with steps 1 and 3. A thread's share of the keys or
 * values is loaded a step ahead of its use. */
struct on_tensor_cores {
    uint4 queries[ATTENTION_QUERIES][ATTENTION_MAX_HEAD / 8 + 4];
    uint2 weights[ATTENTION_QUERIES][ATTENTION_KEYS / 4 + 4];
    score_tile scores;

    struct key_share {
        uint4 terms[ATTENTION_MAX_HEAD / 32];
    };

    struct value_share {
        uint2 rows[ATTENTION_KEYS / 16][4];
    };

    template <class ROWS> __device__ static key_share load_keys(const ROWS &keys, int first)
    {
        key_share own;
        auto key = keys.row(first + WARP_INDEX * 8 + LANE_ROW);
        UNROLL for (int step = 0; step < ATTENTION_MAX_HEAD / 32; step++)
            own.terms[step] = key.eight(step * 32 + LANE_QUARTER * 8);
        return own;
    }

    template <class ROWS> __device__ static value_share load_values(const ROWS &values, int first)
    {
        value_share own;
        UNROLL for (int step = 0; step < ATTENTION_KEYS / 16; step++)
            UNROLL for (int i = 0; i < 4; i++)
                own.rows[step][i] =
                    values.row(first + step * 16 + LANE_QUARTER * 4 + i).four(WARP_INDEX * 32 + LANE_ROW * 4);
        return own;
    }

    template <class ROW> __device__ void load_query(int query, ROW head)
    {
        UNROLL for (int first = 0; first < ATTENTION_MAX_HEAD / 8; first += 8)
            queries[query][first + THREAD % 8] = head.eight((first + THREAD % 8) * 8);
    }

    __device__ void set_weights(int query, int key, float4 v) { weights[query][key / 4] = four_bfloats(v); }

    template <class ROWS> __device__ void score(const ROWS &keys, int, const key_share &own)
    {
        float sums[2][4] = {};
        UNROLL for (int step = 0; step < ATTENTION_MAX_HEAD / 32; step++) {
            int at = step * 4 + LANE_QUARTER;
            UNROLL for (int half = 0; half < 2; half++)
                if (step * 32 < keys.size)
                    multiply_tiles(sums[half], queries[half * 16 + LANE_ROW][at], queries[half * 16 + LANE_ROW + 8][at],
                                   own.terms[step]);
        }
        UNROLL for (int i = 0; i < 8; i++)
            scores[i / 2 * 8 + LANE_ROW][WARP_INDEX * 8 + LANE_QUARTER * 2 + i % 2] = sums[i / 4][i % 4];
    }

    /* A lane has four neighbouring columns, which go to four products. So column c of product n is 4c + n. */
    template <class ROWS>
    __device__ void add_values(const ROWS &values, int, int half, const value_share &own, results &totals)
    {
        if (WARP_INDEX * 32 >= values.size)
            return;
        UNROLL for (int step = half * HALF_KEYS / 16; step < (half + 1) * HALF_KEYS / 16; step++) {
            int at = step * 4 + LANE_QUARTER;
            const uint2(&v)[4] = own.rows[step];
            UNROLL for (int n = 0; n < 4; n++) {
                uint2 column = make_uint2(pair_of_column(v[0], v[1], n), pair_of_column(v[2], v[3], n));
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

    /* It loads as it goes. */
    struct key_share {};
    struct value_share {};
    template <class ROWS> __device__ static key_share load_keys(const ROWS &, int) { return {}; }
    template <class ROWS> __device__ static value_share load_values(const ROWS &, int) { return {}; }

    template <class ROW> __device__ void load_query(int query, ROW head)
    {
        UNROLL for (int first = 0; first < ATTENTION_MAX_HEAD / 4; first += 8)
            queries[query][first + THREAD % 8] = head.floats((first + THREAD % 8) * 4);
    }

    __device__ void set_weights(int query, int key, float4 v)
    {
        UNROLL for (int i = 0; i < 4; i++)
            scores[query][key + i] = element(v, i);
    }

    template <class ROWS> __device__ void score(const ROWS &keys, int first, key_share)
    {
        auto key = keys.row(first + WARP_INDEX * 8 + LANE_ROW);
        float sums[8] = {};
        _Pragma("unroll 4") for (int col = 0; col < keys.size; col += 4) {
            float4 k = key.floats(col);
            UNROLL for (int i = 0; i < 8; i++) {
                float4 q = queries[i * 4 + LANE_QUARTER][col / 4];
                sums[i] = fmaf(q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, sums[i]))));
            }
        }
        BARRIER(); /* the last weights may still be in use */
        UNROLL for (int i = 0; i < 8; i++)
            scores[i * 4 + LANE_QUARTER][WARP_INDEX * 8 + LANE_ROW] = sums[i];
    }

    template <class ROWS>
    __device__ void add_values(const ROWS &values, int first, int half, value_share, results &totals)
    {
        if (OWN_COLUMN >= values.size)
            return;
        _Pragma("unroll 4") for (int key = half * HALF_KEYS; key < (half + 1) * HALF_KEYS; key++) {
            auto row = values.row(first + key);
            float4 v[2] = {row.floats(OWN_COLUMN), row.floats(OWN_COLUMN + 4)};
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < 8; j++)
                    totals[i][j] = fmaf(scores[i * 8 + LANE_ROW][key], element(v[j / 4], j % 4), totals[i][j]);
        }
    }
};
