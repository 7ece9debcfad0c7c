#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for sched_getaffinity and mremap */

#include "base/platform.h"

#include "base/kernel_files.h"
#include "base/numbers.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

size_t platform_total_memory(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

#ifdef __APPLE__

#include <mach-o/dyld.h>
#include <sys/sysctl.h>

#define LIBRARY_PATH(name, version) \
    ((void)(version), text_format("/System/Library/Frameworks/%s.framework/%s", name, name))
#define MODIFIED_TIME st_mtimespec
#define CHANGED_TIME st_ctimespec
#define MAP_READ_AHEAD 0
#define STEADY_CLOCK CLOCK_MONOTONIC_RAW /* CLOCK_MONOTONIC has whole microseconds, and small kernels take less */

static int system_number(const char *name)
{
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

static text system_text(const char *name, const char *otherwise)
{
    text value = {""};
    size_t size = sizeof value.s - 1;
    return sysctlbyname(name, value.s, &size, NULL, 0) == 0 ? value : text_format("%s", otherwise);
}

/* Efficiency cores would hold up every hand-off. An M5 Pro has none: its first level is "Super", and most of its cores
 * are in the second. */
int platform_cpu_count(void)
{
    int count = system_number("hw.perflevel0.physicalcpu");
    if (text_equal(system_text("hw.perflevel1.name", "").s, "Performance"))
        count += system_number("hw.perflevel1.physicalcpu");
    return count > 0 ? count : MAX(system_number("hw.physicalcpu"), 1);
}

text platform_program_path(void)
{
    text given, path;
    uint32_t size = sizeof given.s;
    return _NSGetExecutablePath(given.s, &size) == 0 && realpath(given.s, path.s) ? path : (text){""};
}

text platform_cpu_name(void)
{
    return system_text("machdep.cpu.brand_string", "CPU");
}

bool platform_arm_has(arm_feature feature)
{
    return system_number(feature == ARM_I8MM ? "hw.optional.arm.FEAT_I8MM" : "hw.optional.arm.FEAT_DotProd") != 0;
}

const char *platform_blas(void)
{
    return "/System/Library/Frameworks/Accelerate.framework/Accelerate";
}

size_t platform_available_memory(memory_kind kind)
{
    (void)kind;
    return platform_total_memory(); /* macOS compresses and swaps other programs to make room */
}

size_t platform_peak_memory(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (size_t)usage.ru_maxrss : 0;
}

static void ask_for_huge_pages(void *pages, size_t size)
{
    (void)pages, (void)size;
}

int platform_open_unnamed(const char *folder)
{
    (void)folder;
    return -1;
}

bool platform_name_file(int descriptor, const char *path)
{
    (void)descriptor, (void)path;
    return false;
}

bool pages_detach_file(const char *path, pirun_error *err)
{
    return fail(err, PIRUN_UNSUPPORTED, "this system does not list where %s is mapped", path);
}
#else

#include <sys/auxv.h>

#define LIBRARY_PATH(name, version) text_format("lib%s.so.%d", name, version)
#define MODIFIED_TIME st_mtim
#define CHANGED_TIME st_ctim
#define MAP_READ_AHEAD MAP_POPULATE
#define STEADY_CLOCK CLOCK_MONOTONIC

int platform_cpu_count(void)
{
    cpu_set_t affinity;
    bool allowed[MAX_CPUS];
    bool known = sched_getaffinity(0, sizeof affinity, &affinity) == 0;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        allowed[cpu] = known ? CPU_ISSET(cpu, &affinity) : cpu < sysconf(_SC_NPROCESSORS_ONLN);
    int count = count_useful_cores("/sys/devices", allowed, MAX_CPUS);
    int quota = cgroup_cpu_limit("/sys/fs/cgroup", kernel_file_text("/proc/self", "cgroup").s);
    return MAX(MIN(count, quota), 1);
}

text platform_program_path(void)
{
    text path;
    return realpath("/proc/self/exe", path.s) ? path : (text){""};
}

text platform_cpu_name(void)
{
    text info = kernel_file_text("/proc", "cpuinfo");
    const char *line = strstr(info.s, "model name");
    const char *name = line ? strstr(line, ": ") : NULL;
    return name ? text_format("%.*s", (int)strcspn(name + 2, "\n"), name + 2) : text_format("CPU");
}

bool platform_arm_has(arm_feature feature)
{
    enum {
        DOT_PRODUCT_BIT = 1 << 20,
        I8MM_BIT = 1 << 13
    }; /* HWCAP_ASIMDDP and HWCAP2_I8MM, which older headers lack */
    return feature == ARM_I8MM ? getauxval(AT_HWCAP2) & I8MM_BIT : getauxval(AT_HWCAP) & DOT_PRODUCT_BIT;
}

const char *platform_blas(void)
{
    return NULL;
}

size_t platform_available_memory(memory_kind kind)
{
    long long free_bytes = system_memory_left("/proc", kind == MEMORY_SWAPPABLE);
    size_t available = free_bytes < 0 ? platform_total_memory() : (size_t)free_bytes;
    size_t in_cgroup = cgroup_memory_left("/sys/fs/cgroup", kernel_file_text("/proc/self", "cgroup").s);
    struct rlimit address_space;
    if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY)
        available = MIN(available, (size_t)address_space.rlim_cur);
    return MIN(available, in_cgroup);
}

size_t platform_peak_memory(void)
{
    /* getrusage would include the peak of the program that started this one. */
    long long peak_kib = kernel_file_number("/proc/self", "status", "VmHWM:");
    return (size_t)MAX(peak_kib, 0) * KIB;
}

static void ask_for_huge_pages(void *pages, size_t size)
{
    madvise(pages, size, MADV_HUGEPAGE);
}

int platform_open_unnamed(const char *folder)
{
    return access("/proc/self/fd", X_OK) == 0 ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
}

bool platform_name_file(int descriptor, const char *path)
{
    return linkat(AT_FDCWD, text_format("/proc/self/fd/%d", descriptor).s, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

static bool replace_with_copy(void *start, size_t size, pirun_error *err)
{
    void *copy = pages_alloc(size, err);
    if (!copy)
        return false;
    memcpy(copy, start, size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED)
        return true;
    pages_free(copy, size);
    return fail_no_memory(err);
}

bool pages_detach_file(const char *path, pirun_error *err)
{
    text resolved, line;
    FILE *maps = realpath(path, resolved.s) ? fopen("/proc/self/maps", "re") : NULL;
    if (!maps)
        return fail(err, PIRUN_UNSUPPORTED, "this system does not list where %s is mapped", path);
    text_append(&resolved, "\n");
    bool ok = true;
    while (ok && fgets(line.s, sizeof line.s, maps)) {
        const char *mapped = strchr(line.s, '/');
        void *start, *end;
        if (mapped && text_equal(mapped, resolved.s) && sscanf(line.s, "%p-%p", &start, &end) == 2)
            ok = replace_with_copy(start, (size_t)((char *)end - (char *)start), err);
    }
    fclose(maps);
    return ok;
}
#endif

void *pages_alloc(size_t size, pirun_error *err)
{
    void *pages = mmap(NULL, MAX(size, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        error_set(err, PIRUN_OUT_OF_MEMORY, "too little memory: the system refused %.2f GB; close other programs",
                  gigabytes(size));
        return NULL;
    }
    if (size >= 8 * MIB)
        ask_for_huge_pages(pages, size);
    return pages;
}

void pages_free(void *pages, size_t size)
{
    if (pages)
        munmap(pages, MAX(size, 1));
}

typedef struct {
    void *pages;
    size_t size;
} page_range;

static void release_pages(void *range)
{
    pages_free(((page_range *)range)->pages, ((page_range *)range)->size);
}

static void *keep_pages(arena *memory, page_range range, pirun_error *err)
{
    page_range *kept = range.pages ? arena_copy(memory, &range, 1, sizeof range, err) : NULL;
    if (!kept)
        release_pages(&range);
    return kept && arena_defer(memory, release_pages, kept, err) ? range.pages : NULL;
}

void *pages_alloc_in(arena *memory, size_t size, pirun_error *err)
{
    return keep_pages(memory, (page_range){pages_alloc(size, err), size}, err);
}

const void *pages_map_in(arena *memory, int descriptor, size_t size, pirun_error *err)
{
    void *pages = pages_map(descriptor, 0, size);
    if (!pages)
        error_set(err, PIRUN_IO_ERROR, "the file cannot be mapped");
    return keep_pages(memory, (page_range){pages, size}, err);
}

void *pages_map(int descriptor, size_t offset, size_t size)
{
    void *pages = mmap(NULL, MAX(size, 1), PROT_READ, MAP_PRIVATE | MAP_READ_AHEAD, descriptor, (off_t)offset);
    return pages == MAP_FAILED ? NULL : pages;
}

struct timespec platform_deadline(double seconds)
{
    const double century = 3.2e9;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double whole, fraction = modf(1e-9 * (double)now.tv_nsec + fmin(fmax(seconds, 0), century), &whole);
    return (struct timespec){.tv_sec = now.tv_sec + (time_t)whole, .tv_nsec = (long)(fraction * 1e9)};
}

double platform_seconds(void)
{
    struct timespec now;
    clock_gettime(STEADY_CLOCK, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

int64_t platform_modified_time(const struct stat *status)
{
    return nanoseconds(status->MODIFIED_TIME);
}

int64_t platform_changed_time(const struct stat *status)
{
    return nanoseconds(status->CHANGED_TIME);
}

/* Not getentropy, which the wheel's glibc 2.17 lacks. */
uint64_t platform_entropy(void)
{
    uint64_t value;
    int source = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    bool is_random = source >= 0 && read(source, &value, sizeof value) == sizeof value;
    if (source >= 0)
        close(source);
    return is_random ? value : (uint64_t)(platform_seconds() * 1e9);
}

text platform_own_path(void)
{
    static const char here = 0;
    Dl_info info;
    text path;
    bool shared = dladdr(&here, &info) && info.dli_fname && strchr(info.dli_fname, '/');
    return shared && realpath(info.dli_fname, path.s) ? path : platform_program_path();
}

text platform_cache_home(void)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && cache[0])
        return text_format("%s", cache);
    return home && home[0] ? text_format("%s/.cache", home) : (text){""};
}

void *platform_open_library_file(const char *path, pirun_error *err)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        error_set(err, PIRUN_NOT_FOUND, "%s", dlerror());
    return library;
}

void *platform_open_library(const char *name, int version, pirun_error *err)
{
    return platform_open_library_file(LIBRARY_PATH(name, version).s, err);
}

bool platform_find_function(void *library, const char *name, void *slot)
{
    void *address = dlsym(library, name);
    memcpy(slot, &address, sizeof address);
    return address != NULL;
}
