#include "base/platform.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "commands/commands.h"
#include "formats/json.h"
#include "view/viewer.h"

#include <inttypes.h>
#include <stdlib.h>

static const flag_group viewing_flags = {
    "Viewing",
    (const flag[]){
        {"port", "N", "the port, as for an SSH tunnel (default: a free one)"},
        JSON_FLAG,
        {0},
    },
};

static bool open_recording(const char *path, arena *memory, viewed_recording *shown, pirun_error *err)
{
    if (!recording_index_build(path, memory, &shown->index, err))
        return false;
    if (shown->index.step_count == 0)
        return fail(err, PIRUN_BAD_FILE, "%s has no step, as its server answered no request; name another file",
                    recording_file(shown->index.reader)->path);
    char *description = json_print(recording_description(shown->index.reader), err);
    if (!description || !arena_defer(memory, free, description, err))
        return false;
    shown->description = description;

    /* The key keeps the frames from this machine's other users, and from other pages in the browser. */
    shown->key = arena_format(memory, err, "%016" PRIx64 "%016" PRIx64, platform_entropy(), platform_entropy());
    return shown->key != NULL;
}

static bool announce(const viewed_recording *shown, int port, bool json, pirun_error *err)
{
    text url = text_format("http://127.0.0.1:%d/#key=%s", port, shown->key);
    bool ok = true;
    if (json) {
        cJSON *result = cJSON_CreateObject();
        cJSON_AddStringToObject(result, "url", url.s);
        cJSON_AddNumberToObject(result, "port", port);
        ok = say_json(result, err);
    } else {
        log_info(&console, "open this address in a browser; Ctrl-C ends it");
        say("%s\n", url.s);
    }
    fflush(stdout);
    return ok;
}

static bool run_view(const arguments *args, arena *memory, pirun_error *err)
{
    int port = 0;
    viewed_recording *shown = arena_alloc(memory, 1, sizeof *shown, err);
    if (!shown || !flag_int(args, "port", 0, 65535, &port, err) || !open_recording(args->recording, memory, shown, err))
        return false;
    viewer *v = viewer_open(shown, &port, memory, err);
    return v && announce(shown, port, flag_is_on(args, "json"), err) && viewer_run(v, err);
}

const command view_command = {
    .name = "view",
    .summary = "Show a recording in a browser",
    .details = "It prints the address of a page with each step's frames, prompt, state, actions, times and warnings.\n"
               "Only this machine can open it. For a folder it shows the newest recording. It needs no checkpoint.\n\n"
               "  pirun view policy_records/20260101-120000-1234.pirec\n"
               "  pirun view policy_records --port 8080\n",
    .takes_recording = true,
    .groups = {&viewing_flags},
    .run = run_view,
};
