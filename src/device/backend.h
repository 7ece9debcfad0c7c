/* What a back end provides. It knows no model, and nothing outside its folder tests for its name.
 *
 * A back end has three kinds of object. Each starts with the struct of that name here, and lives in an arena that the
 * caller frees, latest first; a back end releases its own resources through arena_defer.
 *
 *     device    open hardware and built kernels; used by one thread while compiling, and only read afterwards
 *     prepared  a plan's weights and constants on the device; immutable, and shared by its queues
 *     queue     one caller's working memory and stream of work; any thread may use it, but one at a time
 */
#pragma once

#include "base/cache.h"
#include "base/pool.h"
#include "device/options.h"
#include "device/plan.h"

typedef struct backend backend;

typedef struct {
    const backend *backend;
    int index;             /* within its back end */
    char name[32];         /* as users give it: "opencl:0" */
    char description[256]; /* for people. With `driver`, it also keys cached results */
    char driver[256];
    char vendor[32];        /* in lower case: "amd", "apple", "intel", "nvidia", ... */
    char capabilities[256]; /* for people, separated by commas */
    size_t memory;          /* that a policy may use; `open` corrects it to what is free, if it can tell */
    bool is_gpu;            /* only these are chosen over the CPU unasked */
    bool uses_host_memory;  /* its memory comes out of the host's */

    bool runs_on_host;        /* it works in the host's copy of the working memory, and is done when `run` returns */
    bool async_copies;        /* a copy may safely be left running */
    bool replays;             /* it can record launches and play them again */
    bool inexact_variants;    /* variants of a kernel may round differently */
    bool attention_has_state; /* its kernel leaves something in a queue for the next launch */
    unsigned linear_precisions, attention_precisions; /* bit p is set if it has precision p, besides float32 */
    precision auto_precision; /* its fastest that is no further from float32 than upstream's bfloat16 is */
    int rearranged_rows; /* float32 products of at least so many rows are faster from FORMAT_REARRANGED; 0 for none */
} device_info;

typedef struct {
    option_set *options; /* `open` may suggest values that depend on the device */
    pool *threads;
    cache *cache;
    const logger *log;
    bool strict; /* a fallback within the back end is an error too */
} device_settings;

struct device {
    device_info info;
    device_settings settings; /* all of it outlives the device */
    bool fuses_bf16;          /* it keeps values in bfloat16, and its bfloat16 products take in norms and RoPE */
};

typedef struct {
    const device *device;
    const plan *plan;
} prepared;

typedef struct {
    const prepared *prepared;
    float *host; /* the host's copy of the working memory: page-aligned, and it outlives the queue */
} queue;

typedef enum { COPY_TO_DEVICE, COPY_TO_HOST } copy_direction;

/* What a call asks of a device: kernels, and what they read and write, with each operand counted once for each. */
typedef struct {
    int launches;
    size_t bytes;
} call_cost;

/* Another framework's name for a vendor's GPUs. */
typedef struct {
    const char *name, *vendor;
    const char *advice; /* for when there is no such GPU; may be NULL */
} device_alias;

enum { BACKEND_MAX_DEVICES = 16 };

struct backend {
    const char *name;
    const option_spec *options;  /* may be NULL */
    const device_alias *aliases; /* ends with a NULL name; may be NULL */

    /* Fills in at most BACKEND_MAX_DEVICES and returns how many. With none, `why` says what is missing. */
    int (*list)(device_info *found, pirun_error *why);
    device *(*open)(const device_info *info, const device_settings *settings, arena *memory, pirun_error *err);

    /* Builds the kernels for such a node, or says why it cannot. Every node that it is given later has passed. */
    bool (*supports)(device *d, const node *n, pirun_error *why);
    /* How many values a launch's `variant` may take. They keep the order of summation, unless inexact_variants. */
    int (*variants)(const device *d, const node *n);
    /* Stops offering a variant other than 0, for this node and all that share its kernel. Returns false if it cannot
     * do without that one. May be NULL. */
    bool (*drop_variant)(device *d, const node *n, int variant);
    size_t (*weight_bytes)(const device *d, const matrix *m);
    /* Refuses a plan that its kernels cannot address. May be NULL. */
    bool (*check_plan)(const plan *p, pirun_error *err);
    /* What a queue needs on the device besides the working memory. May be NULL. */
    size_t (*scratch_bytes)(const device *d, const plan *p);
    /* Whether to take more memory where that saves time. It starts out not to. May be NULL. */
    void (*spend_memory)(device *d, bool freely);
    /* Of the launches whose device is `d`. May be NULL. */
    call_cost (*call_cost)(const device *d, const plan *p, const int *variables);

    /* Takes the launches whose device is `d`. Their variants may still change while only plain queues are open. */
    prepared *(*prepare)(const device *d, const plan *p, arena *memory, pirun_error *err);
    queue *(*open_queue)(const prepared *p, float *host, bool replay, arena *memory, pirun_error *err);

    /* These three queue their work in order. `variables` are also at the start of the working memory by then. A queue
     * that replays is given the same few ranges at every call. Back ends that run on the host need only `run`. */
    bool (*run)(queue *q, int first_launch, int count, const int *variables, pirun_error *err);
    bool (*copy)(queue *q, copy_direction direction, size_t offset, size_t floats, bool wait, pirun_error *err);
    bool (*synchronize)(queue *q, pirun_error *err);

    /* How long these launches take when replayed; launching them can take longer than running them. May be NULL. */
    bool (*time_replay)(queue *q, const int *launches, int count, const int *variables, double *seconds,
                        pirun_error *err);
};

/* The host's back end, with the best kernels that the processor has, and the same with only its scalar ones. */
extern const backend HOST_BACKEND, REFERENCE_BACKEND;

/* Those that users can choose, best first, ending with NULL. */
extern const backend *const BACKENDS[];

/* For `prepare`, as it goes through the weights. Probes and tiny policies are too quick to mention. */
static inline void report_loading(const device *d, size_t done, size_t total)
{
    if (total > (size_t)64 << 20)
        log_progress(d->settings.log, "Loading weights", (double)done / (double)total);
}
