/* The robot that lerobot-policy-server is to expect. The server announces its cameras and joints, and a robot that
 * differs in any of them refuses to start. */
#pragma once

#include "cli/arguments.h"

#include <cjson/cJSON.h>

typedef struct {
    const char *name; /* as in --robot.cameras, so without "observation.images." */
    int width, height;
} robot_camera;

typedef struct {
    const char **items;
    int count;
} name_list;

typedef struct {
    robot_camera *cameras;
    int camera_count;
    name_list joints;      /* the columns of an action */
    name_list state_names; /* the values of the state */
} robot_layout;

extern const flag_group robot_layout_flags;

/* Takes what the flags leave out from the checkpoint that `description` describes. */
bool robot_layout_resolve(const arguments *args, const cJSON *description, arena *memory, robot_layout *robot,
                          pirun_error *err);
