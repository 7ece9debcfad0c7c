#include "settings/precision.h"

#include <stdlib.h>

static const char *const TOWERS[] = {"vision", "language", "expert", NULL};

/* What one name means for each tower. Any one of a trained vision tower's matrices in 8 bits costs as much as all of
 * bfloat16. */
static const precision PLANS[][TOWER_COUNT] = {
    [PRECISION_AUTO] = {PRECISION_AUTO, PRECISION_AUTO, PRECISION_AUTO},
    [PRECISION_F32] = {PRECISION_F32, PRECISION_F32, PRECISION_F32},
    [PRECISION_BF16] = {PRECISION_BF16, PRECISION_BF16, PRECISION_BF16},
    [PRECISION_INT16] = {PRECISION_INT16, PRECISION_INT16, PRECISION_INT16},
    [PRECISION_INT8] = {PRECISION_INT16, PRECISION_INT8, PRECISION_INT8},
};

static int find_precision(const char *name)
{
    static const char *const other_names[] = {"auto", "float32", "fp32", "bfloat16", NULL};
    static const precision meanings[] = {PRECISION_AUTO, PRECISION_F32, PRECISION_F32, PRECISION_BF16};
    int other = text_find(other_names, name);
    return other < 0 ? text_find(PRECISION_NAMES, name) : (int)meanings[other];
}

static bool parse_item(text item, bool first, precision towers[TOWER_COUNT], pirun_error *err)
{
    char *equals = strchr(item.s, '=');
    const char *name = equals ? equals + 1 : item.s;
    if (equals)
        *equals = '\0';
    int chosen = find_precision(name), tower = equals ? text_find(TOWERS, item.s) : 0;
    if (chosen < 0)
        return fail(err, PIRUN_BAD_ARGUMENT, "there is no precision \"%s\"; choose from auto, %s", name,
                    text_join(PRECISION_NAMES).s);
    if (tower < 0 || (!equals && !first))
        return fail(err, PIRUN_BAD_ARGUMENT, "precision: \"%s\" is none of %s; write it like int8,expert=int16", item.s,
                    text_join(TOWERS).s);
    if (equals)
        towers[tower] = (precision)chosen;
    else
        memcpy(towers, PLANS[chosen], sizeof PLANS[chosen]);
    return true;
}

static bool amend(const char *setting, precision towers[TOWER_COUNT], pirun_error *err)
{
    setting = setting ? setting + strspn(setting, " ") : NULL;
    for (const char *at = setting; at && (*at || at == setting); at += strspn(at, ", ")) {
        size_t length = strcspn(at, ", ");
        if (!parse_item(text_format("%.*s", (int)length, at), at == setting, towers, err))
            return false;
        at += length;
    }
    return true;
}

bool precision_parse(const char *setting, precision towers[TOWER_COUNT], pirun_error *err)
{
    memcpy(towers, PLANS[PRECISION_AUTO], sizeof PLANS[PRECISION_AUTO]);
    return amend(setting, towers, err);
}

bool precision_choose(const char *setting, precision towers[TOWER_COUNT], pirun_error *err)
{
    const char *fallback = getenv("PIRUN_PRECISION");
    if (!precision_parse(fallback && fallback[0] ? fallback : NULL, towers, err))
        return fail_in(err, "the variable PIRUN_PRECISION");
    return amend(setting, towers, err);
}

text precision_describe(const precision towers[TOWER_COUNT])
{
    for (int p = 0; p < PRECISION_COUNT; p++)
        if (memcmp(towers, PLANS[p], sizeof PLANS[p]) == 0)
            return text_format("%s", PRECISION_NAMES[p]);
    text setting = {""};
    for (int i = 0; i < TOWER_COUNT; i++)
        text_append(&setting, "%s%s=%s", i > 0 ? "," : "", TOWERS[i], PRECISION_NAMES[towers[i]]);
    return setting;
}
