#include "web/web.h"

#include <stdlib.h>

/* A browser is to keep no camera frame on its disk, and to let no other site's page load or frame a response. */
#define PRIVATE                                                      \
    "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n" \
    "Cross-Origin-Resource-Policy: same-origin\r\nX-Frame-Options: DENY\r\n"

extern const char page_html[];
extern const size_t page_html_size;

/* ---- Requests ---- */

text web_header(struct lws *socket, enum lws_token_indexes token)
{
    text value;
    if (lws_hdr_copy(socket, value.s, sizeof value.s, token) <= 0)
        value.s[0] = '\0';
    return value;
}

static bool is_head(struct lws *socket)
{
    return lws_hdr_total_length(socket, WSI_TOKEN_HEAD_URI) > 0;
}

text web_path(struct lws *socket)
{
    return web_header(socket, is_head(socket) ? WSI_TOKEN_HEAD_URI : WSI_TOKEN_GET_URI);
}

bool web_path_has_number(const char *path, const char *prefix, uint64_t *number)
{
    const char *digits = text_after(path, prefix);
    long long value;
    if (!digits || !text_to_integer(digits, &value) || value < 0)
        return false;
    *number = (uint64_t)value;
    return true;
}

/* Takes as long however much of `given` is right. */
static bool is_same_key(const char *given, const char *key)
{
    size_t length = strlen(given), key_length = strlen(key);
    volatile size_t difference = length ^ key_length;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(given[i] ^ key[i % key_length]);
    return difference == 0;
}

/* Api-Key is the scheme of openpi's client, and Bearer that of Prometheus. */
bool web_has_key(struct lws *socket, const char *key)
{
    text scheme = web_header(socket, WSI_TOKEN_HTTP_AUTHORIZATION);
    char *given = strchr(scheme.s, ' ');
    if (!given)
        return false;
    *given++ = '\0';
    return text_find((const char *const[]){"Api-Key", "Bearer", NULL}, scheme.s) >= 0 &&
           is_same_key(given + strspn(given, " "), key);
}

/* ---- Responses ---- */

bool socket_send(struct lws *socket, bytes head, bytes body, enum lws_write_protocol kind)
{
    buffer out = {0};
    buffer_reserve(&out, LWS_PRE + head.size + body.size);
    out.size = LWS_PRE;
    buffer_append(&out, head.data, head.size);
    buffer_append(&out, body.data, body.size);
    bool ok = !out.failed && lws_write(socket, (unsigned char *)out.data + LWS_PRE, out.size - LWS_PRE, kind) >= 0;
    buffer_free(&out);
    return ok;
}

void web_respond(struct lws *socket, const char *status, const char *headers, bytes body)
{
    text head =
        text_format("HTTP/1.1 %s\r\n%s" PRIVATE "Content-Length: %zu\r\nConnection: close\r\nServer: pirun\r\n\r\n",
                    status, headers, body.size);
    socket_send(socket, (bytes){head.s, strlen(head.s)}, is_head(socket) ? (bytes){0} : body, LWS_WRITE_HTTP_FINAL);
}

void web_respond_text(struct lws *socket, const char *status, const char *words)
{
    web_respond(socket, status, WEB_PLAIN, (bytes){words, strlen(words)});
}

void web_respond_buffer(struct lws *socket, const char *headers, buffer *body)
{
    if (!body->failed)
        web_respond(socket, "200 OK", headers, buffer_bytes(body));
    buffer_free(body);
}

void web_respond_json(struct lws *socket, cJSON *body)
{
    char *printed = cJSON_PrintUnformatted(body);
    if (printed)
        web_respond(socket, "200 OK", WEB_JSON, (bytes){printed, strlen(printed)});
    free(printed);
    cJSON_Delete(body);
}

void web_respond_page(struct lws *socket, const char *status, const char *headers)
{
    text all = text_format("Content-Type: text/html; charset=utf-8\r\n%s", headers);
    web_respond(socket, status, all.s, (bytes){page_html, page_html_size});
}
