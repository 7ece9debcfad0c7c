/* Work that the Python package does for the program, as only Python has readers for a dataset's files.
 * python/pirun/evaluation/job.py is the other end. */
#pragma once

#include "cli/arguments.h"

typedef struct {
    const char *command; /* the one that the user typed */
    const char *dataset;
    const arguments *policy; /* its model, and its loading and running flags */
    const arguments *flags;  /* all the other flags */
} python_job;

/* Fails, and says how to get one, if the package's entry point has named no Python. */
bool python_check(pirun_error *err);

/* This process becomes the job, so it returns only on failure. */
bool python_job_become(const python_job *job, arena *memory, pirun_error *err);

/* Runs the job with the descriptor `output` as its standard output. If the job fails, it has told the user why, and
 * this process ends with its status. */
bool python_job_run(const python_job *job, int output, arena *memory, pirun_error *err);
