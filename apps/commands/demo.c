#include "base/numbers.h"
#include "cli/console.h"
#include "cli/description.h"
#include "cli/rtc_names.h"
#include "cli/timings.h"
#include "commands/commands.h"
#include "demo/animation.h"
#include "demo/bundled.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <strings.h>

enum { MAX_EPISODES = 100000, FILMED_EPISODES = 6 };

static const char DEFAULT_ANIMATION[] = "pirun-demo.gif";
static const char *const WITHHELD_NAMES[] = {"nothing", "prompt", "image", NULL};

static const flag_group demo_flags = {
    "Episodes",
    (const flag[]){
        {"episodes", "N", "how many to play (default: 20)"},
        {"seed", "N", "of the first episode; the others count on from it (default: 0)"},
        {"prompt", "TEXT", "what to say in every episode; it must name one of red, green, blue and yellow"},
        {"withhold", "INPUT", "prompt, to name no colour, or image, to send a black one"},
        {"delay", "N", "steps that the arm moves on while each chunk is computed (default: 0)"},
        {"rtc", NULL, "use real-time chunking: steer each chunk towards the rest of the last"},
        {"rtc-mode", "MODE", "with --rtc: guided, or trained for a policy that learnt an action prefix"},
        {"animation", "FILE.gif", "where to write the first six episodes (default: pirun-demo.gif)"},
        {"no-animation", NULL, "write no animation"},
        JSON_FLAG,
        {0},
    },
};

typedef struct {
    int episodes, seed;
    episode_rules rules;
    const char *animation; /* NULL for none */
} demo_plan;

typedef struct {
    double sum, largest;
    int count;
} jumps;

typedef struct {
    int successes, wrong_blocks, inferences;
    int *failed_seeds;
    double *milliseconds;
    jumps between, within;
} tally;

/* ---- Flags ---- */

static bool has_word(const char *sentence, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = sentence; *at; at++)
        if ((at == sentence || !isalpha((unsigned char)at[-1])) && strncasecmp(at, word, length) == 0 &&
            !isalpha((unsigned char)at[length]))
            return true;
    return false;
}

static bool find_target(episode_rules *rules, pirun_error *err)
{
    int named = 0;
    text colours = {""};
    for (int block = 0; block < SIM_BLOCKS; block++) {
        text_list(&colours, sim_block_name(block));
        if (has_word(rules->prompt, sim_block_name(block))) {
            rules->target = block;
            named++;
        }
    }
    return named == 1 || fail(err, PIRUN_BAD_ARGUMENT,
                              "--prompt must name exactly one of %s, as in \"touch the blue cube\", but it names %d",
                              colours.s, named);
}

static bool choose_animation(const arguments *args, const char **path, pirun_error *err)
{
    if (!flag_output_as(args, "animation", ".gif", path, err))
        return false;
    if (flag_is_on(args, "no-animation"))
        return !*path || fail(err, PIRUN_BAD_ARGUMENT, "give --animation or --no-animation, not both");
    if (!*path)
        *path = DEFAULT_ANIMATION;
    return true;
}

static bool plan_from_flags(const arguments *args, demo_plan *plan, pirun_error *err)
{
    int withheld = WITHHOLD_NOTHING;
    *plan = (demo_plan){.episodes = 20, .rules = {.prompt = flag_text(args, "prompt"), .rtc = flag_is_on(args, "rtc")}};
    bool ok = flag_int(args, "episodes", 1, MAX_EPISODES, &plan->episodes, err) &&
              flag_int(args, "seed", 0, INT_MAX - MAX_EPISODES, &plan->seed, err) &&
              flag_int(args, "delay", 0, SIM_STEPS, &plan->rules.delay, err) &&
              flag_choice(args, "withhold", WITHHELD_NAMES, &withheld, err) &&
              (!plan->rules.prompt || find_target(&plan->rules, err)) && choose_animation(args, &plan->animation, err);
    plan->rules.withheld = (withheld_input)withheld;
    return ok;
}

static bool choose_rtc_mode(const arguments *args, const driver *d, episode_rules *rules, pirun_error *err)
{
    if (flag_text(args, "rtc-mode") && !rules->rtc)
        return fail(err, PIRUN_BAD_ARGUMENT, "--rtc-mode has no effect without --rtc");
    int mode = text_find(RTC_MODES, string_at(d->policy.description, "recipe.sampling.rtc_mode"));
    if (!flag_choice(args, "rtc-mode", RTC_MODES, &mode, err))
        return false;
    rules->rtc_mode = (pirun_rtc_mode)(mode + 1);
    return true;
}

static bool check_delay(const demo_plan *plan, const driver *d, pirun_error *err)
{
    return plan->rules.delay < d->period ||
           fail(err, PIRUN_BAD_ARGUMENT, "--delay can be at most %d, as a new chunk is asked for every %d steps",
                d->period - 1, d->period);
}

/* ---- Playing ---- */

static void count_episode(tally *t, const episode *e, int index, int seed)
{
    if (episode_succeeded(e)) {
        t->successes++;
    } else {
        t->failed_seeds[index - t->successes] = seed;
        t->wrong_blocks += sim_touched(episode_outcome(e)) >= 0;
    }
    for (int i = 0; i < e->inferences; i++)
        t->milliseconds[t->inferences++] = e->milliseconds[i];
    for (int step = 2; step < SIM_STEPS; step++) {
        if (e->steps[step - 1].new_chunk && !e->steps[step].new_chunk)
            continue; /* its heading spans the join, so it would show the same jump again */
        jumps *kind = e->steps[step].new_chunk ? &t->between : &t->within;
        double jump = episode_jump(e, step);
        *kind = (jumps){kind->sum + jump, fmax(kind->largest, jump), kind->count + 1};
    }
}

/* The default animation is not worth failing for, as in a folder that cannot be written. */
static bool begin_film(demo_plan *plan, arena *memory, animation **film, pirun_error *err)
{
    *film = plan->animation ? animation_begin(plan->animation, memory, err) : NULL;
    if (!*film && plan->animation == DEFAULT_ANIMATION) {
        log_warning(&console, "%s; choose another place with --animation", err->message);
        plan->animation = NULL;
    }
    return *film || !plan->animation;
}

static bool play(const driver *d, demo_plan *plan, arena *memory, tally *t, pirun_error *err)
{
    animation *film;
    episode *e = arena_alloc(memory, 1, sizeof *e, err);
    t->failed_seeds = arena_alloc(memory, (size_t)plan->episodes, sizeof(int), err);
    t->milliseconds = arena_alloc(memory, (size_t)plan->episodes * CEIL_DIV(SIM_STEPS, d->period), sizeof(double), err);
    if (!e || !t->failed_seeds || !t->milliseconds || !begin_film(plan, memory, &film, err))
        return false;
    for (int i = 0; i < plan->episodes; i++) {
        if (!episode_play(d, &plan->rules, (uint64_t)plan->seed + i, e, err))
            return false;
        count_episode(t, e, i, plan->seed + i);
        if (film && i < FILMED_EPISODES)
            animation_add(film, e);
        log_progress(&console, "Playing", (i + 1.0) / plan->episodes);
    }
    return !film || animation_finish(film, err);
}

/* ---- Results ---- */

static void add_jumps(cJSON *to, const jumps *j)
{
    double degrees = 180 / PI;
    cJSON_AddNumberToObject(to, "mean", round(j->sum / MAX(j->count, 1) * degrees * 1e3) / 1e3);
    cJSON_AddNumberToObject(to, "max", round(j->largest * degrees * 1e3) / 1e3);
}

static void add_text(cJSON *to, const char *name, const char *words)
{
    cJSON_AddItemToObject(to, name, words ? cJSON_CreateString(words) : cJSON_CreateNull());
}

static cJSON *summarize(const driver *d, const demo_plan *plan, tally *t)
{
    cJSON *result = cJSON_CreateObject();
    add_conditions(result, d->policy.description);
    cJSON_AddNumberToObject(result, "episodes", plan->episodes);
    cJSON_AddNumberToObject(result, "seed", plan->seed);
    add_text(result, "prompt", plan->rules.prompt);
    add_text(result, "withheld", plan->rules.withheld ? WITHHELD_NAMES[plan->rules.withheld] : NULL);
    cJSON_AddNumberToObject(result, "delay", plan->rules.delay);
    cJSON_AddBoolToObject(result, "rtc", plan->rules.rtc);
    cJSON_AddNumberToObject(result, "success_rate", (double)t->successes / plan->episodes);
    cJSON_AddNumberToObject(result, "successes", t->successes);
    cJSON_AddNumberToObject(result, "wrong_blocks", t->wrong_blocks);
    cJSON_AddItemToObject(result, "failed_seeds", cJSON_CreateIntArray(t->failed_seeds, plan->episodes - t->successes));
    cJSON_AddNumberToObject(result, "inferences", t->inferences);
    add_summary(cJSON_AddObjectToObject(result, "latency"), t->milliseconds, t->inferences);
    cJSON *jump_degrees = cJSON_AddObjectToObject(result, "jump_degrees");
    add_jumps(cJSON_AddObjectToObject(jump_degrees, "between_chunks"), &t->between);
    add_jumps(cJSON_AddObjectToObject(jump_degrees, "within_chunks"), &t->within);
    add_text(result, "animation", plan->animation);
    return result;
}

static void print_summary(const cJSON *r)
{
    say("Device     %s\n", conditions_text(r).s);
    if (string_at(r, "withheld")[0])
        say("Withheld   the %s\n", string_at(r, "withheld"));
    say("Success    %.0f of %.0f episodes (%.0f%%)", number_at(r, "successes"), number_at(r, "episodes"),
        floor(100 * number_at(r, "successes") / number_at(r, "episodes")));
    if (number_at(r, "wrong_blocks") > 0)
        say("; %.0f ended on another block", number_at(r, "wrong_blocks"));
    say("\nLatency    %.2f ms a chunk (median), %.2f ms at the 99th percentile\n", number_at(r, "latency.median_ms"),
        number_at(r, "latency.p99_ms"));
    if (number_at(r, "delay") > 0 || is_true_at(r, "rtc"))
        say("Delay      %.0f steps, %s real-time chunking\n", number_at(r, "delay"),
            is_true_at(r, "rtc") ? "with" : "without");
    say("Jumps      %.2f degrees between chunks (at most %.2f), %.2f within them\n",
        number_at(r, "jump_degrees.between_chunks.mean"), number_at(r, "jump_degrees.between_chunks.max"),
        number_at(r, "jump_degrees.within_chunks.mean"));
    if (string_at(r, "animation")[0])
        say("Animation  %s\n", string_at(r, "animation"));
}

static bool run_demo(const arguments *args, arena *memory, pirun_error *err)
{
    demo_plan plan;
    driver d;
    tally t = {0};
    const pirun_options *options = options_from_flags(args, memory, err);
    if (!options || !plan_from_flags(args, &plan, err) || !driver_open(args->model, options, memory, &d, err) ||
        !choose_rtc_mode(args, &d, &plan.rules, err) || !check_delay(&plan, &d, err) ||
        !play(&d, &plan, memory, &t, err))
        return false;
    cJSON *result = summarize(&d, &plan, &t);
    if (flag_is_on(args, "json") || !result)
        return say_json(result, err);
    print_summary(result);
    cJSON_Delete(result);
    return true;
}

const command demo_command = {
    .name = "demo",
    .summary = "Watch a small trained policy drive a simulated arm",
    .details = "The arm must reach the one of four blocks that the prompt names, and sees them only by its camera.\n"
               "MODEL is needed only to try another form of the policy, such as an export.\n\n"
               "  pirun demo --prompt \"touch the blue cube\"\n"
               "  pirun demo --episodes 100 --delay 4 --rtc\n",
    .takes_model = true,
    .default_model = BUNDLED_MODEL,
    .groups = {&demo_flags, &loading_flags, &running_flags},
    .run = run_demo,
};
