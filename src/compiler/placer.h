/* Decides which device runs each node: the first whose kernel builds and agrees with the reference. */
#pragma once

#include "compiler/executable.h"
#include "compiler/probe.h"

typedef struct {
    const device *device;
    node_shape shape;
    const char *refusal; /* NULL if the kernel passed */
} verdict;

/* A line of the report. */
typedef struct {
    const char *operation;
    const device *device;
    int count;
    const char *reason; /* why it is not on the first device; else NULL */
} placement;

typedef struct {
    device *devices[EXECUTABLE_MAX_DEVICES]; /* the chosen one, then the host; the last is the reference */
    int device_count;
    const char *disabled; /* operations that the first must not run, separated by commas */
    bool strict;
    const logger *log;
    arena *memory;

    bool failed; /* as in the graph builder, the first error is kept */
    pirun_error error;
    verdict *verdicts;
    int verdict_count;
    const char **announced;
    int announced_count;
    placement *report;
    int report_count;
} placer;

bool placer_check_disabled(const char *disabled, pirun_error *err);

/* Whether a fused linear should be kept. Refusing one that the device lacks is a fallback. */
bool placer_accepts_fusion(placer *p, const node *fused);

/* Whether the first device runs a node with values in bfloat16, or a linear with a norm or RoPE. Lacking such a kernel
 * is no fallback, but having one that is wrong is. */
bool placer_accepts_bf16_form(placer *p, const node *changed);

/* Gives each launch a device, announces the fallbacks and fills in the report. */
bool placer_place(placer *p, plan *launches, pirun_error *err);

/* The same for work done while compiling, which stays on the host and is nobody's concern. */
bool placer_place_on_host(placer *p, plan *launches, pirun_error *err);
