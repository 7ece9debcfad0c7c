#include "process/request.h"

#include "base/numbers.h"

#include <string.h>

enum { LARGEST_STRUCT = 4096, FIRST_REQUEST_SIZE = offsetof(pirun_request, rtc_mode) };

static size_t size_tag(const void *item)
{
    size_t size;
    memcpy(&size, item, sizeof size);
    return size;
}

static bool check_struct(const void *item, size_t first, size_t known, const char *type, pirun_error *err)
{
    size_t size = size_tag(item);
    if ((size < known && size != first) || size > LARGEST_STRUCT)
        return fail(err, PIRUN_BAD_ARGUMENT, "%s.size is %zu; zero the struct, then set size to sizeof(%s)", type, size,
                    type);
    for (size_t i = known; i < size; i++)
        if (((const char *)item)[i] != 0)
            return fail(err, PIRUN_UNSUPPORTED, "%s sets a field that pirun %s lacks; update the library", type,
                        PIRUN_VERSION);
    return true;
}

bool read_struct(const void *given, size_t first, size_t known, const char *type, void *into, pirun_error *err)
{
    if (!check_struct(given, first, known, type, err))
        return false;
    memset(into, 0, known);
    memcpy(into, given, MIN(size_tag(given), known));
    memcpy(into, &known, sizeof known);
    return true;
}

static const void *item_at(const void *items, size_t index)
{
    return (const char *)items + index * size_tag(items);
}

static bool check_tags(const void *items, size_t count, size_t first, size_t known, const char *type, pirun_error *err)
{
    if (count > 0 && !items)
        return fail(err, PIRUN_BAD_ARGUMENT, "the array of %s is NULL, but its count is %zu", type, count);
    for (size_t i = 0; i < count; i++) {
        if (size_tag(item_at(items, i)) != size_tag(items))
            return fail(err, PIRUN_BAD_ARGUMENT, "%s.size differs between items 0 and %zu; set it in each", type, i);
        if (!check_struct(item_at(items, i), first, known, type, err))
            return false;
    }
    return true;
}

static bool check_array(const void *items, size_t count, size_t first, size_t known, const char *type, pirun_error *err)
{
    if (count > REQUEST_MAX_ITEMS)
        return fail(err, PIRUN_BAD_REQUEST, "%zu of %s are past the limit of %d", count, type, REQUEST_MAX_ITEMS);
    return check_tags(items, count, first, known, type, err);
}

bool request_read(const pirun_request *given, pirun_request *request, pirun_error *err)
{
    if (!given)
        return fail(err, PIRUN_BAD_ARGUMENT, "the request is NULL");
    if (!read_struct(given, FIRST_REQUEST_SIZE, sizeof *given, "pirun_request", request, err))
        return false;
    size_t image = sizeof(pirun_image), state = sizeof(pirun_state);
    return check_array(request->images, request->image_count, image, image, "pirun_image", err) &&
           check_array(request->states, request->state_count, state, state, "pirun_state", err) &&
           check_array(request->past, request->past_count, FIRST_REQUEST_SIZE, sizeof *given, "pirun_request", err);
}

bool request_read_past(const pirun_request *request, size_t index, pirun_request *past, pirun_error *err)
{
    pirun_request whole = {0};
    memcpy(&whole, item_at(request->past, index), FIRST_REQUEST_SIZE);
    pirun_request seen = {.size = sizeof seen,
                          .states = whole.states,
                          .state_count = whole.state_count,
                          .images = whole.images,
                          .image_count = whole.image_count};
    return request_read(&seen, past, err);
}

pirun_image request_image(const pirun_request *request, size_t index)
{
    pirun_image image;
    memcpy(&image, item_at(request->images, index), sizeof image);
    return image;
}

pirun_state request_state(const pirun_request *request, size_t index)
{
    pirun_state state;
    memcpy(&state, item_at(request->states, index), sizeof state);
    return state;
}

bool batch_check(const pirun_batch_item *items, size_t count, pirun_error *err)
{
    return check_tags(items, count, sizeof *items, sizeof *items, "pirun_batch_item", err);
}

pirun_batch_item *batch_item(pirun_batch_item *items, size_t index)
{
    return (pirun_batch_item *)item_at(items, index);
}
