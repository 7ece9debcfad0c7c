/* Weights in safetensors files, and the names that they have had. */
#pragma once

#include "checkpoint/reader.h"

/* Reads a folder's model.safetensors, or its shards, into the reader's weights and signs. */
bool weights_read(reader *r, const char *folder);

/* Gives `stored` canonical names and makes it the reader's weights. */
bool weights_adopt(reader *r, const tensor_set *stored);

/* The canonical form of a name, as far as the name alone tells. */
text weights_canonical_name(const char *stored);

/* Renames the tensors that start with `from`, or leaves them out if `to` is NULL. */
bool weights_rename(reader *r, const char *from, const char *to);

/* Fails unless the weights are of the family that `source` states. */
bool weights_check_family(reader *r, bool pi05, const char *source);

/* Whether the network reads the state as numbers, and not only as text in the prompt. */
bool weights_take_state(const tensor_set *weights);

/* The side of the vision tower's patches in pixels, or 0 if the weights do not tell. */
int weights_patch_size(const tensor_set *weights);

/* Overwrites the padded widths and the image size wherever a tensor's shape gives them. */
void weights_tell_sizes(const tensor_set *weights, recipe *sizes);
