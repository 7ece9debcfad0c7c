#include "base/platform.h"
#include "base/random.h"
#include "formats/tokenizer.h"

#include "support/parse.h"

#include <stdlib.h>

#define MODEL_FILE FIXTURES "/tokenizer/tokenizer.model"
#define JSON_FILE FIXTURES "/tokenizer/tokenizer.json"

static const tokenizer *load(const char *path)
{
    const tokenizer *t = tokenizer_read(path, &memory, &err);
    assert_ok(t);
    return t;
}

/* In a workspace with no room to spare. */
static text ids_of(const tokenizer *t, const char *source, unsigned flags)
{
    arena scratch = {0};
    tokenizer_workspace *workspace = tokenizer_workspace_open(strlen(source), &scratch, &err);
    int count;
    const int32_t *ids = tokenizer_encode(t, (bytes){source, strlen(source)}, flags, workspace, &count);
    text list = {""};
    for (int i = 0; i < count; i++)
        text_append(&list, "%s%d", i > 0 ? " " : "", ids[i]);
    arena_free(&scratch);
    assert_true(strlen(list.s) < sizeof list.s - 1);
    return list;
}

static void assert_matches_cases(const tokenizer *t, const char *path)
{
    const cJSON *cases = json_read(path, &memory, &err), *one, *id;
    assert_ok(cJSON_GetArraySize(cases) > 0);
    cJSON_ArrayForEach (one, cases) {
        text expected = {""};
        cJSON_ArrayForEach (id, json_field(one, "ids"))
            text_append(&expected, "%s%d", expected.s[0] ? " " : "", id->valueint);
        unsigned flags = cJSON_IsTrue(json_field(one, "special_tokens")) ? ENCODE_SPECIAL_TOKENS : 0;
        flags |= cJSON_IsTrue(json_field(one, "joined_digits")) ? ENCODE_JOINED_DIGITS : 0;
        const char *source = json_field(one, "text")->valuestring;
        text got = ids_of(t, source, flags);
        if (!text_equal(got.s, expected.s))
            fail_msg("\"%s\" gives %s, not %s", source, got.s, expected.s);
    }
}

TEST(both_files_match_both_libraries)
{
    static const char *const files[] = {MODEL_FILE, JSON_FILE};
    for (int i = 0; i < COUNT_OF(files); i++) {
        const tokenizer *t = load(files[i]);
        assert_true(tokenizer_size(t) == 640 && tokenizer_bos(t) == 2);
        assert_matches_cases(t, FIXTURES "/process/tokens_json.json");
        assert_matches_cases(t, FIXTURES "/process/tokens_model.json");
    }
}

TEST(a_byte_level_file_matches_its_library)
{
    const tokenizer *t = load(FIXTURES "/smolvla-so101/checkpoint/backbone/tokenizer.json");
    assert_int_equal(tokenizer_bos(t), -1);
    assert_matches_cases(t, FIXTURES "/process/tokens_byte_level.json");
}

TEST(another_file_matches_its_library)
{
    const char *path = getenv("PIRUN_TEST_TOKENIZER"), *cases = getenv("PIRUN_TEST_TOKEN_CASES");
    if (!path || !cases) {
        print_message("PIRUN_TEST_TOKENIZER and PIRUN_TEST_TOKEN_CASES are unset; see make_token_cases.py\n");
        skip();
    }
    double start = platform_seconds();
    const tokenizer *t = load(path);
    print_message("%d tokens loaded in %.3f s\n", tokenizer_size(t), platform_seconds() - start);
    assert_matches_cases(t, cases);
}

TEST(both_files_agree_on_random_text)
{
    static const char *const parts[] = {" ",    " ", "\n", "the", "t", "on",   "ti",    "Ac", "s",
                                        "cube", "1", "é",  "块",  "▁", "🤖", "<eos>", "<",  "\t"};
    const tokenizer *model = load(MODEL_FILE), *json = load(JSON_FILE);
    rng source = {1};
    for (int i = 0; i < 10000; i++) {
        text sample = {""};
        for (uint64_t left = random_bits(&source) % 16; left > 0; left--)
            text_append(&sample, "%s", parts[random_bits(&source) % COUNT_OF(parts)]);
        assert_string_equal(ids_of(model, sample.s, i % 2).s, ids_of(json, sample.s, i % 2).s);
    }
}

#define REPLACE "'normalizer':{'type':'Replace','pattern':{'String':' '},'content':'_'},"
#define SPLIT "'pre_tokenizer':{'type':'Split','pattern':{'String':' '},'behavior':'MergedWithPrevious'},"

static const tokenizer *tiny(const char *root_fields, const char *model_fields)
{
    text json = text_format("\n{%s'model':{'type':'BPE','unk_token':'?','merges':[['b','a'],'a b',['_','ab']],"
                            "'vocab':{'?':0,'<bos>':1,'a':2,'b':3,'_':4,'ab':5,'ba':6,'_ab':7}%s}}",
                            root_fields, model_fields);
    return tokenizer_parse(quoted(json.s), &memory, &err);
}

TEST(reads_the_variants_of_tokenizer_json)
{
    const tokenizer *t =
        tiny(REPLACE SPLIT "'added_tokens':[{'id':8,'content':'<e>','special':true},{'id':9,'content':'__'},"
                           "{'id':10,'content':'b b','normalized':true}],",
             "");
    assert_ok(t);
    assert_int_equal(tokenizer_size(t), 11);
    assert_string_equal(ids_of(t, "aba ab", ENCODE_SPECIAL_TOKENS).s, "2 6 7");
    assert_string_equal(ids_of(t, "<e>__  ab b", ENCODE_SPECIAL_TOKENS).s, "8 9 4 4 2 10");
    assert_string_equal(ids_of(t, "<e>__", 0).s, "0 0 0 9");
    assert_string_equal(ids_of(tiny("", ",'fuse_unk':true"), "xyax", ENCODE_SPECIAL_TOKENS).s, "0 2 0");
}

TEST(refuses_json_features_by_name)
{
    static const char *const cases[][3] = {
        {"", ",'type':'Unigram'", "Unigram"},
        {"", ",'dropout':0.1", "dropout"},
        {"", ",'ignore_merges':true", "ignore_merges"},
        {"", ",'end_of_word_suffix':'</w>'", "end_of_word_suffix"},
        {"", ",'merges':['a b','a a']", "merges[1]"},
        {"", ",'unk_token':null", "unknown token"},
        {"", ",'vocab':{'a':1e9}", "an id below"},
        {"", ",'vocab':null", "give a tokenizer.json"},
        {"'normalizer':{'type':'NFKC'},", "", "NFKC"},
        {"'pre_tokenizer':{'type':'ByteLevel'},", "", "ByteLevel"},
        {"'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':false,'use_regex':false},", "", "ByteLevel"},
        {"'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'Digits','individual_digits':false},"
         "{'type':'ByteLevel','add_prefix_space':false}]},",
         "", "Sequence"},
        {SPLIT, "", "Split"},
        {"'added_tokens':[{'id':8,'content':'<m>','lstrip':true}],", "", "<m>: it uses lstrip"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(tiny(cases[i][0], cases[i][1]), cases[i][2]);
    assert_fails_with(tokenizer_parse((bytes){"\x1F\x8B", 2}, &memory, &err), "gunzip");
}

/* Of two fields with one number, the later counts. */
static const tokenizer *model_with(const char *more_fields)
{
    bytes file;
    assert_ok(file_read(MODEL_FILE, MIB, &memory, &file, &err));
    size_t more = strlen(more_fields);
    char *joined = arena_alloc(&memory, file.size + more + 1, 1, &err);
    memcpy(joined, file.data, file.size);
    memcpy(joined + file.size, more_fields, more + 1);
    return tokenizer_parse((bytes){joined, file.size + more}, &memory, &err);
}

TEST(user_defined_symbols_are_taken_whole)
{
    assert_string_equal(ids_of(model_with("\n\x07\n\x03<b>\x18\x04"), " <b>on", 0).s, "576 640 265");
}

TEST(refuses_sentencepiece_features_and_damage)
{
    assert_fails_with(model_with("\x12\x02\x18\x01"), "Unigram");
    assert_fails_with(model_with("\x1A\x09\n\x04nfkc\x12\x01x"), "normalizer nfkc");
    assert_fails_with(model_with("\x1A\x02\x18\x01"), "add_dummy_prefix");
    assert_fails_with(model_with("\n\x06\n\x02tt\x18\x05"), "UNUSED");
    bytes file;
    assert_ok(file_read(MODEL_FILE, MIB, &memory, &file, &err));
    for (size_t size = 3; size < file.size; size += size + 300 < file.size ? 97 : 1)
        assert_fails_with(tokenizer_parse((bytes){file.data, size}, &memory, &err), "cut off");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_files_match_both_libraries),
        cmocka_unit_test(a_byte_level_file_matches_its_library),
        cmocka_unit_test(another_file_matches_its_library),
        cmocka_unit_test(both_files_agree_on_random_text),
        cmocka_unit_test(reads_the_variants_of_tokenizer_json),
        cmocka_unit_test(refuses_json_features_by_name),
        cmocka_unit_test(user_defined_symbols_are_taken_whole),
        cmocka_unit_test(refuses_sentencepiece_features_and_damage),
    };
    return cmocka_run_group_tests(tests, NULL, free_memory);
}
