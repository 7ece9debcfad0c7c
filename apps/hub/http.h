/* Requests to a Hugging Face Hub, on libcurl. */
#pragma once

#include "base/file.h"

typedef struct {
    void *curl;
    text endpoint;            /* without a final slash */
    text token;               /* may be empty. It goes only to the endpoint's own scheme, host and port */
    int patience;             /* the seconds for which a request that gets no further is tried again */
    bool answered;            /* a reply has come, so there is a network */
    const char *certificates; /* the file of those that are trusted; NULL leaves it to libcurl */
} http_client;

/* Reads $HF_ENDPOINT, and the token from $HF_TOKEN or its file. The client closes with the arena. */
bool http_open(http_client *client, arena *memory, pirun_error *err);

/* Takes the part of a successful reply's body that starts at `offset`. That goes back to 0 if the body starts over. */
typedef bool http_sink_fn(void *user, size_t offset, bytes part, pirun_error *err);

typedef struct {
    const char *path;   /* under the endpoint, and already escaped */
    http_sink_fn *sink; /* NULL for the headers alone */
    void *user;
    size_t size; /* of the whole body, or 0 if it is unknown. Only a body of known size is resumed */
    size_t from; /* the first byte wanted */
} http_request;

typedef struct {
    long status;     /* 0 if no reply came */
    bool transient;  /* the failure was the network's or the server's, and may pass */
    bool from_store; /* the Hub sent us on to its file store, where the address is the credential and not the token */
    /* Headers; each is empty if it was absent. The linked ones describe a file that is stored elsewhere. */
    text etag, length, linked_etag, linked_size, error_code, error_message, retry_after, rate_limit, date;
} http_reply;

/* Follows redirects, and tries again after a failure that may pass. A status of 400 or more is a failure. */
bool http_send(http_client *client, const http_request *request, http_reply *reply, pirun_error *err);

/* Percent-encodes all but letters, digits, -._~ and the characters of `kept`. */
text http_escape(const char *plain, const char *kept);
