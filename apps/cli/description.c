#include "cli/description.h"

#include "formats/json.h"

const cJSON *value_at(const cJSON *root, const char *path)
{
    while (root && *path) {
        int length = (int)strcspn(path, ".");
        root = json_field(root, text_format("%.*s", length, path).s);
        path += length + (path[length] == '.');
    }
    return root;
}

const char *string_at(const cJSON *root, const char *path)
{
    const char *string = cJSON_GetStringValue(value_at(root, path));
    return string ? string : "";
}

double number_at(const cJSON *root, const char *path)
{
    const cJSON *value = value_at(root, path);
    return cJSON_IsNumber(value) ? cJSON_GetNumberValue(value) : 0;
}

bool is_true_at(const cJSON *root, const char *path)
{
    return cJSON_IsTrue(value_at(root, path));
}

text list_at(const cJSON *root, const char *path)
{
    text list = {""};
    const cJSON *items = value_at(root, path), *item;
    cJSON_ArrayForEach (item, items)
        text_list(&list, string_at(item, ""));
    return list;
}

static const cJSON *item_at(const cJSON *root, const char *path, int index)
{
    return cJSON_GetArrayItem(value_at(root, path), index);
}

text column_name(const cJSON *description, const char *part, int index)
{
    const char *name = string_at(item_at(value_at(description, part), "names", index), "");
    return name[0] ? text_format("%s", name) : text_format("[%d]", index);
}

bool column_range(const cJSON *description, const char *part, int index, double *low, double *high)
{
    const cJSON *statistics = value_at(value_at(description, part), "normalization");
    const cJSON *lowest = item_at(statistics, "low", index), *mean = item_at(statistics, "mean", index);
    if (lowest) {
        *low = number_at(lowest, "");
        *high = number_at(item_at(statistics, "high", index), "");
    } else if (mean) {
        double spread = 2 * number_at(item_at(statistics, "std", index), "");
        *low = number_at(mean, "") - spread;
        *high = number_at(mean, "") + spread;
    }
    return lowest || mean;
}

bool has_joint_limits(const cJSON *description)
{
    const cJSON *field, *entry;
    const cJSON *limits = value_at(description, "recipe.limits");
    cJSON_ArrayForEach (field, limits)
        cJSON_ArrayForEach (entry, field)
            if (cJSON_IsNumber(entry))
                return true;
    return false;
}
