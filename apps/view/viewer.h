/* Serves the page for one recording, to this machine only. */
#pragma once

#include "view/routes.h"

typedef struct viewer viewer;

/* Port 0 picks a free one, and `port` is then set to it. A process has only one viewer, which closes with the arena. */
viewer *viewer_open(viewed_recording *shown, int *port, arena *memory, pirun_error *err);

/* Serves until SIGINT or SIGTERM. */
bool viewer_run(viewer *v, pirun_error *err);
