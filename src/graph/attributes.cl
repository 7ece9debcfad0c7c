/* What a node does besides its operation. It is copied whole, to the start-up check and to the GPU's kernels, so
 * neither can miss a field. Kernels include this file too, so it holds only 32-bit numbers. */

enum { ACTIVATION_NONE, ACTIVATION_GELU, ACTIVATION_SILU, ACTIVATION_COUNT };

/* The columns of attention's table of segments. Each gives some queries, and the keys that they see. */
enum {
    SEGMENT_FIRST_QUERY,
    SEGMENT_QUERIES,
    SEGMENT_FIRST_PAST,
    SEGMENT_PAST_KEYS,
    SEGMENT_FIRST_OWN,
    SEGMENT_OWN_KEYS,
    SEGMENT_COLS
};

typedef struct {
    int type;      /* the dtype of its value: float32, or bfloat16 after the pass narrow-values */
    int precision; /* linear and attention: the arithmetic of their products */

    int activation;   /* linear */
    int gated;        /* linear: the matrix has two halves, and the result is activation(first) * second */
    int normed;       /* linear: x goes through an RMS norm first */
    int rotated_cols; /* linear: so many of the result's first columns go through RoPE */

    float epsilon; /* norms, and a normed linear */
    float scale;   /* embed */

    int head_size;               /* attention */
    int causal;                  /* attention: a segment's query i sees its own keys only up to key i */
    int most_queries, most_keys; /* attention: in any one segment, with past and own keys counted together */

    int first_row, first_col; /* slice */
} node_attributes;
