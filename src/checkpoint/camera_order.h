/* The cameras' order is only that of a JSON object's keys, which a tool may sort. Several files have such an object. */
#pragma once

#include "checkpoint/reader.h"

typedef struct {
    const char *file;      /* for messages */
    const cJSON *features; /* by name, in the file's order; NULL if the file has none */
} feature_list;

/* Puts the recipe's cameras, which are the config's, in the order that training had; or fails if the files leave that
 * in doubt. `processor` is NULL for a framework that saves none. */
bool camera_order_settle(reader *r, const feature_list *processor);
