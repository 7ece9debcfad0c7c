/* Loads and stores of four neighbouring values, a quad, in float32 or bfloat16. Each is one instruction where the
 * address allows it. `count` says how many of the four exist; it may be any number, and the others read as zeros. */

struct typed_row {
    char *start;
    bool is_narrow;
};

FUNCTION typed_row typed_row_at(const void *start, int stride, bool is_narrow, int row)
{
    return {(char *)start + (size_t)row * stride * (is_narrow ? sizeof(bfloat) : sizeof(float)), is_narrow};
}

FUNCTION typed_row view_row(const float *work, const float *constants, const gpu_view &v, int row)
{
    return typed_row_at((v.is_constant ? constants : work) + v.offset, v.stride, v.is_narrow, row);
}

#define TYPED_INPUT(slot, row) view_row(work, constants, a.in[slot], row)
#define TYPED_OUTPUT(row) view_row(work, constants, a.out, row)

FUNCTION float4 same_four(float value)
{
    return make_float4(value, value, value, value);
}

FUNCTION float4 operator+(float4 a, float4 b)
{
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

FUNCTION float4 operator-(float4 a, float4 b)
{
    return make_float4(a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w);
}

FUNCTION float4 operator*(float4 a, float4 b)
{
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

FUNCTION float4 operator*(float4 a, float factor)
{
    return a * same_four(factor);
}

FUNCTION float sum_of(float4 v)
{
    return (v.x + v.y) + (v.z + v.w);
}

FUNCTION float add_squares(float sum, float4 v)
{
    return fmaf(v.w, v.w, fmaf(v.z, v.z, fmaf(v.y, v.y, fmaf(v.x, v.x, sum))));
}

FUNCTION float element(float4 v, int i)
{
    return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

FUNCTION float4 first_of(float4 v, int count)
{
    return make_float4(count > 0 ? v.x : 0.0f, count > 1 ? v.y : 0.0f, count > 2 ? v.z : 0.0f, count > 3 ? v.w : 0.0f);
}

FUNCTION uint2 four_bfloats(float4 v)
{
    return make_uint2(bfloat_pair(v.x, v.y), bfloat_pair(v.z, v.w));
}

FUNCTION uint4 eight_bfloats(float4 first, float4 second)
{
    uint2 low = four_bfloats(first), high = four_bfloats(second);
    return make_uint4(low.x, low.y, high.x, high.y);
}

FUNCTION float4 four_floats(uint2 v)
{
    return make_float4(from_bfloat(v.x), from_bfloat(v.x >> 16), from_bfloat(v.y), from_bfloat(v.y >> 16));
}

template <class VECTOR> FUNCTION bool is_whole(const void *at, int count)
{
    return count >= 4 && (size_t)at % sizeof(VECTOR) == 0;
}

FUNCTION float4 load_quad(const float *row, int col, int count)
{
    const float *at = row + col;
    if (is_whole<float4>(at, count))
        return *(const float4 *)at;
    return make_float4(count > 0 ? at[0] : 0.0f, count > 1 ? at[1] : 0.0f, count > 2 ? at[2] : 0.0f,
                       count > 3 ? at[3] : 0.0f);
}

FUNCTION float4 load_quad(const bfloat *row, int col, int count)
{
    const bfloat *at = row + col;
    if (is_whole<uint2>(at, count))
        return four_floats(*(const uint2 *)at);
    return make_float4(from_bfloat(count > 0 ? at[0] : 0), from_bfloat(count > 1 ? at[1] : 0),
                       from_bfloat(count > 2 ? at[2] : 0), from_bfloat(count > 3 ? at[3] : 0));
}

FUNCTION float4 load_quad(typed_row row, int col, int count)
{
    return row.is_narrow ? load_quad((const bfloat *)row.start, col, count)
                         : load_quad((const float *)row.start, col, count);
}

FUNCTION void store_quad(typed_row row, int col, int count, float4 v)
{
    bfloat *narrow = (bfloat *)row.start + col;
    float *wide = (float *)row.start + col;
    if (row.is_narrow && is_whole<uint2>(narrow, count)) {
        *(uint2 *)narrow = four_bfloats(v);
    } else if (!row.is_narrow && is_whole<float4>(wide, count)) {
        *(float4 *)wide = v;
    } else {
        UNROLL for (int i = 0; i < 4; i++) {
            if (i < count && row.is_narrow)
                narrow[i] = to_bfloat(element(v, i));
            else if (i < count)
                wide[i] = element(v, i);
        }
    }
}

/* Of an operand that repeats down the rows, and may be absent. */
FUNCTION float4 optional_quad(const float *work, const float *constants, const gpu_view &v, int row, int col, int count,
                              float absent)
{
    return v.cols ? load_quad(repeated_row(operand_of(work, constants, v), row), col, count) : same_four(absent);
}

#define OPTIONAL_QUAD(slot, row, col, count, absent) optional_quad(work, constants, a.in[slot], row, col, count, absent)
