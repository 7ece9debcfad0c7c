#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/flag_names.h"
#include "cli/log_writer.h"
#include "commands/commands.h"
#include "demo/bundled.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

#define LIST_COMMAND(name) &name##_command,
static const command *const commands[] = {FOR_EACH_COMMAND(LIST_COMMAND) NULL};

static void print_overview(FILE *to)
{
    fputs("Usage: pirun COMMAND [FLAGS]\n\nRuns pi0, pi0.5 and SmolVLA robot policies.\n\nCommands:\n", to);
    for (int i = 0; commands[i]; i++)
        fprintf(to, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`pirun COMMAND --help` explains a command, and `pirun --version` prints the version.\n"
          "The exit status is 0, 1 for a failure, or 2 for wrong usage.\n",
          to);
}

static const command *find_command(const char *name, pirun_error *err)
{
    suggestion guess = {.typed = name};
    text known = {""};
    for (int i = 0; commands[i]; i++) {
        if (text_equal(commands[i]->name, name))
            return commands[i];
        suggestion_offer(&guess, commands[i]->name);
        text_list(&known, commands[i]->name);
    }
    error_set(err, PIRUN_BAD_ARGUMENT, "there is no command '%s'; ", name);
    if (guess.best)
        error_append(err, "did you mean %s?", guess.best);
    else
        error_append(err, "start with one of %s", known.s);
    return NULL;
}

static bool run_command(const command *c, char *const *words, bool wants_help, pirun_error *err)
{
    arena memory = {0};
    arguments args = {.help = true};
    bool ok = wants_help || arguments_parse(c, words, &memory, &args, err);
    if (ok && args.help)
        print_command_help(c);
    else if (ok)
        ok = resolve_bundled_model(&args.model, &memory, err) && c->run(&args, &memory, err);
    arena_free(&memory);
    return ok;
}

static bool dispatch(char *const *words, const command **chosen, pirun_error *err)
{
    if (text_find((const char *const[]){"--version", "-V", "version", NULL}, words[0]) >= 0) {
        say("pirun %s\n", pirun_version());
        return true;
    }
    bool wants_help = text_find((const char *const[]){"--help", "-h", "help", NULL}, words[0]) >= 0;
    if (wants_help && !words[1]) {
        print_overview(stdout);
        return true;
    }
    *chosen = find_command(words[wants_help], err);
    return *chosen && run_command(*chosen, words + 1, wants_help, err);
}

static bool flush_results(pirun_error *err)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           fail(err, PIRUN_IO_ERROR, "cannot write to standard output: %s", strerror(errno));
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    setenv("ORT_DISABLE_TELEMETRY", "1", 0); /* for ONNX Runtime; it is safe only now, before there are threads */
    signal(SIGXFSZ, SIG_IGN); /* a limit on file sizes then fails the write, which cleans up after itself */
    const command *chosen = NULL;
    pirun_error err = {0};
    bool ok = dispatch(argv + 1, &chosen, &err) && flush_results(&err);
    console_clear_progress();
    bool is_usage = !ok && err.code == PIRUN_BAD_ARGUMENT;
    if (!ok)
        log_write(text_format("pirun: error: %s\n", with_flags(err.message).s).s);
    if (is_usage)
        log_write(text_format("See `pirun %s%s--help`.\n", chosen ? chosen->name : "", chosen ? " " : "").s);
    log_writer_flush();
    return ok ? 0 : is_usage ? EXIT_USAGE : EXIT_FAILED;
}
