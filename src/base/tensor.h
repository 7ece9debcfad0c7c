/* Stored tensors. They know their shape, and read their values only when asked. */
#pragma once

#include "base/dtype.h"
#include "base/file.h"

enum { TENSOR_MAX_RANK = 6 };

typedef struct tensor tensor;

/* Writes all of a computed tensor, row-major and in its own type. Never called from two threads at once. */
typedef bool tensor_compute_fn(const tensor *self, void *into, pirun_error *err);

struct tensor {
    const char *name;
    dtype type;
    const char *foreign_type; /* the file's name for a type that is none of ours; such a tensor cannot be read */
    int rank;
    int shape[TENSOR_MAX_RANK];
    bool used; /* something has accounted for it */

    /* The values are in one of three places. */
    const void *memory;
    const input_file *file;
    size_t offset;
    tensor_compute_fn *compute;
    void *source;
    sample_hashes source_hashes; /* of all that `compute` depends on */
};

size_t tensor_count(const tensor *t);
size_t tensor_bytes(const tensor *t);

/* As a matrix, a tensor's first axis gives the rows and all the others the columns. */
int tensor_rows(const tensor *t);
int tensor_cols(const tensor *t);

/* Of its shape, type and values. It reads only a little. */
sample_hashes tensor_hashes(const tensor *t);

text tensor_shape_text(int rank, const int *shape);
bool tensor_check_readable(const tensor *t, pirun_error *err);

/* All of a tensor's values, for as long as it is open. They need not be aligned. */
typedef struct {
    const void *values;
    void *pages;
    size_t page_bytes;
} tensor_data;

bool tensor_open(const tensor *t, tensor_data *data, pirun_error *err);
void tensor_close(tensor_data *data);

bool tensor_read_floats(const tensor *t, float *into, pirun_error *err);
float *tensor_floats(const tensor *t, arena *memory, pirun_error *err);

/* Tensors by name. Pointers into a set hold until the next one is added. */
typedef struct {
    tensor *items;
    int count;
} tensor_set;

bool tensor_set_add(tensor_set *set, const tensor *t, arena *memory, pirun_error *err);
tensor *tensor_set_find(const tensor_set *set, const char *name);
