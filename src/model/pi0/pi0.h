/* pi0 and pi0.5: SigLIP and Gemma from PaliGemma, and a second Gemma as the action expert. */
#pragma once

#include "model/decoder.h"

#define BOTH_MODELS "paligemma_with_expert."
#define PALIGEMMA BOTH_MODELS "paligemma.model."
#define VISION PALIGEMMA "vision_tower.vision_model."
#define LANGUAGE PALIGEMMA "language_model."
#define EXPERT BOTH_MODELS "gemma_expert.model."

typedef struct {
    bool pi05;         /* the time conditions the expert's norms. In pi0 it is mixed into the rows, after a state row */
    bool prefix_state; /* the state is a row of the prefix */
} pi0_variant;

/* shape.c */
pi0_variant pi0_variant_of(const tensor_set *weights);
bool pi0_read_shape(const tensor_set *weights, const recipe *r, model_shape *shape, pirun_error *err);

/* What the expert reads of the prefix. */
typedef struct {
    extent rows;
    kv_cache *cache; /* for each layer */
    node *mask, *rope_table;
    node *state; /* the input, if the network takes it */
} pi0_prefix;

/* expert.c: takes noise to actions. */
node *pi0_sample(builder *b, pi0_variant variant, pi0_prefix prefix);
