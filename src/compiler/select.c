#include "compiler/select.h"

#include <strings.h>

static bool start_list(const backend *const *all, arena *memory, device_list *list, pirun_error *err)
{
    size_t count = 0;
    while (all[count])
        count++;
    *list = (device_list){.devices = arena_alloc(memory, count * BACKEND_MAX_DEVICES, sizeof *list->devices, err),
                          .missing = arena_alloc(memory, count, sizeof *list->missing, err)};
    return list->devices && list->missing;
}

static void add_devices(const backend *b, device_list *list)
{
    struct missing_backend *missing = &list->missing[list->missing_count];
    missing->backend = b;
    int count = b->list(list->devices + list->count, &missing->why);
    list->count += count;
    list->missing_count += count == 0;
}

bool devices_list(const backend *const *all, arena *memory, device_list *list, pirun_error *err)
{
    if (!start_list(all, memory, list, err))
        return false;
    for (; *all; all++)
        add_devices(*all, list);
    return true;
}

bool device_name_is_auto(const char *name)
{
    return !name || strcasecmp(name, "auto") == 0;
}

/* Within a back end, a GPU with memory of its own beats one without, and then more memory wins. */
static bool is_better(const device_info *a, const device_info *b)
{
    return a->backend == b->backend &&
           (a->uses_host_memory != b->uses_host_memory ? b->uses_host_memory : a->memory > b->memory);
}

static void keep_automatic(device_list *list)
{
    int kept = 0;
    for (int i = 0; i < list->count; i++) {
        device_info next = list->devices[i];
        if (!next.is_gpu && !next.runs_on_host)
            continue;
        int at = kept++;
        for (; at > 0 && is_better(&next, &list->devices[at - 1]); at--)
            list->devices[at] = list->devices[at - 1];
        list->devices[at] = next;
    }
    list->count = kept;
}

typedef struct {
    const backend *backend;
    const char *vendor; /* NULL for any */
    long long index;    /* -1 for the best */
    const char *advice;
} device_request;

static bool parse_name(const backend *const *all, const char *name, device_request *request, pirun_error *err)
{
    const char *colon = strchr(name, ':');
    text kind = text_format("%.*s", (int)strcspn(name, ":"), name), known = {"auto"};
    *request = (device_request){.index = -1};
    for (; *all; all++) {
        text_list(&known, (*all)->name);
        if (strcasecmp(kind.s, (*all)->name) == 0)
            request->backend = *all;
        for (const device_alias *alias = (*all)->aliases; alias && alias->name; alias++) {
            text_list(&known, alias->name);
            if (strcasecmp(kind.s, alias->name) == 0)
                *request = (device_request){*all, alias->vendor, -1, alias->advice};
        }
    }
    if (request->backend && (!colon || (text_to_integer(colon + 1, &request->index) && request->index >= 0)))
        return true;
    return fail(err, PIRUN_BAD_ARGUMENT, "there is no device \"%s\"; choose from %s, with :N for one of several", name,
                known.s);
}

static const device_info *find_requested(const device_list *list, const device_request *request)
{
    const device_info *best = NULL;
    long long position = 0;
    for (const device_info *d = list->devices; d < list->devices + list->count; d++) {
        if (request->vendor && !(d->is_gpu && text_equal(d->vendor, request->vendor)))
            continue;
        if (position++ == request->index)
            return d;
        if (request->index < 0 && (!best || (d->is_gpu != best->is_gpu ? d->is_gpu : is_better(d, best))))
            best = d;
    }
    return best;
}

static bool fail_absent(const backend *const *all, const char *name, const device_request *request,
                        const device_list *searched, arena *memory, pirun_error *err)
{
    device_list present;
    if (!devices_list(all, memory, &present, err))
        return false;
    error_set(err, PIRUN_NOT_FOUND, "device %s is absent", name);
    if (searched->missing_count > 0)
        error_append(err, ": %s", searched->missing[0].why.message);
    else if (request->vendor)
        error_append(err, ": %s has no such GPU from %s", request->backend->name, request->vendor);
    if (searched->missing_count == 0 && request->advice)
        error_append(err, "; %s", request->advice);
    error_append(err, ". Choose one that is present:");
    for (int i = 0; i < present.count; i++)
        error_append(err, "%s %s (%s)", i > 0 ? "," : "", present.devices[i].name, present.devices[i].description);
    return false;
}

bool devices_choose(const backend *const *all, const char *name, const logger *log, arena *memory, device_list *chosen,
                    pirun_error *err)
{
    if (device_name_is_auto(name)) {
        if (!devices_list(all, memory, chosen, err))
            return false;
        keep_automatic(chosen);
        for (int i = 0; i < chosen->missing_count; i++) /* one that is there, but that this process may not use */
            if (chosen->missing[i].why.code == PIRUN_BAD_ARGUMENT)
                log_warning(log, "%s is passed over: %s", chosen->missing[i].backend->name,
                            chosen->missing[i].why.message);
        return true;
    }
    device_request request;
    if (!parse_name(all, name, &request, err) || !start_list(all, memory, chosen, err))
        return false;
    add_devices(request.backend, chosen);
    const device_info *found = find_requested(chosen, &request);
    if (!found)
        return fail_absent(all, name, &request, chosen, memory, err);
    if (request.vendor)
        log_info(log, "device %s runs through %s, as %s (%s)", name, request.backend->name, found->name,
                 found->description);
    chosen->devices[0] = *found;
    chosen->count = 1;
    return true;
}
