#include "compiler/options.h"

static const option_spec BASE[] = {
    {"epilogue_fusion", "true", OPTION_FLAG},  {"max_autotune", "false", OPTION_FLAG},
    {"shape_padding", "true", OPTION_FLAG},    {"trace.enabled", "false", OPTION_FLAG},
    {"trace.folder", "pirun-trace", NULL},     {"disable_ops", "", NULL},
    {"resident_tokens", "false", OPTION_FLAG}, {0},
};

/* Training scripts set these for PyTorch's compiler on CUDA, and people carry them over. */
static const char *const PYTORCH_PREFIXES[] = {
    "triton.", "cuda.cutlass_", "cuda.compile_opt_level", "cuda.enable_cuda_lto", "coordinate_descent_", NULL};

static void add_table(option_set *set, const option_spec *table)
{
    for (; table && table->name && set->count < OPTIONS_MAX; table++)
        set->items[set->count++] = (option){.spec = table, .value = table->fallback};
}

/* The value in its usual spelling, or NULL if it is none of the choices. */
static const char *accept(const char *const *choices, const char *value)
{
    bool flag;
    long long number;
    if (choices == OPTION_FLAG)
        return text_to_bool(value, &flag) ? OPTION_FLAG[flag] : NULL;
    if (choices == OPTION_NUMBER)
        return text_to_integer(value, &number) && number >= 0 && number <= INT32_MAX ? value : NULL;
    return !choices ? value : text_find(choices, value) >= 0 ? choices[text_find(choices, value)] : NULL;
}

static bool choose(option *o, const char *value, pirun_error *err)
{
    *o = (option){o->spec, accept(o->spec->choices, value), .chosen = true};
    return o->value || fail(err, PIRUN_BAD_ARGUMENT, "option %s cannot be \"%s\"; choose from %s", o->spec->name, value,
                            text_join(o->spec->choices).s);
}

static const char *owner_of(const char *name, const backend *const *all)
{
    for (; *all; all++)
        for (const option_spec *spec = (*all)->options; spec && spec->name; spec++)
            if (text_equal(spec->name, name))
                return (*all)->name;
    for (const char *const *prefix = PYTORCH_PREFIXES; *prefix; prefix++)
        if (text_after(name, *prefix))
            return "PyTorch's compiler";
    return NULL;
}

static bool fail_unknown(const char *name, const backend *const *all, pirun_error *err)
{
    text known = {""};
    for (const option_spec *spec = BASE; spec->name; spec++)
        text_list(&known, spec->name);
    for (; *all; all++)
        for (const option_spec *spec = (*all)->options; spec && spec->name; spec++)
            text_list(&known, spec->name);
    return fail(err, PIRUN_BAD_ARGUMENT, "there is no option \"%s\"; the options are %s", name, known.s);
}

bool options_resolve(const backend *target, const backend *const *all, const option_choice *choices, int count,
                     const logger *log, option_set *set, pirun_error *err)
{
    *set = (option_set){0};
    add_table(set, BASE);
    add_table(set, target->options);
    for (const option_choice *choice = choices; choice && choice < choices + count; choice++) {
        int index = option_index(set, choice->name);
        const char *owner = owner_of(choice->name, all);
        if (index < 0 && !owner)
            return fail_unknown(choice->name, all, err);
        if (index < 0)
            log_warning(log, "option %s is for %s, so it is ignored on %s", choice->name, owner, target->name);
        else if (!choose(&set->items[index], choice->value, err))
            return false;
    }
    return true;
}
