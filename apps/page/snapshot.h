/* What the page is sent about one client: JSON with its latest `steps` and the last one's `pictures`, a NUL, and those
 * pictures' planes as bytes. Only the page reads it, so the form may change with any release. */
#pragma once

#include "recording/recording.h"
#include "request/buffer.h"

enum { SNAPSHOT_STEPS = 8 };

typedef struct {
    buffer list; /* the items of a JSON array */
    buffer pixels;
} snapshot_pictures;

/* `number` counts the client's requests from 0. A step that failed has an `error` and no actions. NULL if memory has
 * run out. */
cJSON *snapshot_step(const recorded_step *step, uint64_t number, const char *error);

/* Appends a value to the items of a JSON array. */
void snapshot_list_add(buffer *items, const cJSON *value);

/* `planes` is as from pirun_context_image. */
void snapshot_add_picture(snapshot_pictures *to, const char *camera, const float *planes, int size);
void snapshot_free_pictures(snapshot_pictures *pictures);

/* `steps` holds snapshot_step's JSON, the oldest first. Empty ones are passed over. `warnings` holds those to
 * show from any step, and may be NULL. */
void snapshot_print(const buffer *steps, int count, const cJSON *warnings, const snapshot_pictures *pictures,
                    buffer *out);
