/* What the files of the OpenCL back end share. */
#pragma once

#include "base/numbers.h"
#include "device/backend.h"
#include "device/gpu/launch.h"
#include "device/opencl/api.h"

extern const backend OPENCL_BACKEND;

/* devices.c */

/* Broadcasts in linear_subgroups.cl read this many lanes. */
enum { MIN_SUBGROUP = 4 };

typedef struct {
    cl_platform_id platform;
    cl_device_id id;
    uint32_t compute_units;
    size_t group_limit;
    uint64_t local_bytes, buffer_limit;
    bool has_fma;                  /* as an instruction */
    bool reports_spills;           /* through Intel's extension */
    const char *subgroup_language; /* the -cl-std that has subgroups, or NULL */
    int lanes;                     /* the size of subgroup that tiled kernels ask for, or 0 */
    char platform_version[256];
} opencl_hardware;

int opencl_list(device_info *found, pirun_error *why);
bool opencl_find(const device_info *info, opencl_hardware *hardware, pirun_error *err);

/* catalog.c */

/* A family is the kernels that can do one node's work, all with the same bits: the tilings of a product or of
 * attention, or one row kernel. */
enum { FAMILY_MAX_KERNELS = 6, ATTENTION_WIDTHS = 3 };
enum {
    FAMILY_LINEAR = OP_COUNT,
    FAMILY_SPLIT_LINEAR = FAMILY_LINEAR + DTYPE_COUNT,
    FAMILY_ATTENTION = FAMILY_SPLIT_LINEAR + DTYPE_COUNT,
    FAMILY_COUNT = FAMILY_ATTENTION + ATTENTION_WIDTHS,
    KERNEL_COUNT = FAMILY_COUNT * FAMILY_MAX_KERNELS
};

typedef enum {
    ORDINARY,
    WITH_SUBGROUPS,
    LAST_RESORT /* in groups of 32, and built only for a device that runs no other */
} tiling_kind;

/* Each thread of a tiled kernel keeps `rows` by `vectors` float4 sums, and `across` by `down` threads cover a tile. */
typedef struct {
    int across, down, rows, vectors;
    int depth; /* the terms of each sum that one step reads */
    int parts; /* a group covers its tile so many times, each with a share of the terms */
    tiling_kind kind;
} tiling;

static inline int tile_rows(tiling t)
{
    return t.down * t.rows;
}

static inline int tile_cols(tiling t)
{
    return t.across * t.vectors * 4;
}

typedef struct {
    const char *name, *source;
    int threads;
    tiling tiling;     /* zeroed in a row kernel */
    dtype weight_type; /* of a product */
} kernel_spec;

typedef struct {
    const char *parts[7];
    int part_count;
    text flags;
} program_source;

int opencl_family_of(const node *n);

/* Fills in at most FAMILY_MAX_KERNELS, the ordinary ones first and from least work for a thread to most. */
int opencl_list_kernels(const opencl_hardware *h, const node *n, kernel_spec *specs);
program_source opencl_source_of(const opencl_hardware *h, const kernel_spec *k);

/* families.c */

typedef struct {
    kernel_spec spec;
    int id; /* below KERNEL_COUNT */
    cl_program program;
    uint64_t private_bytes; /* what a thread keeps outside its registers, as far as the driver tells */
} built_kernel;

typedef struct {
    int count;
    built_kernel kernels[FAMILY_MAX_KERNELS]; /* in the catalog's order */
    const pirun_error *failure;               /* set if it was tried and has none */
} kernel_family;

typedef struct {
    device base;
    opencl_hardware hardware;
    cl_context context;
    arena *memory;
    kernel_family families[FAMILY_COUNT];
} opencl_device;

bool opencl_supports(device *d, const node *n, pirun_error *why);
int opencl_variants(const device *d, const node *n);
bool opencl_drop_variant(device *d, const node *n, int variant);

/* build.c. Both return a kernel object for the caller to release. The first sets `k->program`, from the cache if it
 * can; that lasts as long as `d`. */
cl_kernel opencl_build(opencl_device *d, built_kernel *k, pirun_error *err);
cl_kernel opencl_create_kernel(const built_kernel *k, pirun_error *err);

/* choice.c */
const built_kernel *opencl_kernel_for(const opencl_device *d, const launch *l, const int *variables);
gpu_grid opencl_grid(const built_kernel *k, const launch *l, const int *variables);

/* The part of a launch that is run: all of it, unless it is the tuner's trial. */
launch opencl_shortened(const launch *l, const int *variables);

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
