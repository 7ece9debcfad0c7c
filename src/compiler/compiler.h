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

/* speed_check.c: fails if nobody asked for the device, and the CPU is faster. */
compile_step check_speed;

/* precisions.c */
compile_step resolve_precisions;
precision precision_on(const device_info *info, precision setting); /* the one that it would really use */
precision precision_for_node(const program *p, const node *n);

/* optimize.c */
compile_step run_passes;

/* memory_check.c: it comes before any large weight is read. */
compile_step check_memory;
