/* What `pirun view` answers its page. */
#pragma once

#include "recording/index.h"
#include "web/web.h"

typedef struct {
    recording_index index;
    const char *description; /* the recorded policy's, as text */
    const char *key;
} viewed_recording;

void view_answer(const viewed_recording *v, struct lws *socket);
