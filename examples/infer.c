/* Runs a policy for a six-joint arm with two cameras, once:  infer CHECKPOINT [TOKENIZER] */
#include <pirun.h>

#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 640, HEIGHT = 480 };

static void print_message(void *user, pirun_log_level level, const char *message)
{
    fprintf(user, "%s%s\n", level == PIRUN_LOG_WARNING ? "warning: " : "", message);
}

static pirun_status open_policy(const char *model, const char *tokenizer, pirun_policy **policy, pirun_error *error)
{
    pirun_options *options = pirun_options_new();
    if (!options)
        return PIRUN_OUT_OF_MEMORY;
    pirun_options_set_logger(options, print_message, stderr);
    pirun_status status = tokenizer ? pirun_options_set(options, "tokenizer", tokenizer, error) : PIRUN_OK;
    if (status == PIRUN_OK)
        status = pirun_policy_open(model, options, policy, error);
    pirun_options_free(options);
    return status;
}

/* A robot does this in a loop, with its cameras' frames and its joints' positions. */
static pirun_status act(pirun_context *context, float *actions, size_t capacity, pirun_error *error)
{
    static uint8_t front[HEIGHT][WIDTH][3], wrist[HEIGHT][WIDTH][3];
    const double joints[] = {0, 28, -6, 52, -52, 18};

    const pirun_image images[] = {
        {sizeof(pirun_image), "observation.images.front", front, WIDTH, HEIGHT, .order = PIRUN_ORDER_BGR},
        {sizeof(pirun_image), "observation.images.wrist", wrist, WIDTH, HEIGHT, .order = PIRUN_ORDER_BGR},
    };
    const pirun_state state = {.size = sizeof state, .values = joints, .count = 6};
    const pirun_request request = {
        .size = sizeof request,
        .prompt = "pick up the red cube",
        .states = &state,
        .state_count = 1,
        .images = images,
        .image_count = 2,
        .use_seed = true, /* so that this example repeats; a robot leaves it out */
    };
    return pirun_infer(context, &request, actions, capacity, error);
}

static pirun_status print_chunk(const pirun_policy *policy, pirun_context *context, pirun_error *error)
{
    size_t width = (size_t)pirun_policy_action_width(policy), count = (size_t)pirun_policy_horizon(policy) * width;
    float *actions = malloc(count * sizeof *actions);
    pirun_status status = actions ? act(context, actions, count, error) : PIRUN_OUT_OF_MEMORY;
    for (size_t i = 0; status == PIRUN_OK && i < count; i++)
        printf("%10.4f%c", actions[i], (i + 1) % width ? ' ' : '\n');
    size_t doubts;
    const pirun_warning *warnings = pirun_context_warnings(context, &doubts);
    for (size_t i = 0; i < doubts; i++) /* the logger has them too, but here a robot can act on them */
        fprintf(stderr, "the guard says %s %s\n", warnings[i].code, warnings[i].subject);
    free(actions);
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: %s CHECKPOINT [TOKENIZER]\n", argv[0]);
        return 2;
    }
    pirun_error error = {.message = "out of memory"};
    pirun_policy *policy = NULL;
    pirun_context *context = NULL;
    bool ok = open_policy(argv[1], argv[2], &policy, &error) == PIRUN_OK &&
              pirun_context_open(policy, &context, &error) == PIRUN_OK &&
              print_chunk(policy, context, &error) == PIRUN_OK;
    if (!ok)
        fprintf(stderr, "error: %s\n", error.message);
    pirun_context_close(context);
    pirun_policy_close(policy);
    return ok ? 0 : 1;
}
