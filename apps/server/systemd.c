#include "server/systemd.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Failures are left to systemd, which reports a state that never came as a timeout. */
void systemd_notify(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = path ? strlen(path) : 0;
    if (length == 0 || length >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, length);
    if (path[0] == '@') /* stands for the zero byte that starts one of Linux's abstract names */
        address.sun_path[0] = '\0';

    int descriptor = socket(AF_UNIX, SOCK_DGRAM, 0);
    if (descriptor < 0)
        return;
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    (void)sendto(descriptor, state, strlen(state), MSG_DONTWAIT, (const struct sockaddr *)&address, size);
    close(descriptor);
}

double systemd_watchdog_seconds(void)
{
    const char *microseconds = getenv("WATCHDOG_USEC");
    const char *watched = getenv("WATCHDOG_PID");
    bool is_for_a_parent = watched && strtol(watched, NULL, 10) != getpid();
    if (!microseconds || is_for_a_parent)
        return 0;
    return 1e-6 * (double)strtoull(microseconds, NULL, 10);
}
