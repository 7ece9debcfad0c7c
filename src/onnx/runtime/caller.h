/* One context's buffers for an ONNX model, and a run on them. */
#pragma once

#include "onnx/runtime/runtime.h"
#include "onnx/runtime/session.h"

typedef struct {
    runner base;
    const onnx_source *source;
    const recipe *recipe;
    onnx_session sessions[SOURCE_MAX_FILES]; /* one for each of the source's files */
    bool fixes_defaults;                     /* a provider may ignore what is given for an optional input */
    const char *absence;                     /* why an inspection found no ONNX Runtime; else NULL */
} onnx_runner;

static inline bool onnx_can_give(const onnx_runner *r, contract_port which)
{
    const onnx_port *port = &r->source->contract.ports[which];
    return port->name && !(port->optional && r->fixes_defaults);
}

/* A runner's open_session and run. */
void *onnx_caller_open(const runner *self, arena *memory, pirun_error *err);
const float *onnx_caller_run(void *caller, const network_inputs *const *batch, int count, stage_times *times,
                             pirun_error *err);
