/* The public API's size-tagged structs, which the caller may have compiled against another version of pirun.h. */
#pragma once

#include "base/error.h"

enum { REQUEST_MAX_ITEMS = 128 };

#define fail_request(err, ...) fail(err, PIRUN_BAD_REQUEST, __VA_ARGS__)

/* Checks a struct's tag and copies it; fields that it lacks become zero. `first` is its size in the first release, and
 * `known` in this one. A later version's is accepted while its new fields keep their defaults. */
bool read_struct(const void *given, size_t first, size_t known, const char *type, void *into, pirun_error *err);

/* Checks the tags of a request and of its arrays' items, and copies it. Fields that it lacks become zero. */
bool request_read(const pirun_request *given, pirun_request *request, pirun_error *err);

/* Items lie as far apart as their `size` says, so the arrays are never indexed directly. */
pirun_image request_image(const pirun_request *request, size_t index);
pirun_state request_state(const pirun_request *request, size_t index);

/* As request_read, for one of a request's earlier observations. */
bool request_read_past(const pirun_request *request, size_t index, pirun_request *past, pirun_error *err);

/* Checks the tags of a batch's items, after which batch_item may be used. */
bool batch_check(const pirun_batch_item *items, size_t count, pirun_error *err);
pirun_batch_item *batch_item(pirun_batch_item *items, size_t index);
