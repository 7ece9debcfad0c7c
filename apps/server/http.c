/* The HTTP routes, and who may use them or upgrade to a WebSocket. */
#include "server/network.h"

#include <strings.h>

/* ---- Who may ask ---- */

/* Any page that is open in a browser can reach loopback. Even the server's own address is no proof of a friend, since a
 * page's name can be made to resolve to it. */
static bool has_allowed_origin(const server *s, struct lws *socket)
{
    return lws_hdr_total_length(socket, WSI_TOKEN_ORIGIN) == 0 || text_find(s->settings.origins, "*") >= 0 ||
           text_find(s->settings.origins, web_header(socket, WSI_TOKEN_ORIGIN).s) >= 0;
}

/* A browser cannot be given a key in its address bar. So it gets the page, which asks for one. */
static bool is_browser_opening_page(struct lws *socket)
{
    return text_equal(web_path(socket).s, "/") && strstr(web_header(socket, WSI_TOKEN_HTTP_ACCEPT).s, "text/html");
}

static bool refuse(server *s, struct lws *socket, refusal_reason reason)
{
    static const struct {
        const char *status, *headers, *words;
    } refusals[REFUSAL_COUNT] = {
        [REFUSED_KEY] = {"401 Unauthorized", WEB_PLAIN WEB_ASK_FOR_KEY,
                         "the API key is missing or wrong; send it as `Authorization: Api-Key KEY`\n"},
        [REFUSED_ORIGIN] = {"403 Forbidden", WEB_PLAIN,
                            "browser origins are refused; start the server with --allow-origin to let one in\n"},
        [REFUSED_FULL] = {"503 Service Unavailable", WEB_PLAIN,
                          "the server is full or stopping; try again, or raise its --max-clients\n"},
    };
    bytes words = {refusals[reason].words, strlen(refusals[reason].words)};
    s->metrics.refusals[reason]++;
    server_complain(s, socket, (bytes){words.data, words.size - 1});
    web_respond(socket, refusals[reason].status, refusals[reason].headers, words);
    return false;
}

/* Answers what needs no key, and whoever may go no further. */
static bool passes_gate(server *s, struct lws *socket)
{
    if (text_equal(web_path(socket).s, "/healthz")) {
        web_respond_text(socket, s->stopping ? "503 Service Unavailable" : "200 OK",
                         s->stopping ? "Stopping\n" : "OK\n");
        return false;
    }
    if (!has_allowed_origin(s, socket))
        return refuse(s, socket, REFUSED_ORIGIN);
    if (!s->settings.api_key || web_has_key(socket, s->settings.api_key))
        return true;
    if (!is_browser_opening_page(socket))
        return refuse(s, socket, REFUSED_KEY);
    web_respond_page(socket, "401 Unauthorized", WEB_ASK_FOR_KEY);
    return false;
}

/* A page whose name has been made to resolve to loopback sends no Origin, but its name is in Host. So is the
 * address by which another machine has reached a port forwarder. */
static bool names_this_machine(struct lws *socket)
{
    text host = web_header(socket, WSI_TOKEN_HOST);
    char *port = strrchr(host.s, ':');
    if (port && !strchr(port, ']'))
        *port = '\0';
    bool is_loopback = text_after(host.s, "127.") && host.s[strspn(host.s, "0123456789.")] == '\0';
    return is_loopback || text_find((const char *const[]){"localhost", "[::1]", NULL}, host.s) >= 0;
}

/* Whoever may use the policy need not be welcome to see the robots' cameras. */
static bool may_watch(const server *s, struct lws *socket)
{
    if (s->settings.api_key) /* which the gate has checked */
        return true;
    bool is_forwarded = lws_hdr_total_length(socket, WSI_TOKEN_X_FORWARDED_FOR) > 0;
    return peer_is_loopback(lws_get_socket_fd(socket)) && names_this_machine(socket) && !is_forwarded;
}

/* ---- Routes ---- */

static void respond_with_directions(struct lws *socket)
{
    static const char words[] =
        "This is a pirun policy server. Connect with a WebSocket client such as openpi's, open / "
        "in a browser, or GET /healthz, /metrics or /describe.\n";
    web_respond(socket, "426 Upgrade Required", WEB_PLAIN "Upgrade: websocket\r\n", (bytes){words, sizeof words - 1});
}

static void respond_with_metrics(server *s, struct lws *socket)
{
    buffer out = {0};
    metrics_print(&s->metrics, turns_count(s->turns, NULL), s->client_count, &out);
    web_respond_buffer(socket, "Content-Type: text/plain; version=0.0.4\r\n", &out);
}

static bool is_connected(const void *object, uint64_t client)
{
    const server *s = object;
    const connection *c = s->connections;
    while (c && turns_client_number(c->client) != client)
        c = c->next;
    return c != NULL;
}

static void respond_with_clients(server *s, struct lws *socket)
{
    cJSON *listing = live_list_clients(s->live, is_connected, s);
    cJSON_AddNumberToObject(listing, "connections", s->client_count);
    web_respond_json(socket, listing);
}

static void respond_to_watcher(server *s, struct lws *socket, const char *path)
{
    uint64_t client;
    buffer out = {0};
    if (!may_watch(s, socket))
        web_respond_text(socket, "403 Forbidden",
                         "Without an API key, only a browser on the server's own machine may watch, at localhost. Use "
                         "an SSH tunnel, or start the server with PIRUN_API_KEY set.\n");
    else if (text_equal(path, "/watch/clients"))
        respond_with_clients(s, socket);
    else if (web_path_has_number(path, "/watch/latest/", &client) && live_print_snapshot(s->live, client, &out))
        web_respond_buffer(socket, WEB_BYTES, &out);
    else
        web_respond_text(socket, "404 Not Found", "The server has no step of that client.\n");
}

void http_answer(server *s, struct lws *socket)
{
    if (!passes_gate(s, socket))
        return;
    text path = web_path(socket);
    if (text_equal(path.s, "/"))
        web_respond_page(socket, "200 OK", "");
    else if (text_after(path.s, "/watch/"))
        respond_to_watcher(s, socket, path.s);
    else if (text_equal(path.s, "/metrics"))
        respond_with_metrics(s, socket);
    else if (text_equal(path.s, "/describe"))
        web_respond(socket, "200 OK", WEB_JSON, buffer_bytes(&s->description));
    else
        respond_with_directions(socket);
}

bool http_admit(server *s, struct lws *socket, const char *protocol)
{
    if (strcasecmp(protocol, "websocket") != 0) { /* an offer of HTTP/2, which a server may pass over */
        http_answer(s, socket);
        return false;
    }
    if (!passes_gate(s, socket))
        return false;
    return (s->client_count < s->settings.max_clients && !s->stopping) || refuse(s, socket, REFUSED_FULL);
}
