/* A deployment is LeRobot's word for one policy on lerobot-policy-server. Its folder holds two files:
 *
 *     config.json    a policy of the plugin's type, which points at the model
 *     server.json    the server's settings, with the robot's cameras and joints
 */
#pragma once

#include "deployment/robot.h"

#define DEPLOYMENT_SERVER_FILE "server.json"

typedef struct {
    const char *folder; /* absolute */
    const char *name, *semantics;
    const char *host;
    int port;
    double fps;
    int play_rows;        /* 0 for the checkpoint's */
    const char *rtc_mode; /* "guided" or "trained"; NULL if only plain chunks are served */
    int rtc_horizon;
    robot_layout robot;
} deployment;

/* Zenoh's form of an address, such as tcp/127.0.0.1:7447. */
text deployment_endpoint(const char *host, int port);

/* The server may start in any folder, so what it reads must not be relative to this one. Links are kept, as a file in
 * the Hub's cache has its proper name only on the link. */
const char *absolute_path(const char *path, arena *memory, pirun_error *err);

/* Fails unless the folder is absent or empty. */
bool deployment_check_folder(const char *folder, arena *memory, pirun_error *err);

/* The model and the flags for loading and running come from `args`. It never replaces a file, and a failure leaves
 * neither of the two behind. */
bool deployment_write(const deployment *d, const arguments *args, arena *memory, pirun_error *err);
