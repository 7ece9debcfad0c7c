#include "base/file.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/console.h"
#include "cli/description.h"
#include "cli/loading.h"
#include "cli/rtc_names.h"
#include "commands/commands.h"
#include "deployment/deployment.h"

#include <unistd.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
#define LOOPBACK "127.0.0.1"

/* LeRobot's own defaults, and its limit on a deployment's name. */
enum { DEFAULT_PORT = 7447, DEFAULT_FPS = 30, DEFAULT_RTC_HORIZON = 10, MAX_LABEL = 128 };

enum { MAX_HOST = 253, MAX_FOLDER = 900 /* short enough to fit a `text` when each byte is escaped */ };

static const flag_group output_flags = {
    "Output",
    (const flag[]){
        {"output", "DIR", "the folder to write, which must be new or empty; required"},
        JSON_FLAG,
        {0},
    },
};

static const flag_group server_flags = {
    "The server",
    (const flag[]){
        {"host", "ADDRESS", "where to listen (default: " LOOPBACK ", this machine only; 0.0.0.0 is every network)"},
        {"port", "N", "the port (default: 7447)"},
        {"fps", "N", "the robot's control rate, which should be that of the training data (default: 30)"},
        {"rtc-mode", "MODE", "the real-time chunking to offer besides plain chunks: guided (the default) or trained"},
        {"n-action-steps", "N", "the rows of a plain chunk that the robot gets (default: the checkpoint's)"},
        {"deployment", "NAME", "the name that robots ask for (default: pirun)"},
        {"semantics", "LABEL", "a label for the robot's units, which robots must repeat (default: robot-units)"},
        {0},
    },
};

/* ---- Flags ---- */

static const char *text_or(const arguments *args, const char *name, const char *fallback)
{
    const char *value = flag_text(args, name);
    return value ? value : fallback;
}

static bool consists_of(const char *word, const char *allowed)
{
    return word[0] && word[strspn(word, allowed)] == '\0';
}

/* Whether say() would print it unchanged, and on one line. */
static bool is_printable(const char *words, size_t max_length)
{
    text printed = text_format("%s", words);
    utf8_make_printable(printed.s);
    return strlen(words) <= max_length && text_equal(printed.s, words) && !strchr(words, '\n');
}

static bool check_label(const char *flag_name, const char *label, pirun_error *err)
{
    if (label[strspn(label, " ")] == '\0' || !is_printable(label, MAX_LABEL))
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s takes 1 to %d bytes of printable text", flag_name, MAX_LABEL);
    if (text_after(label, "include"))
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s cannot start with 'include', which LeRobot's flags reserve",
                    flag_name);
    return true;
}

static bool read_server_flags(const arguments *args, deployment *d, pirun_error *err)
{
    d->name = text_or(args, "deployment", "pirun");
    d->semantics = text_or(args, "semantics", "robot-units");
    d->host = text_or(args, "host", LOOPBACK);
    d->port = DEFAULT_PORT;
    d->fps = DEFAULT_FPS;
    if (!check_label("deployment", d->name, err) || !check_label("semantics", d->semantics, err))
        return false;
    if (!consists_of(d->name, LETTERS DIGITS "_.-") || strchr("_.-", d->name[0]))
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "--deployment takes a letter or digit, then more of them or '_', '.' and '-'; not '%s'", d->name);

    const char *colon = strchr(d->host, ':');
    bool has_port = colon && colon == strrchr(d->host, ':'); /* an IPv6 address has two colons or more */
    if (!consists_of(d->host, LETTERS DIGITS "_.-:") || strlen(d->host) > MAX_HOST || has_port)
        return fail(err, PIRUN_BAD_ARGUMENT, "--host takes a name or an address, without the port; not '%s'", d->host);
    return flag_int(args, "port", 1, 65535, &d->port, err) && flag_positive(args, "fps", &d->fps, err);
}

static bool read_folder(const arguments *args, arena *memory, deployment *d, pirun_error *err)
{
    const char *output = flag_text(args, "output");
    if (!output || !output[0])
        return fail(err, PIRUN_BAD_ARGUMENT, "name the folder to write with --output DIR");
    d->folder = absolute_path(output, memory, err);
    if (!d->folder)
        return false;
    if (!is_printable(d->folder, MAX_FOLDER))
        return fail(err, PIRUN_BAD_ARGUMENT, "--output needs a path of printable text, up to %d bytes", MAX_FOLDER);
    return deployment_check_folder(d->folder, memory, err);
}

/* ---- Real-time chunking ---- */

static bool policy_has_rtc_mode(const cJSON *description, const char *mode)
{
    const cJSON *modes = value_at(description, "rtc_modes"), *item;
    cJSON_ArrayForEach (item, modes)
        if (text_equal(string_at(item, ""), mode))
            return true;
    return false;
}

/* Sets the mode with its execution horizon, or fails with the reason why the server cannot offer it. */
static bool offer_rtc_mode(const cJSON *description, const char *mode, deployment *d, pirun_error *err)
{
    if (!policy_has_rtc_mode(description, mode))
        return fail(err, PIRUN_BAD_REQUEST, "this model cannot do %s real-time chunking; leave out --rtc-mode", mode);

    /* In trained mode, LeRobot keeps the horizon at least max_delay rows from either end of the chunk. */
    int rows = (int)number_at(description, "recipe.actions.horizon");
    int margin = text_equal(mode, "trained") ? (int)number_at(description, "recipe.sampling.max_delay") : 0;
    if (2 * margin > rows)
        return fail(err, PIRUN_BAD_REQUEST,
                    "LeRobot's trained mode needs a chunk of twice the trained delay of %d rows, but this one has %d; "
                    "leave out --rtc-mode",
                    margin, rows);
    d->rtc_mode = mode;
    d->rtc_horizon = MIN(MAX(DEFAULT_RTC_HORIZON, margin), rows - margin);
    return true;
}

static bool choose_rtc_mode(const arguments *args, const cJSON *description, deployment *d, pirun_error *err)
{
    int asked = -1;
    if (!flag_choice(args, "rtc-mode", RTC_MODES, &asked, err))
        return false;
    if (asked >= 0)
        return offer_rtc_mode(description, RTC_MODES[asked], d, err);

    /* An ONNX model may have only the second mode, or neither. */
    pirun_error ignored;
    for (int i = 0; RTC_MODES[i] && !d->rtc_mode; i++)
        offer_rtc_mode(description, RTC_MODES[i], d, &ignored);
    return true;
}

/* ---- The commands to run next ---- */

/* LeRobot reads a flag's value as YAML, which would turn 1.10 into a number and `no` into false. */
static text quoted_for_yaml(const char *value)
{
    static const char *const keywords[] = {"y", "n", "yes", "no", "on", "off", "true", "false", "null", NULL};
    if (consists_of(value, LETTERS DIGITS "_.-") && strchr(LETTERS, value[0]) && text_find(keywords, value) < 0)
        return text_format("%s", value);
    text quoted = {"\""};
    for (; *value; value++)
        text_append(&quoted, strchr("\"\\", *value) ? "\\%c" : "%c", *value);
    text_append(&quoted, "\"");
    return quoted;
}

static text quoted_for_shell(const char *value)
{
    if (consists_of(value, LETTERS DIGITS "_.-/:"))
        return text_format("%s", value);
    text quoted = {"'"};
    for (; *value; value++)
        text_append(&quoted, *value == '\'' ? "'\\'%c" : "%c", *value);
    text_append(&quoted, "'");
    return quoted;
}

/* A robot cannot connect to "every network", so it gets this machine's name. */
static text host_for_robot(const char *host)
{
    if (!text_equal(host, "0.0.0.0") && !text_equal(host, "::"))
        return text_format("%s", host);
    text name = {""};
    bool named = gethostname(name.s, MAX_HOST) == 0 && consists_of(name.s, LETTERS DIGITS "_.-");
    return named ? name : text_format("HOST");
}

static text server_command(const deployment *d)
{
    text config = path_join(d->folder, DEPLOYMENT_SERVER_FILE);
    return text_format("lerobot-policy-server --config_path=%s", quoted_for_shell(config.s).s);
}

static text robot_command(const deployment *d, const char *line_break)
{
    text endpoint = deployment_endpoint(host_for_robot(d->host).s, d->port);
    text line = {"lerobot-rollout --inference.type=remote"};
    text_append(&line, " --inference.endpoint=%s%s", quoted_for_shell(endpoint.s).s, line_break);
    text_append(&line, " --inference.deployment=%s", quoted_for_shell(quoted_for_yaml(d->name).s).s);
    text_append(&line, " --inference.semantics=%s", quoted_for_shell(quoted_for_yaml(d->semantics).s).s);
    text_append(&line, " --fps=%.10g", d->fps);
    return line;
}

static void print_names(const char *label, const name_list *names)
{
    text list = {""};
    for (int i = 0; i < names->count; i++)
        text_list(&list, names->items[i]);
    say_wrapped(label, 11, list.s);
}

static void print_summary(const deployment *d)
{
    text cameras = {""};
    for (int i = 0; i < d->robot.camera_count; i++) {
        const robot_camera *camera = &d->robot.cameras[i];
        text_list(&cameras, text_format("%s %dx%d", camera->name, camera->width, camera->height).s);
    }
    say("Wrote %s, for a robot with:\n", d->folder);
    say_wrapped("  Cameras", 11, cameras.s);
    print_names("  Joints", &d->robot.joints);
    print_names("  State", &d->robot.state_names);

    say("\nStart the server, where LeRobot and pirun's plugin are installed:\n\n  %s\n", server_command(d).s);
    say("\nThen start the robot, adding its usual --robot.* flags and --task:\n\n  %s\n\n",
        robot_command(d, " \\\n     ").s);
    if (d->rtc_mode)
        say("For real-time chunking, also add --inference.mode=rtc_%s\n", d->rtc_mode);
    if (text_equal(d->host, LOOPBACK))
        say("The server listens on this machine only. For a robot elsewhere, write a folder with --host 0.0.0.0\n");
}

static bool print_json(const deployment *d, pirun_error *err)
{
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "folder", d->folder);
    cJSON_AddStringToObject(result, "server_command", server_command(d).s);
    cJSON_AddStringToObject(result, "robot_command", robot_command(d, "").s);
    return say_json(result, err);
}

/* ---- The command ---- */

static const cJSON *describe_model(const arguments *args, arena *memory, pirun_error *err)
{
    char *json;
    const pirun_options *options = options_from_flags(args, memory, err);
    if (!options || pirun_inspect(args->model, options, &json, err) != PIRUN_OK)
        return NULL;
    return adopt_json(json, memory, err);
}

static bool run_lerobot(const arguments *args, arena *memory, pirun_error *err)
{
    deployment d = {0};
    if (!read_server_flags(args, &d, err) || !read_folder(args, memory, &d, err))
        return false;
    const cJSON *description = describe_model(args, memory, err);
    if (!description)
        return false;
    if (number_at(description, "recipe.memory.frames") > 1)
        return fail(err, PIRUN_UNSUPPORTED,
                    "this policy has a memory (MEM), which needs an observation at every tick, and "
                    "lerobot-policy-server gets one only for each chunk; run `pirun serve`, and give the robot the "
                    "plugin and --policy.server");
    int rows = (int)number_at(description, "recipe.actions.horizon");
    if (!flag_int(args, "n-action-steps", 1, rows, &d.play_rows, err))
        return false;
    if (!value_at(description, "tokenizer"))
        log_warning(&console, "the tokenizer is not on this machine, so the server must download it; to avoid that, "
                              "write the folder with --tokenizer PATH");
    if (!choose_rtc_mode(args, description, &d, err))
        return false;
    if (!robot_layout_resolve(args, description, memory, &d.robot, err))
        return false;
    if (!deployment_write(&d, args, memory, err))
        return false;
    if (flag_is_on(args, "json"))
        return print_json(&d, err);
    print_summary(&d);
    return true;
}

const command lerobot_command = {
    .name = "lerobot",
    .summary = "Write the folder that lerobot-policy-server needs to serve a policy through pirun",
    .details =
        "A robot with plain LeRobot can then use it, with --inference.type=remote. The folder only points at the\n"
        "model, which stays as it is. The command prints what to run next, on the server and on the robot.\n\n"
        "  pirun lerobot my-checkpoint --output served --host 0.0.0.0\n"
        "  pirun lerobot policy.onnx --output served --camera front=640x480 --camera wrist=320x240\n",
    .takes_model = true,
    .groups = {&output_flags, &robot_layout_flags, &server_flags, &loading_flags, &running_flags},
    .run = run_lerobot,
};
