#include "support/parse.h"

#include <stdlib.h>

static recipe r;

static const char *printed(const cJSON *json)
{
    char *result = json_print(json, &err);
    assert_ok(result && arena_defer(&memory, free, result, &err));
    return result;
}

static const char *written(const recipe *source)
{
    cJSON *json = recipe_to_json(source, &err);
    const char *result = printed(json);
    cJSON_Delete(json);
    return result;
}

TEST(writes_what_it_read)
{
    assert_ok(edit_sample_recipe(&r, "{}"));
    assert_string_equal(written(&r), printed(fixture_json("process/recipe.json")));
    assert_int_equal(recipe_state_width(&r), 3);
    assert_true(r.state.normalization.mean[2] == 0.1 + 0.2);
    assert_int_equal(r.sampling.rtc_schedule, PIRUN_RTC_LINEAR);
}

TEST(a_whole_file_leaves_nothing_of_the_recipe_under_it)
{
    assert_ok(edit_sample_recipe(
        &r, "{'cameras':['side'],'ignored_cameras':null,'metadata':null,'prompt':{'fallback':'go'},"
            "'actions':{'delta_from':null,'previous':{'mode':'range','low':[0,0,0],'high':[1,1,1]}}}"));
    recipe copy = recipe_defaults();
    const char *source = written(&r);
    assert_ok(recipe_update(&copy, json_parse((bytes){source, strlen(source)}, &memory, &err), &memory, &err));
    assert_string_equal(written(&copy), source);
    assert_true(copy.actions.previous.mode == NORM_RANGE && copy.actions.normalization.mode == NORM_MEAN_STD);
    assert_ok(recipe_update(&copy, fixture_json("process/recipe.json"), &memory, &err));
    assert_string_equal(written(&copy), printed(fixture_json("process/recipe.json")));
}

#define MEMORY "'memory':{'frames':3,'stride':5,'images':false,'states':true,'attention_every':4}"

TEST(an_optional_group_is_null_until_it_is_given)
{
    assert_ok(edit_sample_recipe(&r, "{" MEMORY "}"));
    recipe copy = recipe_defaults();
    const char *source = written(&r);
    assert_ok(recipe_update(&copy, json_parse((bytes){source, strlen(source)}, &memory, &err), &memory, &err));
    assert_true(copy.memory.frames == 3 && copy.memory.stride == 5 && copy.memory.states && !copy.memory.images);
    assert_non_null(strstr(source, "\"network\": null"));

    assert_ok(recipe_update(&copy, fixture_json("process/recipe.json"), &memory, &err));
    assert_true(copy.memory.frames == 0 && !copy.memory.states);
}

TEST(emptied_lists_equal_absent_ones)
{
    assert_ok(edit_sample_recipe(&r, "{'actions':{'normalization':{'mode':'identity','mean':null,'std':null},"
                                     "'previous':{'mode':'identity','mean':[]}}}"));
    assert_non_null(strstr(written(&r), "\"previous\": null"));
}

TEST(small_edits_do_what_they_look_like)
{
    assert_ok(edit_sample_recipe(&r, "{'cameras':['side','front',{'name':'wrist','required':true}]}"));
    assert_true(r.camera_count == 3 && !r.cameras[0].aliases && r.cameras[2].required && !r.cameras[2].spare);
    assert_string_equal(r.cameras[1].aliases[0], "top");

    assert_ok(edit_sample_recipe(&r, "{'actions':{'horizon':2,'delta_from':[false,true,true,false]}}"));
    assert_memory_equal(r.actions.delta_from, ((int[]){-1, 1, 2}), 3 * sizeof(int));
    assert_int_equal(r.actions.play_rows, 2);

    assert_ok(
        edit_sample_recipe(&r, "{'actions':{'normalization':{'mode':'range','low':[0,0,0,0],'high':[1,1,7,0]}}}"));
    assert_true(r.actions.previous.mode == NORM_RANGE && r.actions.previous.high[2] == 7);
    assert_null(r.actions.normalization.mean);

    assert_ok(edit_sample_recipe(&r, "{'device':'cpu','recipe':{'state':{'normalization':{'mode':'MEAN_STD'}}}}"));
    assert_int_equal(r.state.normalization.mode, NORM_MEAN_STD);
}

TEST(mistakes_are_reported_by_field)
{
    static const char *const cases[][2] = {
        {"[]", "expected an object"},
        {"{'version':2,'new':1}", "version 2, but pirun"},
        {"{'camera':[]}", "camera: there is no such field; expected one of cameras, ignored_cameras"},
        {"{'robot':'plain','robot':'aloha'}", "robot: it is given twice"},
        {"{'robot':'aloha'}", "robot: aloha needs 14"},
        {"{'cameras':[]}", "cameras: expected a length from 1 to 16"},
        {"{'cameras':['a',3]}", "cameras[1]: expected a name or an object"},
        {"{'cameras':[{'spare':true}]}", "cameras[0].name: it is missing"},
        {"{'cameras':['front','top']}", "cameras[1]: \"top\" already names cameras[0]"},
        {"{'images':{'filter':'cubic'}}", "images.filter: expected one of bilinear, antialiased"},
        {"{'images':{'padding':255}}", "images.padding: expected a number from -10 to 10"},
        {"{'state':{'parts':['new']}}", "state.parts[0].width: expected a whole number from 1 to 1024"},
        {"{'state':{'parts':['arm','arm']}}", "state.parts[1]: \"arm\" already"},
        {"{'state':{'parts':[{'name':'all','width':4}]}}", "state.normalization: the statistics have 3 columns"},
        {"{'state':{'padded_width':2}}", "exceed state.padded_width"},
        {"{'state':{'min_width':1}}", "state.min_width"},
        {"{'state':{'normalization':{'low':[0],'high':[1,2]}}}",
         "state.normalization.low: it has 1 numbers, but high has 2"},
        {"{'state':{'normalization':{'low':[0,0,0,0]}}}", "needs the lists low and high"},
        {"{'state':{'normalization':{'high':[2,-1,1]}}}", "state.normalization.high[1]: it is below low"},
        {"{'state':{'normalization':{'mean':[0,0,0]}}}", "set mode as well"},
        {"{'actions':{'horizon':0}}", "actions.horizon: expected a whole number from 1 to 2000, but found 0"},
        {"{'actions':{'horizon':null}}", "actions.horizon: it cannot be null"},
        {"{'actions':{'width':2}}", "actions.delta_from: it was made for 3 columns"},
        {"{'actions':{'delta_from':[1,1,0]}}", "write a mask with true and false"},
        {"{'actions':{'delta_from':[1,1,0,-1]}}", "write a mask with true and false"},
        {"{'actions':{'delta_from':[0,1]}}", "each of the 3 columns"},
        {"{'actions':{'delta_from':[true,true,2]}}", "actions.delta_from[2]"},
        {"{'actions':{'delta_from':[0,1,3]}}", "actions.delta_from[2]: expected -1 or a state value from 0 to 2"},
        {"{'actions':{'delta_from':[true,true,true,true]}}", "only 3 columns"},
        {"{'actions':{'previous':{'mode':'identity'}}}", "actions.previous.mode"},
        {"{'prompt':{'template':'Task: {prompt}'}}", "prompt.template: {prompt} is unknown"},
        {"{'prompt':{'template':'{state}'}}", "needs {task}"},
        {"{'sampling':{'max_delay':7}}", "sampling.max_delay"},
        {"{'network':{'image_markers':true}}", "network.vision_heads: expected a whole number from 1"},
        {"{'memory':{'states':true}}", "memory.frames: expected a whole number from 1 to 16"},
        {"{'memory':{'frames':2,'stride':1,'attention_every':1}}", "neither images nor states"},
        {"{'memory':{'frames':16,'stride':200,'states':true,'attention_every':1}}", "3000 ticks back"},
        {"{'metadata':[]}", "metadata: expected an object"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(edit_sample_recipe(&r, cases[i][0]), cases[i][1]);
}

TEST(the_documented_examples_apply)
{
    bytes page;
    int examples = 0;
    assert_ok(file_read(FIXTURES "/../../docs/recipe.md", MIB, &memory, &page, &err));
    for (const char *at = page.data; (at = strstr(at, "```json\n")); examples++) {
        at += strlen("```json\n");
        assert_ok(edit_sample_recipe(&r, "{}"));
        double *zeros = arena_alloc(&memory, 32, sizeof *zeros, &err);
        r.state.normalization = (normalization){NORM_RANGE, 32, zeros, zeros, zeros, zeros, 1e-6, GUARD_ADD};
        r.actions.normalization = r.actions.previous = r.state.normalization;
        const cJSON *example = json_parse((bytes){at, (size_t)(strstr(at, "```") - at)}, &memory, &err);
        assert_ok(example && recipe_update(&r, example, &memory, &err) && recipe_check(&r, &err));
    }
    assert_true(examples > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writes_what_it_read),
        cmocka_unit_test(a_whole_file_leaves_nothing_of_the_recipe_under_it),
        cmocka_unit_test(an_optional_group_is_null_until_it_is_given),
        cmocka_unit_test(emptied_lists_equal_absent_ones),
        cmocka_unit_test(small_edits_do_what_they_look_like),
        cmocka_unit_test(mistakes_are_reported_by_field),
        cmocka_unit_test(the_documented_examples_apply),
    };
    return cmocka_run_group_tests(tests, NULL, free_memory);
}
