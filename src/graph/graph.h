/* A small tensor graph. Every value is a matrix, of float32 unless a pass has narrowed it. Indices are whole floats.
 *
 * Where an operand is marked "repeats", row r of the result uses its row r modulo its row count. That covers one vector
 * for all rows, a table for each camera, and conditioning that differs by row.
 */
#pragma once

#include "graph/extent.h"
#include "graph/matrix.h"

#include "graph/attributes.cl"

typedef enum {
    OP_INPUT,
    OP_CONSTANT,
    OP_SLICE,      /* (x): a window on x, which shares its memory */
    OP_EMBED,      /* (ids): rows of a stored table, times `scale`; always looked up on the host */
    OP_GATHER,     /* (table, indices): rows of a value; those that one row of indices names are put side by side */
    OP_CONCAT,     /* (a, b): a's rows, then b's */
    OP_LINEAR,     /* (x, bias?, gain?, residual?, ...): activation(x W' + bias) * gain + residual; see below */
    OP_LAYER_NORM, /* (x, gain?, shift?): both repeat */
    OP_RMS_NORM,   /* (x, gain?, shift?): both repeat */
    OP_ROPE,       /* (x, angles): rotates each head; a row of angles is a head wide, cosines then sines */
    OP_ATTENTION,  /* (q, k, v, segments, past_k?, past_v?, mask?): see attention_inputs */
    OP_ADD,        /* (a, b): b repeats */
    OP_MUL,        /* (a, b): b repeats */
    OP_GELU,       /* (x): the tanh form */
    OP_SILU,       /* (x) */
    OP_COUNT
} opcode;

/* A linear's gain and residual repeat. A bfloat16 one may also have taken in an RMS norm of x, with one row of gain and
 * of shift, and RoPE on its first columns: see `normed` and `rotated_cols` in node_attributes. */
enum { LINEAR_BIAS = 1, LINEAR_GAIN, LINEAR_RESIDUAL, LINEAR_NORM_GAIN, LINEAR_NORM_SHIFT, LINEAR_ANGLES };
enum { NORM_GAIN = 1, NORM_SHIFT };
enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_SEGMENTS, ATTENTION_PAST_K, ATTENTION_PAST_V, ATTENTION_MASK };
enum { NODE_MAX_INPUTS = 7 };

typedef struct node {
    opcode op;
    int id;            /* its place in the graph's list */
    const char *name;  /* for people; inputs are also found by it */
    const char *stage; /* the part of the work that its time counts towards */
    const char *tap;   /* if not NULL, the name under which a watcher is shown its value */
    extent rows;
    int cols;
    struct node *in[NODE_MAX_INPUTS];
    node_attributes attr;

    const float *data;     /* constant */
    const tensor *table;   /* embed */
    const matrix *weights; /* linear */

    int uses;                 /* by nodes and outputs, as of the start of the current pass */
    struct node *replacement; /* see graph_rewrite */
} node;

typedef struct {
    const char *name;
    int required, inputs; /* the first `required` of its `inputs` must be there */
    bool computes;        /* needs a kernel */
    bool on_host;
} op_info;

extern const op_info OPS[OP_COUNT];

/* The builder keeps its first error and ignores later calls, so a caller checks `failed` once, at the end. */
typedef struct {
    arena memory;
    node **nodes; /* each comes after its inputs */
    int count;
    node **outputs;
    int output_count;
    matrix **matrices;
    int matrix_count;
    int limits[GRAPH_VARIABLES];  /* each variable's largest value */
    int typical[GRAPH_VARIABLES]; /* and the one to tune for */
    const char *stage;            /* given to new nodes */
    bool failed;
    pirun_error error;
    node placeholder; /* what the builder returns once it has failed */
    matrix placeholder_matrix;
} graph;

void graph_free(graph *g);

/* Copies the builder's error, if it has one. */
bool graph_ok(const graph *g, pirun_error *err);

/* Memory that lives as long as the graph, or NULL after marking it as failed. */
void *graph_alloc(graph *g, size_t count, size_t size);

/* Checks a node and adds a copy of it. */
node *graph_append(graph *g, node n);
void graph_output(graph *g, node *n);

/* Names a node for watchers, and returns it. */
node *graph_tap(graph *g, node *n, const char *format, ...) PRINTF_LIKE(3);

/* Returns the graph's one copy of this matrix. Its rows and type are worked out from its parts. */
const matrix *graph_matrix(graph *g, matrix m);
const matrix *graph_matrix_of(graph *g, const tensor *t);

node *graph_input(graph *g, const char *name, extent rows, int cols);
node *graph_constant(graph *g, const char *name, int rows, int cols, const float *data); /* borrows `data` */
node *graph_filled(graph *g, int cols, float value);
node *graph_slice_rows(graph *g, node *x, int first, int count);
node *graph_slice_cols(graph *g, node *x, int first, int count);
node *graph_embed(graph *g, const tensor *table, node *ids, float scale);
node *graph_gather(graph *g, node *table, node *indices);
node *graph_concat(graph *g, node *a, node *b);
node *graph_linear(graph *g, node *x, const matrix *weights, node *bias);
node *graph_norm(graph *g, opcode op, node *x, node *gain, node *shift, float epsilon);
node *graph_rope(graph *g, node *x, node *angles);
node *graph_add(graph *g, node *a, node *b);
node *graph_mul(graph *g, node *a, node *b);
node *graph_silu(graph *g, node *x);
node *graph_activation(graph *g, int activation, node *x);

/* Each row of `table` is a segment, with the columns SEGMENT_*. The segments' queries follow one another and cover all
 * rows. Each segment has at least one query and one own key, and if attention is causal, as many of both. */
typedef struct {
    node *table;
    int most_queries, most_keys;
} segment_table;

/* A query sees its segment's rows of the past keys, and then its rows of `k`. For cross attention, `k` and `v` are of
 * other rows than `q`. With fewer K/V heads than query heads, each serves a run of neighbouring query heads. */
typedef struct {
    node *q, *k, *v;
    segment_table segments;
    node *past_k, *past_v; /* may be NULL */
    node *mask;            /* may be NULL. A column in which a 0 hides the key at that place in its segment */
    int head_size;
    bool causal;
} attention_inputs;

node *graph_attention(graph *g, attention_inputs a);

/* The operation that does the same as ACTIVATION_GELU or ACTIVATION_SILU. */
static inline opcode activation_op(int activation)
{
    return activation == ACTIVATION_GELU ? OP_GELU : OP_SILU;
}

/* Whether `n` rounds that operand to bfloat16 anyway, so that it may be given one that is. */
bool reads_in_bf16(const node *n, int slot);

/* Whether its value or any operand is in bfloat16. */
bool has_narrow_values(const node *n);

/* A plan's offsets count floats, so a window on bfloat16 values must start on an even one. */
static inline bool slice_can_be_narrow(const node *slice)
{
    return slice->attr.first_row == 0 && slice->attr.first_col % 2 == 0;
}

static inline bool has_norm_or_rope(const node *linear)
{
    return linear->attr.normed || linear->attr.rotated_cols > 0;
}

/* verify.c: the rules for a valid node, and for a whole graph. */
bool node_verify(const node *n, pirun_error *err);
bool graph_verify(const graph *g, pirun_error *err);

/* print.c */
void graph_print(const graph *g, FILE *out);

/* What a node does, with whatever has been fused into it: "linear+gelu". */
text node_label(const node *n);
