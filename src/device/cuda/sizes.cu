/* What the host and CUDA's own kernels agree on. The host includes this file too. */

enum {
    WARP = 32,
    FUSED_NORM_MAX_COLS = 2048, /* a block holds its row in registers */
    WIDEN_CHUNK = 2048,         /* weights for each block */
    ATTENTION_THREADS = 256,
    ATTENTION_QUERIES = 32, /* for each block, counting each head that shares a K/V head */
    ATTENTION_KEYS = 64,    /* that a block takes at a time */
    ATTENTION_MAX_HEAD = 256
};

enum { TYPE_BF16 = 1 }; /* as in dtype.h */

/* With few queries the keys are divided into parts, each with blocks of its own, and pirun_merge joins their results.
 * For each part, row and head, the scratch memory has an unscaled result. Then follow as many pairs of the largest
 * score and the sum of the weights. */
typedef struct {
    int parts, keys_per_part;
    int rows; /* that each part has room for */
    int tiles; /* of queries, that the grid has for each segment */
} attention_split;
