/* Hands requests from the network's thread to the workers, and replies back. Clients take turns, a request each, and a
 * client's own requests run one at a time and in order. */
#pragma once

#include "request/buffer.h"

typedef struct turns turns;
typedef struct turn_client turn_client;

enum { CLIENT_NAME_BYTES = 96 };

/* What is kept for a client from a request to the next. Only the worker that has its job may touch it. */
typedef struct {
    uint64_t number;              /* counts clients from 1 */
    char name[CLIENT_NAME_BYTES]; /* for the log */
    uint64_t requests;            /* that have been answered */
    pirun_history history;
    buffer last_chunk;
    double round_start, last_round; /* in seconds; a round ends with a reply */
} client_state;

typedef struct job {
    buffer message;
    double arrived;
    bool pipelined; /* it began before the reply to the one before it had gone out */
    client_state *state;

    buffer reply; /* the worker fills these two */
    bool failed;  /* the reply is an error's text, and the client's later requests are dropped */

    struct job *next;
    turn_client *owner;
} job;

typedef struct {
    size_t waiting, running, replies; /* requests at each stage */
    size_t message_bytes;             /* of those that wait or run */
    uint64_t dropped;                 /* since the start, as their client had left or failed, or the server stopped */
} turn_counts;

/* Every client must have left, and every worker ended, before the arena is freed. */
turns *turns_new(arena *memory, pirun_error *err);

/* ---- For the network's thread ---- */

/* `peer` is its address. NULL if memory has run out. */
turn_client *turns_join(turns *t, const char *peer);

uint64_t turns_client_number(const turn_client *client);

/* Drops the client's work. A request that is running is dropped when it ends. */
void turns_leave(turns *t, turn_client *client);

/* Takes over `message`. False if memory has run out. */
bool turns_submit(turns *t, turn_client *client, buffer *message, bool pipelined);

/* The client's oldest job, if it is done; else NULL. Release it with job_free. */
job *turns_collect(turns *t, turn_client *client);
void job_free(job *j);

/* For one client, or with NULL for all. */
turn_counts turns_count(turns *t, const turn_client *client);

/* Drops the requests that wait or come later, and ends the workers once theirs are done. */
void turns_stop(turns *t);

/* ---- For workers ---- */

/* Waits for one job, and never for more. Then it takes a job from each of the first `most` clients in line. Returns how
 * many it took, which is 0 only after turns_stop. */
int turns_take(turns *t, job **jobs, int most);

/* Returns once a job is in line, or after `microseconds`, which is under a second. It takes none. */
void turns_wait(turns *t, long microseconds);

/* Whether the client with that number has a request that waits. */
bool turns_has_waiting(turns *t, uint64_t client_number);

void turns_finish(turns *t, job *j);
