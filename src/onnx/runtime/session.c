#include "onnx/runtime/session.h"

#include "base/platform.h"

/* Failures come back as statuses, and the library must not print. */
static void discard_log(void *user, int severity, const char *category, const char *id, const char *where,
                        const char *message)
{
    (void)user, (void)severity, (void)category, (void)id, (void)where, (void)message;
}

static void destroy_mutex(void *mutex)
{
    pthread_mutex_destroy(mutex);
}

static bool open_environment(onnx_session *s, arena *memory, pirun_error *err)
{
    const ort_api *api = &s->api;
    s->turn = arena_alloc(memory, 1, sizeof(pthread_mutex_t), err);
    return s->turn && (pthread_mutex_init(s->turn, NULL) == 0 || fail_no_memory(err)) &&
           arena_defer(memory, destroy_mutex, s->turn, err) &&
           ort_ok(api, api->create_environment(discard_log, NULL, ORT_LOG_FATAL, "pirun", &s->environment),
                  PIRUN_DEVICE_ERROR, err) &&
           arena_defer(memory, api->release_environment, s->environment, err) &&
           ort_ok(api, api->create_memory_info(ORT_DEVICE_ALLOCATOR, ORT_DEFAULT_MEMORY, &s->host), PIRUN_DEVICE_ERROR,
                  err) &&
           arena_defer(memory, api->release_memory_info, s->host, err);
}

/* `err` holds why the provider is of no use. */
static bool fall_back(const onnx_settings *settings, const char *name, pirun_error *err)
{
    if (settings->strict)
        return fail_in(err, "the provider %s is unavailable, and `strict` forbids a fallback", name);
    log_warning(settings->log, "falling back from the provider %s: %s", name, err->message);
    return true;
}

static bool add_providers(onnx_session *s, const provider_list *list, const onnx_settings *settings,
                          ort_options *options, pirun_error *err)
{
    s->used_count = 0;
    for (int i = 0; i < list->count && !(list->automatic && s->used_count > 0); i++) {
        const provider *p = list->items[i].provider;
        bool built = provider_check_built(&s->api, p, err);
        bool wanted = !list->automatic || list->items[i].option_count > !!p->default_key;
        if (p == CPU_PROVIDER || !(built || wanted))
            continue;
        if (!wanted && settings->optional_inputs && !p->by_node)
            log_info(settings->log, "the provider %s is passed over; to use it, export the checkpoint again", p->name);
        else if (built && provider_append(&s->api, &list->items[i], options, err))
            s->used[s->used_count++] = p;
        else if (!fall_back(settings, p->name, err))
            return false;
    }
    s->used[s->used_count++] = CPU_PROVIDER;
    return true;
}

static bool explain_failure(const char *path, pirun_error *err)
{
    if (strstr(err->message, "bad_alloc") || strstr(err->message, "Failed to allocate"))
        err->code = PIRUN_OUT_OF_MEMORY;
    if (strstr(err->message, "implementation for Cos"))
        error_append(err,
                     ". OpenTau's exporter computes the time embedding in float64, and this ONNX Runtime has no "
                     "float64 Cos on the CPU. Export the checkpoint with `pirun export`, which uses no float64, or "
                     "use `provider=cuda` or a newer ONNX Runtime");
    return fail_in(err, "ONNX Runtime cannot load %s", path);
}

static bool load(onnx_session *s, const char *path, const provider_list *list, const onnx_settings *settings,
                 pirun_error *err)
{
    const ort_api *api = &s->api;
    ort_options *options = NULL;
    s->used_count = 0;
    /* With a memory pattern the second run allocates all of the first one's memory again, as one block. */
    bool ok = ort_ok(api, api->create_options(&options), PIRUN_DEVICE_ERROR, err) &&
              ort_ok(api, api->set_threads(options, s->threads), PIRUN_DEVICE_ERROR, err) &&
              ort_ok(api, api->disable_memory_pattern(options), PIRUN_DEVICE_ERROR, err) &&
              add_providers(s, list, settings, options, err);
    ok = ok && (settings->plan_only ||
                ort_ok(api, api->create_session(s->environment, path, options, &s->session), PIRUN_UNSUPPORTED, err) ||
                explain_failure(path, err));
    if (options)
        api->release_options(options);
    return ok;
}

/* A missing device shows only as the model loads, and the status does not say whose it is. */
static bool load_on_first_that_works(onnx_session *s, const char *path, provider_list *list,
                                     const onnx_settings *settings, pirun_error *err)
{
    while (!load(s, path, list, settings, err)) {
        bool had_device = s->used_count > 1 && s->used[s->used_count - 1] == CPU_PROVIDER;
        if (!had_device || !fall_back(settings, s->used[0]->name, err))
            return false;
        providers_skip_past(list, s->used[0]);
    }
    return true;
}

static bool open_data_files(onnx_session *s, const char *path, const onnx_outline *outline, arena *memory,
                            pirun_error *err)
{
    s->mapped = arena_alloc(memory, (size_t)outline->data_file_count, sizeof(const input_file *), err);
    for (int i = 0; s->mapped && i < outline->data_file_count; i++) {
        s->mapped[i] = file_open_in(memory, path_join(path_parent(path).s, outline->data_files[i].name).s, err);
        if (!s->mapped[s->mapped_count++])
            return false;
    }
    return s->mapped != NULL;
}

static bool check_data_files(const onnx_session *s, pirun_error *err)
{
    for (int i = 0; i < s->mapped_count; i++)
        if (!file_check_unchanged(s->mapped[i], err))
            return false;
    return true;
}

/* ONNX Runtime maps the data files. Overwriting one would mix two policies' weights, and cutting it would kill the
 * process. Where the mappings cannot be replaced, each run checks the files instead. */
static bool detach_data_files(onnx_session *s, pirun_error *err)
{
    for (int i = 0; i < s->mapped_count; i++)
        if (!pages_detach_file(s->mapped[i]->path, err))
            return err->code == PIRUN_UNSUPPORTED;
    bool unchanged = check_data_files(s, err);
    s->mapped_count = 0;
    return unchanged;
}

static bool load_and_detach(onnx_session *s, const char *path, provider_list *list, const onnx_settings *settings,
                            arena *memory, pirun_error *err)
{
    /* Another load of the same files would unmap some of them meanwhile. */
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&loading);
    bool ok =
        open_data_files(s, path, settings->outline, memory, err) &&
        load_on_first_that_works(s, path, list, settings, err) &&
        (!s->session || (arena_defer(memory, s->api.release_session, s->session, err) && detach_data_files(s, err)));
    pthread_mutex_unlock(&loading);
    return ok;
}

bool onnx_session_open(const char *path, const onnx_settings *settings, arena *memory, onnx_session *s,
                       pirun_error *err)
{
    *s = (onnx_session){.threads = settings->threads > 0 ? settings->threads : platform_cpu_count()};
    provider_list list;
    if (!providers_parse(settings->providers, settings->provider_options, memory, &list, err) ||
        !ort_api_open(settings->library, &s->api, err) || !open_environment(s, memory, err))
        return false;
    bool ok = load_and_detach(s, path, &list, settings, memory, err);
    for (int i = 0; ok && i < s->used_count; i++)
        s->fixes_defaults = s->fixes_defaults || (settings->optional_inputs && !s->used[i]->by_node);
    if (s->fixes_defaults)
        log_warning(settings->log, "with this provider the optional inputs keep their defaults, so a missing camera "
                                   "and real-time chunking are refused; a new export allows them");
    return ok;
}

bool onnx_bind(const onnx_session *s, const onnx_port *port, void *buffer, arena *memory, onnx_bindings *bound,
               pirun_error *err)
{
    size_t size = onnx_bytes(port->type, port->shape), rank = (size_t)port->shape.rank;
    ort_value *value;
    if (!ort_ok(&s->api, s->api.wrap_tensor(s->host, buffer, size, port->shape.dims, rank, port->type, &value),
                PIRUN_DEVICE_ERROR, err) ||
        !arena_defer(memory, s->api.release_value, value, err))
        return false;
    bound->names[bound->count] = port->name;
    bound->values[bound->count++] = value;
    return true;
}

bool onnx_session_run(const onnx_session *s, onnx_bindings *bound, pirun_error *err)
{
    size_t inputs = (size_t)bound->count - 1;
    if (!check_data_files(s, err))
        return false;
    pthread_mutex_lock(s->turn);
    ort_status *status = s->api.run(s->session, NULL, bound->names, bound->values, inputs, bound->names + inputs, 1,
                                    bound->values + inputs);
    pthread_mutex_unlock(s->turn);
    if (!ort_ok(&s->api, status, PIRUN_DEVICE_ERROR, err))
        return fail_in(err, "ONNX Runtime failed");
    return check_data_files(s, err);
}
