/* The parts of the openpi reader. */
#pragma once

#include "checkpoint/statistics.h"

/* What one of openpi's input and output adapters does. */
typedef struct {
    const char *name;
    recipe_camera cameras[3];
    const char *const *ignored_cameras;
    recipe_state_part state[2];
    int action_width;
    const char *delta_mask; /* a digit for each column, when the config asks for deltas */
} openpi_adapter;

extern const openpi_adapter openpi_aloha, openpi_droid, openpi_libero;

/* What openpi keeps in a named Python config, not in the checkpoint. */
typedef struct {
    const char *name;
    const openpi_adapter *adapter; /* NULL if it is the user's own */
    const char *asset_id;          /* where its statistics are; may be NULL */
    bool only_first_camera;        /* the training data has no other */
    const char *default_prompt;    /* may be NULL */
    const char *metadata;          /* JSON; may be NULL */
    const char *unknown_option;    /* one that the training record has, such as "model.history"; may be NULL */
    int horizon, max_tokens;
    bool pi05, state_in_prompt, deltas;
    bool native_units; /* Aloha's joints are not converted (adapt_to_pi is off) */
} openpi_config;

/* Ends with a config that has no name. */
extern const openpi_config openpi_presets[];

/* Ignores case, and the difference between `-` and `_`. */
const openpi_config *openpi_find_preset(const char *name);

/* Overwrites what metadata.pt records, which always includes a name. */
bool openpi_read_record(reader *r, const char *path, openpi_config *config);

/* The statistics sets under the checkpoint's assets/, or under the folder that the user gave. */
typedef struct {
    const char *root;
    const char *const *ids; /* may be NULL */
} openpi_assets;

bool openpi_list_assets(reader *r, openpi_assets *assets);

/* Leaves `out` empty, and says why in the reader's `lacks_statistics`, if there is no set to take. */
bool openpi_read_statistics(reader *r, const openpi_assets *assets, const char *asset_id, robot_statistics *out);

/* Reads a JAX checkpoint's params/ as the reader's weights. */
bool orbax_read(reader *r, const char *folder);
