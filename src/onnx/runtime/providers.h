/* ONNX Runtime's execution providers, and the user's choice among them. */
#pragma once

#include "base/arena.h"
#include "onnx/runtime/api.h"

typedef struct {
    const char *name, *long_name;
    const char *by_name; /* what ONNX Runtime calls it when it is added by name; NULL for the CPU and for a `kind` */
    int kind;
    bool automatic;                            /* it is tried when the user names none */
    const char *default_key, *default_setting; /* may be NULL */
    bool by_node; /* it runs node by node. One that compiles the graph may fix an optional input at its default */
} provider;

enum { MAX_PROVIDERS = 16, MAX_PROVIDER_OPTIONS = 64 };

/* Best first, and the CPU last. */
extern const provider PROVIDERS[];
extern const provider *const CPU_PROVIDER;

typedef struct {
    const provider *provider;
    const char *keys[MAX_PROVIDER_OPTIONS], *values[MAX_PROVIDER_OPTIONS];
    int option_count;
} provider_choice;

typedef struct {
    provider_choice items[MAX_PROVIDERS];
    int count;
    bool automatic; /* then only the first that works is wanted */
} provider_list;

/* `names` has commas between them, and is NULL or "auto" for all that are automatic. `options` has a line
 * [PROVIDER:]KEY=VALUE for each, and may be NULL. */
bool providers_parse(const char *names, const char *options, arena *memory, provider_list *list, pirun_error *err);

/* Removes `p`, which is in the list, and those before it. */
void providers_skip_past(provider_list *list, const provider *p);

/* Fails with PIRUN_NOT_FOUND if this build of ONNX Runtime lacks the provider. */
bool provider_check_built(const ort_api *api, const provider *p, pirun_error *err);

bool provider_append(const ort_api *api, const provider_choice *choice, ort_options *options, pirun_error *err);
