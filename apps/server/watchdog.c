/* Feeds systemd's watchdog from the event loop, so the feeding stops if that loop or an inference hangs. */
#include "cli/console.h"
#include "server/network.h"
#include "server/systemd.h"

#include <math.h>

enum {
    FEEDS_PER_PERIOD = 4,
    SLOWDOWN_LIMIT = 10, /* a busy or hot machine may take a few times as long as in the warm-up, but not this many */
};

/* A slow model may run for longer than the watchdog's period, and workers share the cores. */
static double longest_healthy_run(const server *s)
{
    double slowest = SLOWDOWN_LIMIT * s->settings.workers * workers_warm_up_seconds(s->workers);
    return fmax(slowest, s->watchdog.period);
}

static void feed(lws_sorted_usec_list_t *timer)
{
    server *s = lws_container_of(timer, server, watchdog.timer);
    double running = workers_longest_run_seconds(s->workers);
    if (running <= longest_healthy_run(s))
        systemd_notify("WATCHDOG=1");
    else
        log_warning(&console, "an inference has run for %.1f s, and seems to hang; systemd's watchdog is not fed",
                    running);

    double pause = s->watchdog.period / FEEDS_PER_PERIOD;
    lws_sul_schedule(s->context, 0, timer, feed, (lws_usec_t)(pause * LWS_US_PER_SEC));
}

void watchdog_start(server *s)
{
    s->watchdog.period = systemd_watchdog_seconds();
    if (s->watchdog.period > 0)
        feed(&s->watchdog.timer);
}

void watchdog_stop(server *s)
{
    lws_sul_cancel(&s->watchdog.timer);
}
