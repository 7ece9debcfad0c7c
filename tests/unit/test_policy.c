/* Promises of the public API that the command line cannot show. */
#include "support/check.h"
#include "support/demo_call.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static atomic_long allocations;

#if defined(PIRUN_SANITIZE)

#include <sanitizer/allocator_interface.h>

static void count_allocation(const volatile void *memory, size_t size)
{
    (void)memory, (void)size;
    allocations++;
}

static void ignore_release(const volatile void *memory)
{
    (void)memory;
}

static bool start_counting(void)
{
    return __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_release);
}

#else

static bool start_counting(void)
{
    return false;
}

#endif

typedef struct {
    pirun_policy *policy;
    pirun_context *context;
} opened;

static pirun_error err;

static opened open_demo(const char *precision, pirun_watch_fn *watch, void *user)
{
    opened o;
    pirun_options *options = pirun_options_new();
    pirun_options_set(options, "device", "cpu", NULL);
    pirun_options_set(options, "compile_mode", "default", NULL);
    pirun_options_set(options, "precision", precision, NULL);
    assert_ok(pirun_policy_open(DEMO_CHECKPOINT, options, &o.policy, &err) == PIRUN_OK);
    pirun_options_free(options);
    assert_ok(pirun_context_open_watched(o.policy, watch, user, &o.context, &err) == PIRUN_OK);
    return o;
}

static void close_demo(opened o)
{
    pirun_context_close(o.context);
    pirun_policy_close(o.policy);
}

static void a_call_allocates_nothing(void **state)
{
    (void)state;
    if (!start_counting()) {
        print_message("Allocations are counted through AddressSanitizer, so this runs in that build.\n");
        skip();
    }
    for (const char *const *precision = (const char *[]){"f32", "int8", NULL}; *precision; precision++) {
        allocations = 0;
        opened o = open_demo(*precision, NULL, NULL);
        assert_true(allocations > 0);
        allocations = 0;
        float actions[DEMO_CHUNK];
        for (uint64_t seed = 0; seed < 6; seed++)
            assert_ok(call_demo(o.context, seed, actions, &err) == PIRUN_OK);
        assert_int_equal(allocations, 0);
        close_demo(o);
    }
}

static void nothing_carries_over_between_calls(void **state)
{
    (void)state;
    opened o = open_demo("f32", NULL, NULL);
    float first[DEMO_CHUNK], other[DEMO_CHUNK], again[DEMO_CHUNK];
    assert_ok(call_demo(o.context, 6, first, &err) == PIRUN_OK && call_demo(o.context, 1, other, &err) == PIRUN_OK);
    assert_int_equal(
        pirun_infer(o.context, &(pirun_request){sizeof(pirun_request), "no cameras"}, again, DEMO_CHUNK, &err),
        PIRUN_BAD_REQUEST);
    assert_null(pirun_context_stage(o.context, 0, NULL));
    assert_ok(call_demo(o.context, 6, again, &err) == PIRUN_OK);
    assert_memory_equal(first, again, sizeof first);
    close_demo(o);
}

static void an_overwritten_checkpoint_stops_a_policy_unless_its_tokens_are_resident(void **state)
{
    (void)state;
    text folder = scratch_folder();
    arena memory = {0};
    for (const char **name = folder_list(DEMO_CHECKPOINT, &memory, &err); *name; name++) {
        bytes content;
        if (folder_has(DEMO_CHECKPOINT, *name))
            assert_ok(file_read(path_join(DEMO_CHECKPOINT, *name).s, SIZE_MAX, &memory, &content, &err) &&
                      file_write(path_join(folder.s, *name).s, content.data, content.size, &err));
    }
    for (long resident = 0; resident < 2; resident++) {
        opened o;
        pirun_options *options = pirun_options_new();
        pirun_options_set(options, "tokenizer", DEMO_CHECKPOINT "/tokenizer", NULL);
        pirun_options_set_compile_option(options, "resident_tokens", resident ? "true" : "false", NULL);
        assert_ok(pirun_policy_open(folder.s, options, &o.policy, &err) == PIRUN_OK &&
                  pirun_context_open(o.policy, &o.context, &err) == PIRUN_OK);
        pirun_options_free(options);
        text weights = path_join(folder.s, "model.safetensors");
        assert_int_equal(utimes(weights.s, (struct timeval[2]){{resident, 0}, {resident, 0}}), 0);
        float actions[DEMO_CHUNK];
        assert_ok(call_demo(o.context, 0, actions, &err) == PIRUN_OK);
        bytes content;
        assert_ok(file_read(weights.s, SIZE_MAX, &memory, &content, &err));
        assert_int_equal(truncate(weights.s, 0) + truncate(weights.s, (off_t)content.size), 0);
        assert_int_equal(call_demo(o.context, 0, actions, &err), resident ? PIRUN_OK : PIRUN_BAD_FILE);
        assert_ok(file_write(weights.s, content.data, content.size, &err));
        close_demo(o);
    }
    arena_free(&memory);
}

static void wrong_calls_are_errors(void **state)
{
    (void)state;
    opened o = open_demo("f32", NULL, NULL);
    pirun_request request = {sizeof request};
    pirun_policy *policy = o.policy;
    float actions[DEMO_CHUNK];
    assert_fails_with(pirun_infer(o.context, &request, actions, DEMO_CHUNK - 1, &err) == PIRUN_OK, "16 rows of 2");
    assert_int_equal(pirun_infer(NULL, &request, actions, DEMO_CHUNK, NULL), PIRUN_BAD_ARGUMENT);
    assert_int_equal(pirun_infer(o.context, NULL, actions, DEMO_CHUNK, NULL), PIRUN_BAD_ARGUMENT);
    assert_int_equal(pirun_policy_open(NULL, NULL, &policy, NULL), PIRUN_BAD_ARGUMENT);
    assert_null(policy);
    pirun_options *options = pirun_options_new();
    assert_fails_with(pirun_options_set(options, "colour", "red", &err) == PIRUN_OK, "compile_mode");
    assert_fails_with(pirun_options_set(options, "strict", "perhaps", &err) == PIRUN_OK, "true or false");
    pirun_options_free(options);
    close_demo(o);
}

typedef struct {
    pirun_context *context;
    text names;
    pirun_status nested;
} watcher;

static void watch(void *user, const char *name, const float *values, int rows, int cols, size_t stride)
{
    watcher *w = user;
    float actions[DEMO_CHUNK];
    assert_true(rows > 0 && stride >= (size_t)cols && values[0] == values[0]);
    text_list(&w->names, name);
    w->nested = call_demo(w->context, 0, actions, &(pirun_error){0});
}

static void a_watcher_sees_each_layer_and_a_busy_context_is_refused(void **state)
{
    (void)state;
    watcher w = {0};
    opened o = open_demo("f32", watch, &w);
    w.context = o.context;
    float actions[DEMO_CHUNK];
    assert_ok(call_demo(o.context, 0, actions, &err) == PIRUN_OK);
    assert_non_null(text_after(w.names.s, "vision.input, vision.0.attention, vision.0.mlp, "));
    assert_non_null(strstr(w.names.s, "language.1.mlp, expert.input, expert.0.attention"));
    assert_int_equal(w.nested, PIRUN_BAD_ARGUMENT);
    close_demo(o);
}

static void a_description_is_enough_to_fit_a_picture(void **state)
{
    (void)state;
    enum { COUNT = 3 * 48 * 48 };
    static uint8_t pixels[20 * 70 * 3];
    static float planes[COUNT];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(7 * i);
    pirun_image image = {sizeof image, "table", pixels, 70, 20, .order = PIRUN_ORDER_BGR};
    pirun_state joints = {sizeof joints, NULL, (const double[]){0.5, 1.5}, 2};
    pirun_request request = {sizeof request, "a task", &joints, 1, &image, 1};
    opened o = open_demo("f32", NULL, NULL);
    float actions[DEMO_CHUNK];
    assert_ok(pirun_infer(o.context, &request, actions, DEMO_CHUNK, &err) == PIRUN_OK);

    const char *description = pirun_policy_describe(o.policy);
    assert_ok(pirun_fit_image(description, &image, planes, COUNT, &err) == PIRUN_OK);
    assert_memory_equal(planes, pirun_context_image(o.context, 0, NULL, NULL), sizeof planes);
    assert_int_equal(pirun_fit_image(description, &image, planes, COUNT - 1, NULL), PIRUN_BAD_ARGUMENT);
    assert_int_equal(pirun_fit_image(description, NULL, planes, COUNT, NULL), PIRUN_BAD_ARGUMENT);
    assert_int_equal(pirun_fit_image("{}", &image, planes, COUNT, NULL), PIRUN_BAD_FILE);
    image.width = 0;
    assert_int_equal(pirun_fit_image(description, &image, planes, COUNT, NULL), PIRUN_BAD_REQUEST);
    close_demo(o);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_allocates_nothing),
        cmocka_unit_test(nothing_carries_over_between_calls),
        cmocka_unit_test(an_overwritten_checkpoint_stops_a_policy_unless_its_tokens_are_resident),
        cmocka_unit_test(wrong_calls_are_errors),
        cmocka_unit_test(a_description_is_enough_to_fit_a_picture),
        cmocka_unit_test(a_watcher_sees_each_layer_and_a_busy_context_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
