/* What the files of the OpenCL back end share. */
#pragma once

#include "base/numbers.h"
#include "device/backend.h"
#include "device/gpu/launch.h"
#include "device/opencl/api.h"

extern const backend OPENCL_BACKEND;

/* devices.c */

typedef struct {
    cl_platform_id platform;
    cl_device_id id;
    uint32_t compute_units;
    size_t group_limit;
    uint64_t local_bytes, buffer_limit;
} opencl_hardware;

int opencl_list(device_info *found, pirun_error *why);
bool opencl_find(const device_info *info, opencl_hardware *hardware, pirun_error *err);

/* A family is the kernels that can do one node's work: each tiling of a product or of attention, or one row kernel. */
enum { FAMILY_MAX_KERNELS = 4, ATTENTION_WIDTHS = 3 };
enum { FAMILY_LINEAR = OP_COUNT, FAMILY_ATTENTION = FAMILY_LINEAR + DTYPE_COUNT };
enum { FAMILY_COUNT = FAMILY_ATTENTION + ATTENTION_WIDTHS, KERNEL_COUNT = FAMILY_COUNT * FAMILY_MAX_KERNELS };

/* Each thread of a tiled kernel keeps `rows` by `vectors` float4 sums, and a group is `across` by `down` threads. */
typedef struct {
    int across, down, rows, vectors;
    int depth; /* the terms of each sum that one step brings into local memory */
} tiling;

typedef struct {
    int id; /* below KERNEL_COUNT */
    cl_program program;
    const char *name;
    int threads;
    tiling tiling;
} built_kernel;

typedef struct {
    int count;
    built_kernel kernels[FAMILY_MAX_KERNELS]; /* from the smallest tile to the largest */
    const pirun_error *failure;               /* set if it was tried and has none */
} kernel_family;

typedef struct {
    device base;
    opencl_hardware hardware;
    cl_context context;
    arena *memory;
    kernel_family families[FAMILY_COUNT];
} opencl_device;

/* build.c: the program of `source` after the common parts, from the cache if it can be. It lasts as long as `d`. */
cl_program opencl_build(opencl_device *d, const char *source, const char *definitions, pirun_error *err);
cl_kernel opencl_create_kernel(const built_kernel *k, pirun_error *err);

/* kernels.c */
bool opencl_supports(device *d, const node *n, pirun_error *why);
int opencl_variants(const device *d, const node *n);
const built_kernel *opencl_kernel_for(const opencl_device *d, const launch *l, const int *variables);
gpu_grid opencl_grid(const built_kernel *k, const launch *l, const int *variables);

/* memory.c. Both last as long as the arena. */
cl_mem opencl_buffer(const opencl_device *d, uint64_t flags, size_t size, arena *memory, pirun_error *err);
cl_command_queue opencl_commands(const opencl_device *d, arena *memory, pirun_error *err);

/* A matrix is stored transposed, in panels of this many outputs, with both sides padded with zeros to a multiple of it.
 * The two halves of a gated matrix take turns. */
enum { PANEL = 32 };

typedef struct {
    prepared base;
    cl_mem constants;
    cl_mem *weights; /* by matrix id */
} opencl_prepared;

size_t opencl_weight_bytes(const device *d, const matrix *m);
prepared *opencl_prepare(const device *d, const plan *layout, arena *memory, pirun_error *err);

/* queue.c */
queue *opencl_open_queue(const prepared *p, float *host, bool replay, arena *memory, pirun_error *err);
bool opencl_run(queue *base, int first_launch, int count, const int *variables, pirun_error *err);
bool opencl_copy(queue *base, copy_direction direction, size_t offset, size_t floats, bool wait, pirun_error *err);
bool opencl_synchronize(queue *base, pirun_error *err);
