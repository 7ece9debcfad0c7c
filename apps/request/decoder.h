/* What message.c, which walks a message, shares with fields.c and history.c. */
#pragma once

#include "request/message.h"

typedef enum {
    FIELD_PROMPT,
    FIELD_TASK,
    FIELD_ID,
    FIELD_DEADLINE,
    FIELD_CHANNEL_ORDER,
    FIELD_HISTORY,
    FIELD_SEED,
    FIELD_NOISE,
    FIELD_PREVIOUS,
    FIELD_PLAYED,
    FIELD_DELAY,
    FIELD_RTC_MODE,
    FIELD_RTC_HORIZON,
    FIELD_RTC_SCHEDULE,
    FIELD_RTC_GUIDANCE,
    FIELD_COUNT
} field;

typedef struct {
    const cJSON *cameras, *ignored_cameras, *states;
    int horizon, action_width, noise_width;
    int memory_frames; /* 0 unless the policy has a memory */
    message_origin origin;
    bool is_past;    /* it reads an observation of a history */
    int pixels_left; /* that JPEGs and PNGs may still grow to */
    arena *memory;
    pirun_error *err;
    decoded_message *out;
    pirun_image *images;
    uint64_t plain_arrays; /* a bit for each image whose order of channels only the sender knows */
    pirun_state *parts;
    const wire_value *fields[FIELD_COUNT]; /* nil ones too */
} decoder;

/* Fills `out` with the cameras and states of a map, and keeps its other fields. */
bool decoder_walk(decoder *d, const wire_value *map, decoded_message *out);

/* Sets `taken` if the key is a field's, and keeps the value for fields_read. */
bool fields_take(decoder *d, const char *key, const wire_value *value, bool *taken);

/* Nil counts as absent. */
bool fields_has(const decoder *d, field f);

/* After the walk. */
bool fields_read(decoder *d);

/* The same for an observation of a history, where only the order of channels counts. */
bool fields_read_past(decoder *d);

/* history.c: gives the request its past. */
bool history_read(decoder *d, const wire_value *list);
