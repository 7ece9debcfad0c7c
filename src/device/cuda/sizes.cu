/* What the host and CUDA's own kernels agree on. The host includes this file too. */

enum {
    WARP = 32,
    NARROW_NORM_MAX_COLS = 2048, /* a block holds its row in registers */
    WIDEN_RUN = 8,               /* weights for each thread */
    THIN_THREADS = 256,
    ATTENTION_THREADS = 256,
    ATTENTION_QUERIES = 32, /* for each block, counting each head that shares a K/V head */
    ATTENTION_KEYS = 64,    /* that a block takes at a time */
    ATTENTION_MAX_HEAD = 256,
    ATTENTION_MAX_PARTS = 6 /* one block merges them all, which soon takes longer than more keys for each would */
};

/* With few queries the keys are divided into parts, each with blocks of its own. */
typedef struct {
    int parts, keys_per_part;
    int tiles; /* of queries, that the grid has for each segment */
} attention_split;

/* What a block leaves for the one that merges the parts. */
typedef struct {
    float totals[8][ATTENTION_THREADS][4]; /* each thread's unscaled results */
    float largest[ATTENTION_QUERIES];      /* score */
    float total[ATTENTION_QUERIES];        /* of the weights */
} attention_part;
