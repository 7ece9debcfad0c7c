#include "cli/flag_names.h"

#include "base/numbers.h"

/* A flag is never longer than its setting, so a message can be rewritten in place. */
static const struct flag_name {
    const char *setting, *flag;
    bool is_switch;
} FLAGS[] = {
    {"tokenizer", "tokenizer"},
    {"backbone", "backbone"},
    {"preset", "preset"},
    {"recipe", "recipe"},
    {"steps", "steps"},
    {"base", "base"},
    {"statistics", "statistics"},
    {"statistics_set", "statistics-set"},
    {"preprocessing", "preprocessing"},
    {"prompt_template", "prompt-template"},
    {"padding_bin", "padding-bin"},
    {"default_prompt", "default-prompt"},
    {"ignore_tensors", "ignore-tensors"},
    {"raw", "raw", .is_switch = true},
    {"allow", "allow"},
    {"device", "device"},
    {"compile_mode", "compile-mode"},
    {"precision", "precision"},
    {"threads", "threads"},
    {"max_batch", "max-batch"},
    {"strict", "strict", .is_switch = true},
    {"cache_dir", "cache-dir"},
    {"provider", "provider"},
    {"provider_option", "provider-option"},
    {"onnxruntime", "onnxruntime"},
    {"export_cameras", "cameras"},
    {"export_rtc_mode", "rtc-mode"},
    {"export_inputs", "inputs"},
    {"export_weights", "weights"},
    {"export_batch", "batch"},
    {"export_split", "split", .is_switch = true},
    {"export_max_tokens", "max-tokens"},
    {"export_require_inputs", "require-inputs", .is_switch = true},
    {"export_external_data", "external-data", .is_switch = true},
};

/* `mention` is NAME or NAME=VALUE. */
static const struct flag_name *find_flag(const char *mention)
{
    for (int i = 0; i < COUNT_OF(FLAGS); i++) {
        const char *rest = text_after(mention, FLAGS[i].setting);
        if (rest && (*rest == '\0' || *rest == '='))
            return &FLAGS[i];
    }
    return NULL;
}

/* Empty if `mention` is of no setting. */
static text as_flag(const char *mention)
{
    const struct flag_name *found = find_flag(mention);
    if (!found)
        return (text){""};
    const char *value = text_after(mention + strlen(found->setting), "=");
    if (!value || (found->is_switch && text_equal(value, "true")))
        return text_format("--%s", found->flag);
    /* A switch takes a value only after an equals sign. */
    return text_format("--%s%c%s", found->flag, found->is_switch ? '=' : ' ', value);
}

/* A name in a path or a key, as in runs/`base`.json, has no spaces around it. */
static bool stands_alone(const char *message, const char *first, const char *last)
{
    bool starts_word = first == message || first[-1] == ' ' || first[-1] == '(';
    const char *after = last + 1 + strspn(last + 1, ".,;:?)");
    return starts_word && (*after == '\0' || *after == ' ' || *after == '\n');
}

/* `first` and `last` are a pair of backticks. Returns where the rest of the message now starts. */
static char *replace_mention(const char *message, char *first, char *last)
{
    text flag = as_flag(text_format("%.*s", (int)(last - first - 1), first + 1).s);
    size_t length = strlen(flag.s);
    if (length == 0 || !stands_alone(message, first, last))
        return first + 1; /* a stray backtick must not hide the next mention */
    memmove(first + length, last + 1, strlen(last + 1) + 1);
    memcpy(first, flag.s, length); /* NOLINT(bugprone-not-null-terminated-result) */
    return first + length;
}

void name_flags(char *message)
{
    char *first = strpbrk(message, "`\"");
    while (first) {
        char *last = strchr(first + 1, *first);
        char *rest = first + 1;
        if (last && *first == '`')
            rest = replace_mention(message, first, last);
        else if (last)
            rest = last + 1;
        first = strpbrk(rest, "`\"");
    }
}

text with_flags(const char *message)
{
    text copy = text_format("%s", message);
    name_flags(copy.s);
    return copy;
}
