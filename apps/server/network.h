/* What server.c, http.c, connection.c and watchdog.c share. All of it belongs to the thread of the event loop. */
#pragma once

#include "server/server.h"
#include "server/workers.h"
#include "web/web.h"

enum { MAX_VISITORS = 64, MAX_UNANSWERED = 64 };

/* A WebSocket client. libwebsockets allocates it, zeroed. */
typedef struct connection {
    struct lws *socket;
    turn_client *client;
    struct connection *next;
    buffer incoming;
    bool greeted, receiving, ping_due;
    bool pipelined; /* a reply was due at the first byte of `incoming`; on a slow link it may be out by the last */
    enum lws_close_status ending; /* once it is set, messages are discarded */
    buffer last_words;            /* an error that goes out after the replies that are due */
    bool said_all;
} connection;

struct server {
    server_settings settings;
    buffer greeting, description;
    turns *turns;
    workers *workers;
    live *live;
    server_metrics metrics;

    struct lws_context *context;
    struct lws_vhost *host;
    struct lws *listening;
    struct lws *visitors[MAX_VISITORS]; /* sockets that are not clients, or not yet; the oldest first */
    connection *connections;
    int visitor_count, client_count;
    bool stopping;
    double next_complaint;
    struct {
        lws_sorted_usec_list_t timer;
        double period; /* in seconds; 0 if systemd does not watch */
    } watchdog;
};

void watchdog_start(server *s);
void watchdog_stop(server *s);

/* Warns about a peer, at most once a second, so that none can flood the log. */
void server_complain(server *s, struct lws *socket, bytes reason);

/* These return false to have the socket closed. */

/* Answers a plain request, after which the socket is always closed. */
void http_answer(server *s, struct lws *socket);

/* Whether a request to upgrade to `protocol` may go on. If not, it has been answered. */
bool http_admit(server *s, struct lws *socket, const char *protocol);

bool connection_open(server *s, connection *c, struct lws *socket);
bool connection_receive(server *s, connection *c, bytes piece);
bool connection_write(server *s, connection *c);
void connection_close(server *s, connection *c);

/* For the connection's timer: asks to write a ping, and sets the timer again. */
void connection_ping(server *s, connection *c);

/* Asks to write if something is due. */
void connection_poll(server *s, connection *c);
