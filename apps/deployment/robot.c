#include "deployment/robot.h"

#include "base/utf8.h"
#include "cli/description.h"
#include "formats/json.h"
#include "image/picture.h"

#include <stdlib.h>

#define CAMERA_PREFIX "observation.images."

const flag_group robot_layout_flags = {
    "The robot",
    (const flag[]){
        {"camera", "NAME=WxH", "a camera's resolution (default: the checkpoint's); may be repeated"},
        {"without-camera", "NAME", "a camera of the policy that the robot lacks; may be repeated"},
        {"joints", "NAME,NAME", "the robot's names for the columns of an action (default: the checkpoint's)"},
        {"state-names", "NAME,NAME", "the robot's names for the values of its state (default: the joints)"},
        {0},
    },
};

/* ---- Cameras ---- */

/* What the flags say about one of the policy's cameras. */
typedef struct {
    robot_camera camera; /* its name is NULL unless --camera gave it */
    bool left_out;
} camera_choice;

static const char *without_prefix(const char *key)
{
    const char *rest = text_after(key, CAMERA_PREFIX);
    return rest ? rest : key;
}

/* Keys such as openpi's "observation/image" cannot name a camera in LeRobot, so an alias stands in for them. */
static const char *usual_name(const cJSON *camera)
{
    const char *name = without_prefix(string_at(camera, "name"));
    if (!text_after(name, "observation.") && !strchr(name, '/'))
        return name;
    const cJSON *aliases = value_at(camera, "aliases"), *alias;
    cJSON_ArrayForEach (alias, aliases)
        if (!strpbrk(string_at(alias, ""), "./"))
            return string_at(alias, "");
    return name;
}

static bool answers_to(const cJSON *camera, const char *name)
{
    const cJSON *aliases = value_at(camera, "aliases"), *alias;
    cJSON_ArrayForEach (alias, aliases)
        if (text_equal(without_prefix(string_at(alias, "")), name))
            return true;
    return text_equal(without_prefix(string_at(camera, "name")), name);
}

/* The camera's position in the recipe, or -1. */
static int find_camera(const cJSON *cameras, const char *name, pirun_error *err)
{
    text known = {""};
    for (int i = 0; i < cJSON_GetArraySize(cameras); i++) {
        const cJSON *camera = cJSON_GetArrayItem(cameras, i);
        if (answers_to(camera, name))
            return i;
        text_list(&known, usual_name(camera));
    }
    error_set(err, PIRUN_BAD_REQUEST,
              "the policy has no camera '%s'; it has %s. If the robot calls one otherwise, give the policy's name "
              "here and --rename_map to lerobot-rollout",
              name, known.s);
    return -1;
}

static bool parse_camera_flag(const char *typed, arena *memory, robot_camera *camera, pirun_error *err)
{
    text name;
    char *end;
    long long width = strtoll(split_pair(typed, &name), &end, 10), height = 0;
    bool has_size = (*end == 'x' || *end == 'X') && text_to_integer(end + 1, &height);
    if (!name.s[0] || !has_size || !picture_size_is_valid(width, height))
        return fail(err, PIRUN_BAD_ARGUMENT, "--camera takes NAME=WxH, such as front=640x480; not '%s'", typed);
    *camera = (robot_camera){arena_format(memory, err, "%s", without_prefix(name.s)), (int)width, (int)height};
    return camera->name != NULL;
}

static bool read_camera_flags(const arguments *args, const cJSON *description, arena *memory, camera_choice *choices,
                              pirun_error *err)
{
    const cJSON *cameras = value_at(description, "recipe.cameras");
    const char *typed;
    for (int position = 0; (typed = flag_next(args, "camera", &position));) {
        robot_camera given;
        if (!parse_camera_flag(typed, memory, &given, err))
            return false;
        int index = find_camera(cameras, given.name, err);
        if (index < 0)
            return false;
        if (choices[index].camera.name)
            return fail(err, PIRUN_BAD_ARGUMENT, "--camera gives one camera twice, as %s and as %s",
                        choices[index].camera.name, given.name);
        choices[index].camera = given;
    }
    for (int position = 0; (typed = flag_next(args, "without-camera", &position));) {
        int index = find_camera(cameras, without_prefix(typed), err);
        if (index < 0)
            return false;
        const cJSON *camera = cJSON_GetArrayItem(cameras, index);
        if (choices[index].camera.name)
            return fail(err, PIRUN_BAD_ARGUMENT, "both --camera and --without-camera name %s; give only one", typed);
        if (is_true_at(camera, "required"))
            return fail(err, PIRUN_BAD_REQUEST, "the policy cannot run without the camera %s", typed);
        if (is_true_at(camera, "spare"))
            return fail(err, PIRUN_BAD_REQUEST, "--without-camera %s has no effect, as training left it empty", typed);
        if (!strstr(list_at(description, "allow").s, "missing-camera"))
            return fail(err, PIRUN_BAD_REQUEST,
                        "the policy was trained with camera %s. To go on without it, add --allow missing-camera",
                        typed);
        choices[index].left_out = true;
    }
    return true;
}

/* LeRobot's config.json has the size of each camera in the training data, as [channels, height, width]. */
static bool read_trained_size(const cJSON *features, const cJSON *camera, int network_side, robot_camera *out)
{
    const cJSON *feature;
    cJSON_ArrayForEach (feature, features) {
        const char *key = feature->string;
        if (!key || !text_after(key, "observation.image") || !answers_to(camera, without_prefix(key)))
            continue;
        const cJSON *shape = json_field(feature, "shape");
        const cJSON *height = cJSON_GetArrayItem(shape, 1), *width = cJSON_GetArrayItem(shape, 2);
        if (number_at(cJSON_GetArrayItem(shape, 0), "") != 3 || !json_is_integer(height, 1, PIRUN_MAX_IMAGE_SIDE) ||
            !json_is_integer(width, 1, PIRUN_MAX_IMAGE_SIDE))
            return false;
        out->height = (int)number_at(height, "");
        out->width = (int)number_at(width, "");

        /* A fine-tune that renamed its cameras to its base's keeps the base's sizes, which are not the robot's. */
        bool renamed = !text_equal(key, string_at(camera, "name"));
        return !(renamed && out->width == network_side && out->height == network_side);
    }
    return false;
}

/* `features` stays NULL for a model with no config.json, such as an ONNX file. */
static bool read_input_features(const cJSON *description, arena *memory, const cJSON **features, pirun_error *err)
{
    text path = path_join(string_at(description, "model"), "config.json");
    if (!is_file(path.s))
        return true;
    const cJSON *config = json_read(path.s, memory, err);
    *features = json_field(config, "input_features");
    return config != NULL;
}

static bool resolve_cameras(const arguments *args, const cJSON *description, arena *memory, robot_layout *robot,
                            pirun_error *err)
{
    const cJSON *cameras = value_at(description, "recipe.cameras"), *features = NULL;
    int count = cJSON_GetArraySize(cameras), network_side = (int)number_at(description, "recipe.images.size");
    camera_choice *choices = arena_alloc(memory, (size_t)count, sizeof *choices, err);
    robot->cameras = arena_alloc(memory, (size_t)count, sizeof *robot->cameras, err);
    if (!choices || !robot->cameras)
        return false;
    if (!read_camera_flags(args, description, memory, choices, err))
        return false;
    if (!read_input_features(description, memory, &features, err))
        return false;

    text missing = {""};
    for (int i = 0; i < count; i++) {
        const cJSON *camera = cJSON_GetArrayItem(cameras, i);
        robot_camera chosen = choices[i].camera;
        if (choices[i].left_out || (is_true_at(camera, "spare") && !chosen.name))
            continue;
        if (!chosen.name) {
            chosen.name = usual_name(camera);
            if (!read_trained_size(features, camera, network_side, &chosen))
                text_append(&missing, " --camera %s=WxH", chosen.name);
        }
        robot->cameras[robot->camera_count++] = chosen;
    }
    if (missing.s[0])
        return fail(err, PIRUN_BAD_REQUEST, "the model does not record the robot's camera resolutions; add%s",
                    missing.s);
    if (robot->camera_count == 0)
        return fail(err, PIRUN_BAD_REQUEST, "no camera is left, and the policy needs at least one");
    return true;
}

/* ---- Joints ---- */

static int position_of(const name_list *names, const char *name)
{
    for (int i = 0; i < names->count; i++)
        if (text_equal(names->items[i], name))
            return i;
    return -1;
}

static bool add_name(name_list *names, const char *name, arena *memory, pirun_error *err)
{
    names->items = arena_grow(memory, names->items, (size_t)names->count, sizeof *names->items, err);
    if (!names->items)
        return false;
    names->items[names->count++] = name;
    return true;
}

static bool names_at(const cJSON *description, const char *path, arena *memory, name_list *names, pirun_error *err)
{
    const cJSON *items = value_at(description, path), *item;
    cJSON_ArrayForEach (item, items)
        if (!add_name(names, string_at(item, ""), memory, err))
            return false;
    return true;
}

/* Robots add ".pos" to a joint's name, and datasets may not. */
static int position_of_joint(const name_list *trained, const char *name)
{
    int length = (int)(strlen(name) - (text_ends_with(name, ".pos") ? strlen(".pos") : 0));
    int bare = position_of(trained, text_format("%.*s", length, name).s);
    return bare >= 0 ? bare : position_of(trained, text_format("%.*s.pos", length, name).s);
}

/* Leaves `names` empty if the flag was not given. A robot may have other names than the checkpoint, but a known name
 * in another position would drive the wrong joint. */
static bool names_from_flag(const arguments *args, const char *flag_name, const name_list *trained, arena *memory,
                            name_list *names, pirun_error *err)
{
    const char *typed = flag_text(args, flag_name);
    if (!typed)
        return true;
    char *list = arena_format(memory, err, "%s", typed), *rest = NULL;
    if (!list)
        return false;
    for (char *name = strtok_r(list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        int trained_position = position_of_joint(trained, name);
        if (position_of(names, name) >= 0)
            return fail(err, PIRUN_BAD_ARGUMENT, "--%s has %s twice", flag_name, name);
        if (trained_position >= 0 && trained_position != names->count)
            return fail(err, PIRUN_BAD_REQUEST,
                        "--%s has %s in column %d, but the policy was trained with it in column %d; give the "
                        "policy's order, which the robot adopts",
                        flag_name, name, names->count, trained_position);
        if (!add_name(names, name, memory, err))
            return false;
    }
    if (names->count == 0 || !utf8_is_valid(typed, strlen(typed)))
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s takes names in UTF-8, with commas between them", flag_name);
    return true;
}

static bool resolve_joints(const arguments *args, const cJSON *description, arena *memory, robot_layout *robot,
                           pirun_error *err)
{
    name_list trained = {0};
    if (!names_at(description, "recipe.actions.names", memory, &trained, err))
        return false;
    if (!names_from_flag(args, "joints", &trained, memory, &robot->joints, err))
        return false;
    if (robot->joints.count == 0)
        robot->joints = trained;

    int width = (int)number_at(description, "recipe.actions.width");
    if (robot->joints.count == 0)
        return fail(err, PIRUN_BAD_REQUEST,
                    "the model does not name its joints; give the robot's %d, in the order of training, as in "
                    "--joints shoulder_pan.pos,shoulder_lift.pos,...",
                    width);
    if (robot->joints.count != width)
        return fail(err, PIRUN_BAD_REQUEST, "--joints has %d names, but the policy's actions have %d columns",
                    robot->joints.count, width);
    return true;
}

static bool resolve_state_names(const arguments *args, const cJSON *description, arena *memory, robot_layout *robot,
                                pirun_error *err)
{
    name_list trained = {0}, *names = &robot->state_names;
    if (!names_at(description, "recipe.state.names", memory, &trained, err))
        return false;
    if (!names_from_flag(args, "state-names", &trained, memory, names, err))
        return false;

    /* A state that was the joints in training goes by the robot's names for them. */
    bool was_joints =
        cJSON_Compare(value_at(description, "recipe.state.names"), value_at(description, "recipe.actions.names"), true);
    bool given = names->count > 0;
    if (!given)
        *names = trained.count > 0 && !was_joints ? trained : robot->joints;

    int most = 0;
    const cJSON *parts = value_at(description, "recipe.state.parts"), *part;
    cJSON_ArrayForEach (part, parts)
        most += (int)number_at(part, "width");
    int min_width = (int)number_at(description, "recipe.state.min_width");
    int least = min_width > 0 ? min_width : most;
    if (names->count >= least && names->count <= most)
        return true;
    text wanted = least < most ? text_format("%d to %d", least, most) : text_format("%d", most);
    if (given)
        return fail(err, PIRUN_BAD_REQUEST, "--state-names has %d names, but the policy's state has %s values",
                    names->count, wanted.s);
    return fail(err, PIRUN_BAD_REQUEST,
                "the policy's state has %s values, so it is not the %d joints; name them with --state-names", wanted.s,
                robot->joints.count);
}

bool robot_layout_resolve(const arguments *args, const cJSON *description, arena *memory, robot_layout *robot,
                          pirun_error *err)
{
    *robot = (robot_layout){0};
    return resolve_cameras(args, description, memory, robot, err) &&
           resolve_joints(args, description, memory, robot, err) &&
           resolve_state_names(args, description, memory, robot, err);
}
