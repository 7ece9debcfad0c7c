/* Finds what a checkpoint names but may not hold: its backbone's tokenizer, and for SmolVLA that backbone's config. */
#include "checkpoint/locate.h"
#include "huggingface/hub_cache.h"

#include <stdlib.h>

#define PALIGEMMA_REPOSITORY "google/paligemma-3b-pt-224"
#define SMOLVLM_REPOSITORY "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"

/* transformers takes no subfolder in a name, so a longer path is one on the machine that trained. */
static bool names_repository(const char *stated, hub_name *name)
{
    return stated && hub_name_parse(stated, name) && !name->subfolder.s[0];
}

/* ---- The tokenizer ---- */

typedef struct {
    text found, places;
} search;

static bool look_in(search *s, const char *folder)
{
    /* The SentencePiece file is a quarter of the size, and gives the same ids. */
    static const char *const names[] = {"tokenizer.model", "paligemma_tokenizer.model", "tokenizer.json"};
    for (int i = 0; folder[0] && i < COUNT_OF(names); i++) {
        if (folder_has(folder, names[i])) {
            s->found = path_join(folder, names[i]);
            return true;
        }
    }
    return false;
}

static bool look_in_checkpoint(const reader *r, search *s)
{
    const char *named = r->tokenizer_name;
    text_list(&s->places, r->out->folder);
    return (named && path_stays_inside(named) && look_in(s, reader_path(r, named).s)) ||
           look_in(s, reader_path(r, "tokenizer").s) || look_in(s, r->out->folder) ||
           (named && named[0] == '/' && look_in(s, named));
}

static bool look_in_hub_cache(search *s, const hub_name *name)
{
    return look_in(s, hub_cache_find(name).folder.s);
}

static bool look_in_openpi_cache(search *s)
{
    const char *chosen = getenv("OPENPI_DATA_HOME"), *home = getenv("HOME");
    if (!chosen && !home)
        return false;
    text folder = chosen ? path_join(chosen, "big_vision") : path_join(home, ".cache/openpi/big_vision");
    text_list(&s->places, folder.s);
    return look_in(s, folder.s);
}

/* A backbone that the user gave, or that the checkpoint names for both, has the tokenizer too. */
static bool look_in_backbone(const reader *r, search *s)
{
    bool same = !r->tokenizer_name || (r->backbone_name && text_equal(r->tokenizer_name, r->backbone_name));
    return r->backbone && (same || r->settings->backbone) && look_in(s, r->backbone);
}

static bool search_everywhere(reader *r, search *s)
{
    if (look_in_checkpoint(r, s) || look_in_backbone(r, s))
        return true;
    hub_name name;
    if (!names_repository(r->tokenizer_name, &name)) {
        hub_name_parse(r->signs.smolvla ? SMOLVLM_REPOSITORY : PALIGEMMA_REPOSITORY, &name);
        if (r->tokenizer_name &&
            !reader_assume(r,
                           "The checkpoint's tokenizer, %s, is not here, so %s's is used; `tokenizer` gives another.",
                           r->tokenizer_name, r->signs.smolvla ? "SmolVLM2" : "PaliGemma"))
            return false;
    }
    text_list(&s->places, hub_repository_folder(name.repository.s).s);
    /* openpi's copy is of no known revision, so it cannot stand in for a chosen one. */
    bool paligemma = text_contains_ignoring_case(name.repository.s, "paligemma") && text_equal(name.revision.s, "main");
    if (look_in_hub_cache(s, &name) || (paligemma && look_in_openpi_cache(s)))
        return true;

    text licence = text_format("accept the licence at https://huggingface.co/%s and ", name.repository.s);
    text advice = text_format("give its tokenizer.model or tokenizer.json with `tokenizer`, or %srun `pirun download "
                              "%s@%s --tokenizer-only`",
                              r->signs.smolvla ? "" : licence.s, name.repository.s, name.revision.s);
    if (r->settings->inspecting)
        return reader_note(r, "No tokenizer was found in %s. To run, %s.", s->places.s, advice.s);
    if (r->settings->fetch && !locate_fetch(r, &name, PIRUN_FETCH_TOKENIZER))
        return fail_in(r->err, "no tokenizer was given with `tokenizer` or found in %s, and it could not be downloaded",
                       s->places.s);
    return look_in_hub_cache(s, &name) ||
           fail(r->err, PIRUN_NOT_FOUND, "no tokenizer was found in %s; %s", s->places.s, advice.s);
}

static bool take_given(reader *r, search *s, const char *given)
{
    if (is_folder(given))
        return look_in(s, given) ||
               fail(r->err, PIRUN_NOT_FOUND, "the folder %s has no tokenizer.model or tokenizer.json", given);
    s->found = text_format("%s", given);
    return is_file(given) || fail(r->err, PIRUN_NOT_FOUND, "the tokenizer file %s does not exist", given);
}

bool locate_tokenizer(reader *r)
{
    search s = {{""}, {""}};
    if (!(r->settings->tokenizer ? take_given(r, &s, r->settings->tokenizer) : search_everywhere(r, &s)))
        return false;
    if (!s.found.s[0])
        return true;
    r->out->tokenizer = arena_format(r->memory, r->err, "%s", s.found.s);
    return r->out->tokenizer != NULL;
}

/* ---- SmolVLA's backbone ---- */

/* A policy's own config.json has the same name. */
static bool holds_backbone(const char *folder)
{
    arena scratch = {0};
    pirun_error unseen;
    text path = path_join(folder, "config.json");
    bool holds = folder[0] && is_file(path.s) && !json_field(json_read(path.s, &scratch, &unseen), "type");
    arena_free(&scratch);
    return holds;
}

static bool take_backbone(reader *r, const char *folder)
{
    r->backbone = arena_format(r->memory, r->err, "%s", folder);
    return r->backbone != NULL;
}

static bool backbone_from_hub(reader *r, const hub_name *name)
{
    text folder = hub_cache_find(name).folder;
    if (holds_backbone(folder.s))
        return take_backbone(r, folder.s);
    text lack = text_format("the config.json of the backbone, %s, is neither in the checkpoint nor in %s",
                            name->repository.s, hub_repository_folder(name->repository.s).s);
    text advice = text_format("give its folder with `backbone`, or run `pirun download %s@%s --backbone-only`",
                              hub_name_location(name).s, name->revision.s);
    if (r->settings->inspecting)
        return reader_note(r, "The network's heads are guessed, as %s. To run, %s.", lack.s, advice.s);
    if (r->settings->fetch && !locate_fetch(r, name, PIRUN_FETCH_BACKBONE))
        return fail_in(r->err, "%s; %s where the Hub can be reached. It could not be downloaded now", lack.s, advice.s);
    folder = hub_cache_find(name).folder;
    return holds_backbone(folder.s) ? take_backbone(r, folder.s)
                                    : fail(r->err, PIRUN_NOT_FOUND, "%s; %s", lack.s, advice.s);
}

static bool take_given_backbone(reader *r, const char *given)
{
    if (is_file(given) && !text_equal(path_name(given), "config.json"))
        return fail(r->err, PIRUN_BAD_FILE, "`backbone` is the file %s; give a folder, or its config.json", given);
    text folder = is_file(given) ? path_parent(given) : text_format("%s", given);
    hub_name name;
    if (!is_folder(folder.s) && hub_name_parse(given, &name) && !locate_is_mistyped_path(given, &name))
        return backbone_from_hub(r, &name);
    if (is_folder(path_join(folder.s, "snapshots").s))
        return fail(r->err, PIRUN_NOT_FOUND, "`backbone` is %s, a whole repository; give a folder in its snapshots/",
                    given);
    return holds_backbone(folder.s)
               ? take_backbone(r, folder.s)
               : fail(r->err, PIRUN_NOT_FOUND, "`backbone` is %s, which has no config.json of a SmolVLM", given);
}

/* "" unless there is such a folder and the name stays inside it. */
static text inside(const char *folder, const char *name)
{
    return folder && name && path_stays_inside(name) ? path_join(folder, name) : (text){""};
}

bool locate_backbone(reader *r)
{
    const char *named = r->backbone_name, *tokenizer = r->settings->tokenizer;
    if (r->settings->backbone)
        return take_given_backbone(r, r->settings->backbone);
    text places[] = {
        inside(r->out->folder, named),
        inside(r->out->folder, "backbone"),
        inside(r->base_folder, named),
        inside(r->base_folder, "backbone"),
        text_format("%s", named && named[0] == '/' ? named : ""),
        tokenizer && is_file(tokenizer) ? path_parent(tokenizer) : text_format("%s", tokenizer ? tokenizer : ""),
    };
    for (int i = 0; i < COUNT_OF(places); i++)
        if (holds_backbone(places[i].s))
            return take_backbone(r, places[i].s);

    hub_name name;
    if (names_repository(named, &name))
        return backbone_from_hub(r, &name);
    hub_name_parse(SMOLVLM_REPOSITORY, &name);
    if (named && !reader_assume(r,
                                "The checkpoint's backbone, %s, is not here, so the config of " SMOLVLM_REPOSITORY
                                " is used; `backbone` gives another.",
                                named))
        return false;
    return backbone_from_hub(r, &name);
}
