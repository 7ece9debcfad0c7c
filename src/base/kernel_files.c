#include "base/kernel_files.h"

#include "base/numbers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

text kernel_file_text(const char *folder, const char *name)
{
    text content = {""};
    FILE *file = fopen(text_format("%s/%s", folder, name).s, "r");
    if (file) {
        content.s[fread(content.s, 1, sizeof content.s - 1, file)] = '\0';
        fclose(file);
    }
    return content;
}

static long long number_after(const char *content, const char *label)
{
    const char *start = strstr(content, label);
    if (!start)
        return -1;
    char *end;
    start += strlen(label);
    long long value = strtoll(start, &end, 10);
    return end == start ? -1 : value;
}

long long kernel_file_number(const char *folder, const char *name, const char *label)
{
    return number_after(kernel_file_text(folder, name).s, label);
}

/* After a line of headings, each line has a name, a type, the size and the part in use. */
static long long free_disk_swap_kib(const char *proc)
{
    text swaps = kernel_file_text(proc, "swaps");
    long long total = 0;
    for (const char *line = strchr(swaps.s, '\n'); line; line = strchr(line + 1, '\n')) {
        long long size, used;
        /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers */
        if (sscanf(line, "%*s %*s %lld %lld", &size, &used) == 2 && !text_after(line, "\n/dev/zram"))
            total += size - used;
    }
    return total;
}

long long system_memory_left(const char *proc, bool with_swap)
{
    long long kib = kernel_file_number(proc, "meminfo", "MemAvailable:");
    return kib < 0 ? -1 : (kib + (with_swap ? free_disk_swap_kib(proc) : 0)) * (long long)KIB;
}

typedef long long cgroup_limit_fn(const char *folder);

/* The tightest limit among a group and its ancestors. `marker` finds the group's line. */
static long long tightest_above(const char *mount, const char *groups, const char *marker, cgroup_limit_fn *limit_of)
{
    const char *line = strstr(groups, marker);
    const char *group = line ? line + strlen(marker) : "";
    text folder = text_format("%s%.*s", mount, (int)strcspn(group, "\n"), group);
    long long tightest = LLONG_MAX;
    for (;;) {
        long long limit = limit_of(folder.s);
        if (limit >= 0)
            tightest = MIN(tightest, limit);
        char *slash = strrchr(folder.s + MIN(strlen(mount), strlen(folder.s)), '/');
        if (!slash)
            return tightest;
        *slash = '\0';
    }
}

static long long cpus_of(const char *folder)
{
    long long quota = kernel_file_number(folder, "cpu.max", ""), period = kernel_file_number(folder, "cpu.max", " ");
    if (period < 0) {
        quota = kernel_file_number(folder, "cpu.cfs_quota_us", "");
        period = kernel_file_number(folder, "cpu.cfs_period_us", "");
    }
    return quota > 0 && period > 0 ? CEIL_DIV(quota, period) : -1;
}

static long long memory_left_in(const char *folder)
{
    long long limit = kernel_file_number(folder, "memory.max", ""),
              used = kernel_file_number(folder, "memory.stat", "anon ");
    if (limit < 0) {
        limit = kernel_file_number(folder, "memory.limit_in_bytes", "");
        used = kernel_file_number(folder, "memory.stat", "total_rss ");
    }
    /* Cached file pages do not count as used: the kernel gives them up on demand. */
    return limit < 0 ? -1 : MAX(limit - MAX(used, 0), 0);
}

int cgroup_cpu_limit(const char *root, const char *groups)
{
    long long unified = tightest_above(root, groups, "0::", cpus_of);
    long long legacy = tightest_above(text_format("%s/cpu", root).s, groups,
                                      strstr(groups, ":cpu:") ? ":cpu:" : ":cpu,cpuacct:", cpus_of);
    return (int)MIN(MIN(unified, legacy), INT_MAX);
}

size_t cgroup_memory_left(const char *root, const char *groups)
{
    long long unified = tightest_above(root, groups, "0::", memory_left_in);
    long long legacy = tightest_above(text_format("%s/memory", root).s, groups, ":memory:", memory_left_in);
    return (size_t)MIN(unified, legacy);
}

/* A list is like "0-7,16". */
static bool list_has(const char *list, int cpu)
{
    for (char *end; *list; list = end + (*end == ',')) {
        long first = strtol(list, &end, 10);
        if (end == list)
            break;
        long last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        if (first <= cpu && cpu <= last)
            return true;
    }
    return false;
}

enum { FULL_CAPACITY = 1024 }; /* the kernel's measure of the fastest core */

/* 0 for a processor that is not allowed, or whose core an earlier one stands for. */
static long long capacity_of(const char *root, const bool *allowed, int cpu)
{
    if (!allowed[cpu])
        return 0;
    text folder = text_format("%s/system/cpu/cpu%d", root, cpu);
    text siblings = kernel_file_text(folder.s, "topology/thread_siblings_list");
    for (int other = 0; other < cpu; other++)
        if (allowed[other] && list_has(siblings.s, other))
            return 0;
    long long capacity = kernel_file_number(folder.s, "cpu_capacity", "");
    capacity = capacity > 0 ? capacity : FULL_CAPACITY;
    /* With SMT on, Intel's efficiency cores are given the full capacity, though their vector units are half as wide. */
    return list_has(kernel_file_text(root, "cpu_atom/cpus").s, cpu) ? MIN(capacity, FULL_CAPACITY / 2) : capacity;
}

int count_useful_cores(const char *root, const bool *allowed, int cpus)
{
    long long capacities[MAX_CPUS], best = 0;
    for (int cpu = 0; cpu < cpus; cpu++) {
        capacities[cpu] = capacity_of(root, allowed, cpu);
        best = MAX(best, capacities[cpu]);
    }
    struct {
        int count;
        long long capacity;
    } fast = {0}, slow = {0}, *kind;
    for (int cpu = 0; cpu < cpus; cpu++) {
        kind = 3 * capacities[cpu] >= 2 * best ? &fast : &slow;
        kind->count += capacities[cpu] > 0;
        kind->capacity += capacities[cpu];
    }
    /* A slow core takes fewer tasks, but its last one holds up every hand-off. So they must add much to be worth it. */
    return fast.count + (2 * slow.capacity >= fast.capacity ? slow.count : 0);
}
