#include "huggingface/hub_name.h"

#include "base/file.h"
#include "base/numbers.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DEFAULT_REVISION "main"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, MAX_OWNER_OR_NAME = 96 };

static text first_bytes(const char *string, size_t count)
{
    return text_format("%.*s", (int)MIN(count, sizeof(text)), string);
}

/* What follows the first `count` bytes and the slash after them. */
static const char *after_part(const char *path, size_t count)
{
    return path[count] == '/' ? path + count + 1 : path + count;
}

static void drop_final_slash(text *path)
{
    if (text_ends_with(path->s, "/"))
        path->s[strlen(path->s) - 1] = '\0';
}

/* ---- The parts of a name ---- */

bool hub_is_commit(const char *revision)
{
    size_t digits = strspn(revision, DIGITS "abcdef");
    return revision[digits] == '\0' && (digits == SHA1_DIGITS || digits == SHA256_DIGITS);
}

bool hub_is_plain_path(const char *path)
{
    if (strlen(path) > HUB_MAX_PATH || !path_stays_inside(path))
        return false;
    text enclosed = text_format("/%s/", path);
    return !strstr(enclosed.s, "//") && !strstr(enclosed.s, "/./");
}

/* By the rules of `git check-ref-format`. */
static bool is_revision(const char *revision)
{
    static const char *const forbidden[] = {"..", "/.", ".lock/", "@{"};
    if (!hub_is_plain_path(revision) || text_ends_with(revision, ".") || text_equal(revision, "@"))
        return false;
    for (const unsigned char *at = (const unsigned char *)revision; *at; at++)
        if (*at <= ' ' || strchr("~^:?*[\\\x7f", *at))
            return false;
    text enclosed = text_format("/%s/", revision);
    for (int i = 0; i < COUNT_OF(forbidden); i++)
        if (strstr(enclosed.s, forbidden[i]))
            return false;
    return true;
}

/* The length of the owner or name at `start`, or 0. */
static size_t owner_or_name_length(const char *start)
{
    size_t length = strspn(start, LETTERS DIGITS "._-");
    if (start[0] == '.' || start[0] == '-' || length > MAX_OWNER_OR_NAME)
        return 0;
    /* The cache joins the two with "--", so a--b/c and a/b--c would share a folder. The Hub allows neither. */
    return strstr(first_bytes(start, length).s, "--") ? 0 : length;
}

/* The length of the owner/name that `location` starts with, or 0. */
static size_t repository_length(const char *location)
{
    size_t owner = owner_or_name_length(location);
    if (owner == 0 || location[owner] != '/')
        return 0;
    size_t name = owner_or_name_length(location + owner + 1);
    size_t length = owner + 1 + name;
    bool ends_there = location[length] == '\0' || location[length] == '/';
    return name > 0 && ends_there ? length : 0;
}

/* The length of a revision at the start of `path` that cannot go on past its next slash, or 0. */
static size_t certain_revision_length(const char *path)
{
    text first = first_bytes(path, strcspn(path, "/"));
    if (text_equal(first.s, DEFAULT_REVISION) || hub_is_commit(first.s))
        return strlen(first.s);
    const char *number = text_after(path, "refs/pr/");
    return number ? (size_t)(number - path) + strcspn(number, "/") : 0;
}

/* Only these stand for their folder. Other weights must not, or model.safetensors would run in their place. */
static bool is_part_of_checkpoint(const char *file)
{
    static const char *const patterns[] = {
        "config.json",
        "hf_config.json",
        "train_config.json",
        "adapter_config.json",
        "adapter_model.safetensors",
        "model.safetensors",
        "model.safetensors.index.json",
        "model-*-of-*.safetensors",
        "policy_*processor*.json",
        "policy_*processor*.safetensors",
    };
    for (int i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], file, 0) == 0)
            return true;
    return false;
}

static void set_subfolder(hub_name *name, const char *path)
{
    text *folder = &name->subfolder;
    *folder = text_format("%s", path);
    while (is_part_of_checkpoint(path_name(folder->s))) {
        folder->s[path_name(folder->s) - folder->s] = '\0';
        drop_final_slash(folder);
    }
}

static bool read_subfolder(hub_name *name, const char *given, pirun_error *err)
{
    text path = text_format("%s", given);
    drop_final_slash(&path);
    if (path.s[0] && !hub_is_plain_path(path.s))
        return fail(err, PIRUN_BAD_ARGUMENT, "'%s' is no subfolder; give a plain path within the repository", given);
    set_subfolder(name, path.s);
    return true;
}

/* ---- Names ---- */

bool hub_name_reading(const hub_name *name, int index, hub_name *reading)
{
    const char *path = name->revision.s;
    *reading = *name;
    if (name->subfolder.s[0] || certain_revision_length(path) == strlen(path))
        return index == 0 && is_revision(path);
    for (size_t end = strlen(path); end > 0; end--) {
        if (path[end] != '\0' && path[end] != '/')
            continue;
        reading->revision = first_bytes(path, end);
        set_subfolder(reading, after_part(path, end));
        if (is_revision(reading->revision.s) && index-- == 0)
            return true;
    }
    return false;
}

bool hub_name_from_parts(const char *location, const char *revision, hub_name *name, pirun_error *err)
{
    size_t length = repository_length(location);
    if (length == 0)
        return fail(err, PIRUN_BAD_ARGUMENT, "'%s' is no Hub name; give owner/name[/subfolder][@revision]", location);
    name->repository = first_bytes(location, length);
    name->revision = text_format("%s", revision);
    if (!read_subfolder(name, after_part(location, length), err))
        return false;

    size_t certain = certain_revision_length(revision);
    if (!name->subfolder.s[0] && certain > 0) {
        name->revision = first_bytes(revision, certain);
        if (!read_subfolder(name, after_part(revision, certain), err))
            return false;
    }
    hub_name reading;
    if (!hub_is_plain_path(name->revision.s) || !hub_name_reading(name, 0, &reading))
        return fail(err, PIRUN_BAD_ARGUMENT, "'%s' is no revision that Git allows; give a branch, tag or commit",
                    revision);
    return true;
}

text hub_name_location(const hub_name *name)
{
    return name->subfolder.s[0] ? path_join(name->repository.s, name->subfolder.s) : name->repository;
}

/* ---- Addresses ---- */

bool hub_is_address(const char *model)
{
    return text_after(model, "https://") || text_after(model, "http://");
}

/* What follows the Hub's own address and a slash, or NULL for another site. */
static const char *path_on_hub(const char *address)
{
    const char *endpoint = getenv("HF_ENDPOINT");
    text chosen = text_format("%s", endpoint ? endpoint : "");
    drop_final_slash(&chosen);
    const char *const sites[] = {"https://huggingface.co", "https://www.huggingface.co", "https://hf.co", chosen.s};
    for (int i = 0; i < COUNT_OF(sites); i++) {
        const char *rest = text_after(address, sites[i]);
        if (rest && rest[0] == '/')
            return rest + 1;
    }
    return NULL;
}

/* libcurl could do this, but the library does not link it. As in a browser, a '%' that starts no escape is kept. */
static text percent_decoded(const char *encoded)
{
    text plain = {""};
    for (const char *at = encoded; *at; at++) {
        bool is_escape = at[0] == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        long byte = is_escape ? strtol(first_bytes(at + 1, 2).s, NULL, 16) : 0;
        text_append(&plain, "%c", byte ? (char)byte : *at);
        if (byte)
            at += 2;
    }
    return plain;
}

/* `path` is REVISION[/SUBFOLDER], still percent-encoded. */
static bool read_revision_and_subfolder(const char *repository, const char *path, hub_name *name, pirun_error *err)
{
    size_t first = strcspn(path, "/");
    text revision = percent_decoded(first_bytes(path, first).s);
    /* The Hub's own links write a revision's slashes as %2F, which shows where it ends. */
    if (strchr(revision.s, '/')) {
        text location = path_join(repository, percent_decoded(after_part(path, first)).s);
        return hub_name_from_parts(location.s, revision.s, name, err);
    }
    return hub_name_from_parts(repository, percent_decoded(path).s, name, err);
}

static bool read_address(const char *address, hub_name *name, pirun_error *err)
{
    const char *on_hub = path_on_hub(address);
    if (!on_hub)
        return fail(
            err, PIRUN_BAD_ARGUMENT,
            "%s is not on the Hugging Face Hub; download it and give its folder, or name a mirror in HF_ENDPOINT",
            address);
    text path = first_bytes(on_hub, strcspn(on_hub, "?#"));
    drop_final_slash(&path);
    size_t length = repository_length(path.s);
    text repository = first_bytes(path.s, length);
    const char *page = after_part(path.s, length);
    if (length > 0 && !page[0])
        return hub_name_from_parts(repository.s, DEFAULT_REVISION, name, err);

    bool is_file_page = text_after(page, "blob/") || text_after(page, "resolve/") || text_after(page, "raw/");
    if (length == 0 || !(is_file_page || text_after(page, "tree/")))
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "%s is not the address of a model's files; open the checkpoint's folder there and copy its address",
                    address);
    if (is_file_page && !is_part_of_checkpoint(percent_decoded(path_name(page)).s))
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "%s is not a checkpoint's config or weights; give the address of the checkpoint's folder", address);
    return read_revision_and_subfolder(repository.s, strchr(page, '/') + 1, name, err);
}

bool hub_name_read(const char *model, hub_name *name, pirun_error *err)
{
    if (hub_is_address(model))
        return read_address(model, name, err);
    size_t at = strcspn(model, "@");
    return hub_name_from_parts(first_bytes(model, at).s, model[at] ? model + at + 1 : DEFAULT_REVISION, name, err);
}

bool hub_name_parse(const char *model, hub_name *name)
{
    pirun_error ignored;
    return !hub_is_address(model) && hub_name_read(model, name, &ignored);
}
