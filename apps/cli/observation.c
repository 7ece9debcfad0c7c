#include "cli/observation.h"

#include "cli/history.h"
#include "cli/rtc_names.h"
#include "formats/npy.h"
#include "image/picture.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

#define SPACES " \t\r\n"

const flag_group observation_flags = {
    "Observation",
    (const flag[]){
        {"prompt", "TEXT", "what the robot is to do"},
        {"state", "[KEY=]V,V,...", "joint values in robot units; repeat it with keys for a state in parts", true},
        {"image", "KEY=FILE", "a PNG or JPEG frame from the camera KEY; repeat it for each camera"},
        {"history", NULL, "for a policy with a memory: each --state and --image repeats, oldest first"},
        {"noise", "FILE.npy", "the starting noise, [horizon, padded action width]"},
        {"seed", "N", "draw the noise from this seed (default: fresh noise)"},
        {0},
    },
};

const flag_group chunking_flags = {
    "Real-time chunking",
    (const flag[]){
        {"previous", "FILE.npy", "the unplayed rows of the previous chunk, in robot units"},
        {"delay", "N", "how many of them the robot plays during this call (default: 0)"},
        {"rtc-mode", "MODE", "guided, or trained for a policy that learnt an action prefix (default: the recipe's)"},
        {"rtc-horizon", "N", "the row at which the pull towards them ends; it and the next two imply guided"},
        {"rtc-schedule", "NAME", "how that pull fades: linear, exp, ones or zeros"},
        {"rtc-guidance", "W", "the limit on its weight"},
        {0},
    },
};

/* Takes off the spaces and matching brackets around a list. */
static char *unwrap(char *list)
{
    char *end = list + strlen(list);
    for (;; list++, end--) {
        while (list < end && isspace((unsigned char)*list))
            list++;
        while (list < end && isspace((unsigned char)end[-1]))
            end--;
        if (end - list < 2 || !((*list == '[' && end[-1] == ']') || (*list == '(' && end[-1] == ')')))
            break;
    }
    *end = '\0';
    return list;
}

static bool read_numbers(const char *at, double *values, size_t *count, pirun_error *err)
{
    bool has_commas = false, has_spaces = false;
    for (*count = 0; *at; ++*count) {
        int length = (int)strcspn(at, "," SPACES);
        if (length == 0)
            return fail(err, PIRUN_BAD_ARGUMENT, "--state: value %zu is missing before a comma", *count + 1);
        char *end;
        values[*count] = strtod(at, &end);
        if (end != at + length)
            return fail(err, PIRUN_BAD_ARGUMENT, "--state: value %zu, '%.*s', is not a number", *count + 1, length, at);
        at = end + strspn(end, SPACES);
        has_commas = has_commas || *at == ',';
        has_spaces = has_spaces || (*at && *at != ',');
        if (*at == ',')
            at += 1 + strspn(at + 1, SPACES);
    }
    if (has_commas && has_spaces)
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "--state has commas between some values and only spaces between others, so the commas may be "
                    "decimal ones; write it as --state 15.5,-20.5");
    return *count > 0 || fail(err, PIRUN_BAD_ARGUMENT, "--state has no values; write it as --state 0.1,-2,3");
}

/* Leaves only the list of `array([1., 2.], dtype=float32)` or `tensor([1., 2.])`, and any key before it. */
static void cut_to_list(char *typed)
{
    char *open = strstr(typed, "(["), *close = strrchr(typed, ']');
    if (!open || !close || close < open || !strchr(close, ')') || open == typed || !isalpha((unsigned char)open[-1]))
        return;
    char *name = open;
    while (name > typed && (isalpha((unsigned char)name[-1]) || name[-1] == '.'))
        name--;
    if (name > typed && name[-1] != '=')
        return;
    size_t length = (size_t)(close - open);
    memmove(name, open + 1, length);
    name[length] = '\0';
}

bool state_parse(const char *typed, arena *memory, pirun_state *state, pirun_error *err)
{
    text key;
    char *pair = arena_format(memory, err, "%s", typed);
    if (!pair)
        return false;
    cut_to_list(pair);
    char *list = arena_format(memory, err, "%s", split_pair(pair, &key));
    char *kept_key = arena_format(memory, err, "%s", unwrap(key.s));
    double *values = arena_alloc(memory, strlen(typed) / 2 + 1, sizeof *values, err);
    if (!list || !kept_key || !values)
        return false;
    *state = (pirun_state){.size = sizeof *state, .key = kept_key[0] ? kept_key : NULL, .values = values};
    return read_numbers(unwrap(list), values, &state->count, err);
}

static bool read_states(const arguments *args, arena *memory, pirun_request *request, pirun_error *err)
{
    pirun_state *states = arena_alloc(memory, (size_t)args->count, sizeof *states, err);
    request->states = states;
    bool ok = states;
    const char *typed;
    for (int position = 0; ok && (typed = flag_next(args, "state", &position));)
        ok = state_parse(typed, memory, &states[request->state_count++], err);
    return ok;
}

static bool read_image(const char *pair, arena *memory, pirun_image *image, pirun_error *err)
{
    text key;
    const char *path = split_pair(pair, &key);
    if (!key.s[0] || !path[0])
        return fail(err, PIRUN_BAD_ARGUMENT, "--image takes KEY=FILE, not '%s'; `pirun inspect` lists the cameras",
                    pair);
    picture frame;
    if (!picture_read(expand_home(path).s, memory, &frame, err))
        return false;
    *image = (pirun_image){.size = sizeof *image,
                           .key = arena_format(memory, err, "%s", key.s),
                           .pixels = frame.rgb,
                           .width = frame.width,
                           .height = frame.height};
    return image->key;
}

static bool read_images(const arguments *args, arena *memory, pirun_request *request, pirun_error *err)
{
    pirun_image *images = arena_alloc(memory, (size_t)args->count, sizeof *images, err);
    request->images = images;
    bool ok = images;
    const char *pair;
    for (int position = 0; ok && (pair = flag_next(args, "image", &position));)
        ok = read_image(pair, memory, &images[request->image_count++], err);
    return ok;
}

static bool read_noise(const arguments *args, arena *memory, given_observation *given, pirun_error *err)
{
    const char *path = flag_text(args, "noise");
    given->request.use_seed = flag_text(args, "seed");
    if (!path)
        return flag_seed(args, "seed", &given->request.seed, err);
    if (given->request.use_seed)
        return fail(err, PIRUN_BAD_ARGUMENT, "--noise and --seed both choose the noise; give only one");
    npy_matrix noise;
    if (!npy_read(path, memory, &noise, err))
        return false;
    given->request.noise = noise.values;
    given->request.noise_count = (size_t)noise.rows * noise.cols;
    given->noise_cols = noise.cols;
    return true;
}

static bool read_previous(const arguments *args, arena *memory, given_observation *given, pirun_error *err)
{
    const char *path = flag_text(args, "previous");
    for (const flag *f = chunking_flags.flags; !path && f->name; f++)
        if (flag_text(args, f->name))
            return fail(err, PIRUN_BAD_ARGUMENT, "--%s has no effect without --previous FILE.npy", f->name);
    if (!path)
        return true;
    pirun_request *request = &given->request;
    int schedule = -1, mode = -1;
    npy_matrix previous;
    if (!flag_int(args, "delay", 0, INT_MAX, &request->delay, err) ||
        !flag_int(args, "rtc-horizon", 1, INT_MAX, &request->rtc_horizon, err) ||
        !flag_choice(args, "rtc-mode", RTC_MODES, &mode, err) ||
        !flag_choice(args, "rtc-schedule", RTC_SCHEDULES, &schedule, err) ||
        !flag_positive(args, "rtc-guidance", &request->rtc_guidance, err) || !npy_read(path, memory, &previous, err))
        return false;
    request->rtc_mode = (pirun_rtc_mode)(mode + 1);
    request->rtc_schedule = (pirun_rtc_schedule)(schedule + 1);
    request->previous = previous.values;
    request->previous_rows = (size_t)previous.rows;
    given->previous_cols = previous.cols;
    return true;
}

bool observation_from_flags(const arguments *args, arena *memory, given_observation *given, pirun_error *err)
{
    *given = (given_observation){.request = {.size = sizeof given->request, .prompt = flag_text(args, "prompt")}};
    return read_states(args, memory, &given->request, err) && read_noise(args, memory, given, err) &&
           read_previous(args, memory, given, err) && read_images(args, memory, &given->request, err) &&
           (!flag_is_on(args, "history") || history_unfold(&given->request, memory, err));
}

bool observation_check_shapes(const given_observation *given, const pirun_policy *policy, pirun_error *err)
{
    int horizon = pirun_policy_horizon(policy), noise_width = pirun_policy_noise_width(policy);
    size_t noise_rows = given->noise_cols > 0 ? given->request.noise_count / (size_t)given->noise_cols : 0;
    if (given->request.noise && (given->noise_cols != noise_width || noise_rows != (size_t)horizon))
        return fail(err, PIRUN_BAD_REQUEST, "--noise has the shape [%zu, %d], but this policy needs [%d, %d]",
                    noise_rows, given->noise_cols, horizon, noise_width);
    if (given->request.previous && given->previous_cols != pirun_policy_action_width(policy))
        return fail(err, PIRUN_BAD_REQUEST, "--previous has %d columns, but this policy's actions have %d",
                    given->previous_cols, pirun_policy_action_width(policy));
    return true;
}
