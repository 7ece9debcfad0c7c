#include "recording/recording.h"
#include "recording/recording_format.h"
#include "request/answer.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct recorder {
    const char *folder, *description;
    text path;
    int descriptor;
    pthread_mutex_t lock;
    off_t size;  /* of the whole entries */
    int failure; /* errno */
};

/* Leaves room for the length, which end_entry fills in. */
static msgpack_packer begin_entry(buffer *out, int fields)
{
    buffer_append(out, &(uint32_t){0}, RECORDING_LENGTH_SIZE);
    msgpack_packer to = wire_packer(out);
    msgpack_pack_map(&to, (size_t)fields);
    return to;
}

static void end_entry(buffer *out, size_t start, size_t still_to_come)
{
    size_t length = out->size - start - RECORDING_LENGTH_SIZE + still_to_come;
    for (int i = 0; !out->failed && i < RECORDING_LENGTH_SIZE; i++)
        out->data[start + i] = (char)(length >> 8 * i);
}

static void write_all(recorder *r, bytes data)
{
    while (data.size > 0 && !r->failure) {
        ssize_t written = write(r->descriptor, data.data, data.size);
        if (written > 0)
            data = (bytes){data.data + written, data.size - (size_t)written};
        else if (written == 0 || errno != EINTR)
            r->failure = written == 0 ? ENOSPC : errno;
    }
}

static void write_header(recorder *r)
{
    buffer out = {0};
    buffer_append(&out, RECORDING_MAGIC, RECORDING_MAGIC_SIZE);
    msgpack_packer to = begin_entry(&out, 3);
    wire_put_text(&to, "version");
    msgpack_pack_int(&to, RECORDING_VERSION);
    wire_put_text(&to, "pirun");
    wire_put_text(&to, pirun_version());
    wire_put_text(&to, "description");
    wire_put_text(&to, r->description);
    end_entry(&out, RECORDING_MAGIC_SIZE, 0);
    r->failure = out.failed ? ENOMEM : 0;
    write_all(r, buffer_bytes(&out));
    r->size = (off_t)out.size;
    buffer_free(&out);
}

/* Names sort by time. Servers in containers share a process id, so that alone does not keep them apart. */
static void create_file(recorder *r)
{
    char stamp[32];
    struct tm parts;
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", gmtime_r(&(time_t){time(NULL)}, &parts));
    long tag = getpid();
    do {
        r->path = path_join(r->folder, text_format("%s-%ld" RECORDING_SUFFIX, stamp, tag++).s);
        r->descriptor = open(r->path.s, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666);
    } while (r->descriptor < 0 && errno == EEXIST);
    r->failure = r->descriptor < 0 ? errno : 0;
}

/* Sets `failure` too, and leaves no file behind then. */
static bool start_file(recorder *r, pirun_error *err)
{
    if (!folder_create(r->folder, err)) {
        r->failure = errno;
        return false;
    }
    create_file(r);
    if (!r->failure)
        write_header(r);
    if (r->failure && r->descriptor >= 0)
        unlink(r->path.s);
    return !r->failure || fail(err, PIRUN_IO_ERROR, "cannot write %s: %s", r->path.s, strerror(r->failure));
}

static void release_recorder(void *object)
{
    recorder *r = object;
    if (r->descriptor >= 0) {
        fsync(r->descriptor);
        close(r->descriptor);
    }
    pthread_mutex_destroy(&r->lock);
}

recorder *recorder_open(const char *folder, const char *description, arena *memory, pirun_error *err)
{
    recorder *r = arena_alloc(memory, 1, sizeof *r, err);
    if (!r)
        return NULL;
    *r = (recorder){folder, description, .descriptor = -1};
    pthread_mutex_init(&r->lock, NULL);
    if (arena_defer(memory, release_recorder, r, err) && start_file(r, err))
        return r;
    errno = r->failure;
    return NULL;
}

/* Steps written to a file that has lost its name would be lost too, and still fill the disk. */
static void replace_if_deleted(recorder *r, const logger *log)
{
    struct stat status;
    if (r->failure || fstat(r->descriptor, &status) != 0 || status.st_nlink > 0)
        return;
    text deleted = r->path;
    close(r->descriptor);
    r->descriptor = -1;
    if (start_file(r, &(pirun_error){0}))
        log_warning(log, "the recording %s was deleted; recording goes on in %s", deleted.s, r->path.s);
    else
        log_warning(log, "the recording %s was deleted", deleted.s);
}

const char *recorder_path(const recorder *r)
{
    return r->path.s;
}

/* All but the bytes of the message, which come last so that they need no copy. */
static void put_step(buffer *out, size_t message_size, const recorded_step *step)
{
    const pirun_request *request = &step->request;
    msgpack_packer to = begin_entry(out, 7 + request->use_seed + (request->previous_rows > 0));
    wire_put_text(&to, "time");
    msgpack_pack_double(&to, step->time);
    wire_put_text(&to, "client");
    msgpack_pack_uint64(&to, step->client);
    wire_put_text(&to, "infer_ms");
    msgpack_pack_double(&to, step->infer_ms);
    wire_put_text(&to, "wait_ms");
    msgpack_pack_double(&to, step->wait_ms);
    answer_put_warnings(&to, step->warnings, step->warning_count, true);
    if (request->use_seed) {
        wire_put_text(&to, "seed");
        msgpack_pack_uint64(&to, request->seed);
    }
    if (request->previous_rows > 0) {
        wire_put_text(&to, "previous");
        wire_put_rows(&to, request->previous, request->previous_rows, step->width);
    }
    wire_put_text(&to, "actions");
    wire_put_rows(&to, step->actions, (size_t)step->rows, step->width);
    wire_put_text(&to, "request");
    msgpack_pack_bin(&to, message_size);
    end_entry(out, 0, message_size);
}

bool recorder_add(recorder *r, bytes message, const recorded_step *step, const logger *log, pirun_error *err)
{
    buffer head = {0};
    put_step(&head, message.size, step);
    pthread_mutex_lock(&r->lock);
    replace_if_deleted(r, log);
    if (head.failed && !r->failure)
        r->failure = ENOMEM;
    write_all(r, buffer_bytes(&head));
    write_all(r, message);
    int failure = r->failure;
    r->size += failure ? 0 : (off_t)(head.size + message.size);
    bool whole = !failure || r->descriptor < 0 || ftruncate(r->descriptor, r->size) == 0;
    if (failure)
        error_set(err, PIRUN_IO_ERROR, "cannot write %s: %s%s", r->path.s, strerror(failure),
                  whole ? "" : ", and its last step is cut short");
    pthread_mutex_unlock(&r->lock);
    buffer_free(&head);
    return !failure;
}
