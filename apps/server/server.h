/* A policy behind openpi's WebSocket protocol. One thread handles all sockets. Inference runs on the workers. */
#pragma once

#include "cli/loading.h"
#include "recording/recording.h"
#include "server/listener.h"

enum { SERVER_LONGEST_KEY = 1024 };

typedef struct {
    const char *api_key;        /* NULL for none */
    const char *const *origins; /* the browser origins that may connect, ending with NULL; "*" is any */
    size_t max_message;         /* in bytes; also the limit on all of a client's unanswered requests */
    int max_clients, workers;
    int keepalive;      /* seconds between pings, and for the answer to one */
    recorder *recorder; /* may be NULL */
} server_settings;

typedef struct server server;

/* Warms up and starts to listen. It handles SIGINT and SIGTERM until the arena is freed, so a process has only one. */
server *server_open(const server_settings *settings, const loaded_policy *policy, listener *address, arena *memory,
                    pirun_error *err);

/* Serves until a signal comes, or the policy can no longer answer. */
bool server_run(server *s, pirun_error *err);
