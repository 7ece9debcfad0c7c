/* A graph compiled for a device: passes, placement, memory plan, packed weights and tuned kernels. */
#pragma once

#include "compiler/options.h"
#include "compiler/placer.h"

typedef struct {
    const char *stage;
    precision precision;
} stage_precision;

enum { PROGRAM_MAX_STAGES = 4, PROGRAM_MAX_THREADS = 1024 };

extern const char *const COMPILE_MODES[]; /* ends with NULL */

typedef struct {
    const backend *const *backends; /* NULL for BACKENDS */
    const char *device;             /* NULL for auto */
    const char *mode;               /* one of COMPILE_MODES; NULL for max-autotune */
    const option_choice *options;
    int option_count;
    stage_precision precisions[PROGRAM_MAX_STAGES]; /* a stage that is not listed stays in float32 */
    int threads;                                    /* 0 for all that the process may use */
    bool strict;                                    /* a fallback is an error */
    unsigned split;                                 /* split_flags */
    bool plan_only; /* decide everything, but read no large weights; the result cannot run */
    const char *cache_folder;
    logger log;
} compile_settings;

/* Builds the graph afresh. It is called again for each device that is tried. */
typedef bool graph_builder_fn(void *user, graph *g, pirun_error *err);

/* Immutable once compiled. */
typedef struct {
    const device *device;
    const char *mode;
    option_set options;
    stage_precision precisions[PROGRAM_MAX_STAGES]; /* those really used */
    bool replay;
    const placement *placements;
    int placement_count;
    size_t weight_bytes, context_bytes;
    executable executable;

    arena memory;
    graph graph;
    logger log;
    cache cache;
} program;

/* The program borrows the strings in `settings`, and whatever the graph borrows. */
program *program_compile(graph_builder_fn *build, void *user, const compile_settings *settings, pirun_error *err);
void program_free(program *p);

/* With trace.enabled, freeing the arena writes the timeline of the execution's last call. */
execution *program_open_execution(const program *p, arena *memory, pirun_error *err);

/* An execution with steps of its own, which stop at each of the graph's taps to show it. */
execution *program_open_watched(const program *p, pirun_watch_fn *watch, void *user, arena *memory, pirun_error *err);

/* Optimises a graph that is for another runtime: constant work is folded, and only plain operations remain. */
bool graph_optimize_portable(graph *g, const logger *log, pirun_error *err);
