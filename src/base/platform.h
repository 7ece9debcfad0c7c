/* Everything that differs between Linux and macOS. No other file tests for the operating system. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

#include <time.h>

struct stat;

/* How many threads are worth running: the fast physical cores, within this process's affinity and cgroups' quotas. */
int platform_cpu_count(void);

text platform_cpu_name(void);

typedef enum { ARM_DOT_PRODUCT, ARM_I8MM } arm_feature;

/* Meaningful only on 64-bit Arm, where a program cannot ask the processor itself. */
bool platform_arm_has(arm_feature feature);

size_t platform_total_memory(void);

typedef enum { MEMORY_RESIDENT, MEMORY_SWAPPABLE } memory_kind;

/* What this process could still allocate, given its limits and its cgroups'. */
size_t platform_available_memory(memory_kind kind);

size_t platform_peak_memory(void);

/* Zeroed, page-aligned memory, in huge pages where the system has them. Pages cost nothing until touched. */
void *pages_alloc(size_t size, pirun_error *err);
void pages_free(void *pages, size_t size);

/* The same, freed with the arena. */
void *pages_alloc_in(arena *memory, size_t size, pirun_error *err);

/* Maps a whole file for reading, until the arena is freed. */
const void *pages_map_in(arena *memory, int descriptor, size_t size, pirun_error *err);

/* Maps part of a file for one pass over it; `offset` is a multiple of the page size. Free it with pages_free. */
void *pages_map(int descriptor, size_t offset, size_t size);

/* Replaces all that this process has mapped of a file with copies in memory, which no later write to the file can
 * change or take away. No other thread may unmap that file meanwhile. It fails with PIRUN_UNSUPPORTED except on Linux.
 */
bool pages_detach_file(const char *path, pirun_error *err);

/* That long from now, for pthread_cond_timedwait. `seconds` may be infinite. */
struct timespec platform_deadline(double seconds);

double platform_seconds(void);
int64_t platform_modified_time(const struct stat *status); /* in nanoseconds */
int64_t platform_changed_time(const struct stat *status);  /* which, unlike that, no program can set back */
uint64_t platform_entropy(void);

/* The running program's file, with links resolved; empty if it is unknown. */
text platform_program_path(void);

/* The file that holds this code: the program, or the shared library. Empty if it is unknown. */
text platform_own_path(void);

/* Opens, for writing, a new file that has no name and so vanishes with the process. -1 where that cannot be done. */
int platform_open_unnamed(const char *folder);
bool platform_name_file(int descriptor, const char *path);

/* $XDG_CACHE_HOME, else ~/.cache; empty if there is no home. */
text platform_cache_home(void);

/* Opens a system library by its bare name ("OpenCL") and major version. It is never closed, as drivers dislike that. */
void *platform_open_library(const char *name, int version, pirun_error *err);

/* The same by its path, or by its file's name on the loader's search path. */
void *platform_open_library_file(const char *path, pirun_error *err);

/* The file of the system's own BLAS if that is faster than any kernel of ours could be, else NULL. */
const char *platform_blas(void);

/* Stores the address of a function in the function pointer at `slot`. */
bool platform_find_function(void *library, const char *name, void *slot);
