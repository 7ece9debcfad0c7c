/* Tells systemd how the server is, by the protocol of sd_notify(3). Without systemd these calls do nothing. */
#pragma once

/* Sends one state, such as "READY=1". It never blocks. */
void systemd_notify(const char *state);

/* The seconds after which systemd kills a process that has not sent "WATCHDOG=1", or 0 if it never does. */
double systemd_watchdog_seconds(void);
