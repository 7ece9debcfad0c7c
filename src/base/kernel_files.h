/* What Linux says in /proc and /sys. Each function takes the tree's root, so that tests can make one up. */
#pragma once

#include "base/text.h"

/* The start of a file, whose size is not known in advance; empty if it is absent. */
text kernel_file_text(const char *folder, const char *name);

/* The number after `label`, or -1 if there is none (as for "max"). */
long long kernel_file_number(const char *folder, const char *name, const char *label);

/* In bytes, or -1 if `proc` does not say. Swap in zram never counts, as that is itself kept in memory. */
long long system_memory_left(const char *proc, bool with_swap);

/* `groups` is the text of /proc/self/cgroup. */
int cgroup_cpu_limit(const char *root, const char *groups);
size_t cgroup_memory_left(const char *root, const char *groups);

enum { MAX_CPUS = 1024 };

/* How many threads the allowed processors are worth: one for each physical core, and efficiency cores only if they add
 * half as much again. `root` is /sys/devices. Where that says nothing, each processor counts. */
int count_useful_cores(const char *root, const bool *allowed, int cpus);
