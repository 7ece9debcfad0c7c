#include "hub/fetch.h"

#include "cli/console.h"
#include "hub/snapshot.h"
#include "huggingface/hub_cache.h"
#include "huggingface/hub_inventory.h"

#include <stdlib.h>

enum {
    PATIENCE_SECONDS = 360,         /* enough for a quota that is renewed every five minutes */
    PATIENCE_WITH_CACHE_SECONDS = 5 /* a robot that can start from the cache should not be kept waiting */
};

typedef struct {
    hub_name name;
    pirun_fetch_kind kind;
    http_client client;
    http_reply reply; /* the latest */
    listing all;      /* of the revision's newest commit; zeroed until the Hub has given it */
    arena memory;
    pirun_error *err;
} fetching;

/* Turns a refusal into what to do about it. Always false. */
static bool explain(const fetching *f)
{
    const char *code = f->reply.error_code.s, *endpoint = f->client.endpoint.s, *repository = f->name.repository.s;
    const char *log_in = f->client.token.s[0] ? "check that your token (HF_TOKEN, or from `hf auth login`) may read it"
                                              : "set HF_TOKEN or run `hf auth login`";
    bool refused = f->reply.status == 401 || f->reply.status == 403;
    if (text_equal(code, "GatedRepo"))
        return fail(f->err, PIRUN_NOT_FOUND, "%s is gated: accept its licence at %s/%s, then %s", repository, endpoint,
                    repository, log_in);
    if (text_equal(code, "RevisionNotFound"))
        return fail(f->err, PIRUN_NOT_FOUND, "%s has no branch, tag or commit '%s'", repository, f->name.revision.s);
    if (refused && f->reply.from_store)
        return fail_also(f->err, "; it refused the address that the Hub gave, so try again later, and check that no "
                                 "proxy or firewall blocks or alters requests to it");
    if (!f->all.commit && (f->reply.status == 401 || f->reply.status == 404))
        return fail(f->err, PIRUN_NOT_FOUND, "%s has no public repository %s; check the name or, if it is private, %s",
                    endpoint, repository, log_in);
    if (refused)
        return fail_also(f->err, "; if %s is private or gated, %s", repository, log_in);
    if (f->reply.status == 429 && !f->reply.from_store && !f->client.token.s[0])
        return fail_also(f->err, ", or %s to get a quota of your own", log_in);
    return false;
}

/* ---- The newest commit ---- */

static bool append(void *stream, size_t offset, bytes part, pirun_error *err)
{
    if (offset == 0)
        rewind(stream);
    if (offset + part.size > LISTING_MAX_BYTES)
        return fail(err, PIRUN_BAD_FILE, "the Hub's list of files is past the limit of %d bytes", LISTING_MAX_BYTES);
    return fwrite(part.data, 1, part.size, stream) == part.size || fail_no_memory(err);
}

static bool get_listing(fetching *f, const char *revision)
{
    char *json = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&json, &size);
    if (!stream)
        return fail_no_memory(f->err);
    text path = text_format("/api/models/%s/revision/%s", f->name.repository.s, http_escape(revision, "").s);
    bool received = http_send(&f->client, &(http_request){path.s, append, stream}, &f->reply, f->err);
    fclose(stream);
    listing all;
    if (!arena_defer(&f->memory, free, json, f->err) || !received)
        return false;
    if (!listing_parse((bytes){json, size}, &f->memory, &all, f->err))
        return false;
    if (hub_is_commit(revision) && !text_equal(revision, all.commit))
        return fail(f->err, PIRUN_BAD_FILE, "%s answered with commit %s in place of %s; check HF_ENDPOINT",
                    f->client.endpoint.s, all.commit, revision);
    f->all = all;
    return true;
}

/* Settles where the name's revision ends, and lists that revision's files. */
static bool resolve_revision(fetching *f)
{
    hub_name reading;
    for (int i = 0; hub_name_reading(&f->name, i, &reading); i++) {
        if (get_listing(f, reading.revision.s)) {
            f->name = reading;
            return true;
        }
        if (!text_equal(f->reply.error_code.s, "RevisionNotFound"))
            break;
    }
    return explain(f);
}

static bool record_revision(const fetching *f)
{
    if (text_equal(hub_cache_find(&f->name).commit.s, f->all.commit))
        return true;
    text path = text_format("%s/refs/%s", hub_repository_folder(f->name.repository.s).s, f->name.revision.s);
    return folder_create(path_parent(path.s).s, f->err) &&
           file_write(path.s, f->all.commit, strlen(f->all.commit), f->err);
}

/* The revision is recorded last, so until all has arrived it goes on naming the commit that ran before. */
static bool download_commit(fetching *f)
{
    const char *repository = f->name.repository.s;
    listing needed;
    if (!listing_select(&f->all, f->name.subfolder.s, f->kind, &f->memory, &needed, f->err))
        return false;
    inventory_record(repository, &f->all); /* first, so that a later run can tell if this one is cut off */
    if (!snapshot_fill(&f->client, repository, &needed, &f->reply, f->err))
        return explain(f);
    return record_revision(f);
}

static bool download_newest(fetching *f)
{
    if (!hub_cache_folder().s[0])
        return fail(f->err, PIRUN_IO_ERROR, "there is no home folder to download into; set HF_HOME");
    if (!http_open(&f->client, &f->memory, f->err) || !resolve_revision(f))
        return false;
    text cached = hub_cache_find(&f->name).commit;
    if (!cached.s[0] || text_equal(cached.s, f->all.commit))
        return download_commit(f);
    log_warning(&console, "%s@%s has moved from commit %s to %s", f->name.repository.s, f->name.revision.s, cached.s,
                f->all.commit);
    if (!download_commit(f))
        return fail_in(f->err, "the new commit %s could not replace %s", f->all.commit, cached.s);
    return true;
}

/* ---- The cached commit ---- */

static void warn_if_unverified(const fetching *f, cached_state state)
{
    if (state == CACHED_UNVERIFIED)
        log_warning(&console, "the cached %s is assumed to be complete; one start with access to the Hub will check it",
                    hub_name_location(&f->name).s);
}

/* A branch has one entry in refs/, so fetching one subfolder can move it past the commit that has another. Which branch
 * that commit was on is not recorded, so the choice is the user's. Always false. */
static bool suggest_other_commit(const fetching *f)
{
    text commit = inventory_other_commit(&f->name, f->kind);
    if (commit.s[0])
        error_append(f->err, "; the cache has all of it at another commit, which you can name with @%s", commit.s);
    return false;
}

/* A robot that ran yesterday should run today, without a network or with an expired token. */
static bool fall_back_to_cache(const fetching *f)
{
    pirun_error missing;
    cached_state state = inventory_check(&f->name, f->kind, &missing);
    text commit = hub_cache_find(&f->name).commit;
    bool failed_to_complete = f->all.commit && text_equal(f->all.commit, commit.s);
    if (state == CACHED_NOT || failed_to_complete)
        return suggest_other_commit(f);
    log_warning(&console, "using the cached %s (commit %s)%s, since %s", hub_name_location(&f->name).s, commit.s,
                hub_is_commit(f->name.revision.s) ? "" : ", which may be out of date", f->err->message);
    warn_if_unverified(f, state);
    return true;
}

/* The variable that forbids connections, or NULL. As in huggingface_hub, the first that has a value decides. */
static const char *offline_variable(void)
{
    static const char *const variables[] = {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", NULL};
    for (const char *const *variable = variables; *variable; variable++) {
        const char *value = getenv(*variable);
        bool offline;
        if (value && value[0])
            return text_to_bool(value, &offline) && offline ? *variable : NULL;
    }
    return NULL;
}

static bool fetch(fetching *f, hub_fallback fallback)
{
    cached_state state = inventory_check(&f->name, f->kind, f->err);
    if (state == CACHED_WHOLE && hub_is_commit(f->name.revision.s))
        return true;

    const char *offline = offline_variable();
    if (offline && state == CACHED_NOT) {
        error_append(f->err, "; unset %s to download it", offline);
        return suggest_other_commit(f);
    }
    if (offline) {
        warn_if_unverified(f, state);
        return true;
    }

    bool can_fall_back = fallback == HUB_FALL_BACK_TO_CACHE && state != CACHED_NOT;
    f->client.patience = can_fall_back ? PATIENCE_WITH_CACHE_SECONDS : PATIENCE_SECONDS;
    if (download_newest(f))
        return true;
    return fallback == HUB_FALL_BACK_TO_CACHE && fall_back_to_cache(f);
}

bool hub_download(const hub_name *name, pirun_fetch_kind kind, hub_fallback fallback, pirun_error *err)
{
    fetching f = {.name = *name, .kind = kind, .err = err};
    bool ok = fetch(&f, fallback);
    console_clear_progress();
    arena_free(&f.memory);
    return ok;
}

pirun_status hub_fetch(void *user, const char *repository, const char *revision, pirun_fetch_kind kind,
                       pirun_error *error)
{
    (void)user;
    hub_name name;
    if (!hub_name_from_parts(repository, revision, &name, error))
        return error->code;
    return hub_download(&name, kind, HUB_FALL_BACK_TO_CACHE, error) ? PIRUN_OK : error->code;
}
