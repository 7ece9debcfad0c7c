/* Flow matching: Euler steps from noise at t = 1 to actions at t = 0, with real-time chunking. */
#pragma once

#include "model/builder.h"

/* Fails unless an expert of this width can hold the time. */
bool flow_check_width(int width, pirun_error *err);

/* Sines and cosines. Row 0 is for t = 0, which the rows of an action prefix have. Row 1 + s is for step s. */
node *flow_time_embeddings(builder *b, int width);

/* A step's time, as a row of such a table. */
typedef struct {
    int row;
    node *rows; /* with a trained action prefix, the row for each action; else NULL */
} step_time;

typedef node *velocity_fn(void *user, step_time time, node *x);

/* Declares the noise and the inputs of real-time chunking, and returns the chunks. */
node *flow_sample(builder *b, velocity_fn *velocity, void *user);

/* An MLP that reads each row together with the time. */
typedef struct {
    const matrix *in;
    node *in_biases; /* a row for each time */
    dense out;
} time_mixer;

time_mixer time_mixer_take(builder *b, const char *scope, node *times);
node *time_mixer_apply(builder *b, const time_mixer *mixer, int time_row, node *rows);
