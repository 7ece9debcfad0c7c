/* SmolVLA: SigLIP and the first layers of a Llama from SmolVLM, and a narrower Llama as the action expert. */
#pragma once

#include "model/decoder.h"

#define BOTH_MODELS "vlm_with_expert."
#define SMOLVLM BOTH_MODELS "vlm.model."
#define VISION SMOLVLM "vision_model."
#define CONNECTOR SMOLVLM "connector.modality_projection."
#define LANGUAGE SMOLVLM "text_model."
#define EXPERT BOTH_MODELS "lm_expert."

/* The special rows before a camera's own, and after them. */
enum { MARKERS_BEFORE = 2, MARKERS_AFTER = 1, MARKERS = MARKERS_BEFORE + MARKERS_AFTER };

/* shape.c */
bool smolvla_read_shape(const tensor_set *weights, const recipe *r, model_shape *shape, pirun_error *err);

/* How many patches of a picture become one row of the prefix. They are a square. */
int smolvla_merged_patches(const model_shape *shape, const recipe *r);

/* prefix.c: the cameras, the text and the state, as the rows that enter the text model. */
node *smolvla_embed_prefix(builder *b);
