/* Whether to try a failed request again, and after how long. */
#pragma once

#include "hub/http.h"

typedef struct {
    int retries;  /* so far */
    int patience; /* in seconds from `start` */
    double start;
} retry_state;

retry_state retry_start(int patience);

/* `reply` and `err` describe the failure. Waits and returns true, or adds to `err` why it gives up. */
bool retry_wait(retry_state *state, const http_reply *reply, pirun_error *err);
