#include "checkpoint/statistics.h"

#include "formats/safetensors.h"

#include <math.h>

static const char *const names[STAT_COUNT] = {"mean", "std", "min", "max", "q01", "q99", "q10", "q90"};

const char *const SCALING_NAMES[] = {"IDENTITY", "MEAN_STD", "MIN_MAX", "QUANTILES", "QUANTILE10", "QUANTILE", NULL};

bool scaling_from_map(const cJSON *map, const char *type, scaling *mode, pirun_error *err)
{
    int choice = (int)*mode;
    if (!json_get_choice(map, type, SCALING_NAMES, &choice, err))
        return fail_in(err, "the normalisation mode");
    *mode = choice > SCALING_QUANTILE10 ? SCALING_QUANTILES : (scaling)choice; /* OpenTau spells it without the S */
    return true;
}

bool scaling_refuse_images(const cJSON *map, const char *name, pirun_error *err)
{
    scaling mode = SCALING_IDENTITY;
    return scaling_from_map(map, "VISUAL", &mode, err) &&
           (mode == SCALING_IDENTITY ||
            fail(err, PIRUN_UNSUPPORTED,
                 "%s.VISUAL is not IDENTITY, but pirun lacks the normalisation of images by a dataset's statistics",
                 name));
}

static bool add_list(reader *r, statistics *s, statistic which, const double *values, int count, const char *key)
{
    if (s->count != 0 && s->count != count)
        return fail(r->err, PIRUN_BAD_FILE, "%s.%s has %d values, but the other statistics of %s have %d", key,
                    names[which], count, key, s->count);
    s->count = count;
    s->lists[which] = values;
    return true;
}

static bool add_tensor(reader *r, const tensor *t, int row, statistics *s, statistic which, const char *key)
{
    enum { MAX_SETS = 4096 };
    int count = t->rank > 0 ? t->shape[t->rank - 1] : 1, rows = t->rank == 2 ? t->shape[0] : 1;
    if (t->rank > 2 || count < 1 || count > RECIPE_MAX_WIDTH || rows > MAX_SETS || (row < 0 ? rows != 1 : row >= rows))
        return fail(r->err, PIRUN_BAD_FILE,
                    "tensor %s has shape %s, which is not that of statistics of up to %d values", t->name,
                    tensor_shape_text(t->rank, t->shape).s, RECIPE_MAX_WIDTH);
    double *values = arena_alloc(r->memory, (size_t)count, sizeof *values, r->err);
    tensor_data data;
    if (!values || !tensor_open(t, &data, r->err))
        return false;
    bool finite = true;
    for (int i = 0; i < count; i++) {
        values[i] = dtype_load(t->type, data.values, (size_t)MAX(row, 0) * (size_t)count + (size_t)i);
        finite = finite && isfinite(values[i]);
    }
    tensor_close(&data);
    return !finite || add_list(r, s, which, values, count, key); /* infinity marks a buffer that was never filled */
}

/* Other unknown statistics only describe the data, but forks use this one to leave columns unnormalised. */
static bool fail_masked(reader *r, const char *key)
{
    return fail(r->err, PIRUN_UNSUPPORTED,
                "pirun lacks %s.mask, which could change the actions; if it is true for every column, remove it", key);
}

bool statistics_from_tensors(reader *r, const tensor_set *set, const char *key, int row, statistics *out)
{
    *out = (statistics){.source = set->count > 0 && set->items[0].file ? set->items[0].file->path : NULL};
    if (tensor_set_find(set, text_format("%s.mask", key).s))
        return fail_masked(r, key);
    for (statistic which = 0; which < STAT_COUNT; which++) {
        const tensor *t = tensor_set_find(set, text_format("%s.%s", key, names[which]).s);
        if (t && !add_tensor(r, t, row, out, which, key))
            return false;
    }
    return true;
}

static bool is_finite_list(const cJSON *list)
{
    const cJSON *item;
    cJSON_ArrayForEach (item, list) {
        if (cJSON_IsNull(item) || (cJSON_IsNumber(item) && !isfinite(item->valuedouble)))
            return false;
    }
    return true;
}

static bool from_json(reader *r, const cJSON *all, const char *key, const char *other_key, statistics *out)
{
    key = json_field(all, key) ? key : other_key;
    const cJSON *object = json_field(all, key);
    if (json_field(object, "mask"))
        return fail_masked(r, key);
    for (statistic which = 0; which < STAT_COUNT; which++) {
        const double *values = NULL;
        int count = 0;
        if (!is_finite_list(json_field(object, names[which])))
            continue; /* an error only if the mode needs it */
        if (!json_get_numbers(object, names[which], r->memory, &values, &count, r->err))
            return fail_in(r->err, "%s", key);
        if (count > RECIPE_MAX_WIDTH)
            return fail(r->err, PIRUN_BAD_FILE, "%s.%s is past the limit of %d values", key, names[which],
                        RECIPE_MAX_WIDTH);
        if (count > 0 && !add_list(r, out, which, values, count, key))
            return false;
    }
    return true;
}

static bool read_file(reader *r, const char *path, robot_statistics *out)
{
    bool ok;
    if (text_ends_with(path, ".safetensors")) {
        tensor_set set = {0};
        if (!safetensors_read(path, r->memory, &set, r->err))
            return false;
        ok = statistics_from_tensors(r, &set, "observation.state", -1, &out->state) &&
             statistics_from_tensors(r, &set, "action", -1, &out->actions);
    } else {
        const cJSON *file = json_read(path, r->memory, r->err);
        if (!file)
            return false;
        const cJSON *all = json_field(file, "norm_stats") ? json_field(file, "norm_stats") : file;
        ok = from_json(r, all, "observation.state", "state", &out->state) &&
             from_json(r, all, "action", "actions", &out->actions);
    }
    return ok || fail_in(r->err, "%s", path);
}

static bool find_in_folder(reader *r, const char *folder, text *path)
{
    const char **entries = folder_list(folder, r->memory, r->err);
    for (const char **entry = entries; entry && *entry; entry++) {
        *path = path_join(folder, *entry);
        if (text_equal(*entry, "norm_stats.json") || text_equal(*entry, "stats.json") ||
            text_ends_with(*entry, "_normalizer_processor.safetensors"))
            return true;
    }
    *path = path_join(folder, "meta/stats.json");
    return entries && (is_file(path->s) || fail(r->err, PIRUN_NOT_FOUND,
                                                "%s has no norm_stats.json, meta/stats.json or normaliser's "
                                                "safetensors file; give `statistics` the file itself",
                                                folder));
}

bool statistics_read(reader *r, const char *path, robot_statistics *out)
{
    text file = text_format("%s", path);
    if (is_folder(path) && !find_in_folder(r, path, &file))
        return false;
    *out = (robot_statistics){.source = arena_format(r->memory, r->err, "%s", file.s)};
    if (!out->source || !read_file(r, file.s, out))
        return false;
    out->state.source = out->actions.source = out->source;
    return out->state.count > 0 || out->actions.count > 0 ||
           fail(r->err, PIRUN_BAD_FILE, "%s has no statistics of a state or of actions", file.s);
}

int statistics_used_width(const double *const *lists, int list_count, int length)
{
    for (int column = length; column > 0; column--)
        for (int which = 0; which < list_count; which++)
            if (lists[which] && lists[which][column - 1] != 0)
                return column;
    return 0;
}

static bool has_pair(const statistics *s, statistic first)
{
    return s->lists[first] && s->lists[first + 1];
}

static statistic first_of(scaling mode)
{
    return mode == SCALING_IDENTITY ? STAT_MEAN : (statistic)(2 * (mode - SCALING_MEAN_STD));
}

bool statistics_differ(const statistics *a, const statistics *b, scaling mode)
{
    statistic first = first_of(mode);
    if (mode == SCALING_IDENTITY || !has_pair(a, first) || !has_pair(b, first))
        return false;
    if (a->count != b->count)
        return true;
    for (int column = 0; column < a->count; column++) {
        double size = fabs(a->lists[first][column]) + fabs(a->lists[first + 1][column]);
        for (statistic which = first; which <= first + 1; which++)
            if (fabs(a->lists[which][column] - b->lists[which][column]) > 1e-5 * size)
                return true;
    }
    return false;
}

/* A file that lacks only this mode's lists was most likely made for a policy that uses the other mode. */
static bool offer_other_mode(reader *r, const statistics *s, const normalization *n)
{
    if (!n->mean && !n->low)
        return true;
    const char *mode = n->mean ? "mean_std" : "range";
    const char *range = has_pair(s, STAT_Q01) ? "q01 and q99" : "min and max";
    r->statistics_cure = arena_format(r->memory, r->err,
                                      "if the policy was trained with %s, which that file has, put {\"state\": "
                                      "{\"normalization\": {\"mode\": \"%s\"}}, "
                                      "\"actions\": {\"normalization\": {\"mode\": \"%s\"}}} in a file for `recipe`; "
                                      "or else give the training data's "
                                      "whole statistics with `statistics=FILE`",
                                      n->mean ? "mean and std" : range, mode, mode);
    return r->statistics_cure != NULL;
}

bool statistics_apply(reader *r, const statistics *s, scaling mode, const char *what, normalization *n)
{
    statistic first = first_of(mode);
    n->mode = mode == SCALING_IDENTITY ? NORM_IDENTITY : mode == SCALING_MEAN_STD ? NORM_MEAN_STD : NORM_RANGE;
    if (mode == SCALING_IDENTITY)
        return true;
    /* The other mode's lists are kept too, so that a recipe file can switch by naming it. */
    statistic low = n->mode == NORM_RANGE ? first : has_pair(s, STAT_Q01) ? STAT_Q01 : STAT_MIN;
    if (has_pair(s, STAT_MEAN)) {
        n->mean = s->lists[STAT_MEAN];
        n->std = s->lists[STAT_STD];
    }
    if (has_pair(s, low)) {
        n->low = s->lists[low];
        n->high = s->lists[low + 1];
    }
    n->count = n->mean || n->low ? s->count : 0;
    if (s->source && !reader_append(r, &r->statistics_files, s->source))
        return false;
    if (has_pair(s, first) || r->lacks_statistics)
        return true;
    r->lacks_statistics = arena_format(r->memory, r->err, "%s has no finite %s and %s of the %s",
                                       s->source ? s->source : "the checkpoint", names[first], names[first + 1], what);
    return r->lacks_statistics && offer_other_mode(r, s, n);
}

const char *statistics_find_set(const char *const *sets, const char *chosen)
{
    int count = 0;
    for (; sets && sets[count]; count++)
        if (text_equal(sets[count], chosen))
            return sets[count];
    long long number;
    return text_to_integer(chosen, &number) && number >= 0 && number < count ? sets[number] : NULL;
}
