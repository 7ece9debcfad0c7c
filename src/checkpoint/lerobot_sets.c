/* smolvla_base has statistics for each of several robots, under names that LeRobot does not look for. LeRobot then
 * skips normalisation without a word, so here the user must choose. */
#include "checkpoint/lerobot.h"

/* A set's tensors are named BEFORE + set + AFTER + the statistic. */
typedef struct {
    const char *before, *after;
} set_spelling;

typedef struct {
    const tensor_set *of_state, *of_actions;
    set_spelling state, actions;
} set_layout;

static set_layout layout_of(const reader *r, const pipeline *p)
{
    if (!(p->steps & STEP_UNNORMALIZE))
        return (set_layout){&r->signs.buffers,
                            &r->signs.buffers,
                            {"normalize_inputs.", "_buffer_observation_state"},
                            {"unnormalize_outputs.", "_buffer_action"}};
    return (set_layout){
        &p->all_statistics, &p->statistics_after, {"", ".buffer." LEROBOT_STATE}, {"", ".buffer." LEROBOT_ACTION}};
}

static bool list_sets(reader *r, const set_layout *layout, const char *const **sets)
{
    text ending = text_format("%s.mean", layout->actions.after);
    for (int i = 0; i < layout->of_actions->count; i++) {
        const char *rest = text_after(layout->of_actions->items[i].name, layout->actions.before);
        if (!rest || !text_ends_with(rest, ending.s))
            continue;
        if (!reader_append(r, sets, text_format("%.*s", (int)(strlen(rest) - strlen(ending.s)), rest).s))
            return false;
    }
    return true;
}

static bool read_set(reader *r, const tensor_set *tensors, set_spelling spelling, const char *set, statistics *out)
{
    return statistics_from_tensors(r, tensors, text_format("%s%s%s", spelling.before, set, spelling.after).s, -1, out);
}

static bool take_set(reader *r, const set_layout *layout, const char *set, pipeline *p)
{
    if (!read_set(r, layout->of_actions, layout->actions, set, &p->actions.values) ||
        !read_set(r, layout->of_state, layout->state, set, &p->state.values))
        return false;
    p->previous.values = p->actions.values;
    if (p->state.values.count > 0 || p->state.mode == SCALING_IDENTITY)
        return reader_note(r, "The statistics are the set %s, as asked.", set);
    p->state.values = p->actions.values;
    return reader_assume(r,
                         "The set %s has no statistics of the state, so those of its actions stand in, which suits a "
                         "robot whose actions are its joint positions. `statistics=FILE` gives a dataset's own.",
                         set);
}

static bool ask_for_choice(reader *r, const char *const *sets)
{
    r->lacks_statistics = arena_format(
        r->memory, r->err, "the checkpoint has them only for each of the robots %s, which LeRobot silently skips",
        text_join(sets).s);
    r->statistics_cure = "choose one with `statistics_set=NAME`, or give your dataset's with `statistics=FILE`";
    return r->lacks_statistics != NULL;
}

bool lerobot_choose_set(reader *r, pipeline *p)
{
    const char *chosen = r->settings->statistics_set, *const *sets = NULL;
    set_layout layout = layout_of(r, p);
    if (!list_sets(r, &layout, &sets))
        return false;
    if (!sets)
        return !chosen || fail(r->err, PIRUN_BAD_ARGUMENT,
                               "`statistics_set` does not apply to %s, which LeRobot saved with only one; leave it out",
                               r->out->folder);
    if (!chosen)
        return p->actions.values.count > 0 || r->settings->statistics || ask_for_choice(r, sets);
    const char *set = statistics_find_set(sets, chosen);
    return set ? take_set(r, &layout, set, p)
               : fail(r->err, PIRUN_BAD_ARGUMENT, "`statistics_set` is %s, but the checkpoint has %s", chosen,
                      text_join(sets).s);
}
