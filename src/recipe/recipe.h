/* A recipe is plain data: all that a policy needs besides its weights. The frameworks differ only in the recipe that
 * their readers produce. Lists of strings end with NULL, and may themselves be NULL when empty. */
#pragma once

#include "formats/json.h"

enum {
    RECIPE_VERSION = 1,
    RECIPE_MAX_CAMERAS = 16,
    RECIPE_MAX_STATE_PARTS = 16,
    RECIPE_MAX_WIDTH = 1024,
    RECIPE_MAX_IMAGE_SIZE = 1024,
    RECIPE_MAX_HORIZON = 2000,
    RECIPE_MAX_STEPS = 200,
    RECIPE_MAX_TOKENS = 2048,
    RECIPE_MAX_TASK_BYTES = 16384,
    RECIPE_MAX_TEMPLATE_BYTES = 1024,
    RECIPE_MAX_GUIDANCE = 1000000,
    RECIPE_MAX_MEMORY_FRAMES = 16,
    RECIPE_MAX_MEMORY_TICKS = 2000, /* from the oldest remembered observation to the current one */
    RECIPE_ALOHA_WIDTH = 14
};

/* ---- Cameras ---- */

typedef struct {
    const char *name;           /* the key that callers are expected to use */
    const char *const *aliases; /* other keys for the same slot */
    bool required;              /* its absence is an error, not a warning */
    bool spare;                 /* it was empty in training, so its absence is not even a warning */
} recipe_camera;

typedef enum { RESIZE_BILINEAR /* on floats */, RESIZE_ANTIALIASED /* Pillow's, on bytes */ } resize_filter;
typedef enum { ALIGN_CENTER, ALIGN_BOTTOM_RIGHT } image_alignment;

/* Where the size is no multiple of a patch's: the last rows and columns are left out, or filled up with black. */
typedef enum { PATCHES_DROP, PATCHES_PAD } partial_patches;

typedef struct {
    int size; /* the side of the square that the network sees */
    resize_filter filter;
    image_alignment alignment;
    double padding; /* the bars, where black is -1 */
    partial_patches partial_patches;
} recipe_images;

/* ---- Normalisation ---- */

typedef enum { NORM_IDENTITY, NORM_MEAN_STD, NORM_RANGE /* low..high to -1..1 */ } normalization_mode;

/* What is done about a spread (std, or high - low) of zero. */
typedef enum {
    GUARD_REPLACE_ZERO, /* a range of 0 becomes epsilon; std gains epsilon on the way in only */
    GUARD_ADD,          /* the spread gains epsilon, both ways */
    GUARD_UNIT,         /* a spread below epsilon becomes 1; then it gains epsilon, both ways */
    GUARD_UNIT_CENTERED /* the same, and such a range is centred on its constant */
} spread_guard;

typedef struct {
    normalization_mode mode;
    int count;                /* of each list; columns past it have no statistics */
    const double *mean, *std; /* NORM_MEAN_STD */
    const double *low, *high; /* NORM_RANGE */
    double epsilon;
    spread_guard guard;
} normalization;

/* ---- State and actions ---- */

typedef struct {
    const char *name;
    const char *const *aliases;
    int width;
} recipe_state_part;

typedef enum { PAD_AFTER_NORMALIZING, PAD_BEFORE_NORMALIZING } state_padding;

typedef struct {
    recipe_state_part parts[RECIPE_MAX_STATE_PARTS]; /* joined in this order */
    int part_count;
    int min_width;            /* a lone part may be as short as this where the robot's width is unknown; else 0 */
    const char *const *names; /* of the joints, for messages */
    int padded_width;         /* with zeros */
    state_padding padding;
    normalization normalization;
} recipe_state;

typedef struct {
    int width;        /* the columns that the robot gets */
    int padded_width; /* the columns that the network has */
    int horizon;
    int play_rows; /* how many rows upstream plays before it asks again */
    const char *const *names;
    normalization normalization;
    normalization previous; /* brings a previous chunk into the network; NORM_IDENTITY only if `normalization` is */
    const int *delta_from;  /* for each column the state value that is added to it, or -1; may be NULL */
} recipe_actions;

/* A number for each column of the actions, with NaN for none. `values` is NULL if no column has one. */
typedef struct {
    const double *values;
    int count;
} recipe_bounds;

/* What the first row's step is measured from. Only the user knows whether the actions are positions. */
typedef enum { FIRST_STEP_UNSET, FIRST_STEP_FROM_STATE, FIRST_STEP_FREE } first_step_rule;
typedef enum { BREACH_REFUSE, BREACH_CLAMP } breach_rule;

/* In robot units. */
typedef struct {
    recipe_bounds low, high, max_step;
    first_step_rule first_step;
    breach_rule on_breach;
} recipe_limits;

/* Fixed conversions between a robot's units and the policy's, outside normalisation and deltas. */
typedef enum { ROBOT_PLAIN, ROBOT_ALOHA } robot_adapter;

/* ---- Prompt ---- */

typedef enum {
    BINS_FLOOR,  /* floor(128 s) + 128, from -1 to 255 */
    BINS_CLIPPED /* trunc((clip(s, -1, 1) + 1) * 128), at most 255 */
} state_binning;

typedef enum {
    NEWLINE_NONE,
    NEWLINE_IF_MISSING, /* added to the text */
    NEWLINE_SEPARATE    /* always added, and tokenised by itself */
} prompt_newline;

/* The end at which a prompt that is too long loses tokens. */
typedef enum { TRUNCATE_RIGHT, TRUNCATE_LEFT } truncation_side;

typedef struct {
    const char *template; /* with {task} and, if the state is part of it, {state} */
    const char *fallback; /* the task of a request that has none; may be NULL */
    bool clean;           /* strip the task, then turn `_` and line feeds into spaces */
    prompt_newline newline;
    bool special_tokens; /* literal "<eos>" and the like become that token */
    bool bos;            /* the tokens start with the tokenizer's BOS */
    bool split_digits;   /* a tokenizer file's rule that each digit stands alone is followed, if it has one */
    int max_tokens;      /* BOS included */
    truncation_side truncation;
    bool padded_state; /* {state} has state.padded_width numbers, not only the robot's */
    state_binning binning;
    int padding_bin; /* what the numbers past the robot's own are; -1 to bin them like the rest */
    /* Text around a state that enters the prefix as one row; each is tokenised by itself. May be NULL. */
    const char *state_lead, *state_trail;
} recipe_prompt;

/* ---- Sampling ---- */

typedef enum { TIME_DIRECT /* 1 + s dt, in double */, TIME_ACCUMULATED /* t += dt, in float32 */ } flow_time;

typedef struct {
    int steps;
    flow_time time;
    double min_period, max_period;
    int max_delay;           /* above 0, the policy was trained to continue this many given rows */
    pirun_rtc_mode rtc_mode; /* of a request that neither names one nor has a guidance setting */
    int rtc_horizon;         /* the defaults of guided real-time chunking */
    pirun_rtc_schedule rtc_schedule;
    double rtc_guidance;
} recipe_sampling;

/* ---- The network ---- */

/* What SmolVLA's tensors do not tell. All zero for pi0 and pi0.5. */
typedef struct {
    int vision_heads, head_size;
    double vision_epsilon, text_epsilon;
    int self_attention_every; /* the expert attends to itself at each such layer of the text model; 0 for never */
    bool shifted_positions;   /* patches are numbered 0, 0, 1, ... along each side, as a faulty transformers did */
    bool image_markers;       /* special tokens stand around each camera's rows, */
    int empty_slots;          /* and around this many absent cameras, */
    int camera_slots;         /* as far as these slots go */
} recipe_network;

/* MEM: the policy also sees earlier observations, `stride` control ticks apart. All zero if it does not. */
typedef struct {
    int frames; /* the current one included */
    int stride;
    bool images, states;
    int attention_every; /* each such layer of the vision tower attends across time */
} recipe_memory;

typedef struct {
    recipe_camera cameras[RECIPE_MAX_CAMERAS]; /* in the network's order */
    int camera_count;
    const char *const *ignored_cameras; /* accepted and unused */
    recipe_images images;
    recipe_state state;
    recipe_actions actions;
    recipe_limits limits;
    robot_adapter robot;
    bool float64; /* the arithmetic on states and actions; else float32 */
    recipe_prompt prompt;
    recipe_sampling sampling;
    recipe_network network;
    recipe_memory memory;
    const char *metadata; /* the JSON object that a server greets clients with; may be NULL */
} recipe;

/* 224 px, centred, 50 rows, 10 steps, 32 columns, the usual periods and guidance; no cameras, state or prompt. */
recipe recipe_defaults(void);

/* The names of pirun_rtc_mode's and pirun_rtc_schedule's values, from 1 on. Both end with NULL. */
extern const char *const RTC_MODE_NAMES[3], *const RTC_SCHEDULE_NAMES[5];

/* Whether it has the lists that its mode needs. */
bool normalization_is_complete(const normalization *n);

/* How many patches of this side lie along a side of the picture. */
int recipe_patch_grid(const recipe_images *images, int patch);

/* The greatest gain of guided chunking that does not overshoot the previous chunk. */
double recipe_most_guidance(const recipe_sampling *sampling);

/* The frames that the network gets of each camera, when a request has this many past observations. */
static inline int recipe_camera_frames(const recipe *r, int past_count)
{
    return r->memory.images ? 1 + past_count : 1;
}

/* The most past observations that a request may have. */
static inline int recipe_most_past(const recipe *r)
{
    return r->memory.frames > 0 ? r->memory.frames - 1 : 0;
}

/* The sum of the parts' widths. */
int recipe_state_width(const recipe *r);

/* Whether `key` is the name or one of the aliases, which may be NULL. */
bool recipe_key_matches(const char *name, const char *const *aliases, const char *key);

/* The position of the camera that answers to `key`, or -1. */
int recipe_camera_slot(const recipe *r, const char *key);

/* Everything downstream relies on a recipe that has passed. Errors name the field by its JSON path. */
bool recipe_check(const recipe *r, pirun_error *err);

/* For cJSON_Delete. */
cJSON *recipe_to_json(const recipe *r, pirun_error *err);

/* Overwrites the fields that `source` has, so a file may be whole or give only changes. An unknown field is an error.
 * Strings may point into `source`. It does not call recipe_check. On failure `r` is left as it was. */
bool recipe_update(recipe *r, const cJSON *source, arena *memory, pirun_error *err);
