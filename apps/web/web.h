/* HTTP on top of libwebsockets, for `pirun serve` and `pirun view`. A socket is closed after its one response. */
#pragma once

#include "request/buffer.h"

#include <cjson/cJSON.h>
#include <libwebsockets.h>

#define WEB_PLAIN "Content-Type: text/plain; charset=utf-8\r\n"
#define WEB_JSON "Content-Type: application/json\r\n"
#define WEB_BYTES "Content-Type: application/octet-stream\r\n"
#define WEB_ASK_FOR_KEY "WWW-Authenticate: Api-Key\r\n"

/* ---- Requests ---- */

/* Empty if it is absent or too long. */
text web_header(struct lws *socket, enum lws_token_indexes token);

/* Without its query. Empty for methods other than GET and HEAD. */
text web_path(struct lws *socket);

/* Whether `path` is `prefix` and a number from 0 up. */
bool web_path_has_number(const char *path, const char *prefix, uint64_t *number);

bool web_has_key(struct lws *socket, const char *key);

/* ---- Responses ---- */

void web_respond(struct lws *socket, const char *status, const char *headers, bytes body);
void web_respond_text(struct lws *socket, const char *status, const char *words);

/* With status 200. These free the body, and say nothing if memory ran out while it was made. */
void web_respond_buffer(struct lws *socket, const char *headers, buffer *body);
void web_respond_json(struct lws *socket, cJSON *body);

/* The page holds no data: it asks for that, with the key if one is needed. */
void web_respond_page(struct lws *socket, const char *status, const char *headers);

/* Writes with the room in front that libwebsockets needs. What the socket does not take at once, that library keeps. */
bool socket_send(struct lws *socket, bytes head, bytes body, enum lws_write_protocol kind);
