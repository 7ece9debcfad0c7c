/* What one pass over a recording learns: enough to summarise it, and to find any step again. */
#pragma once

#include "recording/recording.h"

enum { TALLY_LIMIT = 64 };

typedef struct {
    recording_place place;
    uint64_t client;
    double time, infer_ms, wait_ms;
    bool has_warnings;
} indexed_step;

typedef struct {
    uint64_t number;
    const indexed_step *steps; /* in the file's order */
    size_t count;
} indexed_client;

/* How many steps have each of the first TALLY_LIMIT different texts. */
typedef struct {
    const char *texts[TALLY_LIMIT];
    size_t counts[TALLY_LIMIT];
    int size;
    size_t others;
} tally;

typedef struct {
    recording *reader;
    indexed_step *steps; /* by client */
    size_t step_count;
    indexed_client *clients; /* by number */
    size_t client_count;
    tally prompts, warnings;
} recording_index;

/* Of a folder it takes the newest file. If it is damaged or cut short after some whole steps, those are kept and the
 * console is warned.
 */
bool recording_index_build(const char *path, arena *memory, recording_index *index, pirun_error *err);

/* The step holds until the next call. */
const recorded_step *recording_index_read(const recording_index *index, const indexed_step *wanted, pirun_error *err);
