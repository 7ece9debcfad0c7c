#include "server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

bool descriptor_unblock(int descriptor)
{
    return fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0 && fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0;
}

static bool fail_to_listen(const char *host, int port, pirun_error *err)
{
    const char *cure = errno == EADDRINUSE      ? "; stop the other server, or choose another --port"
                       : errno == EADDRNOTAVAIL ? "; --host takes an address of this machine, or 0.0.0.0 for all"
                                                : "";
    return fail(err, PIRUN_IO_ERROR, "cannot listen on port %d of %s: %s%s", port, host, strerror(errno), cure);
}

/* A socket that listens on :: sees IPv4's addresses with a prefix. */
static bool is_loopback(const char *numeric_host)
{
    return text_after(numeric_host, "127.") || text_after(numeric_host, "::ffff:127.") ||
           text_equal(numeric_host, "::1");
}

bool peer_is_loopback(int descriptor)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[128];
    return getpeername(descriptor, (struct sockaddr *)&address, &size) == 0 &&
           getnameinfo((struct sockaddr *)&address, size, host, sizeof host, NULL, 0, NI_NUMERICHOST) == 0 &&
           is_loopback(host);
}

static bool learn_address(listener *l)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[sizeof l->host - 2];
    if (getsockname(l->descriptor, (struct sockaddr *)&address, &size) != 0 ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, NULL, 0, NI_NUMERICHOST) != 0)
        return false;
    bool six = address.ss_family == AF_INET6;
    l->port = ntohs(six ? ((struct sockaddr_in6 *)&address)->sin6_port : ((struct sockaddr_in *)&address)->sin_port);
    l->loopback = is_loopback(host);
    snprintf(l->host, sizeof l->host, six ? "[%s]" : "%s", host);
    return true;
}

static bool bind_to(listener *l, const struct addrinfo *address)
{
    l->descriptor = socket(address->ai_family, SOCK_STREAM, 0);
    if (l->descriptor < 0 || !descriptor_unblock(l->descriptor))
        return false;
    setsockopt(l->descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->ai_family == AF_INET6)
        setsockopt(l->descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    return bind(l->descriptor, address->ai_addr, address->ai_addrlen) == 0 && learn_address(l);
}

/* A client that is given the same name tries each of its addresses, and one that is given a number has IPv4's. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *addresses)
{
    for (const struct addrinfo *address = addresses; address; address = address->ai_next)
        if (address->ai_family == AF_INET)
            return address;
    return addresses;
}

static void release_listener(void *object)
{
    listener *l = object;
    if (l->descriptor >= 0)
        close(l->descriptor);
}

listener *listener_bind(const char *host, int port, arena *memory, pirun_error *err)
{
    listener *l = arena_copy(memory, &(listener){.descriptor = -1}, 1, sizeof *l, err);
    if (!l || !arena_defer(memory, release_listener, l, err))
        return NULL;
    bool bracketed = host[0] == '[' && text_ends_with(host, "]");
    text name = text_format("%.*s", (int)strlen(host) - 2 * bracketed, host + bracketed);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    int problem = name.s[0] ? getaddrinfo(name.s, text_format("%d", port).s, &hints, &addresses) : EAI_NONAME;
    if (problem) {
        error_set(err, PIRUN_BAD_ARGUMENT, "--host takes an address such as 0.0.0.0, not '%s': %s", host,
                  gai_strerror(problem));
        return NULL;
    }
    bool ok = bind_to(l, prefer_ipv4(addresses)) || fail_to_listen(host, port, err);
    freeaddrinfo(addresses);
    return ok ? l : NULL;
}

bool listener_start(const listener *l, pirun_error *err)
{
    return listen(l->descriptor, SOMAXCONN) == 0 || fail_to_listen(l->host, l->port, err);
}

int listener_accept(int descriptor)
{
    int connection = accept(descriptor, NULL, NULL);
    if (connection < 0)
        return -1;
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (descriptor_unblock(connection))
        return connection;
    close(connection);
    return -1;
}
