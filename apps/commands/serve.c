#include "base/numbers.h"
#include "cli/console.h"
#include "cli/description.h"
#include "cli/log_writer.h"
#include "commands/commands.h"
#include "server/server.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#define KEY_VARIABLE "PIRUN_API_KEY"
#define LARGEST_KEY_FILE (64 * KIB)
#define OPENPI_SUBCOMMAND "policy:checkpoint"

enum { DEFAULT_MESSAGE_MIB = 32 };

static const flag_group serving_flags = {
    "Serving",
    (const flag[]){
        {"host", "ADDRESS", "where to listen (default: 127.0.0.1, this machine only; 0.0.0.0 is every network)"},
        {"port", "N", "the port (default: 8000); 0 picks a free one"},
        {"api-key-file", "FILE", "require the key in this file, in place of $" KEY_VARIABLE},
        {"allow-origin", "URL", "let in web pages from this origin, or * for any; may be repeated"},
        {"record", NULL, "keep each request and its reply, in policy_records/"},
        {"record-dir", "DIR", "the same, in this folder"},
        {"workers", "N", "requests, or batches, that run at once (default: 1, as one uses every core)"},
        {"max-clients", "N", "WebSocket connections (default: 64)"},
        {"max-message", "MIB", "the size of a request, in MiB (default: 32, times the frames of a memory)"},
        {"keepalive", "SECONDS", "ping this often, and drop a client that takes as long to answer (default: 20)"},
        JSON_FLAG,
        {0},
    },
};

static const flag_group openpi_flags = {
    "As for openpi's serve_policy.py, with " OPENPI_SUBCOMMAND " for MODEL",
    (const flag[]){
        {"policy.dir", "DIR", "the checkpoint"},
        {"policy.config", "NAME", "the same as --preset"},
        {0},
    },
};

/* An empty key is refused, as it is more likely a slip in a script than a wish for none. */
static bool take_key(bytes given, const char *source, arena *memory, const char **key, pirun_error *err)
{
    while (given.size > 0 && isspace((unsigned char)given.data[given.size - 1]))
        given.size--;
    while (given.size > 0 && isspace((unsigned char)given.data[0]))
        given = (bytes){given.data + 1, given.size - 1};
    bool valid = given.size > 0 && given.size <= SERVER_LONGEST_KEY;
    for (size_t i = 0; valid && i < given.size; i++)
        valid = given.data[i] >= ' ' && given.data[i] <= '~';
    if (!valid)
        return fail(err, PIRUN_BAD_ARGUMENT, "%s must hold the API key: one line of 1 to %d ASCII characters", source,
                    SERVER_LONGEST_KEY);
    *key = arena_format(memory, err, "%.*s", (int)given.size, given.data);
    return *key;
}

/* Windows' editors write a byte-order mark, and PowerShell writes UTF-16, where ASCII has a zero beside each byte. */
static bytes without_encoding(bytes file, char *into)
{
    const char *after_mark = text_after(file.data, "\xEF\xBB\xBF");
    if (after_mark)
        return (bytes){after_mark, file.size - (size_t)(after_mark - file.data)};
    if (!text_after(file.data, "\xFF\xFE") && !text_after(file.data, "\xFE\xFF"))
        return file;
    size_t size = 0;
    for (size_t at = 2; at + 1 < file.size; at += 2)
        into[size++] = file.data[at] && file.data[at + 1] ? '\0' : (char)(file.data[at] | file.data[at + 1]);
    return (bytes){into, size};
}

static bool read_key(const arguments *args, arena *memory, const char **key, pirun_error *err)
{
    const char *path = flag_text(args, "api-key-file"), *variable = getenv(KEY_VARIABLE);
    bytes content;
    char narrowed[LARGEST_KEY_FILE / 2];
    if (path)
        return file_read(path, LARGEST_KEY_FILE, memory, &content, err) &&
               take_key(without_encoding(content, narrowed), path, memory, key, err);
    return !variable || take_key((bytes){variable, strlen(variable)}, "$" KEY_VARIABLE, memory, key, err);
}

static const char *const *read_origins(const arguments *args, arena *memory, pirun_error *err)
{
    const char **origins = arena_alloc(memory, (size_t)args->count + 1, sizeof *origins, err), *origin;
    for (int position = 0, count = 0; origins && (origin = flag_next(args, "allow-origin", &position)); count++) {
        if (!strstr(origin, "://") && !text_equal(origin, "*") && !text_equal(origin, "null")) {
            error_set(err, PIRUN_BAD_ARGUMENT, "--allow-origin takes an origin such as http://localhost:3000, not '%s'",
                      origin);
            return NULL;
        }
        origins[count] = arena_format(memory, err, "%.*s", (int)strlen(origin) - text_ends_with(origin, "/"), origin);
        if (!origins[count])
            return NULL;
    }
    return origins;
}

static bool read_settings(const arguments *args, arena *memory, server_settings *settings, pirun_error *err)
{
    int mebibytes = DEFAULT_MESSAGE_MIB;
    *settings = (server_settings){.max_clients = 64, .workers = 1, .keepalive = 20};
    settings->origins = read_origins(args, memory, err);
    bool ok = settings->origins && read_key(args, memory, &settings->api_key, err) &&
              flag_int(args, "workers", 1, 64, &settings->workers, err) &&
              flag_int(args, "max-clients", 1, 4096, &settings->max_clients, err) &&
              flag_int(args, "max-message", 1, 1024, &mebibytes, err) &&
              flag_int(args, "keepalive", 1, 30000, &settings->keepalive, err);
    settings->max_message = (size_t)mebibytes * MIB;
    return ok;
}

/* With a history, a request holds each camera that many times. */
static size_t frames_per_camera(const cJSON *description)
{
    return is_true_at(description, "recipe.memory.images") ? (size_t)number_at(description, "recipe.memory.frames") : 1;
}

static bool choose_model(const arguments *args, pirun_options *options, const char **model, pirun_error *err)
{
    const char *folder = flag_text(args, "policy.dir"), *config = flag_text(args, "policy.config");
    if (text_equal(args->model, OPENPI_SUBCOMMAND) != (folder != NULL))
        return fail(err, PIRUN_BAD_ARGUMENT, "give either MODEL, or " OPENPI_SUBCOMMAND " with --policy.dir");
    *model = folder ? folder : args->model;
    return !config || pirun_options_set(options, "preset", config, err) == PIRUN_OK;
}

/* NULL if nothing is to be recorded. */
static const char *record_folder(const arguments *args)
{
    const char *folder = flag_text(args, "record-dir");
    return folder ? folder : flag_is_on(args, "record") ? "policy_records" : NULL;
}

/* A recording that cannot start is a mistake in the command, unless the disk is full: robots must not wait for that. */
static bool go_on_if_disk_is_full(const char **folder, const pirun_error *err)
{
    if (errno != ENOSPC && errno != EDQUOT && errno != EFBIG)
        return false;
    log_warning(&console, "%s; serving goes on without a recording", err->message);
    *folder = NULL;
    return true;
}

static text page_url(const listener *address)
{
    bool is_every_network = text_equal(address->host, "0.0.0.0") || text_equal(address->host, "[::]");
    return text_format("http://%s:%d/", is_every_network ? "localhost" : address->host, address->port);
}

static bool announce(const listener *address, const server_settings *settings, bool json, pirun_error *err)
{
    const char *recording_path = settings->recorder ? recorder_path(settings->recorder) : NULL;
    if (address->loopback)
        log_info(&console, "only this machine can connect; --host 0.0.0.0 lets others in");
    else if (!settings->api_key)
        log_warning(&console, "anyone who can reach this port can use the policy; set $" KEY_VARIABLE);
    log_info(&console, "watch it live at %s", page_url(address).s);
    if (recording_path)
        log_info(&console, "recording to %s", recording_path);
    text url = text_format("ws://%s:%d", address->host, address->port);
    bool ok = true;
    if (json) {
        cJSON *result = cJSON_CreateObject();
        cJSON_AddStringToObject(result, "url", url.s);
        cJSON_AddNumberToObject(result, "port", address->port);
        cJSON_AddItemToObject(result, "recording",
                              recording_path ? cJSON_CreateString(recording_path) : cJSON_CreateNull());
        ok = say_json(result, err);
    } else {
        say("Serving on %s\n", url.s);
    }
    fflush(stdout);
    return ok;
}

static bool run_serve(const arguments *args, arena *memory, pirun_error *err)
{
    const char *host = flag_text(args, "host"), *folder = record_folder(args), *model;
    int port = 8000;
    server_settings settings;
    pirun_options *options = options_from_flags(args, memory, err);
    if (!options || !choose_model(args, options, &model, err) || !flag_int(args, "port", 0, 65535, &port, err) ||
        !read_settings(args, memory, &settings, err))
        return false;
    listener *address = listener_bind(host ? host : "127.0.0.1", port, memory, err);
    loaded_policy loaded;
    if (!address || !log_writer_start(err))
        return false;
    if (folder && !folder_create(folder, err) && !go_on_if_disk_is_full(&folder, err))
        return false;
    if (!policy_load(model, options, memory, &loaded, err))
        return false;
    if (!flag_text(args, "max-message"))
        settings.max_message *= frames_per_camera(loaded.description);
    settings.recorder = folder ? recorder_open(folder, pirun_policy_describe(loaded.policy), memory, err) : NULL;
    if (folder && !settings.recorder && !go_on_if_disk_is_full(&folder, err))
        return false;
    if (has_joint_limits(loaded.description))
        log_info(&console, "the recipe's joint limits are in force");
    else
        log_info(&console, "no joint limits are set; a --recipe with \"limits\" sets them");
    log_info(&console, "loaded in %.1f s; warming up", loaded.load_ms / 1e3);
    server *s = server_open(&settings, &loaded, address, memory, err);
    return s && announce(address, &settings, flag_is_on(args, "json"), err) && server_run(s, err);
}

const command serve_command = {
    .name = "serve",
    .summary = "Answer robots over openpi's WebSocket protocol",
    .details = "It prints its address once it is ready. On the same port, a browser shows what each robot sends and\n"
               "gets, and there are /healthz, /metrics and /describe.\n"
               "If $" KEY_VARIABLE " is set, clients must send that key. SIGTERM finishes the request in hand.\n"
               "With --max-batch, requests that are already waiting run together; a lone one never waits.\n\n"
               "  pirun serve my-checkpoint --default-prompt \"pick up the cube\"\n"
               "  " KEY_VARIABLE "=secret pirun serve my-checkpoint --host 0.0.0.0 --port 8000 --record\n",
    .takes_model = true,
    .groups = {&serving_flags, &openpi_flags, &loading_flags, &running_flags, &batch_flags},
    .run = run_serve,
};
