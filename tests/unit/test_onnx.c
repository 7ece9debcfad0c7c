#include "formats/base64.h"
#include "onnx/contract.h"
#include "onnx/export/save.h"
#include "onnx/outline.h"

#include "support/parse.h"

#include <math.h>

TEST(base64_is_that_of_rfc_4648)
{
    static const char *const encoded[] = {"", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy"};
    bytes decoded;
    for (size_t size = 0; size < COUNT_OF(encoded); size++) {
        assert_string_equal(base64_encode((bytes){"foobar", size}, &memory, &err), encoded[size]);
        assert_ok(base64_decode(quoted(encoded[size]), &memory, &decoded, &err));
        assert_int_equal(decoded.size, size);
        assert_memory_equal(decoded.data, "foobar", size);
    }
    assert_fails_with(base64_decode(quoted("Zm9"), &memory, &decoded, &err), "cut off");
    assert_fails_with(base64_decode(quoted("Z==="), &memory, &decoded, &err), "no base64 digit");
}

TEST(wire_fields_read_back_and_damage_is_left_over)
{
    wire_message m = {&memory, &err};
    wire_put_integer(&m, 1, 150);
    assert_memory_equal(m.data, "\x08\x96\x01", 3);
    wire_put_integer(&m, 20, -1);
    wire_put_string(&m, 2, "testing");
    bytes whole = {m.data, m.size}, cut = {m.data, m.size - 1};
    assert_true(wire_field_or(whole, 20, 0).value == UINT64_MAX);
    assert_memory_equal(wire_field_or(whole, 2, 0).content.data, "testing", 7);
    assert_int_equal(wire_field_or(whole, 3, 7).value, 7);
    int count = 0;
    for (wire_field f; wire_next(&cut, &f);)
        count++;
    assert_true(count == 2 && cut.size == 8);
}

TEST(float16_rounds_to_the_nearest_and_ties_to_even)
{
    for (uint16_t half = 0; half < 0x7BFF; half++) {
        float value = float_from_f16(half), middle = (value + float_from_f16(half + 1)) / 2;
        assert_int_equal(f16_from_float(-value), half | 0x8000);
        assert_int_equal(f16_from_float(nextafterf(middle, 0)), half);
        assert_int_equal(f16_from_float(middle), half + half % 2);
        assert_int_equal(f16_from_float(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_true(f16_from_float(65519) == 0x7BFF && f16_from_float(65520) == 0x7C00);
    assert_true(isnan(float_from_f16(f16_from_float(NAN))));
}

TEST(a_saved_model_has_each_value_once_and_reads_back)
{
    static onnx_builder b;
    static const float zeros[512], bias[512] = {1};
    onnx_begin(&b);
    onnx_input(&b, &(onnx_port){"x", ONNX_FLOAT, SHAPE(ONNX_ANY, 512)});
    onnx_value sum = onnx_op(&b, "Add", "x", onnx_constant(&b, "bias", ONNX_FLOAT, SHAPE(512), bias));
    assert_ptr_equal(sum, onnx_op(&b, "Add", "x", onnx_constant(&b, "again", ONNX_FLOAT, SHAPE(512), bias)));
    assert_string_not_equal(onnx_constant(&b, "bias", ONNX_FLOAT, SHAPE(512), zeros), "bias");
    assert_int_equal(b.weight_count, 2);
    onnx_output(&b, &(onnx_port){"y", ONNX_FLOAT, SHAPE(ONNX_ANY, 512)}, (onnx_node){"Neg", {sum}});
    onnx_metadata(&b, EXPORT_ABOUT, "{}");

    text path = path_join(scratch_folder().s, "a.onnx");
    onnx_outline outline;
    assert_ok(onnx_save(&(onnx_file){&b, path.s}, 1, true, &(logger){0}, &err));
    arena_free(&b.memory);
    assert_ok(onnx_outline_read(path.s, &memory, &outline, &err));
    assert_true(outline.input_count == 1 && !outline.inputs[0].optional && !outline.recipe.data);
    assert_string_equal(onnx_port_text(onnx_outline_port(&outline, "y")).s, "float32 [any, 512]");
    assert_string_equal(outline.about.data, "{}");
    assert_true(outline.data_file_count == 1 && outline.data_files[0].size == 4096 + sizeof zeros);
}

TEST(weights_outside_the_folder_are_refused)
{
    wire_message stored = {&memory, &err}, graph = stored, model = stored;
    onnx_put_entry(&stored, STORED_EXTERNAL, "location", "../weights");
    wire_put_integer(&stored, STORED_LOCATION, LOCATION_EXTERNAL);
    wire_put_message(&graph, GRAPH_INITIALIZER, &stored);
    wire_put_string(&graph, GRAPH_OUTPUT, "");
    wire_put_message(&model, FILE_GRAPH, &graph);
    onnx_outline outline;
    assert_fails_with(onnx_outline_parse((bytes){model.data, model.size}, &memory, &outline, &err), "outside");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(base64_is_that_of_rfc_4648),
        cmocka_unit_test(wire_fields_read_back_and_damage_is_left_over),
        cmocka_unit_test(float16_rounds_to_the_nearest_and_ties_to_even),
        cmocka_unit_test(a_saved_model_has_each_value_once_and_reads_back),
        cmocka_unit_test(weights_outside_the_folder_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, free_memory);
}
