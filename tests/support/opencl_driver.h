/* Wrappers around the first OpenCL driver's functions, which make it fail or have other limits. */
#pragma once

#include "device/opencl/opencl.h"

enum { EVENT_SUBMITTED = 2 };

typedef struct {
    const char *failing;      /* this function fails... */
    int after;                /* ...once, after this many calls */
    int32_t event_status;     /* of every event, if not 0 */
    bool completes_late;      /* clFinish does nothing, and an event completes only when it is waited for */
    size_t kernel_limit;      /* on a group's threads, if not 0 */
    size_t spilling_threads;  /* kernels with groups of this size spill their registers */
    size_t subgroup_sizes[4]; /* in Intel's list */
    uint32_t changed_query;   /* a platform or a device gives `answer` to it */
    bytes answer;
    bool has_empty_platform; /* after the real one */

    /* Faults in one program's kernel. */
    cl_program idle;    /* its launches do nothing */
    cl_program inexact; /* the last bit of what is downloaded next is flipped */

    int live_objects, source_builds, arguments_set, uploads, downloads; /* so far */
    uint64_t device_types;                                              /* that were last asked for */
    gpu_arguments arguments;                                            /* the latest */
    size_t groups_down;                                                 /* in the latest launch's second dimension */
} driver_behaviour;

extern driver_behaviour driver;

/* Starts a test with a driver that behaves, or skips it if there is none. */
void wrap_driver(void **state);

void answer(uint32_t what, const void *value, size_t size);
