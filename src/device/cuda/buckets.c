/* cuBLASLt takes its row count from the host, and a CUDA graph freezes it. So the variables are rounded up to one of a
 * few values. The products then have surplus rows, for which the plan has room. Those hold anything, NaN included, but
 * rows of a product do not mix, and every other kernel reads the true counts.
 *
 * A batch is rounded to one of equal requests, each as large as the average. In a request, a variable that counts
 * single rows is rounded to a multiple of a step, and one that counts blocks of rows is exact.
 */
#include "device/cuda/internal.h"

enum { MAX_BUCKETS = 16 };

buckets buckets_for(const plan *p, int row_bucket)
{
    int requests = MAX(1, p->graph->limits[GRAPH_BATCH]);
    buckets b = {.limit[GRAPH_BATCH] = requests};
    for (int v = 0; v < GRAPH_BATCH; v++) {
        int most_rows = 0;
        for (int i = 0; i < p->graph->count; i++)
            most_rows = MAX(most_rows, p->graph->nodes[i]->rows.per[v]);
        b.limit[v] = p->graph->limits[v] / requests;
        b.step[v] = most_rows > 1 ? 1 : row_bucket * MAX(1, CEIL_DIV(b.limit[v], row_bucket * MAX_BUCKETS));
    }
    return b;
}

static bool is_exact(const buckets *b, int v)
{
    return v != GRAPH_BATCH && b->step[v] == 1;
}

/* 1, 2, 3, 4, 6, 8, 12, 16, ...: less than a third of a batch is ever surplus. */
static int round_requests(int count)
{
    int power = 1;
    while (power < count)
        power *= 2;
    return power >= 4 && count <= power / 4 * 3 ? power / 4 * 3 : power;
}

static int round_one(const buckets *b, int v, int value)
{
    if (is_exact(b, v))
        return MIN(value, b->limit[v]);
    int rounded = v == GRAPH_BATCH ? round_requests(value) : ROUND_UP(MAX(value, 1), b->step[v]);
    return MIN(rounded, b->limit[v]);
}

static void per_request(const int *totals, int *each)
{
    each[GRAPH_BATCH] = MAX(1, totals[GRAPH_BATCH]);
    for (int v = 0; v < GRAPH_BATCH; v++)
        each[v] = CEIL_DIV(totals[v], each[GRAPH_BATCH]);
}

static void round_to_totals(const buckets *b, const int *each, int *totals)
{
    totals[GRAPH_BATCH] = round_one(b, GRAPH_BATCH, each[GRAPH_BATCH]);
    for (int v = 0; v < GRAPH_BATCH; v++)
        totals[v] = totals[GRAPH_BATCH] * round_one(b, v, each[v]);
}

void buckets_round(const buckets *b, const int *variables, int *rounded)
{
    int each[GRAPH_VARIABLES];
    per_request(variables, each);
    round_to_totals(b, each, rounded);
}

void buckets_first(const buckets *b, int *rounded)
{
    buckets_round(b, (int[GRAPH_VARIABLES]){0}, rounded);
}

bool buckets_next(const buckets *b, int *rounded)
{
    int each[GRAPH_VARIABLES];
    per_request(rounded, each);
    bool stepped = false;
    for (int v = 0; v < GRAPH_VARIABLES && !stepped; v++) {
        stepped = each[v] < b->limit[v];
        each[v] = stepped ? each[v] + 1 : 0;
    }
    round_to_totals(b, each, rounded);
    return stepped;
}

bool buckets_have_same_blocks(const buckets *b, const int *first, const int *second)
{
    for (int v = 0; v < GRAPH_BATCH; v++)
        if (is_exact(b, v) && first[v] / first[GRAPH_BATCH] != second[v] / second[GRAPH_BATCH])
            return false;
    return true;
}

int buckets_block_mixes(const buckets *b)
{
    int mixes = 1;
    for (int v = 0; v < GRAPH_BATCH; v++)
        mixes *= is_exact(b, v) ? MAX(1, b->limit[v]) : 1;
    return mixes;
}

bool buckets_lack_blocks(const buckets *b, const int *rounded)
{
    for (int v = 0; v < GRAPH_BATCH; v++)
        if (is_exact(b, v) && b->limit[v] > 0 && rounded[v] == 0)
            return true;
    return false;
}
