#include "cli/arguments.h"
#include "cli/console.h"
#include "commands/commands.h"
#include "hub/fetch.h"
#include "huggingface/hub_cache.h"

static const flag_group download_flags = {
    "Downloading",
    (const flag[]){
        {"revision", "NAME", "the branch, tag or commit, in place of @revision"},
        {"tokenizer-only", NULL, "fetch the repository's tokenizer, not a checkpoint"},
        {"backbone-only", NULL, "fetch the config and the tokenizer of a SmolVLA's backbone, without its weights"},
        {"allow-cached", NULL, "if the download fails, settle for a cached commit, as the other commands do"},
        JSON_FLAG,
        {0},
    },
};

static bool read_name(const arguments *args, hub_name *name, pirun_error *err)
{
    const char *revision = flag_text(args, "revision");
    if (revision)
        return hub_name_from_parts(args->model, revision, name, err);
    return hub_name_read(args->model, name, err);
}

static pirun_fetch_kind kind_of(const arguments *args)
{
    if (flag_is_on(args, "backbone-only"))
        return PIRUN_FETCH_BACKBONE;
    return flag_is_on(args, "tokenizer-only") ? PIRUN_FETCH_TOKENIZER : PIRUN_FETCH_CHECKPOINT;
}

static bool run_download(const arguments *args, arena *memory, pirun_error *err)
{
    (void)memory;
    hub_name name;
    if (!read_name(args, &name, err))
        return false;
    hub_fallback fallback = flag_is_on(args, "allow-cached") ? HUB_FALL_BACK_TO_CACHE : HUB_NO_FALLBACK;
    if (!hub_download(&name, kind_of(args), fallback, err))
        return false;
    text folder = hub_cache_find(&name).folder;
    if (!flag_is_on(args, "json")) {
        say("%s\n", folder.s);
        return true;
    }
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "folder", folder.s);
    return say_json(result, err);
}

const command download_command = {
    .name = "download",
    .summary = "Bring a Hub repository into the Hugging Face cache",
    .details = "The other commands download what they need. This one only downloads, and prints the folder.\n\n"
               "  pirun download owner/my-policy\n"
               "  pirun download owner/my-run/checkpoints/020000@v2\n"
               "  pirun download google/paligemma-3b-pt-224 --tokenizer-only\n"
               "  pirun download HuggingFaceTB/SmolVLM2-500M-Video-Instruct --backbone-only\n",
    .takes_model = true,
    .groups = {&download_flags},
    .run = run_download,
};
