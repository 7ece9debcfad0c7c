/* The parts of the LeRobot reader. */
#pragma once

#include "checkpoint/statistics.h"

#define PREPROCESSOR "policy_preprocessor.json"
#define POSTPROCESSOR "policy_postprocessor.json"
#define LEROBOT_STATE "observation.state"
#define LEROBOT_ACTION "action"
#define STATE_INDEX_MAP "state_action_index_map"

typedef struct {
    scaling mode;
    double epsilon;
    statistics values;
} pipeline_scaling;

enum {
    STEP_RENAME = 1,
    STEP_RELATIVE = 2,
    STEP_NORMALIZE = 4,
    STEP_PROMPT = 8,
    STEP_TOKENIZE = 16,
    STEP_UNNORMALIZE = 32,
    STEP_ABSOLUTE = 64
};

/* What the saved processor steps do, or those that LeRobot would create from the config. */
typedef struct {
    unsigned steps;       /* those that the files have */
    const cJSON *renames; /* the caller's keys to the model's; may be NULL */
    pipeline_scaling state, previous, actions;
    statistics state_after;        /* the unnormaliser's copy of the state's, which only shows its origin */
    tensor_set statistics_after;   /* all of the unnormaliser's */
    tensor_set all_statistics;     /* the normaliser's, which also tell the cameras of the training data */
    const cJSON *features, *modes; /* the normaliser's; may be NULL */
    bool pi05_prompt, omits_state, newline;
    int max_tokens;
    bool subtracts_state, adds_state;
    const char *const *action_names, *const *absolute_joints;
    const cJSON *state_index_map; /* for each action, the state value that it is relative to; may be NULL */
} pipeline;

bool lerobot_read_pipeline(reader *r, pipeline *p);

/* Adds one entry of a processor file's steps. */
bool lerobot_read_step(reader *r, const char *file, const cJSON *entry, pipeline *p);

/* Fails or warns where the processor files contradict each other, the config or the weights. */
bool lerobot_check_agreement(reader *r, const pipeline *p);

/* Names the cameras and the state as callers know them. */
bool lerobot_name_inputs(reader *r, const pipeline *p);

/* Whether this is a policy of LeRobot 0.1 to 0.3, which has no processors and keeps statistics as weights. */
bool lerobot_is_first_port(const reader *r);

/* lerobot_memory.c: pi0.5's MEM. It comes once the rest of the recipe is known. */
bool lerobot_read_memory(reader *r);

/* lerobot_smolvla.c: the network's settings, and once the pipeline has been applied, the inputs' form. */
bool smolvla_read_network(reader *r);
bool smolvla_settle_inputs(reader *r, const pipeline *p);

/* lerobot_sets.c: for a checkpoint that has statistics for each of several robots, takes the user's choice. */
bool lerobot_choose_set(reader *r, pipeline *p);

/* Reads the base under a PEFT adapter as the reader's weights, and merges the adapter in. */
bool peft_read(reader *r);
