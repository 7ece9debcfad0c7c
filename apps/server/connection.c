/* One WebSocket client. Its socket is always read, so that pings are answered and a departure is seen at once. */
#include "base/numbers.h"
#include "server/network.h"

static void schedule_ping(const server *s, connection *c)
{
    lws_set_timer_usecs(c->socket, s->settings.keepalive * LWS_US_PER_SEC);
}

/* libwebsockets 4.1 can ping by itself, but that overwrites the pong that it owes a client who pinged at the same
 * moment. openpi's client does so, as its period is the same, and then hangs up for want of the pong. */
void connection_ping(server *s, connection *c)
{
    c->ping_due = true;
    lws_callback_on_writable(c->socket);
    schedule_ping(s, c);
}

bool connection_open(server *s, connection *c, struct lws *socket)
{
    char peer[64] = "";
    lws_get_peer_simple(socket, peer, sizeof peer);
    *c = (connection){.socket = socket, .client = turns_join(s->turns, peer), .next = s->connections};
    if (!c->client)
        return false;
    s->connections = c;
    s->client_count++;
    schedule_ping(s, c);
    lws_callback_on_writable(socket);
    return true;
}

void connection_close(server *s, connection *c)
{
    if (!c->client)
        return;
    connection **link = &s->connections;
    while (*link != c)
        link = &(*link)->next;
    *link = c->next;
    s->client_count--;
    turns_leave(s->turns, c->client);
    c->client = NULL;
    buffer_free(&c->incoming);
    buffer_free(&c->last_words);
}

static size_t unanswered(turn_counts work)
{
    return work.waiting + work.running + work.replies;
}

/* Judges a message by what its frames have announced so far. */
static void check_limits(server *s, connection *c, size_t announced)
{
    size_t limit = s->settings.max_message, size = c->incoming.size + MIN(announced, limit + 1);
    turn_counts work = turns_count(s->turns, c->client);
    if (!lws_frame_is_binary(c->socket)) {
        c->ending = LWS_CLOSE_STATUS_UNEXPECTED_CONDITION;
        buffer_print(&c->last_words, "the message is text; send the observation as one binary MessagePack map");
    } else if (size > limit) {
        c->ending = LWS_CLOSE_STATUS_MESSAGE_TOO_LARGE;
        buffer_print(&c->last_words,
                     "the message is larger than %zu MiB; send smaller or uint8 images, or raise the server's "
                     "--max-message",
                     limit / MIB);
    } else if (size + work.message_bytes > limit || unanswered(work) >= MAX_UNANSWERED) {
        c->ending = LWS_CLOSE_STATUS_POLICY_VIOLATION;
        buffer_print(&c->last_words,
                     "too many requests are unanswered; a client may have %d, of %zu MiB in all, so read replies "
                     "before sending more",
                     MAX_UNANSWERED, limit / MIB);
    }
    s->metrics.requests[OUTCOME_BAD_REQUEST] += c->ending != 0;
}

bool connection_receive(server *s, connection *c, bytes piece)
{
    size_t announced = piece.size + lws_remaining_packet_payload(c->socket);
    if (!c->receiving)
        c->pipelined = unanswered(turns_count(s->turns, c->client)) > 0;
    c->receiving = !lws_is_final_fragment(c->socket) || announced > piece.size;
    if (!c->ending)
        check_limits(s, c, announced);
    if (c->ending) {
        buffer_free(&c->incoming);
        connection_poll(s, c);
        return true;
    }
    buffer_reserve(&c->incoming, announced);
    buffer_append(&c->incoming, piece.data, piece.size);
    return !c->incoming.failed && (c->receiving || turns_submit(s->turns, c->client, &c->incoming, c->pipelined));
}

/* A close in the middle of the client's message would fail its send, and it would never read why. */
static bool may_end(const server *s, const connection *c, turn_counts work)
{
    return c->said_all ? !c->receiving : unanswered(work) == 0 && (c->ending || s->stopping);
}

void connection_poll(server *s, connection *c)
{
    turn_counts work = turns_count(s->turns, c->client);
    if ((work.replies > 0 && !c->said_all) || may_end(s, c, work))
        lws_callback_on_writable(c->socket);
}

/* openpi's client raises an error with the text of any text message. */
static bool send_error(server *s, connection *c, bytes message)
{
    c->said_all = true;
    server_complain(s, c->socket, message);
    return socket_send(c->socket, (bytes){0}, message, LWS_WRITE_TEXT);
}

static bool send_reply(server *s, connection *c, job *done)
{
    bytes reply = buffer_bytes(&done->reply);
    if (done->failed)
        c->ending = LWS_CLOSE_STATUS_UNEXPECTED_CONDITION;
    bool ok = done->failed ? send_error(s, c, reply) : socket_send(c->socket, (bytes){0}, reply, LWS_WRITE_BINARY);
    job_free(done);
    return ok;
}

static bool take_leave(server *s, connection *c, turn_counts work)
{
    if (!c->ending) {
        c->ending = LWS_CLOSE_STATUS_GOINGAWAY;
        if (work.dropped > 0 || c->receiving)
            buffer_print(&c->last_words, "the server is stopping, and did not run this request");
    }
    if (!c->said_all && c->last_words.size > 0)
        return send_error(s, c, buffer_bytes(&c->last_words));
    char stopping[] = "The server is stopping.", refused[] = "The previous message says what went wrong.";
    char *reason = c->ending == LWS_CLOSE_STATUS_GOINGAWAY ? stopping : refused;
    lws_close_reason(c->socket, c->ending, (unsigned char *)reason, strlen(reason));
    return false;
}

static bool write_next(server *s, connection *c)
{
    if (!c->greeted) {
        c->greeted = true;
        return socket_send(c->socket, (bytes){0}, buffer_bytes(&s->greeting), LWS_WRITE_BINARY);
    }
    if (c->ping_due) {
        c->ping_due = false;
        return socket_send(c->socket, (bytes){0}, (bytes){0}, LWS_WRITE_PING);
    }
    job *done = c->said_all ? NULL : turns_collect(s->turns, c->client);
    if (done)
        return send_reply(s, c, done);
    turn_counts work = turns_count(s->turns, c->client);
    return !may_end(s, c, work) || take_leave(s, c, work);
}

/* One message for each call, as libwebsockets asks. It calls only once the last one has left its buffer. */
bool connection_write(server *s, connection *c)
{
    if (!write_next(s, c))
        return false;
    connection_poll(s, c);
    return true;
}
