/* A request that owns all it points to, so that another thread can read it while the caller's buffers are reused. */
#pragma once

#include "process/request.h"

/* A zeroed struct is empty. Its storage is kept from one request to the next. */
typedef struct {
    pirun_request request;
    pirun_image images[REQUEST_MAX_ITEMS];
    pirun_state states[REQUEST_MAX_ITEMS];
    char *storage;
    size_t capacity, used;
} snapshot;

/* `from` has been through request_read, and has no previous chunk and no past. */
bool snapshot_take(snapshot *s, const pirun_request *from, pirun_error *err);

void snapshot_free(snapshot *s);
