/* A plan whose launches have devices, made ready to run; and one caller's means of running it. */
#pragma once

#include "device/backend.h"

/* At most one device has memory of its own. The others are the host's, as fallbacks. */
enum { EXECUTABLE_MAX_DEVICES = 3 };

typedef enum { STEP_RUN, STEP_UPLOAD, STEP_DOWNLOAD, STEP_WAIT, STEP_WATCH } step_kind;

typedef struct {
    step_kind kind;
    int place;             /* among the executable's devices */
    size_t first, count;   /* launches to run, or floats to copy */
    const node *node;      /* the one that it is for, or the first of them */
    const node *ends_with; /* if not NULL, a copy stops at this value's last row in use, before `count` */
} step;

/* How finely a call is cut up, so that its parts can be timed or looked at. Each cut makes the host wait. */
typedef enum { SPLIT_STAGES = 1, SPLIT_LAUNCHES = 2, SPLIT_TAPS = 4 } split_flag;

typedef struct {
    plan plan;
    const device *devices[EXECUTABLE_MAX_DEVICES];
    const prepared *prepared[EXECUTABLE_MAX_DEVICES];
    int device_count;
    step *steps;
    int step_count;
} executable;

/* Works out the steps of `x->plan`, then has each device prepare its share. */
bool executable_load(executable *x, unsigned split, arena *memory, pirun_error *err);

/* schedule.c: the first half of that. */
bool executable_schedule(executable *x, unsigned split, arena *memory, pirun_error *err);

typedef struct {
    const executable *executable;
    float *host; /* all that copies touch, so it stays until the queues have gone */
    queue *queues[EXECUTABLE_MAX_DEVICES];
    pirun_watch_fn *watch; /* is shown each tap, if the executable is split there */
    void *watch_user;
    double *step_seconds; /* of the last call */
} execution;

execution *execution_open(const executable *x, bool replay, arena *memory, pirun_error *err);

/* A dense buffer to fill before each call, or NULL if there is no such input. */
float *execution_input(const execution *e, const char *name);

/* Nothing is left running when this returns, even on failure. */
bool execution_run(execution *e, const int *variables, pirun_error *err);

/* The same in pieces, for those who look at values in between. */
void execution_set_variables(execution *e, const int *variables);
bool execution_step(execution *e, const step *s, const int *variables, pirun_error *err);

/* A value in the host's memory. It is current only for outputs, or right after a step that ran or fetched it. */
const float *execution_value(const execution *e, view v);

/* Copies an output's rows together, as floats. */
void execution_read(const execution *e, int output, const int *variables, float *into);

/* Loads and runs once, with the variables at their limits. `inputs` and `outputs` are dense, in the graph's order. */
bool executable_run_once(executable *x, const float *const *inputs, float *const *outputs, arena *memory,
                         pirun_error *err);

/* The same for a whole graph on one device. */
bool run_graph_once(const graph *g, const device *d, int variant, const float *const *inputs, float *const *outputs,
                    pirun_error *err);
