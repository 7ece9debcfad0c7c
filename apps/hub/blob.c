#include "hub/blob.h"

#include "base/numbers.h"
#include "cli/console.h"

#include <errno.h>
#include <fcntl.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

bool blob_describe(http_client *client, blob *b, http_reply *reply, arena *memory, pirun_error *err)
{
    if (!http_send(client, &(http_request){.path = b->address}, reply, err))
        return false;
    const char *etag = reply->linked_etag.s[0] ? reply->linked_etag.s : reply->etag.s;
    etag += strspn(etag, "W/\"");
    int digits = (int)strspn(etag, "0123456789abcdef");
    long long size;
    if ((digits != 2 * SHA1_DIGEST_SIZE && digits != 2 * SHA256_DIGEST_SIZE) || (etag[digits] && etag[digits] != '"') ||
        !text_to_integer(reply->linked_size.s[0] ? reply->linked_size.s : reply->length.s, &size) || size < 0)
        return fail(err, PIRUN_IO_ERROR, "%s gives no checksum or size for %s; is it a Hugging Face Hub?",
                    client->endpoint.s, b->name);
    b->size = (size_t)size;
    b->checksum = arena_format(memory, err, "%.*s", digits, etag);
    return b->checksum;
}

text blob_path(const char *root, const blob *b)
{
    return text_format("%s/blobs/%s", root, b->checksum);
}

static text partial_path(const char *root, const blob *b)
{
    return text_format("%s.incomplete", blob_path(root, b).s);
}

static size_t size_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (size_t)status.st_size : 0;
}

static bool is_present(const char *root, const blob *b)
{
    return is_file(blob_path(root, b).s) && size_of(blob_path(root, b).s) == b->size;
}

size_t blob_missing_bytes(const char *root, const blob *b)
{
    size_t partial = size_of(partial_path(root, b).s);
    return is_present(root, b) ? 0 : b->size - (partial <= b->size ? partial : 0);
}

typedef struct {
    const blob *blob;
    input_file file; /* the partial one; its size is what has arrived */
    text task;
} download;

static bool fail_to_write(const char *path, pirun_error *err)
{
    return fail(err, PIRUN_IO_ERROR, "cannot write %s: %s; HF_HOME moves the cache", path, strerror(errno));
}

static bool start_over(download *d, pirun_error *err)
{
    d->file.size = 0;
    return ftruncate(d->file.descriptor, 0) == 0 || fail_to_write(d->file.path, err);
}

static bool receive(void *user, size_t offset, bytes part, pirun_error *err)
{
    download *d = user;
    if (offset == 0 && !start_over(d, err))
        return false;
    if (part.size > d->blob->size - d->file.size)
        return fail(err, PIRUN_IO_ERROR, "the server sends more than the %zu bytes of %s", d->blob->size,
                    d->blob->name);
    for (size_t done = 0; done < part.size;) {
        ssize_t count = pwrite(d->file.descriptor, part.data + done, part.size - done, (off_t)d->file.size);
        if (count < 0)
            return fail_to_write(d->file.path, err);
        done += (size_t)count;
        d->file.size += (size_t)count;
    }
    log_progress(&console, d->task.s, (double)d->file.size / (double)d->blob->size);
    return true;
}

static bool receive_rest(http_client *client, download *d, http_reply *reply, pirun_error *err)
{
    const blob *b = d->blob;
    http_request request = {.path = b->address, .sink = receive, .user = d, .size = b->size, .from = d->file.size};
    if (d->file.size == b->size || http_send(client, &request, reply, err))
        return true;
    if (!reply->transient)
        return false;
    return fail_in(err, "%s broke off at %zu of %zu bytes, where the same command will resume it", b->name,
                   d->file.size, b->size);
}

static bool compare_checksum(const download *d, bool *holds, pirun_error *err)
{
    bool git = strlen(d->blob->checksum) == (size_t)2 * SHA1_DIGEST_SIZE;
    const struct nettle_hash *hash = git ? &nettle_sha1 : &nettle_sha256;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    hash->init(&state);
    text header = text_format("blob %zu", d->file.size), task = text_format("Checking %s", path_name(d->blob->name));
    hash->update(&state, git ? strlen(header.s) + 1 : 0, (const uint8_t *)header.s);
    uint8_t buffer[64 * KIB];
    for (size_t at = 0; at < d->file.size; at += sizeof buffer) {
        size_t count = MIN(sizeof buffer, d->file.size - at);
        if (!file_read_at(&d->file, at, count, buffer, err))
            return false;
        hash->update(&state, count, buffer);
        log_progress(&console, task.s, (double)(at + count) / (double)d->file.size);
    }
#if NETTLE_VERSION_MAJOR >= 4
    hash->digest(&state, buffer);
#else
    hash->digest(&state, hash->digest_size, buffer);
#endif
    text found = {""};
    for (unsigned i = 0; i < hash->digest_size; i++)
        text_append(&found, "%02x", buffer[i]);
    *holds = text_equal(found.s, d->blob->checksum);
    return true;
}

static bool complete(http_client *client, download *d, http_reply *reply, pirun_error *err)
{
    if (d->file.size > d->blob->size && !start_over(d, err))
        return false;
    /* If the part from an earlier run was at fault, a second try from the start mends it. */
    for (int tries = d->file.size > 0 ? 2 : 1; tries > 0; tries--) {
        bool holds;
        if (!receive_rest(client, d, reply, err) || !compare_checksum(d, &holds, err))
            return false;
        if (holds)
            return fsync(d->file.descriptor) == 0 || fail_to_write(d->file.path, err);
        if (!start_over(d, err))
            return false;
    }
    return fail(err, PIRUN_BAD_FILE, "%s arrived damaged: its checksum is not the Hub's; try again", d->blob->name);
}

static bool download_blob(http_client *client, const char *root, const blob *b, http_reply *reply, pirun_error *err)
{
    text partial = partial_path(root, b);
    if (!folder_create(path_parent(partial.s).s, err))
        return false;
    download d = {b, {partial.s, open(partial.s, O_RDWR | O_CREAT | O_CLOEXEC, 0666), size_of(partial.s)}};
    if (d.file.descriptor < 0)
        return fail_to_write(partial.s, err);
    d.task = text_format("Downloading %s", path_name(b->name));
    bool ok = complete(client, &d, reply, err) &&
              (rename(partial.s, blob_path(root, b).s) == 0 || fail_to_write(blob_path(root, b).s, err));
    if (!ok && d.file.size == 0)
        unlink(partial.s);
    file_close(&d.file);
    return ok;
}

/* Under the lock that huggingface_hub takes too. Where the file system has no locks, the checksum is the guard. */
bool blob_fetch(http_client *client, const char *root, const blob *b, http_reply *reply, pirun_error *err)
{
    text path = text_format("%s/.locks/%s/%s.lock", path_parent(root).s, path_name(root), b->checksum);
    if (!folder_create(path_parent(path.s).s, err))
        return false;
    int lock = open(path.s, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return fail_to_write(path.s, err);
    if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_info(&console, "waiting for another program that is downloading %s", b->name);
        flock(lock, LOCK_EX);
    }
    bool ok = is_present(root, b) || download_blob(client, root, b, reply, err);
    close(lock);
    return ok;
}
