#include "server/turns.h"

#include "base/platform.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    job *first, *last;
    size_t count;
} job_list;

struct turn_client {
    client_state state;
    job_list waiting, done;
    size_t message_bytes;
    uint64_t dropped;
    uint64_t ticket; /* of its place in the line, which it takes when it has a request that could run */
    bool running, failed, gone;
    turn_client *next;
};

struct turns {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    turn_client *clients;
    uint64_t joined, tickets, dropped;
    bool stopped;
};

static void push(job_list *list, job *j)
{
    j->next = NULL;
    *(list->first ? &list->last->next : &list->first) = j;
    list->last = j;
    list->count++;
}

static job *pop(job_list *list)
{
    job *j = list->first;
    if (j) {
        list->first = j->next;
        list->count--;
    }
    return j;
}

void job_free(job *j)
{
    buffer_free(&j->message);
    buffer_free(&j->reply);
    free(j);
}

static void drop(turns *t, turn_client *client, job_list *list)
{
    for (job *j; (j = pop(list)); job_free(j)) {
        client->message_bytes -= j->message.size;
        client->dropped++;
        t->dropped++;
    }
}

/* Brings a client into line with what has just happened to it, which may free it. */
static void settle(turns *t, turn_client *client)
{
    if (client->gone || client->failed || t->stopped)
        drop(t, client, &client->waiting);
    if (client->waiting.first && !client->running && !client->ticket) {
        client->ticket = ++t->tickets;
        pthread_cond_broadcast(&t->changed); /* one that is only in turns_wait must not use it up */
    }
    if (!client->gone || client->running)
        return;
    drop(t, client, &client->done);
    turn_client **link = &t->clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    buffer_free(&client->state.last_chunk);
    free(client);
}

static void release_turns(void *object)
{
    turns *t = object;
    pthread_cond_destroy(&t->changed);
    pthread_mutex_destroy(&t->lock);
}

turns *turns_new(arena *memory, pirun_error *err)
{
    turns *t = arena_alloc(memory, 1, sizeof *t, err);
    if (!t)
        return NULL;
    pthread_mutex_init(&t->lock, NULL);
    pthread_cond_init(&t->changed, NULL);
    return arena_defer(memory, release_turns, t, err) ? t : NULL;
}

turn_client *turns_join(turns *t, const char *peer)
{
    turn_client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    pthread_mutex_lock(&t->lock);
    *client = (turn_client){.state = {.number = ++t->joined, .round_start = platform_seconds()}, .next = t->clients};
    snprintf(client->state.name, sizeof client->state.name, "client %" PRIu64 " (%s)", t->joined, peer);
    t->clients = client;
    pthread_mutex_unlock(&t->lock);
    return client;
}

uint64_t turns_client_number(const turn_client *client)
{
    return client->state.number;
}

void turns_leave(turns *t, turn_client *client)
{
    pthread_mutex_lock(&t->lock);
    client->gone = true;
    settle(t, client);
    pthread_mutex_unlock(&t->lock);
}

bool turns_submit(turns *t, turn_client *client, buffer *message, bool pipelined)
{
    job *j = malloc(sizeof *j);
    if (!j)
        return false;
    *j = (job){.message = *message, .arrived = platform_seconds(), .state = &client->state, .owner = client};
    j->pipelined = pipelined;
    *message = (buffer){0};
    pthread_mutex_lock(&t->lock);
    client->message_bytes += j->message.size;
    push(&client->waiting, j);
    settle(t, client);
    pthread_mutex_unlock(&t->lock);
    return true;
}

job *turns_collect(turns *t, turn_client *client)
{
    pthread_mutex_lock(&t->lock);
    job *j = pop(&client->done);
    pthread_mutex_unlock(&t->lock);
    return j;
}

static void add_counts(turn_counts *to, const turn_client *client)
{
    to->waiting += client->waiting.count;
    to->running += client->running;
    to->replies += client->done.count;
    to->message_bytes += client->message_bytes;
}

turn_counts turns_count(turns *t, const turn_client *client)
{
    pthread_mutex_lock(&t->lock);
    turn_counts counts = {.dropped = client ? client->dropped : t->dropped};
    for (const turn_client *c = client ? client : t->clients; c; c = client ? NULL : c->next)
        add_counts(&counts, c);
    pthread_mutex_unlock(&t->lock);
    return counts;
}

void turns_stop(turns *t)
{
    pthread_mutex_lock(&t->lock);
    t->stopped = true;
    for (turn_client *client = t->clients; client; client = client->next)
        drop(t, client, &client->waiting);
    pthread_cond_broadcast(&t->changed);
    pthread_mutex_unlock(&t->lock);
}

static turn_client *first_in_line(const turns *t)
{
    turn_client *first = NULL;
    for (turn_client *client = t->clients; client; client = client->next)
        if (client->ticket && client->waiting.first && (!first || client->ticket < first->ticket))
            first = client;
    return first;
}

/* A client that is running has no ticket, so no batch has two of its requests. */
static job *start_turn(turn_client *client)
{
    client->running = true;
    client->ticket = 0;
    return pop(&client->waiting);
}

int turns_take(turns *t, job **jobs, int most)
{
    pthread_mutex_lock(&t->lock);
    while (!first_in_line(t) && !t->stopped)
        pthread_cond_wait(&t->changed, &t->lock);

    int count = 0;
    while (count < most) {
        turn_client *client = first_in_line(t);
        if (!client)
            break;
        jobs[count++] = start_turn(client);
    }
    pthread_mutex_unlock(&t->lock);
    return count;
}

void turns_wait(turns *t, long microseconds)
{
    const long second = 1000000000;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 1000 * microseconds;
    until.tv_sec += until.tv_nsec / second;
    until.tv_nsec %= second;

    pthread_mutex_lock(&t->lock);
    if (!first_in_line(t) && !t->stopped)
        pthread_cond_timedwait(&t->changed, &t->lock, &until);
    pthread_mutex_unlock(&t->lock);
}

bool turns_has_waiting(turns *t, uint64_t client_number)
{
    pthread_mutex_lock(&t->lock);
    const turn_client *client = t->clients;
    while (client && client->state.number != client_number)
        client = client->next;
    bool has_waiting = client && client->waiting.first;
    pthread_mutex_unlock(&t->lock);
    return has_waiting;
}

void turns_finish(turns *t, job *j)
{
    turn_client *client = j->owner;
    size_t size = j->message.size;
    buffer_free(&j->message);
    pthread_mutex_lock(&t->lock);
    client->message_bytes -= size;
    client->running = false;
    client->failed = j->failed;
    push(&client->done, j);
    settle(t, client);
    pthread_mutex_unlock(&t->lock);
}
