#include "base/file.h"

#include "base/numbers.h"
#include "base/platform.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_errno(pirun_error *err, const char *verb, const char *path)
{
    int cause = errno;
    error_set(err, cause == ENOENT ? PIRUN_NOT_FOUND : PIRUN_IO_ERROR, "cannot %s %s: %s", verb, path, strerror(cause));
    errno = cause;
    return false;
}

text path_join(const char *folder, const char *name)
{
    return text_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

text path_parent(const char *path)
{
    int length = (int)(path_name(path) - path);
    return length == 0 ? text_format(".") : text_format("%.*s", length > 1 ? length - 1 : 1, path);
}

text path_temporary(const char *path)
{
    return text_format("%s.%016" PRIx64 ".partial", path, platform_entropy());
}

bool path_stays_inside(const char *relative)
{
    return relative[0] != '\0' && relative[0] != '/' && !strstr(text_format("/%s/", relative).s, "/../");
}

bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool is_onnx_model(const char *path)
{
    const char *suffix = strrchr(path_name(path), '.');
    return suffix && strcasecmp(suffix, ".onnx") == 0 && !is_folder(path);
}

bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool folder_has(const char *folder, const char *file)
{
    return is_file(path_join(folder, file).s);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char **folder_list(const char *folder, arena *memory, pirun_error *err)
{
    size_t count = 0;
    const char **names = arena_grow(memory, NULL, 0, sizeof *names, err);
    DIR *stream = opendir(folder);
    for (const struct dirent *entry; names && stream && (entry = readdir(stream));) {
        if (entry->d_name[0] == '.')
            continue;
        names[count] = arena_format(memory, err, "%s", entry->d_name);
        names = names[count] ? arena_grow(memory, names, ++count, sizeof *names, err) : NULL;
    }
    if (stream)
        closedir(stream);
    if (names)
        qsort(names, count, sizeof *names, compare_names);
    return names;
}

bool folder_create(const char *path, pirun_error *err)
{
    text partial = text_format("%s/", path);
    for (char *slash = strchr(partial.s + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!is_folder(partial.s) && mkdir(partial.s, 0777) != 0 && !(errno == EEXIST && is_folder(partial.s)))
            return fail_errno(err, "create the folder", partial.s);
        *slash = '/';
    }
    return true;
}

static bool check_not_lfs_pointer(const input_file *file, pirun_error *err)
{
    static const char marker[] = "version https://git-lfs";
    char start[sizeof marker - 1];
    if (pread(file->descriptor, start, sizeof start, 0) != sizeof start || memcmp(start, marker, sizeof start) != 0)
        return true;
    return fail(err, PIRUN_BAD_FILE, "%s is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
                file->path);
}

bool file_open(const char *path, input_file *file, pirun_error *err)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    *file = (input_file){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status;
    bool ok = (file->descriptor >= 0 && fstat(file->descriptor, &status) == 0) || fail_errno(err, "open", path);
    ok = ok && (S_ISREG(status.st_mode) || fail(err, PIRUN_BAD_FILE, "%s is not a regular file", path));
    if (!ok || !check_not_lfs_pointer(file, err)) {
        file_close(file);
        return false;
    }
    file->size = (size_t)status.st_size;
    file->modified = platform_modified_time(&status);
    int64_t facts[] = {(int64_t)status.st_ino, status.st_size, file->modified, platform_changed_time(&status)};
    file->identity = hash_bytes(HASH_START, facts, sizeof facts);
    return true;
}

bool file_read_at(const input_file *file, size_t offset, size_t size, void *into, pirun_error *err)
{
    const size_t largest_read = (size_t)1 << 30; /* macOS refuses 2 GB at once */
    for (size_t done = 0; done < size;) {
        size_t wanted = size - done < largest_read ? size - done : largest_read;
        ssize_t count = pread(file->descriptor, (char *)into + done, wanted, (off_t)(offset + done));
        if (count == 0)
            return fail(err, PIRUN_BAD_FILE, "%s is cut off; copy or download it again", file->path);
        if (count < 0 && errno != EINTR)
            return fail_errno(err, "read", file->path);
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool file_check_unchanged(const input_file *file, pirun_error *err)
{
    struct stat status;
    if (fstat(file->descriptor, &status) != 0)
        return fail_errno(err, "read", file->path);
    if ((size_t)status.st_size != file->size || platform_modified_time(&status) != file->modified)
        return fail(err, PIRUN_BAD_FILE, "%s changed while it was in use; load the policy again", file->path);
    return true;
}

sample_hashes hashes_with_bytes(sample_hashes hashes, const void *data, size_t size)
{
    if (!hashes.identity)
        return hashes;
    return (sample_hashes){hash_bytes(hashes.content, data, size), hash_bytes(hashes.identity, data, size)};
}

sample_hashes hashes_joined(sample_hashes a, sample_hashes b)
{
    if (!a.identity || !b.identity)
        return (sample_hashes){0};
    return (sample_hashes){hash_bytes(a.content, &b.content, sizeof b.content),
                           hash_bytes(a.identity, &b.identity, sizeof b.identity)};
}

sample_hashes file_hashes(const input_file *file, size_t offset, size_t size)
{
    enum { SAMPLES = 4 };
    char sample[2048];
    size_t length = MIN(sizeof sample, size);
    uint64_t content = HASH_START;
    for (size_t i = 0; i < SAMPLES; i++) {
        if (!file_read_at(file, offset + (size - length) * i / (SAMPLES - 1), length, sample, &(pirun_error){0}))
            return (sample_hashes){0};
        content = hash_bytes(content, sample, length);
    }
    uint64_t place[] = {file->identity, offset};
    return (sample_hashes){content, hash_bytes(content, place, sizeof place)};
}

void file_close(input_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

static void release_file(void *file)
{
    file_close(file);
}

const input_file *file_open_in(arena *memory, const char *path, pirun_error *err)
{
    input_file *file = arena_alloc(memory, 1, sizeof *file, err);
    const char *kept_path = arena_format(memory, err, "%s", path);
    bool ok = file && kept_path && file_open(kept_path, file, err) && arena_defer(memory, release_file, file, err);
    return ok ? file : NULL;
}

bool file_read(const char *path, size_t limit, arena *memory, bytes *content, pirun_error *err)
{
    input_file file;
    if (!file_open(path, &file, err))
        return false;
    char *data = NULL;
    if (file.size > limit)
        error_set(err, PIRUN_BAD_FILE, "%s has %zu bytes, past the limit of %zu for such a file; is it the right one?",
                  path, file.size, limit);
    else
        data = arena_alloc(memory, file.size + 1, 1, err);
    bool ok = data && file_read_at(&file, 0, file.size, data, err);
    *content = (bytes){data, file.size};
    file_close(&file);
    return ok;
}

bool output_open(const char *path, output_file *file, pirun_error *err)
{
    struct stat status;
    /* Renaming over /dev/null or a pipe would replace it, and renaming over a link would cut the link. */
    bool in_place = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    if (in_place || !realpath(path, file->path.s))
        file->path = text_format("%s", path);
    file->temporary = path_temporary(file->path.s);
    if (in_place)
        file->temporary.s[0] = '\0';
    file->stream = fopen(in_place ? path : file->temporary.s, "wb");
    return file->stream || fail_errno(err, "write", path);
}

bool output_commit(output_file *file, pirun_error *err)
{
    bool written = !ferror(file->stream);
    written = fclose(file->stream) == 0 && written;
    file->stream = NULL;
    if (written && (!file->temporary.s[0] || rename(file->temporary.s, file->path.s) == 0))
        return true;
    fail_errno(err, "write", file->path.s);
    output_discard(file);
    return false;
}

void output_discard(output_file *file)
{
    if (file->stream)
        fclose(file->stream);
    file->stream = NULL;
    if (file->temporary.s[0])
        unlink(file->temporary.s);
}

bool file_write(const char *path, const void *data, size_t size, pirun_error *err)
{
    output_file file;
    if (!output_open(path, &file, err))
        return false;
    fwrite(data, 1, size, file.stream);
    return output_commit(&file, err);
}
