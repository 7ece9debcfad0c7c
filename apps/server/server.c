/* The event loop: new sockets, wake-ups from workers and signals, and the orderly stop. */
#include "base/platform.h"
#include "cli/console.h"
#include "cli/description.h"
#include "formats/json.h"
#include "request/wire.h"
#include "server/network.h"
#include "server/systemd.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define PROTOCOL "pirun"
#define READ_BYTES (128 * KIB)

enum { DESCRIPTION_VERSION = 1, HEADER_BYTES = 8192, HANDSHAKE_SECONDS = 10, FAREWELL_SECONDS = 3, SPARE_FILES = 32 };

/* Globals, as a signal handler has nothing else. */
static atomic_int wake_descriptor = -1;
static atomic_bool stop_wanted, out_of_patience;

static void wake(void)
{
    int saved = errno;
    ssize_t written = write(wake_descriptor, "", 1); /* if the pipe is full, the loop is awake */
    (void)written;
    errno = saved;
}

static void handle_signals(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void on_signal(int number)
{
    (void)number;
    handle_signals(SIG_DFL); /* a second one ends the process at once */
    stop_wanted = true;
    wake();
}

void server_complain(server *s, struct lws *socket, bytes reason)
{
    double now = platform_seconds();
    if (now < s->next_complaint)
        return;
    s->next_complaint = now + 1;
    char peer[64] = "";
    lws_get_peer_simple(socket, peer, sizeof peer);
    log_warning(&console, "%s: %.*s", peer, (int)reason.size, reason.data);
}

/* ---- Events ---- */

static void forget_visitor(server *s, const struct lws *socket)
{
    int kept = 0;
    for (int i = 0; i < s->visitor_count; i++)
        if (s->visitors[i] != socket)
            s->visitors[kept++] = s->visitors[i];
    s->visitor_count = kept;
}

/* The oldest visitor makes way, so that sockets which say nothing cannot shut out a health check. */
static void accept_visitor(server *s)
{
    int descriptor = listener_accept(lws_get_socket_fd(s->listening));
    if (descriptor < 0)
        return;
    if (s->visitor_count == MAX_VISITORS) {
        shutdown(lws_get_socket_fd(s->visitors[0]), SHUT_RDWR);
        forget_visitor(s, s->visitors[0]);
    }
    struct lws *socket = lws_adopt_socket_vhost(s->host, descriptor); /* closes the descriptor if it fails */
    if (socket)
        s->visitors[s->visitor_count++] = socket;
}

static void begin_stopping(server *s)
{
    log_info(&console, "stopping%s", turns_count(s->turns, NULL).running ? " after the request in hand" : "");
    systemd_notify("STOPPING=1");
    s->stopping = true;
    turns_stop(s->turns);
    if (s->listening)
        lws_set_timeout(s->listening, PENDING_TIMEOUT_USER_OK, LWS_TO_KILL_ASYNC);
}

static void on_wake(server *s, struct lws *pipe_end)
{
    char signs[256];
    if (read(lws_get_socket_fd(pipe_end), signs, sizeof signs) <= 0)
        return;
    if (!s->stopping && (stop_wanted || workers_failure(s->workers)))
        begin_stopping(s);
    for (connection *c = s->connections; c; c = c->next)
        connection_poll(s, c);
}

static bool handle(server *s, struct lws *socket, enum lws_callback_reasons reason, connection *c, bytes data)
{
    switch (reason) {
    case LWS_CALLBACK_RAW_RX_FILE: socket == s->listening ? accept_visitor(s) : on_wake(s, socket); return true;
    case LWS_CALLBACK_HTTP: http_answer(s, socket); return false;
    case LWS_CALLBACK_HTTP_CONFIRM_UPGRADE: return http_admit(s, socket, data.data);
    case LWS_CALLBACK_ESTABLISHED: forget_visitor(s, socket); return connection_open(s, c, socket);
    case LWS_CALLBACK_RECEIVE: return c->client && connection_receive(s, c, data);
    case LWS_CALLBACK_SERVER_WRITEABLE: return c->client && connection_write(s, c);
    case LWS_CALLBACK_TIMER: connection_ping(s, c); return true;
    case LWS_CALLBACK_CLOSED:
        if (c)
            connection_close(s, c);
        if (s->stopping)
            wake(); /* timers run before the loop waits, not after */
        return true;
    case LWS_CALLBACK_WSI_DESTROY:
        forget_visitor(s, socket);
        s->listening = socket == s->listening ? NULL : s->listening;
        return true;
    default: return true;
    }
}

static int on_event(struct lws *socket, enum lws_callback_reasons reason, void *user, void *data, size_t size)
{
    server *s = socket ? lws_context_user(lws_get_context(socket)) : NULL;
    return !s || handle(s, socket, reason, user, (bytes){data, size}) ? 0 : -1;
}

static void lose_patience(lws_sorted_usec_list_t *timer)
{
    (void)timer;
    out_of_patience = true;
    wake();
}

bool server_run(server *s, pirun_error *err)
{
    systemd_notify("READY=1");
    watchdog_start(s);
    bool ok = true;
    while (ok && (!s->stopping || turns_count(s->turns, NULL).running > 0))
        ok = lws_service(s->context, 0) >= 0;
    lws_sorted_usec_list_t timer = {0};
    lws_sul_schedule(s->context, 0, &timer, lose_patience, FAREWELL_SECONDS * LWS_US_PER_SEC);
    while (ok && s->client_count > 0 && !out_of_patience)
        ok = lws_service(s->context, 0) >= 0;
    lws_sul_cancel(&timer);
    watchdog_stop(s);
    const pirun_error *failure = workers_failure(s->workers);
    if (failure)
        return fail(err, failure->code, "%s", failure->message);
    return ok || fail(err, PIRUN_IO_ERROR, "the network failed: %s", strerror(errno));
}

/* ---- Setting up ---- */

/* What a client needs, and none of this machine's paths. */
static bool describe(server *s, const loaded_policy *policy, pirun_error *err)
{
    static const char *const shown[] = {"family",      "framework", "device",    "precision", "rtc_modes",
                                        "fingerprint", "allow",     "max_batch", "recipe"};
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", DESCRIPTION_VERSION);
    cJSON_AddStringToObject(json, "pirun", pirun_version());
    cJSON_AddNumberToObject(json, "horizon", policy->horizon);
    cJSON_AddNumberToObject(json, "action_width", policy->action_width);
    cJSON_AddNumberToObject(json, "noise_width", pirun_policy_noise_width(policy->policy));
    cJSON_AddNumberToObject(json, "max_message_bytes", (double)s->settings.max_message);
    cJSON_AddNumberToObject(json, "warm_up_ms", round(1e3 * workers_warm_up_seconds(s->workers)));
    for (int i = 0; i < COUNT_OF(shown); i++)
        cJSON_AddItemToObject(json, shown[i], cJSON_Duplicate(value_at(policy->description, shown[i]), true));
    char *printed = json ? json_print(json, err) : NULL;
    cJSON_Delete(json);
    if (printed)
        s->description = (buffer){printed, strlen(printed), strlen(printed)};

    const cJSON *metadata = value_at(policy->description, "recipe.metadata");
    msgpack_packer to = wire_packer(&s->greeting);
    if (metadata)
        wire_put_json(&to, metadata);
    else
        msgpack_pack_map(&to, 0);
    return (printed && !s->greeting.failed) || fail_no_memory(err);
}

/* With too few descriptors, accept would fail again and again. */
static bool reserve_descriptors(unsigned sockets, pirun_error *err)
{
    struct rlimit limit;
    rlim_t wanted = sockets + 2 * SPARE_FILES;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return true;
    limit.rlim_cur = wanted;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ||
           fail(err, PIRUN_IO_ERROR, "the server may need %u open files; raise `ulimit -n`, or lower --max-clients",
                (unsigned)wanted);
}

static void release_context(void *context)
{
    lws_context_destroy(context);
}

static bool open_context(server *s, arena *memory, pirun_error *err)
{
    static const struct lws_protocols protocols[] = {{PROTOCOL, on_event, sizeof(connection), READ_BYTES}, {0}};
    lws_retry_bo_t *keepalive = arena_alloc(memory, 1, sizeof *keepalive, err);
    unsigned sockets = (unsigned)s->settings.max_clients + MAX_VISITORS + SPARE_FILES;
    if (!keepalive || !reserve_descriptors(sockets, err))
        return false;
    /* With both the same, libwebsockets only hangs up, and leaves the pings to connection.c. */
    keepalive->secs_since_valid_hangup = (uint16_t)(2 * s->settings.keepalive);
    keepalive->secs_since_valid_ping = keepalive->secs_since_valid_hangup;
    struct lws_context_creation_info info = {
        .port = CONTEXT_PORT_NO_LISTEN_SERVER,
        .protocols = protocols,
        .user = s,
        .uid = (uid_t)-1,
        .gid = (gid_t)-1,
        .options = LWS_SERVER_OPTION_EXPLICIT_VHOSTS,
        .fd_limit_per_thread = sockets,
        .pt_serv_buf_size = READ_BYTES,
        .max_http_header_data = HEADER_BYTES,
        .timeout_secs = HANDSHAKE_SECONDS,
        .timeout_secs_ah_idle = HANDSHAKE_SECONDS,
        .retry_and_idle_policy = keepalive,
    };
    lws_set_log_level(0, NULL);
    s->context = lws_create_context(&info);
    if (s->context && !arena_defer(memory, release_context, s->context, err))
        return false;
    s->host = s->context ? lws_create_vhost(s->context, &info) : NULL;
    return s->host || fail(err, PIRUN_IO_ERROR, "libwebsockets %s failed to start", lws_get_library_version());
}

/* libwebsockets closes the descriptor. */
static struct lws *watch(server *s, int descriptor, pirun_error *err)
{
    lws_sock_file_fd_type file = {.filefd = descriptor};
    struct lws *watched = lws_adopt_descriptor_vhost(s->host, LWS_ADOPT_RAW_FILE_DESC, file, PROTOCOL, NULL);
    return watched ? watched : ((void)fail_no_memory(err), NULL);
}

static bool open_wake_pipe(server *s, pirun_error *err)
{
    int ends[2];
    if (pipe(ends) != 0 || !descriptor_unblock(ends[0]) || !descriptor_unblock(ends[1]))
        return fail(err, PIRUN_IO_ERROR, "cannot make a pipe: %s", strerror(errno));
    wake_descriptor = ends[1];
    return watch(s, ends[0], err);
}

static void release_server(void *object)
{
    server *s = object;
    handle_signals(SIG_DFL);
    if (wake_descriptor >= 0)
        close(atomic_exchange(&wake_descriptor, -1));
    buffer_free(&s->greeting);
    buffer_free(&s->description);
}

server *server_open(const server_settings *settings, const loaded_policy *policy, listener *address, arena *memory,
                    pirun_error *err)
{
    server *s = arena_alloc(memory, 1, sizeof *s, err);
    if (!s || !arena_defer(memory, release_server, s, err))
        return NULL;
    signal(SIGPIPE, SIG_IGN);
    stop_wanted = out_of_patience = false;
    s->settings = *settings;
    s->metrics.recording = settings->recorder != NULL;
    s->turns = turns_new(memory, err);
    s->live = live_new(memory, err);
    if (!s->turns || !s->live || !open_context(s, memory, err) || !open_wake_pipe(s, err))
        return NULL;
    worker_setup setup = {policy, settings->workers, s->turns, &s->metrics, s->live, settings->recorder, wake};
    s->workers = workers_start(&setup, memory, err);
    if (!s->workers || !describe(s, policy, err) || !listener_start(address, err))
        return NULL;
    handle_signals(on_signal);
    s->listening = watch(s, address->descriptor, err);
    address->descriptor = s->listening ? -1 : address->descriptor;
    return s->listening ? s : NULL;
}
