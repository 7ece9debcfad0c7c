#include "cli/command.h"
#include "cli/console.h"

enum { HELP_COLUMN = 30 };

static void print_flag(const flag *f)
{
    text left = text_format("  --%s %s", f->name, f->value ? f->value : "");
    if (strlen(left.s) >= HELP_COLUMN) {
        say("%s\n", left.s);
        left.s[0] = '\0';
    }
    say_wrapped(left.s, HELP_COLUMN, f->help);
}

void print_command_help(const command *c)
{
    const char *model = c->default_model ? " [MODEL]" : " MODEL";
    say("Usage: pirun %s%s", c->name, c->takes_model ? model : "");
    say("%s%s [FLAGS]\n\n", c->takes_dataset ? " DATASET" : "", c->takes_recording ? " RECORDING" : "");
    say("%s.\n\n%s", c->summary, c->details);
    if (c->takes_model)
        say("\nMODEL is a checkpoint's folder, owner/name[@revision] on the Hugging Face Hub, or demo.\n");
    if (c->takes_dataset)
        say("DATASET is a LeRobot dataset's folder, its owner/name on the Hub, or demo.\n");
    for (int i = 0; i < COMMAND_MAX_GROUPS && c->groups[i]; i++) {
        say("\n%s:\n", c->groups[i]->title);
        for (const flag *f = c->groups[i]->flags; f->name; f++)
            print_flag(f);
    }
}
