/* Threads stand for servers in containers: they have one process id, and start in the same second. */
#include "recording/recording.h"
#include "support/check.h"

#include <pthread.h>

#define DESCRIPTION "{\"recipe\": {\"actions\": {\"horizon\": 1, \"width\": 1, \"padded_width\": 1}}}"

enum { SERVERS = 4, STARTS = 50 };

typedef struct {
    const char *folder;
    pirun_error error;
} starter;

static void *start_repeatedly(void *argument)
{
    starter *s = argument;
    for (int i = 0; i < STARTS; i++) {
        arena memory = {0};
        recorder_open(s->folder, DESCRIPTION, &memory, &s->error);
        arena_free(&memory);
    }
    return NULL;
}

static void servers_that_start_together_never_share_a_file(void **state)
{
    (void)state;
    text folder = scratch_folder();
    starter starters[SERVERS];
    pthread_t threads[SERVERS];
    for (int i = 0; i < SERVERS; i++) {
        starters[i] = (starter){folder.s};
        assert_int_equal(pthread_create(&threads[i], NULL, start_repeatedly, &starters[i]), 0);
    }
    for (int i = 0; i < SERVERS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < SERVERS; i++)
        assert_string_equal(starters[i].error.message, "");

    arena memory = {0};
    pirun_error err;
    const char **names = folder_list(folder.s, &memory, &err);
    int count = 0;
    for (; names[count]; count++)
        assert_ok(recording_open(path_join(folder.s, names[count]).s, &memory, &err));
    assert_int_equal(count, SERVERS * STARTS);
    arena_free(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(servers_that_start_together_never_share_a_file)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
