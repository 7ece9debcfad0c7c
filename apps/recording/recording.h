/* Recordings of what a server was asked and what it answered. docs/serving.md describes the format. */
#pragma once

#include "base/file.h"
#include "base/log.h"

#include <cjson/cJSON.h>

#define RECORDING_SUFFIX ".pirec"

typedef struct {
    pirun_request request; /* as it was run, with its noise or seed and its previous chunk */
    const float *actions;  /* the reply: `rows` of `width` */
    int rows, width;
    int played;               /* the rows of the client's last chunk that it had played, or -1 if it did not say */
    uint64_t client;          /* counts connections from 1 */
    double time;              /* seconds since 1970 */
    double infer_ms, wait_ms; /* NaN if the recording lacks them, and then it has no warnings either */
    const pirun_warning *warnings;
    size_t warning_count;
} recorded_step;

/* ---- Reading ---- */

typedef struct recording recording;

/* `path` is a recording, or a folder whose recordings are read in order. It closes with the arena. */
recording *recording_open(const char *path, arena *memory, pirun_error *err);

/* A folder's recordings, the oldest first, ending with NULL. It is an error if there is none. */
const char **recording_list(const char *folder, arena *memory, pirun_error *err);

/* Whether `path` is a file that starts as a recording does, or is named as one; or a folder of nothing else. */
bool is_recording(const char *path);

/* Sets `step` to the next one, which holds until the next call, or to NULL at the end. */
bool recording_next(recording *r, const recorded_step **step, pirun_error *err);

/* Where the next step lies in the current file, and a way back to there. */
typedef struct {
    size_t offset, steps;
} recording_place;

recording_place recording_tell(const recording *r);
void recording_seek(recording *r, recording_place place);

/* The file that is being read. */
const input_file *recording_file(const recording *r);

/* pirun_policy_describe's JSON for the policy that answered the last step, or at first the one that comes next. */
const cJSON *recording_description(const recording *r);

/* Whether a file so far has ended inside a step, as when its server was killed. That step is left out. */
bool recording_was_cut(const recording *r);

/* ---- Writing ---- */

typedef struct recorder recorder;

/* Starts a new file in `folder`. `description` is pirun_policy_describe's. It closes with the arena, which the
 * arguments must outlast. On failure errno has the cause. */
recorder *recorder_open(const char *folder, const char *description, arena *memory, pirun_error *err);

const char *recorder_path(const recorder *r);

/* Adds `step`, whose request was decoded from `message`. Any thread may call it. After a failure the file holds the
 * earlier steps, whole, and no more are added. If the file has been deleted, it warns and starts another. */
bool recorder_add(recorder *r, bytes message, const recorded_step *step, const logger *log, pirun_error *err);
