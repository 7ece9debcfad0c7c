/* The public API's size-tagged structs, which the caller may have compiled against another version of pirun.h. */
#pragma once

#include "base/error.h"

enum { REQUEST_MAX_ITEMS = 128 };

/* For a struct that has never grown. A later version's is accepted while its new fields keep their defaults. */
bool check_struct(const void *item, size_t known, const char *type, pirun_error *err);

/* Checks the tags of a request and of its arrays' items, and copies it. Fields that it lacks become zero. */
bool request_read(const pirun_request *given, pirun_request *request, pirun_error *err);

/* Items lie as far apart as their `size` says, so the arrays are never indexed directly. */
pirun_image request_image(const pirun_request *request, size_t index);
pirun_state request_state(const pirun_request *request, size_t index);
