#include "cli/python_job.h"

#include "cli/loading.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

#define HOW_TO_INSTALL "run `pip install 'WHEEL[eval]'` on pirun's wheel, or `pip install '.[eval]'` in its source"

/* Python would look for modules in the working directory first, and answer Ctrl-C with a traceback, and late. */
static const char START[] = "import sys\n"
                            "sys.path[:] = filter(None, sys.path)\n"
                            "import signal\n"
                            "if signal.getsignal(signal.SIGINT) is signal.default_int_handler:\n"
                            "    signal.signal(signal.SIGINT, signal.SIG_DFL)\n"
                            "try:\n"
                            "    from pirun.evaluation.command import main\n"
                            "except ImportError as problem:\n"
                            "    sys.exit(f\"pirun: error: {sys.executable}: {problem}; " HOW_TO_INSTALL "\")\n"
                            "sys.exit(main(sys.argv[1:]))\n";

static const char *interpreter(void)
{
    const char *path = getenv("PIRUN_PYTHON");
    return path && path[0] ? path : NULL;
}

bool python_check(pirun_error *err)
{
    return interpreter() ||
           fail(err, PIRUN_UNSUPPORTED,
                "reading a dataset needs the Python package with its extra, pirun[eval]; " HOW_TO_INSTALL
                ", then use the `pirun` that it installs, or `python -m pirun`");
}

/* Adds NAME=VALUE for each flag that is a setting, or for each that is not. */
static bool add_flags(const arguments *args, bool settings, const char **words, int *count, arena *memory,
                      pirun_error *err)
{
    for (const argument *item = args->items; item < args->items + args->count; item++) {
        if (flag_is_setting(item->flag) != settings)
            continue;
        words[*count] = arena_format(memory, err, "%s=%s", item->flag->name, item->value);
        if (!words[(*count)++])
            return false;
    }
    return true;
}

/* PYTHON -c START COMMAND MODEL DATASET SETTING=VALUE... -- FLAG=VALUE... */
static char *const *command_line(const python_job *job, arena *memory, pirun_error *err)
{
    enum { OTHER_WORDS = 8 };
    size_t most = (size_t)job->policy->count + (size_t)job->flags->count + OTHER_WORDS;
    const char **words = arena_alloc(memory, most, sizeof *words, err);
    if (!words || !python_check(err))
        return NULL;
    int count = 0;
    words[count++] = interpreter();
    words[count++] = "-c";
    words[count++] = START;
    words[count++] = job->command;
    words[count++] = job->policy->model;
    words[count++] = job->dataset;
    if (!add_flags(job->policy, true, words, &count, memory, err))
        return NULL;
    words[count++] = "--";
    return add_flags(job->flags, false, words, &count, memory, err) ? (char *const *)words : NULL;
}

static bool fail_to_start(const char *python, int cause, pirun_error *err)
{
    return fail(err, PIRUN_NOT_FOUND, "cannot run %s, the Python that PIRUN_PYTHON names: %s", python, strerror(cause));
}

bool python_job_become(const python_job *job, arena *memory, pirun_error *err)
{
    char *const *words = command_line(job, memory, err);
    if (!words)
        return false;
    execvp(words[0], words);
    return fail_to_start(words[0], errno, err);
}

static bool spawn(char *const *words, int output, pid_t *child, pirun_error *err)
{
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0)
        return fail_no_memory(err);
    int cause = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (cause == 0)
        cause = posix_spawnp(child, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause == 0 || fail_to_start(words[0], cause, err);
}

bool python_job_run(const python_job *job, int output, arena *memory, pirun_error *err)
{
    char *const *words = command_line(job, memory, err);
    pid_t child = 0;
    if (!words || !spawn(words, output, &child, err))
        return false;
    int status;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return fail(err, PIRUN_IO_ERROR, "cannot wait for Python: %s", strerror(errno));
    if (WIFSIGNALED(status))
        return fail(err, PIRUN_IO_ERROR, "Python ended while it read the dataset: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) != 0)
        _exit(WEXITSTATUS(status));
    return true;
}
