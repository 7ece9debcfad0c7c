#include "base/cache.h"

#include "base/numbers.h"
#include "base/platform.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#define ENTRY_LIMIT (64 * MIB)
#define MAGIC "pirun cache "
#define HEADERLESS_KIND "weights" /* mapped into memory as it lies, so its data must start the file */

enum { HASH_DIGITS = 16 };

cache cache_at(const char *folder, const logger *log)
{
    if (!folder || !folder[0])
        folder = getenv("PIRUN_CACHE_DIR");
    if (folder && folder[0])
        return (cache){.folder = text_format("%s", folder), .log = log};
    text home = platform_cache_home();
    return (cache){.folder = home.s[0] ? path_join(home.s, "pirun") : home, .log = log};
}

static uint64_t hash_key(const char *key)
{
    return hash_bytes(hash_bytes(HASH_START, PIRUN_VERSION, sizeof PIRUN_VERSION), key, strlen(key));
}

text cache_path(const cache *c, const char *kind, const char *key)
{
    return text_format("%s/%s-%016" PRIx64, c->folder.s, kind, hash_key(key));
}

/* An entry starts with this line, which vouches for the rest. */
static text header_for(const char *key, bytes content)
{
    return text_format(MAGIC "1 %016" PRIx64 "\n", hash_bytes(hash_key(key), content.data, content.size));
}

bool cache_read(cache *c, const char *kind, const char *key, arena *memory, bytes *content)
{
    text path = cache_path(c, kind, key);
    if (!c->folder.s[0] || !is_file(path.s))
        return false;
    pirun_error err;
    bytes entry;
    size_t header_size = strlen(header_for(key, (bytes){0}).s);
    if (file_read(path.s, ENTRY_LIMIT, memory, &entry, &err) && entry.size >= header_size) {
        *content = (bytes){entry.data + header_size, entry.size - header_size};
        if (text_after(entry.data, header_for(key, *content).s))
            return true;
    }
    log_warning(c->log, "the cache entry %s is damaged or unreadable, so its work is done again", path.s);
    return false;
}

bool cache_create(const cache *c, const char *kind, const char *key, output_file *file, pirun_error *err)
{
    if (!c->folder.s[0])
        return fail(err, PIRUN_NOT_FOUND, "there is no home folder");
    return folder_create(c->folder.s, err) && output_open(cache_path(c, kind, key).s, file, err);
}

void cache_warn(cache *c, const pirun_error *err)
{
    if (!c->warned)
        log_warning(c->log,
                    "the cache cannot be written (%s), so the next start repeats this work; set PIRUN_CACHE_DIR to "
                    "a writable folder",
                    err->message);
    c->warned = true;
}

void cache_write(cache *c, const char *kind, const char *key, bytes content)
{
    pirun_error err;
    output_file file;
    bool ok = cache_create(c, kind, key, &file, &err);
    if (ok) {
        fputs(header_for(key, content).s, file.stream);
        fwrite(content.data, 1, content.size, file.stream);
    }
    if (!ok || !output_commit(&file, &err))
        cache_warn(c, &err);
}

static bool starts_with_magic(const char *path)
{
    pirun_error ignored;
    input_file file;
    char start[sizeof MAGIC] = "";
    bool read = file_open(path, &file, &ignored) && file_read_at(&file, 0, strlen(MAGIC), start, &ignored);
    file_close(&file);
    return read && text_equal(start, MAGIC);
}

/* What follows the hash that `at` starts with, or NULL if it starts with none. */
static const char *after_hash(const char *at)
{
    return at && strspn(at, "0123456789abcdef") == HASH_DIGITS ? at + HASH_DIGITS : NULL;
}

/* An entry is named KIND-HASH. So may a user's file be, which is why the name alone does not decide. */
static bool is_entry(const char *path, const char *kind)
{
    const char *dash = path_name(path) + strlen(kind);
    const char *suffix = after_hash(text_after(dash, "-"));
    if (!suffix)
        return false;
    if (suffix[0] == '\0')
        return text_equal(kind, HEADERLESS_KIND) || starts_with_magic(path);

    /* An unfinished entry may still be empty, but it has path_temporary's suffix. */
    const char *ending = after_hash(text_after(suffix, "."));
    return ending && text_equal(ending, ".partial");
}

static int least_recent_first(const void *a, const void *b)
{
    int64_t first = ((const cache_entry *)a)->used;
    int64_t second = ((const cache_entry *)b)->used;
    return (first > second) - (first < second);
}

bool cache_list(const cache *c, arena *memory, cache_entry **entries, int *count, pirun_error *err)
{
    *entries = NULL;
    *count = 0;
    const char **names = folder_list(c->folder.s, memory, err);
    for (const char **name = names; name && *name; name++) {
        text path = path_join(c->folder.s, *name);
        text kind = text_format("%.*s", (int)strcspn(*name, "-"), *name);
        struct stat status;
        if (stat(path.s, &status) != 0 || !S_ISREG(status.st_mode) || !is_entry(path.s, kind.s))
            continue;
        cache_entry entry = {
            .path = arena_format(memory, err, "%s", path.s),
            .kind = arena_format(memory, err, "%s", kind.s),
            .size = (size_t)status.st_size,
            .used = platform_modified_time(&status),
        };
        *entries = arena_grow(memory, *entries, (size_t)*count, sizeof entry, err);
        if (!*entries || !entry.path || !entry.kind)
            return false;
        (*entries)[(*count)++] = entry;
    }
    if (*count > 0)
        qsort(*entries, (size_t)*count, sizeof **entries, least_recent_first);
    return names != NULL;
}
