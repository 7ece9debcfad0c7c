/* From a client's message to a pirun_request. docs/serving.md lists the fields. */
#pragma once

#include "request/wire.h"

typedef struct {
    pirun_request request; /* points into the message, the description and the arena */
    const wire_value *id;  /* to be echoed; NULL if there is none */
    int played;            /* the rows of its last reply that the client has played, or -1 */
    double deadline_ms;    /* the longest that it may wait for its turn; INFINITY if it does not say */
} decoded_message;

typedef enum {
    MESSAGE_LIVE,
    MESSAGE_RECORDED,  /* a server has answered it, so what that set aside is set aside again, not refused */
    MESSAGE_TO_QUEUE,  /* which supplies the previous chunk */
    MESSAGE_TO_FORWARD /* the same for a remote policy's queue; JPEGs and PNGs are left for the server to decode */
} message_origin;

/* `description` is pirun_policy_describe's, and names the cameras and states. An image under another name is passed on
 * without its pixels, for pirun_infer to refuse with the names that it expected. */
bool message_decode(bytes message, message_origin origin, const cJSON *description, arena *memory,
                    decoded_message *decoded, pirun_error *err);
