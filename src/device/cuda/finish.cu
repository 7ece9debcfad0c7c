/* What a linear does after its product: bias, activation, gain, residual and RoPE.
 *
 * Some of that needs two sums at once, `span` columns apart: a gate and its partner, or the two that RoPE turns
 * together. So a thread always takes two such quads. cuda_quad_pairs counts them. */

struct quad_pair {
    int first, second;             /* columns of the product */
    int first_count, second_count; /* at most 0 past its end */
};

FUNCTION int product_cols(const gpu_arguments &a)
{
    return a.attr.gated ? 2 * a.out.cols : a.out.cols;
}

FUNCTION quad_pair quad_pair_at(const gpu_arguments &a, int index)
{
    int span = a.attr.gated ? a.out.cols : a.attr.rotated_cols ? a.in[SLOT_ANGLES].cols / 2 : 4;
    int quads = (span + 3) / 4, within = index % quads * 4;
    int first = index / quads * 2 * span + within, second = first + span;
    return {first, second, min(span - within, product_cols(a) - first), min(span - within, product_cols(a) - second)};
}

FUNCTION float4 activate_quad(int activation, float4 y)
{
    return make_float4(activate(activation, y.x), activate(activation, y.y), activate(activation, y.z),
                       activate(activation, y.w));
}

/* `partner` is all ones unless the linear is gated. */
FUNCTION float4 finish_quad(PARAMETERS, int row, int col, int count, float4 sums, float4 partner)
{
    float4 bias = OPTIONAL_QUAD(SLOT_BIAS, row, col, count, 0.0f);
    float4 gain = OPTIONAL_QUAD(SLOT_GAIN, row, col, count, 1.0f);
    float4 residual = OPTIONAL_QUAD(SLOT_RESIDUAL, row, col, count, 0.0f);
    return activate_quad(a.attr.activation, sums + bias) * partner * gain + residual;
}

FUNCTION void rotate_pair(PARAMETERS, int row, quad_pair at, float4 &first, float4 &second)
{
    int head = a.in[SLOT_ANGLES].cols;
    const float *angles = row_at(INPUT(SLOT_ANGLES), row);
    float4 cosines = load_quad(angles, at.first % head, at.first_count);
    float4 sines = load_quad(angles, at.second % head, at.first_count);
    float4 turned = first * cosines - second * sines;
    second = second * cosines + first * sines;
    first = turned;
}

FUNCTION void finish_pair(PARAMETERS, int row, quad_pair at, float4 first, float4 second)
{
    first = finish_quad(work, constants, a, row, at.first, at.first_count, first,
                        a.attr.gated ? second : same_four(1.0f));
    if (!a.attr.gated) {
        second = finish_quad(work, constants, a, row, at.second, at.second_count, second, same_four(1.0f));
        if (at.first < a.attr.rotated_cols)
            rotate_pair(work, constants, a, row, at, first, second);
        store_quad(TYPED_OUTPUT(row), at.second, at.second_count, second);
    }
    store_quad(TYPED_OUTPUT(row), at.first, at.first_count, first);
}

/* After cuBLASLt, which has left the dense product in `sums`. GROUP_X is the row. */
KERNEL pirun_finish(PARAMETERS, const void *sums, int sums_are_narrow)
{
    quad_pair at = quad_pair_at(a, GROUP_Y * THREADS + THREAD);
    if (GROUP_X >= OUTPUT_ROWS || at.first_count <= 0)
        return;
    typed_row row = typed_row_at(sums, product_cols(a), sums_are_narrow, GROUP_X);
    finish_pair(work, constants, a, GROUP_X, at, load_quad(row, at.first, at.first_count),
                load_quad(row, at.second, at.second_count));
}
