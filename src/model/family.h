/* A family is the networks that are wired alike. It has a folder of its own, and builds from the shared layers. */
#pragma once

#include "model/builder.h"

struct model_family {
    const char *members; /* for messages: "pi0 or pi0.5" */

    /* Whether the weights are meant to be of this family, even if some are missing. */
    bool (*recognizes)(const tensor_set *weights);

    /* Fills in all of the shape but its family. */
    bool (*read_shape)(const tensor_set *weights, const recipe *r, model_shape *shape, pirun_error *err);

    /* A request's MODEL_EXTRAS. It never falls as the past grows, and never rises with the cameras. */
    int (*count_extras)(const recipe *r, int cameras, int past_count);

    /* Declares the inputs, and returns the chunks. It reports a failure through the graph. */
    node *(*build)(builder *b);
};

extern const model_family PI0_FAMILY, SMOLVLA_FAMILY;
