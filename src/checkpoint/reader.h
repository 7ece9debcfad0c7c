/* What the readers of the three frameworks share. */
#pragma once

#include "checkpoint/checkpoint.h"

#define PALIGEMMA "paligemma_with_expert.paligemma."
#define VISION PALIGEMMA "model.vision_tower.vision_model."
#define PROJECTOR PALIGEMMA "model.multi_modal_projector."
#define LANGUAGE PALIGEMMA "model.language_model."
#define EXPERT "paligemma_with_expert.gemma_expert.model."
#define TOKEN_TABLE LANGUAGE "embed_tokens.weight"

#define SMOLVLA "vlm_with_expert."
#define SMOLVLM SMOLVLA "vlm.model."

/* pi0.5's prompt, in openpi and LeRobot. */
#define STATE_PROMPT "Task: {task}, State: {state};\nAction: "

/* What the files' tensors told before they got their canonical names. */
typedef struct {
    bool pi05;                       /* the expert has adaptive norms */
    bool smolvla;                    /* they are not pi0's or pi0.5's at all */
    bool model_prefix;               /* names started with `model.` */
    bool tied_table;                 /* the token table was stored only as the head */
    bool discrete_head;              /* OpenTau's */
    tensor_set buffers;              /* statistics stored among the weights */
    const char *const *unused_heads; /* the modules that were left out; may be NULL */
} weight_signs;

typedef struct {
    checkpoint *out;
    const checkpoint_settings *settings;
    const logger *log;
    pirun_error *err;
    arena *memory; /* these three are parts of `out` */
    recipe *recipe;
    tensor_set *weights;

    const cJSON *config; /* the policy's; NULL if there is none */
    const char *config_path;
    const cJSON *changes; /* the user's recipe file; may be NULL */
    weight_signs signs;
    struct {
        bool state_in_prompt, deltas;
        const int *delta_from; /* for `width` columns, if the files say which have deltas; else NULL */
        int width;
    } declared;                 /* by the checkpoint's own files, and not by a preset or a guess */
    bool cameras_in_doubt;      /* the files do not settle their order, so any in the recipe file is as good */
    const char *given_folder;   /* as the user named it; the checkpoint may lie below. May be NULL */
    const char *base_folder;    /* of an adapter's base; else NULL */
    const char *tokenizer_name; /* as the checkpoint gives it; may be NULL */
    const char *backbone_name;  /* likewise, for SmolVLA */
    const char *backbone;       /* the folder that was found for that; may be NULL */

    /* For errors, which come only once the recipe file has had its say. Each may be NULL. */
    const char *const *statistics_files; /* those that were read */
    const char *lacks_statistics;        /* why there are none, or not all */
    const char *statistics_cure;         /* what fits that cause better than `statistics` or `raw` */
} reader;

/* Both list a sentence among the assumptions. One that could change the actions is assumed, which also warns. */
bool reader_assume(reader *r, const char *format, ...) PRINTF_LIKE(2);
bool reader_note(reader *r, const char *format, ...) PRINTF_LIKE(2);

/* A file of the checkpoint's folder. */
text reader_path(const reader *r, const char *name);

/* Leaves `value` NULL if the checkpoint's folder has no such file. */
bool reader_optional_json(reader *r, const char *name, const cJSON **value);

/* Whether the user's recipe file has lists of its own for the actions' normalisation. */
bool reader_recipe_gives_statistics(const reader *r);

/* The first of an object's fields that is not among `known`, or NULL. `object` may be NULL. */
const char *reader_unknown_option(const cJSON *object, const char *const *known);

/* Refuses such a field by name: forks add options, and one that is skipped could change the actions unnoticed. */
bool reader_check_options(reader *r, const cJSON *object, const char *const *known);

/* Adds a copy of `item` to a NULL-terminated list, unless the list has it. */
bool reader_append(reader *r, const char *const **list, const char *item);

/* Each fills the weights and the recipe. */
bool lerobot_read(reader *r);
bool openpi_read(reader *r);
bool opentau_read(reader *r);

/* Whether a config with a `type` was written by OpenTau, whose types overlap with LeRobot's. */
bool opentau_wrote(const cJSON *config);
