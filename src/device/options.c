#include "device/options.h"

#include "base/text.h"

const char *const OPTION_FLAG[] = {"false", "true", NULL};

const char *const OPTION_NUMBER[] = {"the whole numbers from 0 to 2147483647", NULL};

int option_index(const option_set *set, const char *name)
{
    for (int i = 0; i < set->count; i++)
        if (text_equal(set->items[i].spec->name, name))
            return i;
    return -1;
}

void option_suggest(option_set *set, const char *name, const char *value)
{
    int index = option_index(set, name);
    if (index >= 0 && !set->items[index].chosen)
        set->items[index].value = value;
}

const char *option_text(const option_set *set, const char *name)
{
    int index = option_index(set, name);
    return index >= 0 ? set->items[index].value : "";
}

bool option_flag(const option_set *set, const char *name)
{
    return text_equal(option_text(set, name), "true");
}

int option_number(const option_set *set, const char *name)
{
    long long number;
    return text_to_integer(option_text(set, name), &number) ? (int)number : 0;
}
