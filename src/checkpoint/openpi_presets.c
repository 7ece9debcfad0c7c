/* openpi's named configs and their adapters. */
#include "checkpoint/openpi.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

const openpi_adapter openpi_aloha = {
    .name = "Aloha",
    .cameras = {{"cam_high", NAMES("images/cam_high"), .required = true},
                {"cam_left_wrist", NAMES("images/cam_left_wrist"), .required = false},
                {"cam_right_wrist", NAMES("images/cam_right_wrist"), .required = false}},
    .ignored_cameras = NAMES("cam_low", "images/cam_low"),
    .state = {{"state", NULL, 14}},
    .action_width = 14,
    .delta_mask = "11111101111110",
};

const openpi_adapter openpi_droid = {
    .name = "Droid",
    .cameras = {{"observation/exterior_image_1_left", NAMES("exterior_image_1_left"), .required = true},
                {"observation/wrist_image_left", NAMES("wrist_image_left"), .required = true}},
    .ignored_cameras = NAMES("observation/exterior_image_2_left", "exterior_image_2_left"),
    .state = {{"observation/joint_position", NAMES("joint_position"), 7},
              {"observation/gripper_position", NAMES("gripper_position"), 1}},
    .action_width = 8,
    .delta_mask = "11111110",
};

const openpi_adapter openpi_libero = {
    .name = "Libero",
    .cameras = {{"observation/image", NAMES("image"), .required = true},
                {"observation/wrist_image", NAMES("wrist_image"), .required = true}},
    .state = {{"observation/state", NAMES("state"), 8}},
    .action_width = 7,
    .delta_mask = "1111110",
};

#define PI0(rows, tokens) .horizon = (rows), .max_tokens = (tokens)
#define PI05(rows) .pi05 = true, .state_in_prompt = true, .horizon = (rows), .max_tokens = 200
#define TROSSEN .adapter = &openpi_aloha, .asset_id = "trossen", .deltas = true
#define DROID .adapter = &openpi_droid, .asset_id = "droid"
#define LIBERO .adapter = &openpi_libero, .asset_id = "physical-intelligence/libero"
#define RESET_POSE .metadata = "{\"reset_pose\": [0, -1.5, 1.5, 0, 0, 0]}"

const openpi_config openpi_presets[] = {
    {"pi0_aloha", TROSSEN, PI0(50, 48), RESET_POSE},
    {"pi0_aloha_towel", TROSSEN, PI0(50, 48), RESET_POSE, .default_prompt = "fold the towel"},
    {"pi0_aloha_tupperware", TROSSEN, PI0(50, 48), RESET_POSE,
     .default_prompt = "open the tupperware and put the food on the plate"},
    {"pi0_aloha_pen_uncap", TROSSEN, PI0(50, 48), .default_prompt = "uncap the pen"},
    {"pi0_aloha_sim", .adapter = &openpi_aloha, .asset_id = "lerobot/aloha_sim_transfer_cube_human", PI0(50, 48),
     .default_prompt = "Transfer cube", .only_first_camera = true},
    {"pi05_aloha", TROSSEN, PI05(50), RESET_POSE},
    {"pi05_aloha_pen_uncap", TROSSEN, PI05(50), .default_prompt = "uncap the pen"},
    {"pi0_droid", DROID, PI0(10, 48)},
    {"pi0_droid_jointpos_polaris", DROID, PI0(10, 100), .deltas = true},
    {"pi0_droid_jointpos_100k_polaris", DROID, PI0(10, 100), .deltas = true},
    {"pi05_droid", DROID, PI05(15)},
    {"pi05_droid_finetune", DROID, PI05(16)},
    {"pi05_full_droid_finetune", DROID, PI05(16), .deltas = true},
    {"pi05_droid_jointpos_polaris", DROID, PI05(15), .deltas = true},
    {"pi0_libero", LIBERO, PI0(50, 48), .deltas = true},
    {"pi0_libero_low_mem_finetune", LIBERO, PI0(50, 48), .deltas = true},
    {"pi05_libero", LIBERO, .pi05 = true, .horizon = 10, .max_tokens = 200},
    {0},
};

const openpi_config *openpi_find_preset(const char *name)
{
    text plain = text_format("%s", name);
    for (char *dash = strchr(plain.s, '-'); dash; dash = strchr(dash, '-'))
        *dash = '_';
    for (const openpi_config *preset = openpi_presets; preset->name; preset++)
        if (text_find(NAMES(preset->name), plain.s) == 0)
            return preset;
    return NULL;
}
