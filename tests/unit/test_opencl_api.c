/* pirun declares OpenCL's interface itself. This holds those declarations against Khronos's. */
#include "device/opencl/api.h"
#include "support/check.h"

#if __has_include(<CL/cl_ext.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h> /* from here on, the constants' names are Khronos's macros */
#define HAS_HEADERS
#endif

static void declarations_match_the_standard_headers(void **state)
{
    (void)state;
#ifdef HAS_HEADERS
#define SAME_VALUE(name, value) assert_int_equal(name, value);
#define SAME_TYPE(result, name, ...) \
    assert_true(__builtin_types_compatible_p(__typeof__(&(name)), __typeof__(opencl.name)));
    OPENCL_CONSTANTS(SAME_VALUE)
    OPENCL_ERRORS(SAME_VALUE)
    assert_int_equal(OPENCL_ALL_DEVICE_TYPES, CL_DEVICE_TYPE_ALL);
    OPENCL_FUNCTIONS(SAME_TYPE)
#else
    print_message("skipped: the OpenCL headers are not installed\n");
    skip();
#endif
}

static void a_status_becomes_an_error_with_its_name(void **state)
{
    (void)state;
    pirun_error err;
    assert_ok(opencl_check(CL_SUCCESS, "clFinish", &err));
    assert_fails_with(opencl_check(-5, "clFinish", &err), "clFinish failed with CL_OUT_OF_RESOURCES (-5)");
    assert_int_equal(err.code, PIRUN_DEVICE_ERROR);
    assert_fails_with(opencl_check(-4, "clCreateBuffer", &err), "CL_MEM_OBJECT_ALLOCATION_FAILURE");
    assert_int_equal(err.code, PIRUN_OUT_OF_MEMORY);
    assert_fails_with(opencl_check(-9999, "clFinish", &err), "(-9999)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(declarations_match_the_standard_headers),
                                       cmocka_unit_test(a_status_becomes_an_error_with_its_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
