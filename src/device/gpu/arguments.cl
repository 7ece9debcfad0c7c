/* What every GPU kernel is told about its launch. The host includes this file too, so it holds only 32-bit numbers. */

enum { GPU_VARIABLES = 5, GPU_OPERANDS = 7 };

/* The operands of a linear, a norm and attention, as in graph.h. */
enum { SLOT_BIAS = 1, SLOT_GAIN, SLOT_RESIDUAL, SLOT_X_GAIN, SLOT_X_SHIFT, SLOT_ANGLES };
enum { SLOT_NORM_GAIN = 1, SLOT_NORM_SHIFT };
enum { SLOT_Q, SLOT_K, SLOT_V, SLOT_SEGMENTS, SLOT_PAST_K, SLOT_PAST_V, SLOT_MASK };

/* A plan's `view`. It has `rows`, and `rows_per` more for each unit of each variable; or none if it is absent. */
typedef struct {
    int is_constant, offset, stride, cols;
    int is_narrow; /* in bfloat16, which only CUDA's own kernels take */
    int rows, rows_per[GPU_VARIABLES];
} gpu_view;

typedef struct {
    gpu_view out, in[GPU_OPERANDS];
    node_attributes attr;
} gpu_arguments;

enum {
    GPU_MAX_THREADS = 256, /* in a group of a row kernel, which takes any multiple of GPU_MIN_THREADS up to this */
    GPU_MIN_THREADS = 16,
    GPU_CHUNK = 1024 /* the columns of one group, in the row kernels that need not see a whole row */
};
