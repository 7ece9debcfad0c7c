/* What a pirun_options holds. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "compiler/program.h"
#include "guard/checks.h"

struct pirun_options {
    arena memory; /* owns the strings */
    checkpoint_settings checkpoint;
    const char *device, *compile_mode, *precision, *cache_dir;
    check_set allowed;
    int threads;
    int max_batch; /* 0 if it is not set; read it with options_max_batch */
    bool strict, time_stages;
    const char *provider, *provider_option, *onnxruntime; /* provider_option has a line for each time it was set */
    const char *export_cameras, *export_rtc_mode, *export_inputs, *export_weights, *export_batch;
    int export_max_tokens;
    bool export_require_inputs, export_external_data, export_split;
    option_choice *compile_options;
    int compile_option_count;
    logger log;
};

/* `from` may be NULL, for the defaults. Free the copy with arena_free(&to->memory). */
bool options_copy(const pirun_options *from, pirun_options *to, pirun_error *err);

static inline int options_max_batch(const pirun_options *options)
{
    return options->max_batch > 0 ? options->max_batch : 1;
}
