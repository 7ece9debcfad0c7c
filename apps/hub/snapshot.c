#include "hub/snapshot.h"

#include "cli/console.h"
#include "hub/blob.h"
#include "huggingface/hub_cache.h"

#include <errno.h>
#include <sys/statvfs.h>
#include <unistd.h>

typedef struct {
    const char *repository;
    text root; /* the repository's folder in the cache */
    const listing *needed;
    http_client *client;
    http_reply *reply;
    arena memory;
    pirun_error *err;
} filling;

static text snapshot_path(const filling *f, const char *name)
{
    return text_format("%s/snapshots/%s/%s", f->root.s, f->needed->commit, name);
}

static bool is_in_snapshot(const filling *f, const char *name)
{
    return is_file(snapshot_path(f, name).s);
}

static bool fetch_blob(filling *f, const blob *b)
{
    return is_in_snapshot(f, b->name) || blob_fetch(f->client, f->root.s, b, f->reply, f->err);
}

static bool replace_link(const filling *f, const blob *b, const char *target, const char *path)
{
    text temporary = path_temporary(blob_path(f->root.s, b).s);
    if (symlink(target, temporary.s) != 0)
        return false;
    bool replaced = rename(temporary.s, path) == 0;
    unlink(temporary.s);
    return replaced;
}

/* It never removes the name: another program may just have made the link, and be reading through it. */
static bool link_into_snapshot(const filling *f, const blob *b)
{
    text path = snapshot_path(f, b->name), target = {"../../"};
    for (const char *at = b->name; (at = strchr(at, '/')); at++)
        text_append(&target, "../");
    text_append(&target, "blobs/%s", b->checksum);
    if (!folder_create(path_parent(path.s).s, f->err))
        return false;
    if (symlink(target.s, path.s) == 0 || is_file(path.s) || replace_link(f, b, target.s, path.s))
        return true;
    /* On a file system without links, the blob itself moves, unless another program has moved it by now. */
    int cause = rename(blob_path(f->root.s, b).s, path.s) == 0 ? 0 : errno;
    return is_file(path.s) || fail(f->err, PIRUN_IO_ERROR, "cannot create %s: %s", path.s, strerror(cause));
}

static bool describe_missing(filling *f, blob *missing, int *count)
{
    for (int i = 0; i < f->needed->count; i++) {
        const char *name = f->needed->files[i];
        if (is_in_snapshot(f, name))
            continue;
        blob *b = &missing[(*count)++];
        *b = (blob){name, arena_format(&f->memory, f->err, "/%s/resolve/%s/%s", f->repository, f->needed->commit,
                                       http_escape(name, "/").s)};
        if (!b->address || !blob_describe(f->client, b, f->reply, &f->memory, f->err))
            return false;
    }
    return true;
}

static bool announce(const filling *f, const blob *missing, int count)
{
    double wanted = 0;
    for (int i = 0; i < count; i++)
        wanted += (double)blob_missing_bytes(f->root.s, &missing[i]);
    if (wanted == 0)
        return true;
    struct statvfs disk;
    if (!folder_create(f->root.s, f->err))
        return fail_also(f->err, "; HF_HOME moves the cache");
    /* Some network file systems report no blocks at all. */
    double room = statvfs(f->root.s, &disk) == 0 && disk.f_blocks ? (double)disk.f_bavail * disk.f_frsize : wanted;
    if (wanted > room)
        return fail(f->err, PIRUN_IO_ERROR, "%s needs %s, but %s has %s free; make room, or move it with HF_HOME",
                    f->repository, size_text(wanted).s, hub_cache_folder().s, size_text(room).s);
    log_info(&console, "downloading %s of %s into %s", size_text(wanted).s, f->repository, hub_cache_folder().s);
    return true;
}

/* Links come after all blobs, so a broken download does not show as half a checkpoint. */
static bool fill(filling *f)
{
    int count = 0;
    blob *missing = arena_alloc(&f->memory, (size_t)f->needed->count, sizeof *missing, f->err);
    if (!missing || !describe_missing(f, missing, &count) || !announce(f, missing, count))
        return false;
    for (int i = 0; i < count; i++)
        if (!fetch_blob(f, &missing[i]))
            return false;
    for (int i = 0; i < count; i++) /* a blob that moved, for want of links, may be needed again by its twin */
        if (!fetch_blob(f, &missing[i]) || !link_into_snapshot(f, &missing[i]))
            return false;
    return true;
}

bool snapshot_fill(http_client *client, const char *repository, const listing *needed, http_reply *reply,
                   pirun_error *err)
{
    filling f = {repository, hub_repository_folder(repository), needed, client, reply, .err = err};
    bool ok = fill(&f);
    arena_free(&f.memory);
    return ok;
}
