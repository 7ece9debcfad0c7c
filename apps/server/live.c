#include "server/live.h"

#include "base/platform.h"
#include "cli/description.h"
#include "formats/json.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

enum { MAX_SHOWN_CLIENTS = 64, MAX_ENDED_CLIENTS = 8, MAX_WARNINGS = 32, WATCH_SECONDS = 5 };

static const double FRESH_SECONDS = 0.2; /* a page asks no more often */

typedef struct {
    uint64_t client; /* 0 while the place is free */
    uint64_t next_number;
    buffer steps[SNAPSHOT_STEPS]; /* the oldest first */
    cJSON *warnings;              /* the last of each code and subject, the oldest first */
    bool has_ended;               /* it has failed or left */

    /* What a page gets, which may lag a few steps behind. */
    buffer snapshot;
    live_note shown; /* of its last step */
    double updated;
} shown_client;

struct live {
    _Atomic double watched_until;
    uint64_t instance; /* tells a page that the server has restarted */
    pthread_mutex_t lock;
    shown_client clients[MAX_SHOWN_CLIENTS];
};

static void forget(shown_client *c)
{
    for (int i = 0; i < SNAPSHOT_STEPS; i++)
        buffer_free(&c->steps[i]);
    buffer_free(&c->snapshot);
    cJSON_Delete(c->warnings);
    *c = (shown_client){0};
}

static void release_live(void *object)
{
    live *l = object;
    for (int i = 0; i < MAX_SHOWN_CLIENTS; i++)
        forget(&l->clients[i]);
    pthread_mutex_destroy(&l->lock);
}

live *live_new(arena *memory, pirun_error *err)
{
    live *l = arena_alloc(memory, 1, sizeof *l, err);
    if (!l)
        return NULL;
    l->instance = platform_entropy();
    pthread_mutex_init(&l->lock, NULL);
    return arena_defer(memory, release_live, l, err) ? l : NULL;
}

bool live_is_watched(live *l)
{
    return platform_seconds() < l->watched_until;
}

static shown_client *find(live *l, uint64_t client)
{
    for (int i = 0; client != 0 && i < MAX_SHOWN_CLIENTS; i++)
        if (l->clients[i].client == client)
            return &l->clients[i];
    return NULL;
}

static shown_client *silent_longest(live *l, bool only_ended)
{
    shown_client *found = NULL;
    for (shown_client *c = l->clients; c < l->clients + MAX_SHOWN_CLIENTS; c++)
        if ((c->has_ended || !only_ended) && (!found || c->updated < found->updated))
            found = c;
    return found;
}

/* A robot that is refused connects anew for each try, and must not crowd out the others. */
static shown_client *find_or_make_room(live *l, uint64_t client)
{
    shown_client *place = find(l, client);
    if (place)
        return place;
    int used = 0, ended = 0;
    for (int i = 0; i < MAX_SHOWN_CLIENTS; i++) {
        used += l->clients[i].client != 0;
        ended += l->clients[i].has_ended;
    }
    place = silent_longest(l, ended >= (used == MAX_SHOWN_CLIENTS ? 1 : MAX_ENDED_CLIENTS));
    forget(place);
    place->client = client;
    return place;
}

/* A warning that came only once would be gone before anyone had read it. */
static void remember_warnings(shown_client *c, const live_note *note)
{
    const cJSON *warnings = json_field(note->step, "warnings"), *warning;
    cJSON_ArrayForEach (warning, warnings) {
        text key = text_format("%s %s", string_at(warning, "code"), string_at(warning, "subject"));
        cJSON *copy = cJSON_Duplicate(warning, true);
        cJSON_AddNumberToObject(copy, "step", (double)note->number);
        c->warnings = c->warnings ? c->warnings : cJSON_CreateObject();
        cJSON_DeleteItemFromObjectCaseSensitive(c->warnings, key.s);
        if (!cJSON_AddItemToObject(c->warnings, key.s, copy))
            cJSON_Delete(copy);
        if (cJSON_GetArraySize(c->warnings) > MAX_WARNINGS)
            cJSON_DeleteItemFromArray(c->warnings, 0);
    }
}

/* Leaves in `step` the one that it has pushed out. */
static void add_step(shown_client *c, uint64_t number, buffer *step)
{
    buffer oldest = c->steps[0];
    memmove(c->steps, c->steps + 1, (SNAPSHOT_STEPS - 1) * sizeof *c->steps);
    c->steps[SNAPSHOT_STEPS - 1] = *step;
    c->next_number = number + 1;
    *step = oldest;
}

static void renew_snapshot(shown_client *c, const live_note *note, const snapshot_pictures *pictures)
{
    c->snapshot = (buffer){.data = c->snapshot.data, .capacity = c->snapshot.capacity};
    snapshot_print(c->steps, SNAPSHOT_STEPS, c->warnings, pictures, &c->snapshot);
    c->has_ended |= note->failed;
    c->shown = *note;
    c->shown.step = NULL;
    c->updated = platform_seconds();
}

static bool has_fresh_snapshot(live *l, uint64_t client)
{
    pthread_mutex_lock(&l->lock);
    const shown_client *c = find(l, client);
    bool is_fresh = c && platform_seconds() - c->updated < FRESH_SECONDS;
    pthread_mutex_unlock(&l->lock);
    return is_fresh;
}

static snapshot_pictures take_pictures(const pirun_context *context)
{
    snapshot_pictures pictures = {0};
    const char *camera;
    const float *planes;
    for (int i = 0, size; (planes = pirun_context_image(context, i, &camera, &size)); i++)
        snapshot_add_picture(&pictures, camera, planes, size);
    return pictures;
}

void live_publish(live *l, const live_note *note, const pirun_context *context, bool next_is_waiting)
{
    bool renews = !next_is_waiting || !has_fresh_snapshot(l, note->client);
    snapshot_pictures pictures = renews && !note->failed ? take_pictures(context) : (snapshot_pictures){0};
    buffer step = {0};
    snapshot_list_add(&step, note->step);

    pthread_mutex_lock(&l->lock);
    shown_client *c = renews ? find_or_make_room(l, note->client) : find(l, note->client);
    if (c && !step.failed && note->number >= c->next_number) { /* another worker may have overtaken this one */
        add_step(c, note->number, &step);
        remember_warnings(c, note);
        if (renews)
            renew_snapshot(c, note, &pictures);
    }
    pthread_mutex_unlock(&l->lock);

    cJSON_Delete(note->step);
    buffer_free(&step);
    snapshot_free_pictures(&pictures);
}

static void describe_client(const shown_client *c, double now, cJSON *into)
{
    cJSON_AddNumberToObject(into, "number", (double)c->shown.client);
    cJSON_AddStringToObject(into, "name", c->shown.name);
    cJSON_AddNumberToObject(into, "steps", (double)c->shown.number + 1);
    cJSON_AddNumberToObject(into, "age", (int)(now - c->updated));
    cJSON_AddBoolToObject(into, "failed", c->shown.failed);
    cJSON_AddBoolToObject(into, "has_warnings", c->warnings != NULL);
    cJSON_AddBoolToObject(into, "connected", !c->has_ended);
}

/* A page that is opened later is not shown what another saw. */
static void forget_if_unwatched(live *l)
{
    bool has_lapsed = !live_is_watched(l);
    for (int i = 0; has_lapsed && i < MAX_SHOWN_CLIENTS; i++)
        if (!l->clients[i].shown.failed)
            forget(&l->clients[i]);
}

cJSON *live_list_clients(live *l, live_connected_fn *is_connected, const void *user)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "instance", text_format("%016" PRIx64, l->instance).s);
    cJSON *clients = cJSON_AddArrayToObject(json, "clients");

    pthread_mutex_lock(&l->lock);
    forget_if_unwatched(l);
    double now = platform_seconds();
    l->watched_until = now + WATCH_SECONDS;
    for (shown_client *c = l->clients; c < l->clients + MAX_SHOWN_CLIENTS; c++) {
        if (c->snapshot.size == 0)
            continue;
        c->has_ended |= !is_connected(user, c->client);
        describe_client(c, now, json_add_object_to_array(clients));
    }
    pthread_mutex_unlock(&l->lock);
    return json;
}

bool live_print_snapshot(live *l, uint64_t client, buffer *out)
{
    pthread_mutex_lock(&l->lock);
    forget_if_unwatched(l);
    const shown_client *c = find(l, client);
    bool has_snapshot = c && c->snapshot.size > 0 && !c->snapshot.failed;
    if (has_snapshot)
        buffer_append(out, c->snapshot.data, c->snapshot.size);
    pthread_mutex_unlock(&l->lock);
    return has_snapshot;
}
