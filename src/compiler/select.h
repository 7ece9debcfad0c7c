/* From a name that the user gave to the devices worth trying. */
#pragma once

#include "device/backend.h"

typedef struct {
    device_info *devices; /* in the order of their back ends */
    int count;
    struct missing_backend {
        const backend *backend;
        pirun_error why;
    } * missing;
    int missing_count;
} device_list;

/* Asks each of `all`, which ends with NULL. */
bool devices_list(const backend *const *all, arena *memory, device_list *list, pirun_error *err);

bool device_name_is_auto(const char *name);

/* For "auto", the GPUs from best to worst and then the host. For any other name the one device, or an error that lists
 * those present. Only the back ends that the name could mean are started. */
bool devices_choose(const backend *const *all, const char *name, const logger *log, arena *memory, device_list *chosen,
                    pirun_error *err);
