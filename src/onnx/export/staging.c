#include "onnx/export/staging.h"

#include "base/numbers.h"
#include "base/platform.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { TAG_DIGITS = 16 };

static bool fail_writing(const staging *s, pirun_error *err)
{
    return fail(err, PIRUN_IO_ERROR, "cannot write %s: %s; nothing was changed", s->path, strerror(errno));
}

static bool is_tagged(const staging *s, const char *name, const char *suffix)
{
    const char *tag = text_after(name, text_format("%s.", path_name(s->path)).s);
    return tag && strspn(tag, "0123456789abcdef") == TAG_DIGITS && text_equal(tag + TAG_DIGITS, suffix);
}

/* An export that is still at work holds a lock on its files. */
static void remove_unless_locked(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return;
    if (flock(descriptor, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        unlink(path);
    close(descriptor);
}

static void remove_leftovers(const staging *s, const char *suffix)
{
    text folder = path_parent(s->path);
    DIR *listing = opendir(folder.s);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (is_tagged(s, entry->d_name, suffix) && !text_equal(entry->d_name, path_name(s->data_path.s)))
            remove_unless_locked(path_join(folder.s, entry->d_name).s);
    if (listing)
        closedir(listing);
}

/* Exports take turns to tidy the folder, or one could remove a file that another has made and not yet claimed. */
static int lock_folder(const staging *s)
{
    int folder = open(path_parent(s->path).s, O_RDONLY | O_CLOEXEC);
    if (folder >= 0)
        flock(folder, LOCK_EX);
    return folder;
}

static void unlock_folder(int folder)
{
    if (folder >= 0)
        close(folder);
}

static bool open_staged(const staging *s, staged_file *file, pirun_error *err)
{
    file->temporary = path_temporary(s->path);
    int descriptor = platform_open_unnamed(path_parent(s->path).s);
    if (descriptor < 0) {
        descriptor = open(file->temporary.s, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        file->named = descriptor >= 0;
    }
    if (descriptor < 0)
        return fail_writing(s, err);
    flock(descriptor, LOCK_EX | LOCK_NB);
    file->stream = fdopen(descriptor, "wb");
    if (!file->stream)
        close(descriptor);
    return file->stream || fail_no_memory(err);
}

static bool check_room(const char *folder, size_t size, pirun_error *err)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0)
        return true;
    size_t room = (size_t)disk.f_bfree * disk.f_frsize;
    return room >= size || fail(err, PIRUN_IO_ERROR,
                                "the export needs %.3g GB, but the disk of %s has only %.3g GB free; an earlier export "
                                "is removed only after the new one is whole",
                                gigabytes(size), folder, gigabytes(room));
}

bool staging_open(staging *s, size_t size, bool with_data, pirun_error *err)
{
    text folder = path_parent(s->path);
    if (!folder_create(folder.s, err))
        return false;
    int lock = lock_folder(s);
    remove_leftovers(s, ".partial");
    bool ok = check_room(folder.s, size, err) && open_staged(s, &s->model, err) &&
              (!with_data || open_staged(s, &s->data, err));
    unlock_folder(lock);
    return ok;
}

bool staging_write(const staging *s, const staged_file *file, const void *data, size_t size, pirun_error *err)
{
    return size == 0 || fwrite(data, 1, size, file->stream) == size || fail_writing(s, err);
}

void staging_name_data(staging *s, uint64_t hash)
{
    s->data_path = text_format("%s.%0*" PRIx64 ".data", s->path, TAG_DIGITS, hash);
}

static bool flush_to_disk(const staged_file *file)
{
    return !file->stream || (fflush(file->stream) == 0 && (fsync(fileno(file->stream)) == 0 || errno == EINVAL));
}

static bool publish(staged_file *file, const char *path)
{
    file->named = file->named || platform_name_file(fileno(file->stream), file->temporary.s);
    if (!file->named || rename(file->temporary.s, path) != 0)
        return false;
    file->named = false;
    flock(fileno(file->stream), LOCK_UN);
    return true;
}

static bool replace(staging *s, pirun_error *err)
{
    bool new_data = s->data.stream && !is_file(s->data_path.s); /* else the earlier export has the same */
    if ((!s->data.stream || publish(&s->data, s->data_path.s)) && publish(&s->model, s->path))
        return true;
    fail_writing(s, err);
    if (new_data)
        unlink(s->data_path.s);
    return false;
}

bool staging_flush(staging *s, pirun_error *err)
{
    return (flush_to_disk(&s->data) && flush_to_disk(&s->model)) || fail_writing(s, err);
}

bool staging_commit(staging *s, pirun_error *err)
{
    int folder = lock_folder(s);
    bool ok = replace(s, err);
    if (ok && folder >= 0)
        fsync(folder);
    if (ok)
        remove_leftovers(s, ".data");
    unlock_folder(folder);
    return ok;
}

static void close_staged(staged_file *file)
{
    if (file->named)
        unlink(file->temporary.s);
    if (file->stream)
        fclose(file->stream);
}

void staging_close(staging *s)
{
    close_staged(&s->model);
    close_staged(&s->data);
}
