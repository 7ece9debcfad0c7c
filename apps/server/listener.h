/* The listening socket. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

typedef struct {
    int descriptor; /* -1 once another has taken it over */
    char host[128]; /* numeric; in brackets for IPv6 */
    int port;
    bool loopback;
} listener;

/* Takes the address, so that a clash shows before a policy is loaded. Connections are refused until listener_start,
 * which is what openpi's client waits through. Port 0 picks a free one. It closes with the arena. */
listener *listener_bind(const char *host, int port, arena *memory, pirun_error *err);

bool listener_start(const listener *l, pirun_error *err);

/* A new connection that neither blocks nor delays small writes, or -1. */
int listener_accept(int descriptor);

bool peer_is_loopback(int descriptor);

bool descriptor_unblock(int descriptor);
