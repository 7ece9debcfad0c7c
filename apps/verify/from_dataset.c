#include "verify/from_dataset.h"

#include "base/file.h"
#include "cli/dataset.h"
#include "cli/python_job.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static bool check_without_dataset(const arguments *args, pirun_error *err)
{
    for (const flag *f = dataset_flags.flags; f->name; f++)
        if (flag_text(args, f->name))
            return fail(err, PIRUN_BAD_ARGUMENT, "--%s has no effect without --dataset", f->name);
    return true;
}

bool from_dataset_check_flags(const arguments *args, pirun_error *err)
{
    static const char *const other_sources[] = {"recording", "prompt", "cameras", "frame-size", NULL};
    const char *dataset = flag_text(args, "dataset");
    if (!dataset)
        return check_without_dataset(args, err);
    if (!dataset[0])
        return fail(err, PIRUN_BAD_ARGUMENT, "--dataset takes a LeRobot dataset's folder, or owner/name on the Hub");
    for (const char *const *name = other_sources; *name; name++)
        if (flag_text(args, *name))
            return fail(err, PIRUN_BAD_ARGUMENT, "--dataset gives the observations, so leave out --%s", *name);
    uint64_t seed;
    return flag_seed(args, "seed", &seed, err) && python_check(err);
}

static void release_file(void *descriptor)
{
    close(*(int *)descriptor);
}

static const int *open_temporary_file(arena *memory, pirun_error *err)
{
    const char *chosen = getenv("TMPDIR"), *folder = chosen && chosen[0] ? chosen : "/tmp";
    text path = path_join(folder, "pirun-XXXXXX");
    int *descriptor = arena_alloc(memory, 1, sizeof *descriptor, err);
    if (!descriptor)
        return NULL;
    *descriptor = mkstemp(path.s);
    if (*descriptor < 0) {
        error_set(err, PIRUN_IO_ERROR, "cannot keep the observations in %s: %s; set TMPDIR to another folder", folder,
                  strerror(errno));
        return NULL;
    }
    unlink(path.s);
    return arena_defer(memory, release_file, descriptor, err) ? descriptor : NULL;
}

/* The same flags, with the number of observations even if it was left to the default. */
static bool add_count(const arguments *args, int count, arena *memory, arguments *longer, pirun_error *err)
{
    static const flag observations = {"observations"};
    const char *number = arena_format(memory, err, "%d", count);
    *longer = *args;
    longer->items = arena_alloc(memory, (size_t)args->count + 1, sizeof *args->items, err);
    if (!number || !longer->items)
        return false;
    memcpy(longer->items, args->items, (size_t)args->count * sizeof *args->items);
    longer->items[longer->count++] = (argument){&observations, number};
    return true;
}

bool from_dataset_record(const arguments *args, const arguments *policy, int count, arena *memory, const char **path,
                         pirun_error *err)
{
    arguments flags;
    const int *file = open_temporary_file(memory, err);
    if (!file || !add_count(args, count, memory, &flags, err))
        return false;
    python_job job = {"verify", flag_text(args, "dataset"), policy, &flags};
    if (!python_job_run(&job, *file, memory, err))
        return false;
    *path = arena_format(memory, err, "/dev/fd/%d", *file);
    return *path;
}
