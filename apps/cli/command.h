/* Commands and their flags. A command is one file under commands/ and one line in commands/commands.h. */
#pragma once

#include "base/arena.h"

typedef struct {
    const char *name;  /* without the dashes */
    const char *value; /* what stands for its value in the help; NULL for a switch */
    const char *help;
    bool numbers; /* its value is a list of numbers, which the shell may have split at the spaces */
} flag;

typedef struct {
    const char *title;
    const flag *flags; /* ends with a zeroed one */
} flag_group;

typedef struct arguments arguments;

enum { COMMAND_MAX_GROUPS = 8 };

typedef struct {
    const char *name;
    const char *summary; /* one line */
    const char *details; /* paragraphs and examples, with their own line feeds */
    bool takes_model;
    const char *default_model; /* NULL if MODEL must be given */
    bool takes_dataset;        /* after the model */
    bool takes_recording;      /* in place of a model */
    const flag_group *groups[COMMAND_MAX_GROUPS];

    /* `memory` is freed afterwards. A failure with PIRUN_BAD_ARGUMENT counts as wrong usage. */
    bool (*run)(const arguments *args, arena *memory, pirun_error *err);
} command;

#define JSON_FLAG                                 \
    {                                             \
        "json", NULL, "print the results as JSON" \
    }

void print_command_help(const command *c);
