/* What the command line cannot show. The rest is in tests/cli/test_checkpoint_*.py. */
#include "checkpoint/checkpoint.h"
#include "huggingface/hub_cache.h"
#include "support/check.h"

#include <stdlib.h>
#include <unistd.h>

#define COMMIT "0123456789abcdef0123456789abcdef01234567"

static const logger silent = {0};

static void jax_weights_equal_their_pytorch_conversion(void **state)
{
    (void)state;
    pirun_error err;
    checkpoint jax, torch;
    const checkpoint_settings settings = {.tokenizer = FIXTURES "/tokenizer", .preset = "pi05_libero"};
    assert_ok(checkpoint_open(FIXTURES "/openpi-pi05-libero-jax/checkpoint", &settings, &silent, &jax, &err));
    assert_ok(checkpoint_open(FIXTURES "/openpi-pi05-libero/checkpoint", &settings, &silent, &torch, &err));
    assert_int_equal(jax.weights.count, torch.weights.count);
    for (int i = jax.weights.count - 1; i >= 0; i--) { /* backwards, the worst order for a stream */
        const tensor *got = &jax.weights.items[i], *expected = tensor_set_find(&torch.weights, got->name);
        assert_non_null(expected);
        assert_string_equal(tensor_shape_text(got->rank, got->shape).s,
                            tensor_shape_text(expected->rank, expected->shape).s);
        assert_memory_equal(tensor_floats(got, &jax.memory, &err), tensor_floats(expected, &jax.memory, &err),
                            tensor_count(got) * sizeof(float));
    }
    checkpoint_close(&jax);
    checkpoint_close(&torch);
}

static void hub_names_stay_inside_the_cache(void **state)
{
    (void)state;
    hub_name name;
    assert_true(hub_name_parse("some-one/pi0.5_x@refs/pr/1", &name));
    assert_string_equal(name.repository.s, "some-one/pi0.5_x");
    assert_string_equal(name.revision.s, "refs/pr/1");
    assert_true(hub_name_parse("a/b", &name));
    assert_string_equal(name.revision.s, "main");
    static const char *const others[] = {"",     "a",   "a/",   "/a",       "a/b/../c", "../a",
                                         "a/..", "./a", "a/b@", "a/b@../x", "a b/c"};
    for (int i = 0; i < COUNT_OF(others); i++)
        assert_false(hub_name_parse(others[i], &name));
}

/* Fills the cache with links to the fixtures, and notes what it was asked for. */
static pirun_status fetch_fixture(void *user, const char *repository, const char *revision, pirun_fetch_kind kind,
                                  pirun_error *error)
{
    text root = hub_repository_folder(repository);
    text_list(user, text_format("%s@%s", repository, revision).s);
    if (!folder_create(path_join(root.s, "refs").s, error) || !folder_create(path_join(root.s, "snapshots").s, error) ||
        !file_write(text_format("%s/refs/%s", root.s, revision).s, COMMIT, strlen(COMMIT), error))
        return error->code;
    const char *source = kind == PIRUN_FETCH_TOKENIZER ? FIXTURES "/tokenizer" : FIXTURES "/lerobot-pi0/checkpoint";
    text snapshot = path_join(root.s, "snapshots/" COMMIT);
    return is_folder(snapshot.s) || symlink(source, snapshot.s) == 0 ? PIRUN_OK : PIRUN_IO_ERROR;
}

static void the_fetcher_is_asked_only_for_what_is_needed(void **state)
{
    (void)state;
    pirun_error err;
    checkpoint c;
    text home = scratch_folder(), asked = {""};
    setenv("HF_HUB_CACHE", home.s, 1);
    setenv("OPENPI_DATA_HOME", home.s, 1);
    checkpoint_settings settings = {.fetch = fetch_fixture, .fetch_user = &asked, .inspecting = true};
    assert_ok(checkpoint_open(FIXTURES "/lerobot-pi0/checkpoint", &settings, &silent, &c, &err));
    assert_null(c.tokenizer);
    assert_string_equal(asked.s, "");
    checkpoint_close(&c);

    settings.inspecting = false;
    for (int round = 0; round < 2; round++) {
        assert_ok(checkpoint_open("someone/policy@v1", &settings, &silent, &c, &err));
        assert_non_null(strstr(c.folder, "/models--someone--policy/snapshots/" COMMIT));
        assert_non_null(strstr(c.tokenizer, "/models--google--paligemma-3b-pt-224/"));
        checkpoint_close(&c);
    }
    assert_string_equal(asked.s, "someone/policy@v1, google/paligemma-3b-pt-224@main, someone/policy@v1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jax_weights_equal_their_pytorch_conversion),
        cmocka_unit_test(hub_names_stay_inside_the_cache),
        cmocka_unit_test(the_fetcher_is_asked_only_for_what_is_needed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
