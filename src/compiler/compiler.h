/* One attempt to compile a graph, on one device. compile.c lists its steps. */
#pragma once

#include "compiler/program.h"

typedef struct {
    bool optimize, replay, tune;
} compile_mode;

typedef struct {
    program *program;
    const compile_settings *settings;
    const device_info *info; /* of the device to try */
    bool optional;           /* nobody asked for that device, so a poor fit is reason to pass it over */
    graph_builder_fn *build;
    void *build_user;
    compile_mode mode;
    placer placer;
    int graphs_traced;
} compiler;

typedef bool compile_step(compiler *c, pirun_error *err);

/* open_devices.c: the device to try, if there is one, and then those that it falls back on. */
compile_step open_devices;

/* precisions.c */
compile_step resolve_precisions;
precision precision_for_node(const program *p, const node *n);

/* fusion_check.c: lets a device fuse launches, if they give what they give apart. Probes see only single ones. */
compile_step check_fusion;

/* optimize.c */
compile_step run_passes;

/* memory_check.c: it comes before any large weight is read. */
compile_step check_memory;
