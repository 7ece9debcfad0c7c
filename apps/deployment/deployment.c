#include "deployment/deployment.h"

#include "base/utf8.h"
#include "cli/loading.h"
#include "formats/json.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

text deployment_endpoint(const char *host, int port)
{
    bool is_ipv6 = strchr(host, ':') != NULL;
    return text_format(is_ipv6 ? "tcp/[%s]:%d" : "tcp/%s:%d", host, port);
}

const char *absolute_path(const char *path, arena *memory, pirun_error *err)
{
    if (path[0] == '/')
        return path;
    text here;
    if (!getcwd(here.s, sizeof here.s)) {
        error_set(err, PIRUN_IO_ERROR, "cannot tell the current folder: %s", strerror(errno));
        return NULL;
    }
    return arena_format(memory, err, "%s", path_join(here.s, path).s);
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* cJSON's builders give NULL when memory runs out. A file that lacked a setting would still load, so every item goes
 * through put(), which remembers a failure. */
typedef struct {
    bool out_of_memory;
} builder;

/* Adds `item` to an object, or to an array if `name` is NULL. Returns the item, or NULL. */
static cJSON *put(builder *b, cJSON *parent, const char *name, cJSON *item)
{
    if (name ? cJSON_AddItemToObject(parent, name, item) : cJSON_AddItemToArray(parent, item))
        return item;
    b->out_of_memory = true;
    cJSON_Delete(item);
    return NULL;
}

static void put_text(builder *b, cJSON *parent, const char *name, const char *value)
{
    put(b, parent, name, cJSON_CreateString(value));
}

static void put_names(builder *b, cJSON *parent, const char *name, const name_list *names)
{
    put(b, parent, name, cJSON_CreateStringArray(names->items, names->count));
}

/* ---- config.json ---- */

static bool is_path_setting(const flag *f, const char *value)
{
    if (!f->value || !value[0])
        return false;
    if (text_equal(f->value, "DIR"))
        return true;
    /* One that names nothing here is a Hub name, or a library on the loader's path. */
    return (text_equal(f->value, "PATH") || text_equal(f->value, "FILE")) && exists(value);
}

/* A flag that was repeated becomes a list, which the plugin applies in order. */
static bool put_setting(builder *b, cJSON *settings, const arguments *args, const flag *f, arena *memory,
                        pirun_error *err)
{
    name_list values = {.items = arena_alloc(memory, (size_t)args->count, sizeof *values.items, err)};
    if (!values.items)
        return false;
    const char *value;
    for (int position = 0; (value = flag_next(args, f->name, &position));) {
        if (is_path_setting(f, value))
            value = absolute_path(value, memory, err);
        if (!value)
            return false;
        values.items[values.count++] = value;
    }

    text name = text_format("%s", f->name);
    for (char *dash = name.s; (dash = strchr(dash, '-'));)
        *dash = '_';
    if (values.count == 1)
        put_text(b, settings, name.s, values.items[0]);
    if (values.count > 1)
        put_names(b, settings, name.s, &values);
    return true;
}

static bool fill_policy_config(builder *b, cJSON *config, const deployment *d, const arguments *args, arena *memory,
                               pirun_error *err)
{
    const char *model = exists(args->model) ? absolute_path(args->model, memory, err) : args->model;
    if (!model)
        return false;
    put_text(b, config, "type", "pirun");
    put_text(b, config, "model", model);
    put_names(b, config, "action_feature_names", &d->robot.joints);
    if (d->play_rows)
        put(b, config, "n_action_steps", cJSON_CreateNumber(d->play_rows));

    cJSON *settings = put(b, config, "settings", cJSON_CreateObject());
    const flag_group *const groups[] = {&loading_flags, &running_flags};
    for (int i = 0; i < COUNT_OF(groups); i++)
        for (const flag *f = groups[i]->flags; f->name; f++)
            if (!put_setting(b, settings, args, f, memory, err))
                return false;
    return true;
}

/* ---- server.json ---- */

static void fill_vector(builder *b, cJSON *feature, const char *name, const name_list *names, const char *semantics)
{
    put_text(b, feature, "name", name);
    put(b, feature, "shape", cJSON_CreateIntArray(&names->count, 1));
    put_text(b, feature, "dtype", "float32");
    put_names(b, feature, "names", names);
    put_text(b, feature, "semantics", semantics);
}

static void fill_camera(builder *b, cJSON *feature, const robot_camera *camera, const char *semantics)
{
    const int shape[] = {camera->height, camera->width, 3};
    put_text(b, feature, "name", text_format("observation.images.%s", camera->name).s);
    put(b, feature, "shape", cJSON_CreateIntArray(shape, COUNT_OF(shape)));
    put_text(b, feature, "dtype", "uint8");
    put_text(b, feature, "kind", "rgb");
    put_text(b, feature, "semantics", semantics);
}

static void fill_execution(builder *b, cJSON *execution, const deployment *d)
{
    put(b, execution, "action_fps", cJSON_CreateNumber(d->fps));
    cJSON *modes = put(b, execution, "supported_modes", cJSON_CreateArray());
    put_text(b, modes, NULL, "chunk");
    if (!d->rtc_mode)
        return;
    put_text(b, modes, NULL, text_format("rtc_%s", d->rtc_mode).s);
    cJSON *rtc = put(b, execution, "rtc", cJSON_CreateObject());
    put_text(b, rtc, "mode", d->rtc_mode);
    put(b, rtc, "execution_horizon", cJSON_CreateNumber(d->rtc_horizon));
}

static void fill_server_config(builder *b, cJSON *config, const deployment *d)
{
    put_text(b, config, "deployment", d->name);
    put_text(b, config, "semantics", d->semantics);

    cJSON *model = put(b, config, "model", cJSON_CreateObject());
    put_text(b, model, "repo_or_path", d->folder);
    put_text(b, model, "device", "cpu"); /* of LeRobot's tensors; pirun's device is among the policy's settings */

    cJSON *zenoh = put(b, config, "zenoh", cJSON_CreateObject());
    cJSON *endpoints = put(b, zenoh, "listen_endpoints", cJSON_CreateArray());
    put_text(b, endpoints, NULL, deployment_endpoint(d->host, d->port).s);

    fill_execution(b, put(b, config, "execution", cJSON_CreateObject()), d);

    cJSON *features = put(b, config, "features", cJSON_CreateArray());
    cJSON *state = put(b, features, NULL, cJSON_CreateObject());
    fill_vector(b, state, "observation.state", &d->robot.state_names, d->semantics);
    for (int i = 0; i < d->robot.camera_count; i++)
        fill_camera(b, put(b, features, NULL, cJSON_CreateObject()), &d->robot.cameras[i], d->semantics);

    cJSON *action = put(b, config, "action_feature", cJSON_CreateObject());
    fill_vector(b, action, "action", &d->robot.joints, d->semantics);
}

/* ---- Writing ---- */

bool deployment_check_folder(const char *folder, arena *memory, pirun_error *err)
{
    if (!exists(folder))
        return true;
    if (!is_folder(folder))
        return fail(err, PIRUN_IO_ERROR, "%s is a file; give --output a new or empty folder", folder);
    const char **entries = folder_list(folder, memory, err);
    if (entries && entries[0])
        return fail(err, PIRUN_IO_ERROR, "%s already holds %s; give --output a new or empty folder", folder,
                    entries[0]);
    return entries != NULL;
}

/* Mode "x" fails if the name is taken, even by a file that appeared after the folder was checked. */
static bool write_new_file(const char *path, const char *content, pirun_error *err)
{
    if (!utf8_is_valid(content, strlen(content)))
        return fail(err, PIRUN_BAD_ARGUMENT, "a path or a setting is not valid UTF-8, so LeRobot could not read it");
    FILE *file = fopen(path, "wx");
    if (!file)
        return fail(err, PIRUN_IO_ERROR, "cannot create %s: %s", path, strerror(errno));
    bool written = fprintf(file, "%s%s", content, text_ends_with(content, "\n") ? "" : "\n") >= 0;
    bool closed = fclose(file) == 0;
    if (written && closed)
        return true;
    error_set(err, PIRUN_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
    unlink(path);
    return false;
}

static bool write_json(const char *path, const cJSON *value, pirun_error *err)
{
    char *content = json_print(value, err);
    bool ok = content && write_new_file(path, content, err);
    free(content);
    return ok;
}

static bool write_files(const char *folder, const cJSON *policy, const cJSON *server, pirun_error *err)
{
    text policy_path = path_join(folder, "config.json");
    if (!folder_create(folder, err) || !write_json(policy_path.s, policy, err))
        return false;
    if (write_json(path_join(folder, DEPLOYMENT_SERVER_FILE).s, server, err))
        return true;
    unlink(policy_path.s);
    return false;
}

bool deployment_write(const deployment *d, const arguments *args, arena *memory, pirun_error *err)
{
    builder b = {0};
    cJSON *policy = cJSON_CreateObject(), *server = cJSON_CreateObject();
    fill_server_config(&b, server, d);
    bool ok = fill_policy_config(&b, policy, d, args, memory, err);
    if (ok && b.out_of_memory)
        ok = fail_no_memory(err);
    if (ok)
        ok = write_files(d->folder, policy, server, err);
    cJSON_Delete(policy);
    cJSON_Delete(server);
    return ok;
}
