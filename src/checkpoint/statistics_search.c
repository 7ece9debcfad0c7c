/* Forks and people who upload by hand keep the statistics in all sorts of places. */
#include "checkpoint/statistics.h"
#include "huggingface/statistics_names.h"

enum { MAX_DEPTH = 5, MAX_ENTRIES = 2000, MAX_FOUND = 32 };

typedef struct {
    reader *r;
    const char *const *paths;
    int found, entries;
} search;

/* Training also leaves files with such names that are about other things. */
static bool holds_statistics(const reader *r, const char *path)
{
    arena scratch = {0};
    pirun_error unseen;
    reader trial = *r;
    trial.memory = &scratch;
    trial.err = &unseen;
    bool holds = statistics_read(&trial, path, &(robot_statistics){0});
    arena_free(&scratch);
    return holds;
}

/* Weights and optimiser states are large, and another checkpoint's statistics are its own. */
static bool is_worth_entering(const char *folder)
{
    static const char *const skipped[] = {"params", "train_state", "training_state", NULL};
    return text_find(skipped, path_name(folder)) < 0 && !folder_has(folder, "model.safetensors") &&
           !folder_has(folder, "model.safetensors.index.json") && !folder_has(folder, "adapter_model.safetensors") &&
           !is_folder(path_join(folder, "params").s);
}

static bool search_folder(search *s, const char *folder, int depth)
{
    const char **names = folder_list(folder, s->r->memory, s->r->err);
    if (!names)
        return false;
    for (; *names && s->entries++ < MAX_ENTRIES && s->found < MAX_FOUND; names++) {
        text path = path_join(folder, *names);
        if (is_folder(path.s)) {
            if (depth < MAX_DEPTH && is_worth_entering(path.s) && !search_folder(s, path.s, depth + 1))
                return false;
        } else if (is_named_as_statistics(*names) && holds_statistics(s->r, path.s)) {
            s->found++;
            if (!reader_append(s->r, &s->paths, path.s))
                return false;
        }
    }
    return true;
}

static bool search_checkpoint(search *s)
{
    const char *folder = s->r->out->folder, *given = s->r->given_folder;
    if (!search_folder(s, folder, 0))
        return false;
    return s->paths || !given || text_equal(given, folder) || search_folder(s, given, 0);
}

bool statistics_search(reader *r, const char *const **paths)
{
    search s = {.r = r};
    bool ok = search_checkpoint(&s);
    *paths = s.paths;
    return ok;
}

bool statistics_offer(reader *r, const char *const *paths)
{
    if (!paths)
        return true;
    r->statistics_cure =
        arena_format(r->memory, r->err, "give the file that training used with `statistics=FILE`; the folder has %s",
                     text_join(paths).s);
    return r->statistics_cure != NULL;
}

bool statistics_read_stray(reader *r, robot_statistics *out)
{
    search s = {.r = r};
    *out = (robot_statistics){0};
    if (!search_checkpoint(&s))
        return false;
    bool may_have_missed_some = s.entries > MAX_ENTRIES;
    if (s.found != 1 || may_have_missed_some)
        return statistics_offer(r, s.paths);
    return statistics_read(r, s.paths[0], out) &&
           reader_assume(r,
                         "The statistics are not in their usual place, so the only ones in the folder are used: %s. "
                         "`statistics=FILE` confirms them or gives others.",
                         s.paths[0]);
}
