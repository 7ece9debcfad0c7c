#include "recording/index.h"

#include "cli/console.h"

#include <stdlib.h>

static bool tally_add(tally *t, const char *words, arena *memory, pirun_error *err)
{
    int at = 0;
    while (at < t->size && !text_equal(t->texts[at], words))
        at++;
    if (at == TALLY_LIMIT) {
        t->others++;
        return true;
    }
    if (at == t->size)
        t->texts[t->size++] = arena_format(memory, err, "%s", words);
    t->counts[at]++;
    return t->texts[at] != NULL;
}

static bool is_first_of_its_code(const recorded_step *step, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (text_equal(step->warnings[i].code, step->warnings[index].code))
            return false;
    return true;
}

static bool add_step(recording_index *index, recording_place place, const recorded_step *step, arena *memory,
                     pirun_error *err)
{
    index->steps = arena_grow(memory, index->steps, index->step_count, sizeof *index->steps, err);
    if (!index->steps)
        return false;
    index->steps[index->step_count++] =
        (indexed_step){place, step->client, step->time, step->infer_ms, step->wait_ms, step->warning_count > 0};
    for (size_t i = 0; i < step->warning_count; i++)
        if (is_first_of_its_code(step, i) && !tally_add(&index->warnings, step->warnings[i].code, memory, err))
            return false;
    return tally_add(&index->prompts, step->request.prompt ? step->request.prompt : "", memory, err);
}

/* A recording is opened to learn what went wrong, so damage must not hide the steps before it. */
static bool keep_steps_before_damage(const recording_index *index, const pirun_error *err)
{
    if (index->step_count == 0 || err->code != PIRUN_BAD_FILE)
        return false;
    log_warning(&console, "%s; only the steps before it are shown", err->message);
    return true;
}

static bool read_steps(recording_index *index, arena *memory, pirun_error *err)
{
    const input_file *file = recording_file(index->reader);
    for (;;) {
        recording_place place = recording_tell(index->reader);
        log_progress(&console, "Reading", (double)place.offset / (double)file->size);
        const recorded_step *step;
        if (!recording_next(index->reader, &step, err))
            return keep_steps_before_damage(index, err);
        if (!step)
            break;
        if (!add_step(index, place, step, memory, err))
            return false;
    }
    if (recording_was_cut(index->reader))
        log_warning(&console, "%s ends inside a step, which is left out", file->path);
    return true;
}

static int by_client_and_place(const void *first, const void *second)
{
    const indexed_step *a = first, *b = second;
    if (a->client != b->client)
        return a->client < b->client ? -1 : 1;
    return (a->place.offset > b->place.offset) - (a->place.offset < b->place.offset);
}

static bool group_by_client(recording_index *index, arena *memory, pirun_error *err)
{
    if (index->step_count > 0)
        qsort(index->steps, index->step_count, sizeof *index->steps, by_client_and_place);
    for (size_t first = 0, end = 0; first < index->step_count; first = end) {
        const indexed_step *steps = &index->steps[first];
        while (end < index->step_count && index->steps[end].client == steps->client)
            end++;
        index->clients = arena_grow(memory, index->clients, index->client_count, sizeof *index->clients, err);
        if (!index->clients)
            return false;
        index->clients[index->client_count++] = (indexed_client){steps->client, steps, end - first};
    }
    return true;
}

static const char *choose_file(const char *path, arena *memory, pirun_error *err)
{
    if (!is_folder(path))
        return path;
    const char **files = recording_list(path, memory, err);
    if (!files)
        return NULL;
    while (files[1])
        files++;
    log_info(&console, "showing the folder's newest recording, %s", *files);
    return *files;
}

bool recording_index_build(const char *path, arena *memory, recording_index *index, pirun_error *err)
{
    const char *file = choose_file(path, memory, err);
    *index = (recording_index){.reader = file ? recording_open(file, memory, err) : NULL};
    bool ok = index->reader && read_steps(index, memory, err) && group_by_client(index, memory, err);
    console_clear_progress();
    return ok;
}

const recorded_step *recording_index_read(const recording_index *index, const indexed_step *wanted, pirun_error *err)
{
    const recorded_step *step;
    recording_seek(index->reader, wanted->place);
    if (!recording_next(index->reader, &step, err))
        return NULL;
    if (step && step->client == wanted->client)
        return step;
    error_set(err, PIRUN_BAD_FILE, "%s has changed; open it again", recording_file(index->reader)->path);
    return NULL;
}
