/* The decoder of Gemma and Llama: RMS norms, RoPE, grouped K/V heads and a gated MLP. Its tower_shape says which. */
#pragma once

#include "model/builder.h"

/* Either a gain, or for an adaptive norm a table of [1 + scale | shift | gate] with a row for each condition. */
typedef struct {
    node *gain, *table;
} decoder_norm;

typedef struct {
    decoder_norm attention_norm, mlp_norm;
    const matrix *q, *k, *v, *o, *gate, *up, *down;
} decoder_layer;

typedef struct {
    const tower_shape *shape;
    decoder_layer *layers;
    decoder_norm final_norm;
} decoder;

typedef struct {
    node *k, *v;
} kv_cache;

/* One pass of some rows through all the layers. */
typedef struct {
    node *angles;
    segment_table segments;
    bool causal;
    node *mask;                   /* may be NULL */
    const kv_cache *past;         /* for each layer; may be NULL */
    kv_cache *kept;               /* receives each layer's own keys and values; may be NULL */
    node *cross_angles;           /* for the queries of cross-attention layers, if the tower has any, */
    segment_table cross_segments; /* and their segments, whose own keys are the past's rows */
    int condition;                /* the row of the adaptive norms' tables, */
    node *row_conditions;         /* or if this is not NULL, one for each of the rows */
} decoder_pass;

/* With `conditions`, the norms are adaptive. */
decoder decoder_take(builder *b, const char *scope, const tower_shape *shape, node *conditions);

/* Ends with the final norm. */
node *decoder_run(builder *b, const decoder *tower, const decoder_pass *pass, node *x);

/* Cosines and sines for each position below `count`. */
node *decoder_rope_table(builder *b, const tower_shape *shape, int count);
