#include "cli/log_writer.h"

#include "base/platform.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { BACKLOG_BYTES = 256 << 10, LINE_MILLISECONDS = 20, FLUSH_MILLISECONDS = 2000 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool started;
    size_t size, dropped;
    char backlog[BACKLOG_BYTES]; /* others only add to its end, so the thread reads its start without the lock */
} writer = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static bool append(const char *line)
{
    size_t length = strlen(line);
    if (length > sizeof writer.backlog - writer.size)
        return false;
    memcpy(writer.backlog + writer.size, line, length); /* NOLINT(bugprone-not-null-terminated-result) */
    writer.size += length;
    return true;
}

static void *write_backlog(void *unused)
{
    pthread_mutex_lock(&writer.lock);
    for (;;) {
        if (writer.size == 0 && writer.dropped > 0) {
            append(
                text_format("pirun: warning: %zu lines were lost, as standard error was blocked\n", writer.dropped).s);
            writer.dropped = 0;
        }
        size_t size = writer.size;
        if (size == 0) {
            pthread_cond_wait(&writer.changed, &writer.lock);
            continue;
        }
        pthread_mutex_unlock(&writer.lock);
        ssize_t written = write(STDERR_FILENO, writer.backlog, size); /* not stdio, whose lock others would wait for */
        size_t done = written > 0 ? (size_t)written : size;
        pthread_mutex_lock(&writer.lock);
        writer.size -= done;
        memmove(writer.backlog, writer.backlog + done, writer.size);
        pthread_cond_broadcast(&writer.changed);
    }
    return unused;
}

bool log_writer_start(pirun_error *err)
{
    pthread_t thread;
    int problem = pthread_create(&thread, NULL, write_backlog, NULL);
    if (problem)
        return fail(err, PIRUN_OUT_OF_MEMORY, "cannot start a thread: %s", strerror(problem));
    pthread_detach(thread);
    writer.started = true;
    return true;
}

/* The lock is held. */
static void await_empty_backlog(int milliseconds)
{
    struct timespec deadline = platform_deadline(1e-3 * milliseconds);
    for (int problem = 0; writer.size > 0 && !problem;)
        problem = pthread_cond_timedwait(&writer.changed, &writer.lock, &deadline);
}

void log_write(const char *line)
{
    if (!writer.started) {
        fputs(line, stderr);
        return;
    }
    pthread_mutex_lock(&writer.lock);
    bool keeps_up = writer.size == 0;
    writer.dropped += !append(line);
    pthread_cond_broadcast(&writer.changed);
    if (keeps_up) /* so that a line is normally out before the reply that it is about */
        await_empty_backlog(LINE_MILLISECONDS);
    pthread_mutex_unlock(&writer.lock);
}

void log_writer_flush(void)
{
    pthread_mutex_lock(&writer.lock);
    await_empty_backlog(FLUSH_MILLISECONDS);
    pthread_mutex_unlock(&writer.lock);
}
