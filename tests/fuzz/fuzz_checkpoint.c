/* The readers of configs. An input takes the place of one file of a sound checkpoint; a word in it says which. */
#include "checkpoint/checkpoint.h"
#include "support/check.h"

#include <stdlib.h>
#include <unistd.h>

#define BACKBONE FIXTURES "/smolvla-so101/checkpoint/backbone"

static const struct {
    const char *word, *fixture, *file;
    checkpoint_settings settings;
} places[] = {
    {"peft_type", "lerobot-pi05", "adapter_config.json", {.base = FIXTURES "/lerobot-pi05/checkpoint"}},
    {"weight_map", "lerobot-pi0", "model.safetensors.index.json", {.raw = true}},
    {"smolvla_new_line", "smolvla-so101", "policy_preprocessor.json", {.backbone = BACKBONE}},
    {"vlm_model_name", "smolvla-so101", "config.json", {.backbone = BACKBONE}},
    {"vision_config", "smolvla-so101", "backbone/config.json", {0}},
    {"use_visual_memory\": true", "lerobot07-pi05-mem", "config.json", {0}},
    {"policy_preprocessor", "lerobot-pi05-relative", "policy_preprocessor.json", {0}},
    {"policy_postprocessor", "lerobot-pi05-relative", "policy_postprocessor.json", {0}},
    {"proj_width", "opentau-pi05", "config.json", {.inspecting = true}},
    {"norm_stats", "openpi-pi05-droid", "assets/norm_stats.json", {.inspecting = true}},
    {"action_horizon\"", "openpi-pi05-droid", "config.json", {.preset = "pi05_droid", .raw = true}},
    {"data.pkl", "openpi-pi0-aloha", "metadata.pt", {.inspecting = true}},
    {"", "lerobot-pi05-libero", "config.json", {0}},
};

static void link_file(const char *source, const char *folder, const char *name)
{
    if (symlink(source, path_join(folder, name).s) != 0)
        abort();
}

static text prepare_folder(int place)
{
    arena memory = {0};
    pirun_error err;
    const char *file = places[place].file;
    bool adapter = text_after(file, "adapter"), sharded = text_ends_with(file, "index.json");
    text folder = scratch_folder(), fixture = text_format(FIXTURES "/%s/checkpoint", places[place].fixture);
    for (const char **name = folder_list(fixture.s, &memory, &err); *name; name++) {
        bool weights = text_equal(*name, "model.safetensors");
        text source = path_join(fixture.s, *name);
        if (!text_equal(*name, file) && is_file(source.s))
            link_file(source.s, folder.s, weights && (adapter || sharded) ? "shard.safetensors" : *name);
    }
    if (adapter)
        link_file(FIXTURES "/variants/peft-patterns/adapter_model.safetensors", folder.s, "adapter_model.safetensors");
    if (!folder_create(path_parent(path_join(folder.s, file).s).s, &err))
        abort();
    arena_free(&memory);
    return folder;
}

static bool contains(const uint8_t *data, size_t size, const char *word)
{
    size_t length = strlen(word);
    for (size_t at = 0; length > 0 && at + length <= size; at++)
        if (data[at] == (uint8_t)word[0] && memcmp(data + at, word, length) == 0)
            return true;
    return length == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static text folders[COUNT_OF(places)];
    int place = 0;
    while (!contains(data, size, places[place].word))
        place++;
    if (!folders[place].s[0])
        folders[place] = prepare_folder(place);
    pirun_error err = {0};
    text path = path_join(folders[place].s, places[place].file);
    remove(path.s); /* replacing a file would wait for the disk */
    if (!file_write(path.s, data, size, &err))
        abort();
    checkpoint c;
    checkpoint_settings settings = places[place].settings;
    settings.tokenizer = FIXTURES "/tokenizer";
    if (checkpoint_open(folders[place].s, &settings, &(logger){0}, &c, &err))
        cJSON_Delete(recipe_to_json(&c.recipe, &err));
    else if (!err.message[0] || err.code == PIRUN_OK)
        abort();
    checkpoint_close(&c);
    return 0;
}
