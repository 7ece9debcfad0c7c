/* pirun: runs pi0, pi0.5 and SmolVLA robot policies. docs/c-api.md has a whole example.
 *
 *     pirun_policy_open("checkpoint", NULL, &policy, &error);      once; any thread may use the result
 *     pirun_context_open(policy, &context, &error);                once for each concurrent caller
 *     pirun_infer(context, &request, actions, capacity, &error);   for each observation
 *
 * The library never prints, exits or aborts. A function that can fail returns a status and, if `error` is not NULL,
 * explains it there. Strings are UTF-8. Every `close` and `free` function accepts NULL.
 */
#ifndef PIRUN_H
#define PIRUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PIRUN_API __attribute__((visibility("default")))

#define PIRUN_VERSION "0.1.0"

#define PIRUN_MAX_IMAGE_SIDE 8192 /* the most pixels that an image may have in width, and in height */
#define PIRUN_MAX_BATCH 128       /* the largest `max_batch` */

/* The version of the library that is loaded, which may be newer than this header. */
PIRUN_API const char *pirun_version(void);

/* ---- Errors ---- */

typedef enum {
    PIRUN_OK = 0,
    PIRUN_BAD_ARGUMENT = 1,  /* a wrong call, setting or option */
    PIRUN_BAD_REQUEST = 2,   /* an observation that does not fit, or that the guard refuses; the context stays usable */
    PIRUN_BAD_FILE = 3,      /* a damaged or inconsistent file */
    PIRUN_NOT_FOUND = 4,     /* an absent file or device */
    PIRUN_UNSUPPORTED = 5,   /* a feature that pirun or the device lacks */
    PIRUN_OUT_OF_MEMORY = 6, /* on the host or the device */
    PIRUN_IO_ERROR = 7,
    PIRUN_DEVICE_ERROR = 8, /* the device failed; open the policy again */
    PIRUN_NOT_FINITE = 9,   /* the network gave NaN or infinity, so no actions were returned */
    PIRUN_INTERNAL_ERROR = 10,
    PIRUN_NO_ACTION = 11,   /* an action queue is dry; hold the robot where it is */
    PIRUN_SERVER_ERROR = 12 /* for a pirun_infer_fn whose server has refused, or is gone for good */
} pirun_status;

typedef struct {
    pirun_status code;
    char message[2048]; /* the cause and, where there is one, the cure */
} pirun_error;

/* ---- Options ---- */

typedef struct pirun_options pirun_options;

typedef enum { PIRUN_LOG_INFO = 0, PIRUN_LOG_WARNING = 1 } pirun_log_level;

/* Callbacks run on the thread that called into the library, so on several at once if contexts are used so. */
typedef void pirun_log_fn(void *user, pirun_log_level level, const char *message);
typedef void pirun_progress_fn(void *user, const char *task, double fraction);

typedef enum {
    PIRUN_FETCH_CHECKPOINT = 0,
    PIRUN_FETCH_TOKENIZER = 1,
    PIRUN_FETCH_BACKBONE = 2 /* SmolVLA's: its config.json and its tokenizer, but no weights */
} pirun_fetch_kind;

/* Brings a Hub repository's files into the Hugging Face cache. The library itself never opens a connection.
 * `repository` is owner/name, followed by /subfolder if the model's name has one. `revision` may be any name that Git
 * allows, so escape it in addresses and commands; one with slashes may end in the subfolder. */
typedef pirun_status pirun_fetch_fn(void *user, const char *repository, const char *revision, pirun_fetch_kind kind,
                                    pirun_error *error);

/* Returns NULL only when memory has run out. */
PIRUN_API pirun_options *pirun_options_new(void);
PIRUN_API void pirun_options_free(pirun_options *options);

/* Sets "device", "compile_mode", "tokenizer", "steps", ...: the command line's flags, with `_` for `-`. */
PIRUN_API pirun_status pirun_options_set(pirun_options *options, const char *name, const char *value,
                                         pirun_error *error);

/* Sets "epilogue_fusion", "disable_ops", ...: the command line's `--option NAME=VALUE`. */
PIRUN_API pirun_status pirun_options_set_compile_option(pirun_options *options, const char *name, const char *value,
                                                        pirun_error *error);

/* `user` must outlive the policies opened with these options. Without a logger, warnings from loading go unseen. */
PIRUN_API void pirun_options_set_logger(pirun_options *options, pirun_log_fn *log, void *user);
PIRUN_API void pirun_options_set_progress(pirun_options *options, pirun_progress_fn *progress, void *user);
PIRUN_API void pirun_options_set_fetcher(pirun_options *options, pirun_fetch_fn *fetch, void *user);

/* ---- Policies ---- */

typedef struct pirun_policy pirun_policy;

/* Loads and compiles a checkpoint, or loads an .onnx file. `options` may be NULL, and may be freed on return. */
PIRUN_API pirun_status pirun_policy_open(const char *model, const pirun_options *options, pirun_policy **policy,
                                         pirun_error *error);

/* Close the policy's contexts first. A policy has threads, so it does not survive fork: open it in the child. */
PIRUN_API void pirun_policy_close(pirun_policy *policy);

/* A chunk has `horizon` rows of `action_width` values; noise has `horizon` rows of `noise_width`. */
PIRUN_API int pirun_policy_horizon(const pirun_policy *policy);
PIRUN_API int pirun_policy_action_width(const pirun_policy *policy);
PIRUN_API int pirun_policy_noise_width(const pirun_policy *policy);

/* The most requests that pirun_infer_batch takes at once: the setting "max_batch". */
PIRUN_API int pirun_policy_max_batch(const pirun_policy *policy);

/* JSON owned by the policy: its recipe, assumptions, sizes, memory, device, options and placement. */
PIRUN_API const char *pirun_policy_describe(const pirun_policy *policy);

/* The same JSON without loading the large weights. Release it with pirun_free. */
PIRUN_API pirun_status pirun_inspect(const char *model, const pirun_options *options, char **json, pirun_error *error);

/* Writes a checkpoint as an ONNX model, which pirun_policy_open takes too. `output` ends in ".onnx"; on failure an
 * earlier export there is unharmed. The settings that start with "export_" choose what it holds. Unless `json` is NULL
 * it receives the files, inputs and outputs written; release it with pirun_free. */
PIRUN_API pirun_status pirun_export(const char *model, const pirun_options *options, const char *output, char **json,
                                    pirun_error *error);

/* JSON that lists the devices, and why a back end has none. Release it with pirun_free. */
PIRUN_API pirun_status pirun_list_devices(char **json, pirun_error *error);

PIRUN_API void pirun_free(void *memory);

/* ---- The guard ----
 *
 * Every call passes it. It refuses what is surely wrong, unless the setting "allow" names that check, and warns of what
 * may be. docs/guard.md lists the checks.
 */

typedef struct {
    char code[32];     /* such as "frozen-camera"; codes do not change between releases */
    char subject[128]; /* the joint, camera or key that it is about, or "" */
    char message[512];
} pirun_warning;

/* The code of check `index`, or NULL past the last one. */
PIRUN_API const char *pirun_warning_code(int index);

/* What the guard remembers of one robot, to notice a frozen camera or a moved arm, and to repeat a warning in the log
 * only every ten seconds. Zero it to start. It holds no pointers, so it may be copied. Only one call may use it at a
 * time. */
typedef struct {
    uint64_t opaque[256];
} pirun_history;

/* ---- Requests ----
 *
 * These structs may gain fields at their end. Zero them and set `size` to their sizeof; zero is each field's default.
 */

typedef enum { PIRUN_PIXEL_U8 = 0, PIRUN_PIXEL_F32 = 1 /* in 0..1 */ } pirun_pixel_type;
typedef enum { PIRUN_LAYOUT_HWC = 0, PIRUN_LAYOUT_CHW = 1 } pirun_pixel_layout;
typedef enum { PIRUN_ORDER_RGB = 0, PIRUN_ORDER_BGR = 1 } pirun_channel_order;

typedef struct {
    size_t size;
    const char *key; /* the camera's name */
    const void *pixels;
    int width, height; /* as the camera gives them; pirun resizes */
    size_t row_stride; /* bytes from a row to the next, or 0 if they touch. CHW planes are `height` rows apart */
    pirun_pixel_type type;
    pirun_pixel_layout layout;
    pirun_channel_order order;
} pirun_image;

typedef struct {
    size_t size;
    const char *key;      /* NULL for the whole state in one piece */
    const double *values; /* in robot units */
    size_t count;
} pirun_state;

typedef enum {
    PIRUN_RTC_DEFAULT = 0, /* the recipe's */
    PIRUN_RTC_LINEAR = 1,
    PIRUN_RTC_EXP = 2,
    PIRUN_RTC_ONES = 3,
    PIRUN_RTC_ZEROS = 4
} pirun_rtc_schedule;

typedef enum {
    PIRUN_RTC_MODE_DEFAULT = 0, /* guided if the request has a guidance setting, else the recipe's */
    PIRUN_RTC_GUIDED = 1,       /* steers the sampling towards the previous chunk; any policy can do it */
    PIRUN_RTC_TRAINED = 2       /* keeps `delay` rows as they are; for a policy trained with an action prefix */
} pirun_rtc_mode;

typedef struct pirun_request {
    size_t size;
    const char *prompt; /* NULL for the recipe's default, if it has one */
    const pirun_state *states;
    size_t state_count;
    const pirun_image *images;
    size_t image_count;

    /* The starting noise: these values, else drawn from `seed`, else fresh at every call. */
    const float *noise;
    size_t noise_count;
    bool use_seed;
    uint64_t seed;

    /* Real-time chunking: the unplayed rows of the previous chunk, in robot units, starting at this instant. */
    const float *previous;
    size_t previous_rows; /* each of `action_width` values */
    int delay;            /* how many of them the robot will play during this call */
    int rtc_horizon;      /* these three are the guidance settings; in trained mode they are an error */
    pirun_rtc_schedule rtc_schedule;
    double rtc_guidance;
    pirun_rtc_mode rtc_mode;

    /* No robot will play the result, as when warming up. Nothing is refused by the guard, clamped or logged. */
    bool dry_run;

    /* For servers, whose contexts serve many robots. */
    pirun_history *history;      /* this robot's; NULL for the context's own */
    const char *client;          /* its name in the log */
    const char *ignored_rtc_key; /* a key of its message that is another server's, for the guard to warn of */

    /* Bytes that a queue copies with the observation, for a pirun_infer_fn. */
    const void *attachment;
    size_t attachment_size;

    /* For a policy with a memory (MEM): the earlier observations, oldest first. They lie the recipe's memory.stride
     * control ticks apart, and as far before this one. Only their states and images are read. */
    const struct pirun_request *past;
    size_t past_count;
    bool has_no_past; /* rightly so: the episode is younger than one stride */
} pirun_request;

/* ---- Inference ---- */

/* One caller's working memory. Any thread may use it, but only one at a time. */
typedef struct pirun_context pirun_context;

PIRUN_API pirun_status pirun_context_open(const pirun_policy *policy, pirun_context **context, pirun_error *error);
PIRUN_API void pirun_context_close(pirun_context *context);

/* Is shown the rows that enter each tower ("language.input") and leave each half of a layer ("language.3.attention",
 * "language.3.mlp"), during every call; the expert's at each flow step. Rows are `stride` floats apart. A batch's
 * requests follow one another. SmolVLA also shows "vision.output", and the last "language.keys" and
 * "language.values" that its expert reads. It makes a GPU wait each time, and sees nothing of an ONNX model. */
typedef void pirun_watch_fn(void *user, const char *name, const float *values, int rows, int cols, size_t stride);

PIRUN_API pirun_status pirun_context_open_watched(const pirun_policy *policy, pirun_watch_fn *watch, void *user,
                                                  pirun_context **context, pirun_error *error);

/* Writes `horizon` rows of `action_width` finite values, in robot units, to `actions`, which has room for `capacity`
 * floats. On failure `actions` is left as it was. Keeps no pointer into the request and on the CPU allocates nothing.
 * GPU drivers and ONNX Runtime may, and a GPU's first call is slower. */
PIRUN_API pirun_status pirun_infer(pirun_context *context, const pirun_request *request, float *actions,
                                   size_t capacity, pirun_error *error);

/* One request of a batch. Zero it and set `size` to its sizeof. */
typedef struct {
    size_t size;
    const pirun_request *request;
    float *actions; /* as for pirun_infer */
    size_t capacity;

    /* Set by the call. */
    bool has_actions;
    pirun_error error; /* why it has none */
} pirun_batch_item;

/* Runs up to pirun_policy_max_batch requests together. Each gets what pirun_infer would give it, up to rounding, and a
 * bad one fails alone: play only those with `has_actions`. Returns PIRUN_OK if all succeeded, and else the first
 * failure. A request without a `history` uses the one that the context keeps for its position in the batch. */
PIRUN_API pirun_status pirun_infer_batch(pirun_context *context, pirun_batch_item *items, size_t count,
                                         pirun_error *error);

/* Chooses the request of the last batch that the functions below report on; after each call it is the first. Returns
 * false, and changes nothing, if the batch had no such request. */
PIRUN_API bool pirun_context_select(pirun_context *context, size_t index);

/* The last call's warnings, and the code of the check that refused it, or NULL. They hold until the next call. */
PIRUN_API const pirun_warning *pirun_context_warnings(const pirun_context *context, size_t *count);
PIRUN_API const char *pirun_context_refusal(const pirun_context *context);

/* What the last successful call did. Results belong to the context and hold until its next call. */

/* The token ids that the network saw. */
PIRUN_API const int32_t *pirun_context_tokens(const pirun_context *context, size_t *count);

/* Current picture `index` as the network saw it, or NULL past the last one: RGB planes of `size` x `size` values, with
 * black at -1 and white at 1. `camera` receives the name of the slot that it filled. */
PIRUN_API const float *pirun_context_image(const pirun_context *context, int index, const char **camera, int *size);

/* The same values for any picture, without loading a policy. `description` is its pirun_policy_describe, or a server's
 * /describe. `planes` has room for `capacity` floats, and needs three times the square of the recipe's images.size. */
PIRUN_API pirun_status pirun_fit_image(const char *description, const pirun_image *image, float *planes,
                                       size_t capacity, pirun_error *error);

/* The name and time of stage `index`, or NULL past the last one. The setting "time_stages" splits up "network". The
 * times are those of the whole batch. */
PIRUN_API const char *pirun_context_stage(const pirun_context *context, int index, double *milliseconds);

/* ---- The action queue ----
 *
 * Infers on a thread of its own, and hands out one action for each control tick. Any thread may use a queue, but only
 * one at a time; only the functions that wait may run beside others.
 */

typedef struct pirun_queue pirun_queue;

/* Zero it and set `size` to its sizeof. */
typedef struct {
    size_t size;
    int interval;     /* how far into a chunk the next is asked for; by default the recipe's play_rows, at most half */
    int min_delay;    /* the ticks that an inference is expected to take at least, whatever has been measured */
    bool without_rtc; /* new chunks are not steered to continue the one that is playing */

    /* The seconds between two ticks after which the rows in hand are dropped. By default it is ten usual periods, and
     * at least 0.5. INFINITY is for a simulator, whose clock can stop. */
    double max_gap;
} pirun_queue_options;

/* Set `size` to its sizeof. The counts run from when the queue was opened. */
typedef struct {
    size_t size;
    int rows_left;          /* actions in hand */
    int delay;              /* the ticks that the latest inference took */
    int expected_delay;     /* and that the next is expected to take */
    bool inferring;         /* until the tick that takes up the result */
    bool wants_observation; /* if false, the next tick has no use for one */
    uint64_t ticks, chunks;
    uint64_t dry_ticks;   /* without an action, apart from those before an episode's first chunk */
    uint64_t late_chunks; /* took over after more rows than real-time chunking had held fixed */
} pirun_queue_report;

/* `options` may be NULL. Close the queue before the policy. */
PIRUN_API pirun_status pirun_queue_open(const pirun_policy *policy, const pirun_queue_options *options,
                                        pirun_queue **queue, pirun_error *error);

/* Where a pirun_infer_fn puts its result. It sets only the buffers' contents and `warning_count`. */
typedef struct {
    float *actions;
    size_t capacity; /* exactly one chunk */
    pirun_warning *warnings;
    size_t warning_capacity, warning_count;
} pirun_answer;

/* Infers elsewhere, as on a server. It runs on the queue's thread. With PIRUN_NO_ACTION it says that there is no answer
 * for now, and the queue asks again with a newer observation. Any other failure stops the queue. */
typedef pirun_status pirun_infer_fn(void *user, const pirun_request *request, pirun_answer *answer, pirun_error *error);

/* A queue for a policy that runs elsewhere. `description` is its pirun_policy_describe, or a server's /describe. `log`
 * may be NULL. Both callbacks get `user`. */
PIRUN_API pirun_status pirun_queue_open_remote(const char *description, pirun_infer_fn *infer, pirun_log_fn *log,
                                               void *user, const pirun_queue_options *options, pirun_queue **queue,
                                               pirun_error *error);

/* Waits for an inference that is under way. */
PIRUN_API void pirun_queue_close(pirun_queue *queue);

/* Call it once in every control period; it never waits for the network. It writes this instant's `action_width` values
 * to `action`, or returns PIRUN_NO_ACTION and leaves them alone. `observation` is this instant's too, without
 * `previous`, `delay` and `past`. It is copied if an inference starts from it, and with NULL none starts. For a policy
 * with a memory the queue keeps the past itself, and needs an observation at every tick.
 * Once an inference has failed or a state has been refused, every tick returns that error until the queue is reset. */
PIRUN_API pirun_status pirun_queue_tick(pirun_queue *queue, const pirun_request *observation, float *action,
                                        size_t capacity, pirun_error *error);

/* The last tick's warnings, with those of the chunk that is playing. They hold until the next tick. */
PIRUN_API const pirun_warning *pirun_queue_warnings(const pirun_queue *queue, size_t *count);

/* Returns when no inference is under way. On the thread that ticks, the wait does not count as a gap. */
PIRUN_API void pirun_queue_wait(pirun_queue *queue);

/* The same, but it gives up after `seconds`, and then returns false. */
PIRUN_API bool pirun_queue_wait_for(pirun_queue *queue, double seconds);

/* Starts an episode: forgets the actions in hand or on their way, the past, and any error. It does not wait. */
PIRUN_API void pirun_queue_reset(pirun_queue *queue);

PIRUN_API pirun_status pirun_queue_get_report(const pirun_queue *queue, pirun_queue_report *report, pirun_error *error);

#ifdef __cplusplus
}
#endif

#endif
