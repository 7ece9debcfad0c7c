/* What trace.enabled writes. */
#pragma once

#include "compiler/executable.h"

/* FOLDER/NN-PASS.txt */
bool trace_write_graph(const char *folder, int index, const char *pass, const graph *g, pirun_error *err);

/* FOLDER/timeline.json: the last call's steps, in the Trace Event Format that Perfetto opens. */
bool trace_write_timeline(const char *folder, const execution *e, pirun_error *err);
