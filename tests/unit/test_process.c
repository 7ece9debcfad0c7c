#include "base/random.h"
#include "process/process.h"
#include "process/request.h"

#include "support/parse.h"

enum { HORIZON = 6, WIDTH = 3, PADDED = 16 };

static recipe r;
static const tokenizer *pieces;
static guard_rules *rules;
static guard watch;
static processor *shared;
static observation *o;
static const network_inputs *inputs;
static text warnings;
static pirun_image images[3];
static pirun_state states[2];
static pirun_request request;

static void note_warning(void *user, pirun_log_level level, const char *message)
{
    (void)user, (void)level;
    if (!strstr(message, "blank-camera")) /* the frames here are one pixel */
        text_append(&warnings, "%s\n", message);
}

static const logger to_warnings = {.log = note_warning};

static void set_state(int index, const char *key, size_t count, const double *values)
{
    states[index] = (pirun_state){sizeof *states, key, arena_copy(&memory, values, count, sizeof *values, &err), count};
    request.state_count = (size_t)index + 1;
}

/* Opens the sample recipe with changes, and makes a request that fits the sample: a white front and a black wrist. */
static void start(const char *changes)
{
    assert_ok(edit_sample_recipe(&r, changes));
    assert_ok(pieces = tokenizer_read(FIXTURES "/tokenizer/tokenizer.model", &memory, &err));
    assert_ok(rules = guard_rules_open(&r, ALL_ALLOWABLE, &to_warnings, &memory, &err));
    assert_ok(shared = processor_open(rules, pieces, 640, &memory, &err));
    watch = (guard){rules};
    assert_ok(o = observation_open(shared, &watch, &memory, &err));
    warnings.s[0] = '\0';
    images[0] = (pirun_image){.size = sizeof *images, .key = "wrist", .pixels = "\0\0\0", .width = 1, .height = 1};
    images[1] = images[2] = images[0];
    images[1].key = "top";
    images[1].pixels = "\xFF\xFF\xFF";
    request =
        (pirun_request){.size = sizeof request, .prompt = "go", .states = states, .images = images, .image_count = 2};
    set_state(0, NULL, 3, (double[]){1, 2, 0});
}

static bool prepare(void)
{
    pirun_request checked;
    if (!request_read(&request, &checked, &err))
        return false;
    guard_begin(&watch, &checked);
    inputs = observation_prepare(o, &checked, &err);
    guard_end(&watch);
    return inputs != NULL;
}

/* The same request again adds nothing to the log. */
static void assert_warns_once(const char *words)
{
    assert_ok(prepare() && prepare());
    assert_non_null(strstr(warnings.s, words));
    assert_string_equal(strchr(warnings.s, '\n'), "\n");
}

#define assert_floats(got, ...) assert_memory_equal(got, ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

static void assert_tokens(const int32_t *ids, int count, const char *expected, bool special_tokens)
{
    int expected_count;
    tokenizer_workspace *workspace = tokenizer_workspace_open(strlen(expected), &memory, &err);
    const int32_t *expected_ids =
        tokenizer_encode(pieces, (bytes){expected, strlen(expected)}, special_tokens, workspace, &expected_count);
    assert_int_equal(count, expected_count);
    assert_memory_equal(ids, expected_ids, (size_t)count * sizeof *ids);
}

static void assert_prompt(const char *expected)
{
    assert_ok(prepare());
    assert_int_equal(inputs->tokens[0], 2);
    assert_tokens(inputs->tokens + 1, inputs->token_count - 1, expected, r.prompt.special_tokens);
}

TEST(a_plain_request_gives_no_warning)
{
    start("{}");
    assert_prompt("Task: go, State: 192 128 0;\n");
    assert_floats(inputs->state, 0.5F, 0, -1, 0);
    assert_true(inputs->camera_count == 2 && inputs->camera_slots[0] == 0 && inputs->camera_slots[1] == 1);
    assert_true(inputs->pixels[47] == 1 && inputs->pixels[48] == -1);
    assert_string_equal(warnings.s, "");
    assert_tokens(processor_fixed_tokens(shared).state_lead.ids, processor_fixed_tokens(shared).state_lead.count,
                  "State: ", true);
    assert_int_equal(processor_fixed_tokens(shared).state_trail.count, 0);
}

TEST(the_tokenizer_must_fit_the_token_table)
{
    start("{}");
    assert_fails_with(processor_open(rules, pieces, 639, &memory, &err), "has only 639");
    assert_ok(processor_open(rules, pieces, 641, &memory, &err));
    assert_non_null(strstr(warnings.s, "table has 641"));
}

TEST(size_tags_allow_newer_callers)
{
    start("{}");
    struct {
        pirun_image image;
        uint64_t later;
    } newer[2] = {{images[0], 0}, {images[1], 0}};
    newer[0].image.size = newer[1].image.size = sizeof *newer;
    request.images = (const pirun_image *)(const void *)newer;
    assert_ok(prepare());
    assert_true(inputs->camera_count == 2 && inputs->pixels[0] == 1);
    newer[1].later = 1;
    assert_fails_with(prepare(), "update the library");
    newer[1].image.size = 0;
    assert_fails_with(prepare(), "differs between items 0 and 1");
    request.images = NULL;
    assert_fails_with(prepare(), "is NULL");
    request.size = 0;
    assert_fails_with(prepare(), "sizeof(pirun_request)");
    assert_fails_with(request_read(NULL, &request, &err), "is NULL");
}

TEST(a_request_of_the_first_release_has_no_mode)
{
    start("{}");
    request.rtc_mode = PIRUN_RTC_TRAINED; /* stands for whatever follows the shorter struct in memory */
    assert_fails_with(prepare(), "not trained with an action prefix");
    request.size = offsetof(pirun_request, rtc_mode);
    assert_ok(prepare());
    request.size--;
    assert_fails_with(prepare(), "sizeof(pirun_request)");
}

TEST(cameras_match_by_name)
{
    start("{}");
    images[1].key = "low";
    assert_warns_once("camera front is missing");
    assert_true(inputs->camera_count == 1 && inputs->camera_slots[0] == 1 && inputs->pixels[0] == -1);
    images[1].key = "frnt";
    assert_fails_with(prepare(), "\"frnt\"; expected front (or top), wrist, empty; received wrist, frnt");
    images[0].key = "front";
    images[1].key = "top";
    assert_fails_with(prepare(), "front is given twice");
    images[0].key = NULL;
    assert_fails_with(prepare(), "no camera name");
    request.image_count = 0;
    assert_fails_with(prepare(), "at least one camera");
    start("{'cameras':['wrist',{'name':'front','required':true}]}");
    request.image_count = 1;
    assert_fails_with(prepare(), "required camera front");
}

TEST(state_parts_match_by_name)
{
    start("{}");
    set_state(0, "grip", 1, (double[]){1});
    assert_fails_with(prepare(), "arm is missing; expected arm (2 values), grip (1 value); received grip (1)");
    set_state(1, "joints", 2, (double[]){-1, 3});
    assert_ok(prepare());
    assert_floats(inputs->state, -0.5F, 0.5F, 1, 0);
    set_state(1, "arm", 3, (double[]){0, 0, 0});
    assert_fails_with(prepare(), "arm has 3 values");
    set_state(1, "arm", 2, (double[]){0, NAN});
    assert_fails_with(prepare(), "1 (elbow) is nan");
    set_state(1, "arm", 2, (double[]){1e300, 0});
    assert_fails_with(prepare(), "0 (shoulder) is inf");
    states[1].key = "grip";
    assert_fails_with(prepare(), "grip is given twice");
    states[1].key = "leg";
    assert_fails_with(prepare(), "unknown state \"leg\"");
    states[1].key = NULL;
    assert_fails_with(prepare(), "a name for each");
    set_state(0, NULL, 2, (double[]){0, 0});
    assert_fails_with(prepare(), "the state has 2 values");
}

TEST(a_state_may_come_padded_with_zeros)
{
    start("{}");
    set_state(0, NULL, PADDED, (double[PADDED]){1, 2, 1});
    assert_prompt("Task: go, State: 192 128 255;\n");
    assert_string_equal(warnings.s, "");
    set_state(0, NULL, PADDED, (double[PADDED]){1, 2});
    assert_warns_once("missing joint");
    set_state(0, NULL, PADDED, (double[PADDED]){1, 2, 1, 1});
    assert_fails_with(prepare(), "has 16 values");
    set_state(0, NULL, 4, (double[]){1, 2, 1, 0});
    assert_fails_with(prepare(), "has 4 values");
}

#define UNKNOWN_WIDTH(padding_bin)                                                                                  \
    "{'state':{'parts':[{'name':'state','width':5}],'min_width':1,'padded_width':5,'padding':'before_normalizing'," \
    "'normalization':{'epsilon':1e-6,'guard':'unit_centered','low':[-2,0,0,0,0],'high':[2,4,1,0,0]}},"              \
    "'prompt':{'template':'{task}{state}','padded_state':true,'binning':'clipped','padding_bin':" padding_bin "}}"

TEST(a_short_state_is_padded)
{
    start(UNKNOWN_WIDTH("-1"));
    set_state(0, "state", 3, (double[]){-3, 5, 0.3});
    assert_prompt("go0 255 76 127 127");
    start(UNKNOWN_WIDTH("128"));
    set_state(0, "state", 5, (double[]){-3, 5, 0, 0, 0});
    assert_prompt("go0 255 0 128 128");
    states[0].count = 2;
    assert_warns_once("statistics have 3");
    states[0].count = 1;
    assert_fails_with(prepare(), "action column 1 is relative to value 1");
}

TEST(a_joint_far_out_of_range_is_named)
{
    start("{}");
    set_state(0, NULL, 3, (double[]){-5.9, 7.9, 0});
    assert_prompt("Task: go, State: -1 255 0;\n");
    assert_string_equal(warnings.s, "");
    set_state(0, NULL, 3, (double[]){1, 90, 0});
    assert_warns_once("1 (elbow) is 90, far outside its training range of about 0 to 4");
    start("{'state':{'normalization':{'mode':'mean_std'}}}");
    set_state(0, NULL, 3, (double[]){1, 2, 50});
    assert_warns_once("degrees or radians");
}

TEST(prompts_follow_the_recipe)
{
    start("{'prompt':{'padded_state':true,'fallback':'wait'},'state':{'padded_width':4}}");
    request.prompt = "\xE3\x80\x80 _a_b\n{state}<eos> \n\xC2\xA0";
    assert_prompt("Task:  a b {state}<eos>, State: 192 128 0 128;\n");
    request.prompt = NULL;
    assert_prompt("Task: wait, State: 192 128 0 128;\n");
    start("{'prompt':{'template':'{task}','clean':false,'newline':'if_missing','special_tokens':false}}");
    request.prompt = " a_<eos>\n";
    assert_prompt(" a_<eos>\n");
    request.prompt = "";
    assert_prompt("\n");
    start("{'prompt':{'template':'{task}','clean':false,'newline':'separate'}}");
    request.prompt = "\n";
    assert_ok(prepare());
    assert_true(inputs->token_count == 3 && inputs->tokens[1] == 4 && inputs->tokens[2] == 4);
}

TEST(prompts_have_limits)
{
    start("{}");
    char *longest = memset(arena_alloc(&memory, RECIPE_MAX_TASK_BYTES + 2, 1, &err), 't', RECIPE_MAX_TASK_BYTES + 1);
    request.prompt = longest + 1;
    assert_warns_once("truncated");
    assert_int_equal(inputs->token_count, 120);
    request.prompt = longest;
    assert_fails_with(prepare(), "limit of 16384");
    request.prompt = "caf\xE9";
    assert_fails_with(prepare(), "UTF-8");
    request.prompt = NULL;
    assert_fails_with(prepare(), "no prompt");
}

TEST(noise_is_given_seeded_or_fresh)
{
    float noise[HORIZON * PADDED];
    start("{}");
    assert_ok(prepare());
    memcpy(noise, inputs->noise, sizeof noise);
    assert_ok(prepare());
    assert_memory_not_equal(noise, inputs->noise, sizeof noise);
    request.use_seed = true;
    request.seed = 7;
    assert_ok(prepare());
    assert_true(inputs->noise[0] == (float)random_normal(&(rng){7}));
    request.noise = noise;
    request.noise_count = COUNT_OF(noise);
    assert_ok(prepare());
    assert_memory_equal(noise, inputs->noise, sizeof noise);
    noise[5] = INFINITY;
    assert_fails_with(prepare(), "noise value 5");
    request.noise_count--;
    assert_fails_with(prepare(), "6 rows of 16");
}

TEST(finishing_unnormalises_and_adds_the_state)
{
    float chunk[HORIZON * PADDED] = {1, 1, 1, NAN, [5 * PADDED] = -1}, actions[HORIZON][WIDTH] = {{0}};
    start("{}");
    assert_ok(prepare() && observation_finish(o, chunk, actions[0], &err));
    assert_floats(actions[0], 3, 7, 0.75F);
    assert_floats(actions[5], -1, 3, 0.5F);
    chunk[0] = 0;
    chunk[5 * PADDED + 1] = 3e38F;
    assert_fails_with(observation_finish(o, chunk, actions[0], &err), "row 5 of the chunk: action 1 (elbow)");
    assert_true(err.code == PIRUN_NOT_FINITE && actions[0][0] == 3);
}

static const float previous[HORIZON * WIDTH] = {3, 7, 0.75F, 1, 3, 0.5F};

static void give_previous(size_t rows, int delay)
{
    request.previous = previous;
    request.previous_rows = rows;
    request.delay = delay;
}

TEST(guidance_reaches_the_delay_and_does_not_overshoot)
{
    start("{'sampling':{'steps':1}}");
    request.rtc_horizon = 2;
    give_previous(5, 3);
    assert_ok(prepare());
    assert_floats(inputs->pull, 1, 1, 1, 0, 0, 0);
    assert_true(inputs->guidance == 1);
}

TEST(guidance_weighs_rows_by_schedule)
{
    start("{}");
    give_previous(5, 1);
    assert_ok(prepare());
    assert_floats(inputs->previous, 1, 1, 1, 0);
    assert_floats(inputs->pull, 1, 0.75F, 0.5F, 0.25F, 0, 0);
    assert_true(inputs->guidance == 10 && inputs->delay == 0);
    request.rtc_schedule = PIRUN_RTC_EXP;
    request.rtc_guidance = 5;
    assert_ok(prepare());
    assert_true(fabs(inputs->pull[2] - 0.18877033) < 1e-7 && inputs->guidance == 5);
    request.rtc_schedule = PIRUN_RTC_ONES;
    request.rtc_horizon = 50;
    assert_ok(prepare());
    assert_floats(inputs->pull, 1, 1, 1, 1, 1, 0);
    request.rtc_schedule = PIRUN_RTC_ZEROS;
    assert_ok(prepare());
    assert_floats(inputs->pull, 1, 0, 0, 0, 0, 0);
    give_previous(2, 3);
    assert_warns_once("stall");
    assert_floats(inputs->pull, 1, 1, 0, 0, 0, 0);
    give_previous(0, 3);
    assert_ok(prepare());
    assert_true(inputs->guidance == 0 && inputs->pull[0] == 0 && inputs->previous[0] == 0);
    give_previous(HORIZON + 1, 0);
    assert_fails_with(prepare(), "has 7 rows");
    give_previous(2, -1);
    assert_fails_with(prepare(), "negative");
    give_previous(1, 0);
    request.previous = (float[]){0, 0, NAN};
    assert_fails_with(prepare(), "row 0 of the previous chunk: column 2 (gripper)");
}

TEST(a_trained_prefix_has_no_guidance)
{
    start("{'sampling':{'max_delay':3},'state':{'padding':'before_normalizing'},"
          "'actions':{'previous':{'mode':'range','guard':'unit','low':[0,0,0,0],'high':[2,5,1,0]}}}");
    give_previous(2, 2);
    assert_ok(prepare());
    assert_true(inputs->delay == 2 && inputs->guidance == 0 && inputs->pull[0] == 0);
    assert_floats(inputs->previous, 1, 1, 0.5F, -1, 0);
    give_previous(2, 3);
    assert_fails_with(prepare(), "but it has 2");
    give_previous(5, 4);
    assert_fails_with(prepare(), "at most 3");
}

TEST(a_constant_column_does_not_blow_up_the_previous_chunk)
{
    start("{'actions':{'normalization':{'std':[0,4,0.25]}}}");
    give_previous(1, 0);
    assert_ok(prepare());
    assert_floats(inputs->previous, 0, 1, 1);
}

TEST(aloha_actions_come_back_as_the_chunk_that_made_them)
{
    enum { ALOHA = RECIPE_ALOHA_WIDTH };
    float chunk[HORIZON * PADDED], actions[HORIZON * ALOHA];
    rng source = {1};
    start(
        "{'robot':'aloha','float64':true,'state':{'parts':[{'name':'state','width':14}],'normalization':{'mode':'"
        "identity'}},"
        "'actions':{'width':14,'delta_from':[0,1,2,3,4,5,-1,7,8,9,10,11,12,-1],'normalization':{'mode':'identity'}}}");
    set_state(0, NULL, ALOHA, (double[ALOHA]){1, 2, 3, 4, 5, 6, 0.5, -1, -2});
    for (int i = 0; i < COUNT_OF(chunk); i++)
        chunk[i] = i % PADDED < ALOHA ? (float)random_normal(&source) : 0;
    assert_ok(prepare() && observation_finish(o, chunk, actions, &err));
    assert_true(inputs->state[1] == -2 && actions[1] == 2 - chunk[1]);
    give_previous(HORIZON, 1);
    request.previous = actions;
    assert_ok(prepare());
    for (int i = 0; i < COUNT_OF(chunk); i++)
        assert_true(fabsf(inputs->previous[i] - chunk[i]) < 1e-6F);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_request_gives_no_warning),
        cmocka_unit_test(the_tokenizer_must_fit_the_token_table),
        cmocka_unit_test(size_tags_allow_newer_callers),
        cmocka_unit_test(a_request_of_the_first_release_has_no_mode),
        cmocka_unit_test(cameras_match_by_name),
        cmocka_unit_test(state_parts_match_by_name),
        cmocka_unit_test(a_state_may_come_padded_with_zeros),
        cmocka_unit_test(a_short_state_is_padded),
        cmocka_unit_test(a_joint_far_out_of_range_is_named),
        cmocka_unit_test(prompts_follow_the_recipe),
        cmocka_unit_test(prompts_have_limits),
        cmocka_unit_test(noise_is_given_seeded_or_fresh),
        cmocka_unit_test(finishing_unnormalises_and_adds_the_state),
        cmocka_unit_test(guidance_reaches_the_delay_and_does_not_overshoot),
        cmocka_unit_test(guidance_weighs_rows_by_schedule),
        cmocka_unit_test(a_trained_prefix_has_no_guidance),
        cmocka_unit_test(a_constant_column_does_not_blow_up_the_previous_chunk),
        cmocka_unit_test(aloha_actions_come_back_as_the_chunk_that_made_them),
    };
    return cmocka_run_group_tests(tests, NULL, free_memory);
}
