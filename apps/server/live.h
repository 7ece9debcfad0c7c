/* Each client's latest steps, for the live page. Workers write and the network's thread reads; neither ever waits for a
 * browser, which only asks for copies. */
#pragma once

#include "page/snapshot.h"
#include "server/turns.h"

typedef struct live live;

/* A request on its way to the page. It points into neither its job nor its client, which may be gone by then. */
typedef struct {
    cJSON *step; /* snapshot_step's */
    uint64_t client, number;
    char name[CLIENT_NAME_BYTES];
    bool failed;
} live_note;

live *live_new(arena *memory, pirun_error *err);

/* ---- For workers ---- */

/* Whether a page has asked in the last few seconds. */
bool live_is_watched(live *l);

/* Takes over the note's step. Unless it failed, its pictures are those of the context's selected request. If
 * the client's next request is already waiting, the page may get this step only with a later one. */
void live_publish(live *l, const live_note *note, const pirun_context *context, bool next_is_waiting);

/* ---- For the network's thread ---- */

typedef bool live_connected_fn(const void *user, uint64_t client);

/* JSON that lists the clients with steps. Asking counts as watching. */
cJSON *live_list_clients(live *l, live_connected_fn *is_connected, const void *user);

/* False if there is no step of that client. */
bool live_print_snapshot(live *l, uint64_t client, buffer *out);
