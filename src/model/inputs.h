/* The one description of a graph's inputs. A family declares each as it builds, and both the native feeder (feed.c) and
 * an ONNX export supply it by its kind. In a batch, each request's rows follow those of the one before. */
#pragma once

#include "graph/graph.h"

/* The graph's variables: totals over a batch, and its size. With one request's own values, an extent gives that
 * request's rows. */
enum {
    MODEL_CAMERAS,
    MODEL_TOKENS,
    MODEL_FRAMES, /* of all cameras, past and current; 0 without a visual memory */
    MODEL_EXTRAS, /* the family's own: the states in pi0.5's memory, or SmolVLA's empty camera slots */
    MODEL_REQUESTS = GRAPH_BATCH
};

/* With H for the horizon and W for the padded width of an action, one request has the following. The flow's own
 * inputs must stay together, from INPUT_NOISE to INPUT_SCHEDULE. */
typedef enum {
    INPUT_PATCHES,   /* [patches of each frame, 3 x patch x patch], row-major; each in (channel, y, x) order */
    INPUT_TOKENS,    /* [tokens, 1] */
    INPUT_STATE,     /* [1, padded state width] */
    INPUT_STATES,    /* [extras, padded state width]: those in memory, oldest first, then the current one */
    INPUT_NOISE,     /* [H, W] */
    INPUT_PREVIOUS,  /* [H, W]: the previous chunk */
    INPUT_FREE,      /* [H, W]: 0 in the rows that the previous chunk fixes, else 1 */
    INPUT_PULL,      /* [H, W]: each row's weight in guided chunking */
    INPUT_GUIDANCE,  /* [H, steps x W]: each step's gain in it */
    INPUT_TIME,      /* [1, expert's width]: the embedding of a single step's time, for all requests */
    INPUT_SCHEDULE,  /* [1, 2 x W]: minus that time in each of W columns, and then the step's length in each */
    INPUT_POSITIONS, /* [rows, 1]: the places of some rows in the sequence, which is images, then text, then the rest */
    INPUT_MASK,      /* [rows, 1]: 0 hides one of the sequence's first rows; only with fixed shapes */
    INPUT_LAYOUT     /* indices or segments that follow from the variables alone; with fixed shapes it is a constant */
} input_kind;

/* Whether it belongs to the flow, and not to the observation. */
static inline bool input_is_of_flow(input_kind kind)
{
    return kind >= INPUT_NOISE && kind <= INPUT_SCHEDULE;
}

enum { MODEL_MAX_INPUTS = 24, MODEL_MAX_JOINED = 8 };

/* Attention's rows, which a request's segments share equally. */
typedef struct {
    extent queries, past_keys, own_keys;
} attention_rows;

/* Values that are joined by rows. One whose rows are fixed is the same for all requests. */
typedef struct {
    extent rows[MODEL_MAX_JOINED];
    int count;
} joined_rows;

typedef struct layout_turn layout_turn;

/* Writes one request's rows of a layout. */
typedef void layout_fn(const layout_turn *t, float *into);

typedef struct {
    input_kind kind;
    const char *name;
    extent rows;
    int cols;
    extent before;           /* positions: the rows of the sequence before these */
    layout_fn *write;        /* a layout; */
    attention_rows attended; /* what it reads for segments, */
    joined_rows joined;      /* and for joined values */
} model_input;

/* One request's turn at one input. */
struct layout_turn {
    const struct model *model;
    const model_input *input;
    int own[GRAPH_VARIABLES];     /* the request's variables */
    int earlier[GRAPH_VARIABLES]; /* the totals of those before it */
    int all[GRAPH_VARIABLES];     /* and of the batch */
};

/* How many of a value's rows are the request's. */
static inline int turn_rows(const layout_turn *t, extent rows)
{
    return extent_value(rows, t->own);
}

/* The first of them. Only a value that all requests share has fixed rows, and those are each request's. */
static inline int turn_first_row(const layout_turn *t, extent rows)
{
    return extent_value(rows, t->earlier) - rows.fixed;
}

/* Writes first, first + 1, ... and returns their end. */
static inline float *count_from(float *into, int first, int count)
{
    for (int i = 0; i < count; i++)
        into[i] = (float)(first + i);
    return into + count;
}

typedef struct {
    model_input items[MODEL_MAX_INPUTS];
    int count;
} model_inputs;

/* NULL if there is none of this name. */
const model_input *model_input_named(const model_inputs *inputs, const char *name);
