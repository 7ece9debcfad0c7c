/* What the double's parts share. One lock covers it all: a function starts with ENTER, which holds it to the end. */
#pragma once

#include "base/error.h"
#include "base/numbers.h"
#include "cuda/control.h"
#include "cuda/kernel.h"
#include "cuda/nvidia.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEVICES = 4, POISON = 0xFF /* NaN in every type */ };

typedef struct {
    long devices, capability, multiprocessors, integrated, memory_mb, driver;
    long at, code, lose, epilogues, depth, report, tolerant;
    char fail[64], broken[64], hang[64];
} double_settings;

extern double_settings settings;
extern cuda_double_counts counts;

struct CUctx_st {
    int references;
    size_t used;
    bool lost;
};

/* rules.c */

/* Returns false, if it returns. */
bool complain(const char *format, ...) PRINTF_LIKE(1);
#define REQUIRE(condition, ...)                     \
    do {                                            \
        if (!(condition) && !complain(__VA_ARGS__)) \
            return (int)CUDA_ERROR_INVALID_VALUE;   \
    } while (0)

typedef enum {
    ANYWHERE,
    IN_CONTEXT, /* needs a current context, whose loss makes it fail */
    MAY_FAIL,   /* and a test can make it fail */
    UNSAFE,     /* and it is forbidden to a thread that is capturing */
    RELEASES,   /* as IN_CONTEXT, and forbidden in the same way */
} call_kind;

int begin_call(const char *function, call_kind kind);
void end_call(const int *refusal);

#define ENTER(kind)                                                              \
    __attribute__((cleanup(end_call))) int refusal = begin_call(__func__, kind); \
    if (refusal)                                                                 \
    return refusal

/* context.c */
extern bool initialized;
CUcontext current_context(void);

/* Every handle and allocation is on one list, so that stale and leaked ones show. */
typedef enum { DEVICE_MEMORY, PINNED_MEMORY, STREAM, GRAPH, EXECUTABLE_GRAPH, MODULE, CUBLAS_HANDLE } object_kind;

typedef struct object {
    object_kind kind;
    CUcontext context;
    char *start;
    size_t size;
    void (*destroy)(struct object *);
    const void *user; /* the stream whose workspace it is */
    struct object *next;
} object;

extern object *objects;

/* Memory is poisoned; a handle's is zeroed. `destroy` may be NULL. */
void *object_create(object_kind kind, size_t size, void (*destroy)(object *));
object *object_at(object_kind kind, const void *address, size_t size); /* in the current context, or NULL */
int object_destroy(object_kind kind, const void *handle);

/* stream.c: work waits in its stream until the host does. */
typedef struct {
    object_kind kind;
    const void *start;
    size_t size;
} memory_use;

typedef struct work {
    bool (*run)(const struct work *);
    memory_use uses[MAX_PARAMETERS];
    int use_count;
    _Alignas(16) char details[1024];
    struct work *next;
} work;

int stream_submit(CUstream stream, const work *w);
bool stream_is_capturing(CUstream stream);
bool captures_forbid_unsafe_calls(void);
bool anyone_is_capturing(void);
void spoil_own_capture(void);
bool work_is_pending_on(const object *memory);

/* threads.c */
extern emulator machine;
bool run_grid(const kernel_entry *kernel, const module_contents *module, triple grid, triple block,
              void *const *arguments);
