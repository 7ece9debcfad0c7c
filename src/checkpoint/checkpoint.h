/* Reads a checkpoint of any framework as a recipe and weights under canonical names.
 *
 * Canonical names are those of openpi's PyTorch model, or LeRobot's for SmolVLA, with two rules: pi0's token table is
 * always `...language_model.embed_tokens.weight`, and tensors that inference never needs (the heads, statistics,
 * training-only layers) are left out. Whatever else the files hold stays in the set, for the model to use or to refuse
 * by name.
 */
#pragma once

#include "base/log.h"
#include "base/tensor.h"
#include "recipe/recipe.h"

/* The user's choices. NULL, 0 and false leave the choice to the checkpoint. */
typedef struct {
    const char *tokenizer;       /* a file, or a folder that has one */
    const char *backbone;        /* SmolVLA's: a folder with its config.json, or a Hub name */
    const char *preset;          /* an openpi config's name */
    const char *recipe;          /* a file that overrides what the checkpoint says */
    const char *base;            /* the checkpoint under a LoRA adapter */
    const char *statistics;      /* a file or folder to take them from */
    const char *statistics_set;  /* which of several, by name or number */
    const char *preprocessing;   /* the version of LeRobot that trained it */
    const char *prompt_template; /* OpenTau's, by version */
    const char *padding_bin;
    const char *default_prompt;
    const char *ignore_tensors; /* comma-separated modules that inference does not use */
    int steps;
    bool raw;        /* run without statistics, in the network's own units */
    bool inspecting; /* nothing will run, so a missing tokenizer is only noted */
    pirun_fetch_fn *fetch;
    void *fetch_user;
} checkpoint_settings;

typedef struct {
    arena memory; /* owns all of it, open files included */
    const char *folder;
    const char *framework; /* for people only */
    bool has_own_exporter; /* its framework writes ONNX files, with the inputs and outputs of pirun's */
    recipe recipe;         /* has passed recipe_check */
    tensor_set weights;
    const char *tokenizer;    /* a file's path; NULL only when inspecting */
    bool trained_tokenizer;   /* training used that very file, so its own settings count too */
    const char *compile_mode; /* NULL unless the checkpoint asks for one */
    int own_steps;            /* the flow steps that it has without the user's changes */
    /* For the guard: how the user's choices leave out what the checkpoint's own files declare. NULL if they do not. */
    const char *dropped_state, *dropped_deltas;
    bool may_have_deltas;     /* the recipe has none, against the evidence, and the user has not said so */
    const char **assumptions; /* sentences: whatever the files did not settle, and how to choose otherwise */
    int assumption_count;
} checkpoint;

/* `model` is a path or a Hub name. `c` must not move afterwards, and needs checkpoint_close even on failure. An
 * assumption that could change the actions is also logged. */
bool checkpoint_open(const char *model, const checkpoint_settings *settings, const logger *log, checkpoint *c,
                     pirun_error *err);
void checkpoint_close(checkpoint *c);
