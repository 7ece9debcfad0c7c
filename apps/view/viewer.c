#include "view/viewer.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

struct viewer {
    struct lws_context *context;
};

/* Globals, as a signal handler has nothing else. */
static struct lws_context *_Atomic to_wake;
static atomic_bool stop_wanted;

static void on_signal(int number)
{
    (void)number;
    stop_wanted = true;
    lws_cancel_service(to_wake); /* NOLINT(bugprone-signal-handler): it only writes to a pipe */
}

static int on_event(struct lws *socket, enum lws_callback_reasons reason, void *user, void *data, size_t size)
{
    (void)user, (void)data, (void)size;
    if (reason == LWS_CALLBACK_HTTP)
        view_answer(lws_context_user(lws_get_context(socket)), socket);
    bool closes = reason == LWS_CALLBACK_HTTP || reason == LWS_CALLBACK_HTTP_CONFIRM_UPGRADE;
    return closes ? -1 : 0;
}

static void release_viewer(void *object)
{
    viewer *v = object;
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    lws_context_destroy(v->context);
}

viewer *viewer_open(viewed_recording *shown, int *port, arena *memory, pirun_error *err)
{
    static const struct lws_protocols protocols[] = {{"pirun-view", on_event}, {0}};
    struct lws_context_creation_info info = {
        .port = *port,
        .iface = "127.0.0.1",
        .protocols = protocols,
        .user = shown,
        .uid = (uid_t)-1,
        .gid = (gid_t)-1,
        .options = LWS_SERVER_OPTION_EXPLICIT_VHOSTS | LWS_SERVER_OPTION_DISABLE_IPV6 |
                   LWS_SERVER_OPTION_FAIL_UPON_UNABLE_TO_BIND,
        .fd_limit_per_thread = 128,
    };
    lws_set_log_level(0, NULL);
    viewer *v = arena_alloc(memory, 1, sizeof *v, err);
    if (!v || !arena_defer(memory, release_viewer, v, err))
        return NULL;
    v->context = lws_create_context(&info);
    struct lws_vhost *host = v->context ? lws_create_vhost(v->context, &info) : NULL;
    if (!host) {
        error_set(err, PIRUN_IO_ERROR, "cannot listen on port %d; choose another --port, or leave it out", *port);
        return NULL;
    }
    *port = lws_get_vhost_listen_port(host);

    to_wake = v->context;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    return v;
}

bool viewer_run(viewer *v, pirun_error *err)
{
    while (!stop_wanted)
        if (lws_service(v->context, 0) < 0)
            return fail(err, PIRUN_IO_ERROR, "the network failed: %s", strerror(errno));
    return true;
}
