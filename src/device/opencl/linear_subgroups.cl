/* A product without local memory or barriers, for devices with subgroups. It follows product.cl.
 *
 * All of a group's threads have the same rows, and each reads the weights of its own columns. The first DEPTH_VECTORS
 * lanes of a subgroup each read a vector of every row and broadcast it, so any subgroup of at least that size will do.
 * Each result is the same chain of multiply-adds as in linear.cl.
 */

#if defined cl_khr_subgroups && !defined cl_intel_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

#if DOWN != 1 || VECTORS != 1 || PARTS != 1 || PANEL % DEPTH
#error "this kernel has no such tiling"
#endif

/* Adds one term to a row's sums. Its factor is the `held` of that lane. */
FUNCTION float4 add_term(float4 sums, float held, uint lane, float4 weights)
{
    return MULTIPLY_ADD((float4)sub_group_broadcast(held, lane), weights, sums);
}

TILED_KERNEL pirun_linear(PARAMETERS, GLOBAL const weight4 *restrict weights)
{
    operand x = INPUT(0);
    int my_col = (int)get_sub_group_local_id() % DEPTH_VECTORS * 4;
    weights += first_weights(a, MY_X);

    float4 sums[ROWS][VECTORS];
    clear_sums(sums);
    int start = 0;
    do {
        float4 held[ROWS];
        UNROLLED (r, ROWS)
            held[r] = load4(tile_row(x, r), start + my_col, x.cols);
        UNROLLED (lane, DEPTH_VECTORS) {
            float4 terms[4];
            UNROLLED (k, 4) {
                weight4 stored = weights[(start + 4 * lane + k) * PANEL_VECTORS];
                terms[k] = WIDEN(stored);
            }
            UNROLLED (r, ROWS) {
                sums[r][0] = add_term(sums[r][0], held[r].x, lane, terms[0]);
                sums[r][0] = add_term(sums[r][0], held[r].y, lane, terms[1]);
                sums[r][0] = add_term(sums[r][0], held[r].z, lane, terms[2]);
                sums[r][0] = add_term(sums[r][0], held[r].w, lane, terms[3]);
            }
        }
    } while ((start += DEPTH) < x.cols);
    finish_tile(work, constants, a, sums);
}
