/* Checks the command line, and hands the work to the Python package. */
#include "cli/dataset.h"
#include "cli/loading.h"
#include "cli/python_job.h"
#include "commands/commands.h"

#include <limits.h>

static const flag_group eval_flags = {
    "Evaluating",
    (const flag[]){
        {"every", "N", "take each episode's rows 0, N, 2N and so on; 1 takes every frame"},
        {"frames", "N", "take N frames, spread evenly (default without --every: as many as take a few minutes)"},
        {"seed", "N", "chooses the noise (default: 0)"},
        {"compare-precision", "NAME,NAME", "run in each of these precisions, as in f32,int16,int8"},
        {"compare-steps", "N,N", "run with each of these numbers of flow steps, as in 10,5,2", .numbers = true},
        {"max-batch", "N", "the most frames that run together (default: 1 on a CPU, up to 8 on a GPU)"},
        {"report", "FILE.html", "also write a page with plots and the worst frames"},
        JSON_FLAG,
        {0},
    },
};

/* After its first item, one precision has only TOWER=NAME. */
static bool lists_precisions(const char *typed)
{
    for (const char *comma = strchr(typed, ','); comma; comma = strchr(comma + 1, ',')) {
        size_t length = strcspn(comma + 1, ",=");
        if (length > 0 && comma[1 + length] != '=')
            return true;
    }
    return false;
}

static bool check_no_lists(const arguments *args, pirun_error *err)
{
    const char *precision = flag_text(args, "precision"), *steps = flag_text(args, "steps");
    if (precision && lists_precisions(precision))
        return fail(err, PIRUN_BAD_ARGUMENT, "--precision takes one; to compare several, use --compare-precision %s",
                    precision);
    if (steps && strchr(steps, ','))
        return fail(err, PIRUN_BAD_ARGUMENT, "--steps takes one number; to compare several, use --compare-steps %s",
                    steps);
    return true;
}

static bool check_numbers(const arguments *args, pirun_error *err)
{
    int number = 1;
    uint64_t seed;
    return flag_int(args, "every", 1, INT_MAX, &number, err) && flag_int(args, "frames", 1, INT_MAX, &number, err) &&
           flag_int(args, "max-batch", 1, PIRUN_MAX_BATCH, &number, err) && flag_seed(args, "seed", &seed, err);
}

static bool run_eval(const arguments *args, arena *memory, pirun_error *err)
{
    const char *report;
    if (!check_no_lists(args, err) || !check_numbers(args, err))
        return false;
    if (!options_from_flags(args, memory, err) || !flag_output_as(args, "report", ".html", &report, err))
        return false;
    return python_job_become(&(python_job){"eval", args->dataset, args, args}, memory, err);
}

const command eval_command = {
    .name = "eval",
    .summary = "Compare a policy's actions with those of a LeRobot dataset",
    .details = "It gives the error beside that of holding still, and names what it can see to be wrong, such as\n"
               "swapped cameras or other units. It needs the Python package with its extra, pirun[eval].\n\n"
               "  pirun eval my-checkpoint my-dataset --report report.html\n"
               "  pirun eval my-checkpoint my-dataset --compare-precision f32,int8 --compare-steps 10,5\n",
    .takes_model = true,
    .takes_dataset = true,
    .groups = {&eval_flags, &dataset_flags, &loading_flags, &running_flags},
    .run = run_eval,
};
