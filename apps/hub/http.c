#include "hub/http.h"

#include "base/numbers.h"
#include "hub/retry.h"
#include "huggingface/hub_cache.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <strings.h>

#define SPACES " \t\r\n"

enum { MAX_REDIRECTS = 10, CONNECT_SECONDS = 10, STALL_SECONDS = 30 };

static const char *first_set(const char *const *variables)
{
    for (; *variables; variables++) {
        const char *value = getenv(*variables);
        if (value && value[0])
            return value;
    }
    return NULL;
}

#define FIRST_SET(...) first_set((const char *const[]){__VA_ARGS__, NULL})

static bytes trimmed(bytes string, const char *unwanted)
{
    while (string.size > 0 && strchr(unwanted, string.data[string.size - 1]))
        string.size--;
    while (string.size > 0 && strchr(unwanted, string.data[0]))
        string = (bytes){string.data + 1, string.size - 1};
    return string;
}

static text as_text(bytes string)
{
    return text_format("%.*s", (int)string.size, string.data);
}

static bool find_token(text *token, arena *memory, pirun_error *err)
{
    const char *given = FIRST_SET("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), *chosen_path = FIRST_SET("HF_TOKEN_PATH");
    text path = chosen_path ? text_format("%s", chosen_path) : path_join(hub_home().s, "token");
    bytes content = {given ? given : "", given ? strlen(given) : 0};
    if (!given && is_file(path.s) && !file_read(path.s, 4 * KIB, memory, &content, err))
        return false;
    *token = as_text(trimmed(content, SPACES));
    for (const char *at = token->s; *at; at++)
        if (!isgraph((unsigned char)*at))
            return fail(err, PIRUN_BAD_FILE, "the token in %s has spaces or odd characters in it; copy it again",
                        given ? "HF_TOKEN" : path.s);
    return true;
}

/* "https://host:443", or empty for anything but a well-formed http or https address. */
static text origin_of(const char *url)
{
    CURLU *parsed = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool ok = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
              !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) && !curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
              (text_equal(scheme, "http") || text_equal(scheme, "https"));
    text origin = ok ? text_format("%s://%s:%s", scheme, host, port) : (text){""};
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return origin;
}

/* The file of trusted certificates, or NULL. A bundled libcurl knows only where its own build system kept them. */
static const char *find_certificates(void)
{
    static const char *const places[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* Red Hat */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",                                 /* macOS */
    };
    /* curl and Python read these, but libcurl by itself does not. */
    const char *chosen = FIRST_SET("CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE");
    for (int i = 0; !chosen && i < COUNT_OF(places); i++)
        if (is_file(places[i]))
            chosen = places[i];
    return chosen;
}

static void release_curl(void *curl)
{
    curl_easy_cleanup(curl);
}

bool http_open(http_client *client, arena *memory, pirun_error *err)
{
    const char *endpoint = FIRST_SET("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";
    client->endpoint = as_text(trimmed((bytes){endpoint, strlen(endpoint)}, SPACES "/"));
    if (!origin_of(client->endpoint.s).s[0])
        return fail(err, PIRUN_IO_ERROR, "HF_ENDPOINT is '%s', but must be an address that starts with https://",
                    client->endpoint.s);
    client->certificates = find_certificates();
    client->curl = curl_easy_init();
    return (client->curl || fail(err, PIRUN_IO_ERROR, "libcurl did not start")) &&
           arena_defer(memory, release_curl, client->curl, err) && find_token(&client->token, memory, err);
}

text http_escape(const char *plain, const char *kept)
{
    text escaped = {""};
    for (const unsigned char *at = (const unsigned char *)plain; *at; at++)
        text_append(&escaped, isalnum(*at) || strchr("-._~", *at) || strchr(kept, *at) ? "%c" : "%%%02X", *at);
    return escaped;
}

typedef struct {
    http_client *client;
    const http_request *request;
    http_reply *reply;
    const char *location; /* the reply's Location. A signed address can be far longer than a `text` */
    size_t offset;        /* of the next byte of the body */
    bool in_body;         /* the current reply has given some of it */
    bool stopped;         /* by a failure on our side, which `err` holds */
    arena memory;
    pirun_error *err;
} transfer;

/* Its data is NULL if the line is another header. */
static bytes header_value(bytes line, const char *name)
{
    size_t length = strlen(name);
    if (line.size <= length || strncasecmp(line.data, name, length) != 0)
        return (bytes){0};
    return trimmed((bytes){line.data + length, line.size - length}, SPACES);
}

static size_t on_header(char *line, size_t size, size_t count, void *user)
{
    transfer *t = user;
    http_reply *reply = t->reply;
    const struct {
        const char *name;
        text *value;
    } wanted[] = {
        {"etag:", &reply->etag},
        {"content-length:", &reply->length},
        {"x-linked-etag:", &reply->linked_etag},
        {"x-linked-size:", &reply->linked_size},
        {"x-error-code:", &reply->error_code},
        {"x-error-message:", &reply->error_message},
        {"retry-after:", &reply->retry_after},
        {"ratelimit:", &reply->rate_limit},
        {"date:", &reply->date},
    };
    size_t length = size * count;
    for (int i = 0; i < COUNT_OF(wanted); i++) {
        bytes value = header_value((bytes){line, length}, wanted[i].name);
        if (value.data)
            *wanted[i].value = as_text(value);
    }
    bytes location = header_value((bytes){line, length}, "location:");
    if (location.data) {
        t->location = arena_format(&t->memory, t->err, "%.*s", (int)location.size, location.data);
        t->stopped = !t->location;
    }
    return t->stopped ? 0 : length;
}

/* Stops at the body of a redirect or an error, which nothing reads and which could be endless. */
static size_t on_body(char *data, size_t size, size_t count, void *user)
{
    transfer *t = user;
    long status = 0;
    curl_easy_getinfo(t->client->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 300 || !t->request->sink)
        return 0;
    if (!t->in_body && status != 206) /* the server may ignore a Range */
        t->offset = 0;
    t->in_body = true;
    bytes part = {data, size * count};
    t->stopped = !t->request->sink(t->request->user, t->offset, part, t->err);
    t->offset += part.size;
    return t->stopped ? 0 : part.size;
}

static void set_options(transfer *t, const char *url, const char *token)
{
    CURL *curl = t->client->curl;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "pirun/" PIRUN_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOBODY, t->request->sink ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, t);
    if (t->request->size > 0 && t->offset > 0)
        curl_easy_setopt(curl, CURLOPT_RANGE, text_format("%zu-", t->offset).s);
    if (token[0]) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    if (t->client->certificates) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, t->client->certificates);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, t->client->certificates);
    }
}

static bool fail_with_status(const transfer *t, const char *origin)
{
    http_reply *reply = t->reply;
    reply->transient = reply->status >= 500 || reply->status == 429 || reply->status == 408;
    error_set(t->err, PIRUN_IO_ERROR, "%s%s answered with status %ld", reply->from_store ? "the file store at " : "",
              origin, reply->status);
    if (reply->error_message.s[0])
        error_append(t->err, ": %s", reply->error_message.s);
    return false;
}

static bool fail_to_connect(const transfer *t, const char *origin, CURLcode result)
{
    const char *certificates = t->client->certificates;
    if (result == CURLE_SSL_CACERT_BADFILE)
        return fail(t->err, PIRUN_IO_ERROR,
                    "cannot check %s, as there are no SSL certificates %s %s; install the package ca-certificates, or "
                    "name a file of them in SSL_CERT_FILE",
                    origin, certificates ? "in" : "on", certificates ? certificates : "this system");

    /* Without a network, or with a wrong address or certificate, the very first request fails, and will again. */
    bool broke_off = result == CURLE_GOT_NOTHING || result == CURLE_RECV_ERROR || result == CURLE_SEND_ERROR;
    t->reply->transient = (t->client->answered || broke_off) && result != CURLE_PEER_FAILED_VERIFICATION;
    return fail(t->err, PIRUN_IO_ERROR, "the connection to %s failed: %s", origin, curl_easy_strerror(result));
}

/* One request, without following a redirect. */
static bool send_once(transfer *t, const char *url)
{
    http_client *client = t->client;
    http_reply *reply = t->reply;
    text origin = origin_of(url), home = origin_of(client->endpoint.s);
    bool at_home = text_equal(origin.s, home.s);
    bool to_store = !at_home || reply->linked_etag.s[0]; /* `reply` is still the redirect that led here */
    *reply = (http_reply){.from_store = to_store};
    t->location = NULL;
    t->in_body = false;
    if (!origin.s[0] || (text_after(home.s, "https") && !text_after(origin.s, "https")))
        return fail(t->err, PIRUN_IO_ERROR, "%s redirects to an address that is not https", client->endpoint.s);

    set_options(t, url, at_home ? client->token.s : "");
    CURLcode result = curl_easy_perform(client->curl);
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &reply->status);
    if (reply->status > 0)
        client->answered = true;
    if (t->stopped)
        return false;
    if (reply->status >= 400)
        return fail_with_status(t, origin.s);
    if (reply->status >= 300)
        return true;
    bool has_every_byte = t->request->size > 0 && t->offset == t->request->size;
    if (result != CURLE_OK && !has_every_byte)
        return fail_to_connect(t, origin.s, result);
    reply->transient = t->offset < t->request->size;
    if (reply->transient)
        return fail(t->err, PIRUN_IO_ERROR, "%s sent only part of the file", origin.s);
    return true;
}

/* The reply's Location as a whole address; empty if it is absent or malformed. */
static const char *redirect_target(transfer *t, const char *url)
{
    CURLU *parsed = curl_url();
    char *target = NULL;
    bool ok = parsed && t->location && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
              !curl_url_set(parsed, CURLUPART_URL, t->location, CURLU_NON_SUPPORT_SCHEME) &&
              !curl_url_get(parsed, CURLUPART_URL, &target, 0);
    const char *kept = arena_format(&t->memory, t->err, "%s", ok ? target : "");
    curl_free(target);
    curl_url_cleanup(parsed);
    return kept;
}

/* libcurl could follow redirects, but some of its releases pass credentials on to another port or scheme. */
static bool send_following_redirects(transfer *t)
{
    http_reply *reply = t->reply;
    *reply = (http_reply){0};
    const char *url = arena_format(&t->memory, t->err, "%s%s", t->client->endpoint.s, t->request->path);
    for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
        if (!url || !send_once(t, url))
            return false;
        bool describes_file = reply->linked_etag.s[0] && reply->linked_size.s[0];
        if (reply->status < 300 || (describes_file && !t->request->sink))
            return true;
        url = redirect_target(t, url);
    }
    return fail(t->err, PIRUN_IO_ERROR, "%s redirects in circles", t->client->endpoint.s);
}

/* Every try starts at the Hub, which signs a new address for the file store. */
static bool send_with_retries(transfer *t)
{
    retry_state retries = retry_start(t->client->patience);
    size_t furthest = t->offset;
    while (!send_following_redirects(t)) {
        if (t->offset > furthest && t->offset < t->request->size && t->reply->transient) {
            furthest = t->offset; /* a download that gets further is carried on at once, however often it breaks */
            retries = retry_start(t->client->patience);
        } else if (!retry_wait(&retries, t->reply, t->err)) {
            return false;
        }
        arena_free(&t->memory);
    }
    return true;
}

bool http_send(http_client *client, const http_request *request, http_reply *reply, pirun_error *err)
{
    transfer t = {.client = client, .request = request, .reply = reply, .offset = request->from, .err = err};
    bool ok = send_with_retries(&t);
    arena_free(&t.memory);
    return ok;
}
