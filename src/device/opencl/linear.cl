/* A product whose operands pass through local memory. It follows product.cl.
 *
 * With one part, each result is one chain of multiply-adds in the order of x's columns. With more, the depth is split:
 * the parts take four columns each in turn, and their sums are added in order at the end. So the bits depend on PARTS,
 * and on nothing else in the tiling.
 */

#define X_STAGING (TILE_ROWS * DEPTH_VECTORS)
#define WEIGHT_STAGING (DEPTH * TILE_VECTORS)
#define X_LOADS (X_STAGING / GROUP)
#define WEIGHT_LOADS (WEIGHT_STAGING / GROUP)

#if X_STAGING % GROUP || WEIGHT_STAGING % GROUP || GROUP % TILE_VECTORS || DEPTH_VECTORS % PARTS
#error "a step does not divide evenly among the threads"
#endif
#if PARTS > 1 && TILE_ROWS * TILE_VECTORS > X_STAGING + WEIGHT_STAGING
#error "a part's sums do not fit"
#endif

/* A thread's share of one step's tiles, on its way from global to local memory. */
typedef struct {
    float4 x[X_LOADS];
    weight4 weights[WEIGHT_LOADS];
} share;

FUNCTION void fetch(share *s, operand x, GLOBAL const weight4 *weights, int depth, int start)
{
    UNROLLED (i, X_LOADS) {
        int row = (i * GROUP + THREAD) / DEPTH_VECTORS;
        s->x[i] = load4(tile_row(x, row), start + THREAD % DEPTH_VECTORS * 4, x.cols);
    }
    UNROLLED (i, WEIGHT_LOADS) {
        int term = start + (i * GROUP + THREAD) / TILE_VECTORS;
        if (DEPTH > PANEL) /* the last step may pass the padding; what it fetches there is not used */
            term = min(term, depth - 1);
        s->weights[i] = weights[term * PANEL_VECTORS];
    }
}

/* Leaves the totals with the first part. */
FUNCTION void add_parts(float4 sums[ROWS][VECTORS], LOCAL float4 *staging)
{
    LOCAL float4 *place = staging + MY_Y * ACROSS + MY_X;
    int part = 1;
    do {
        if (MY_PART == part)
            UNROLLED (r, ROWS)
                UNROLLED (v, VECTORS)
                    place[(r * VECTORS + v) * ACROSS * DOWN] = sums[r][v];
        BARRIER();
        if (MY_PART == 0)
            UNROLLED (r, ROWS)
                UNROLLED (v, VECTORS)
                    sums[r][v] += place[(r * VECTORS + v) * ACROSS * DOWN];
        BARRIER();
    } while (++part < PARTS);
}

TILED_KERNEL pirun_linear(PARAMETERS, GLOBAL const weight4 *restrict weights)
{
    SHARED float4 staging[X_STAGING + WEIGHT_STAGING];
    LOCAL float4 *x_tile = staging, *weight_tile = staging + X_STAGING;
    operand x = INPUT(0);
    int depth = padded_depth(a);
    weights += first_weights(a, THREAD % TILE_VECTORS);

    float4 sums[ROWS][VECTORS];
    clear_sums(sums);
    share next;
    fetch(&next, x, weights, depth, 0);
    int start = 0;
    do {
        UNROLLED (i, X_LOADS)
            x_tile[i * GROUP + THREAD] = next.x[i];
        UNROLLED (i, WEIGHT_LOADS)
            weight_tile[i * GROUP + THREAD] = WIDEN(next.weights[i]);
        BARRIER();
        if (start + DEPTH < depth) /* the next step's loads are under way during this step's arithmetic */
            fetch(&next, x, weights, depth, start + DEPTH);
        ROLLED for (int k = MY_PART; k < vectors_in(DEPTH, x.cols - start); k += PARTS)
            add_terms(sums, x_tile + k, DEPTH_VECTORS, weight_tile + 4 * k * TILE_VECTORS);
        BARRIER();
    } while ((start += DEPTH) < depth);

#if PARTS > 1
    add_parts(sums, staging);
#endif
    finish_tile(work, constants, a, sums);
}
