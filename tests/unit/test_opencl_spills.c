/* Builds the kernels with GPUs' own compilers, which need no GPU, and checks that they keep to their registers. */
#include "support/check.h"
#include "support/opencl_rig.h"

#include "device/opencl/opencl.h"

#include <stdlib.h>

#define AMD_LIBRARY "/usr/lib/clc/gfx900-amdgcn-mesa-mesa3d.bc"
#define AMD_COMPILER "clang-15" /* the one that Debian 12 built that library with */

/* Each runs in a folder that has kernel.cl. It is given the device's name and the flags in $DEVICE and $FLAGS. */
typedef struct {
    const char *installed, *build, *spilled;
    opencl_hardware hardware;
} compiler;

/* When registers run out, Intel's compiler either spills them or moves whole arrays to private memory. Its binary lists
 * both under one heading. */
static const compiler INTEL = {
    "command -v ocloc >/dev/null",
    "ocloc compile -q -file kernel.cl -device $DEVICE -options \"$FLAGS\" --format zebin -output built "
    "-output_no_suffix && grep -q simd_size built",
    "grep -q per_thread_memory_buffers built",
    {.has_fma = true, .subgroup_language = "CL1.2", .lanes = 8}};

/* That library has no subgroups. */
static const compiler AMD = {"command -v " AMD_COMPILER " >/dev/null && test -f " AMD_LIBRARY,
                             AMD_COMPILER " -O3 -S -target amdgcn-mesa-mesa3d -mcpu=$DEVICE -nogpulib $FLAGS -o built "
                                          "-Xclang -mlink-builtin-bitcode -Xclang " AMD_LIBRARY
                                          " kernel.cl && grep -q ScratchSize built",
                             "grep -q 'ScratchSize: [1-9]' built",
                             {.has_fma = true}};

static bool succeeds(const char *command)
{
    return system(command) == 0; /* NOLINT(cert-env33-c) */
}

static void need(const compiler *c)
{
    if (succeeds(c->installed))
        return;
    print_message("skipped: the compiler is missing, as this fails: %s\n", c->installed);
    skip();
}

static bool spills(const compiler *c, const char *device_name, const kernel_spec *k)
{
    program_source source = opencl_source_of(&c->hardware, k);
    text folder = scratch_folder();
    FILE *file = fopen(path_join(folder.s, "kernel.cl").s, "w");
    assert_non_null(file);
    for (int i = 0; i < source.part_count; i++)
        fputs(source.parts[i], file);
    assert_int_equal(fclose(file), 0);
    setenv("FOLDER", folder.s, 1);
    setenv("DEVICE", device_name, 1);
    setenv("FLAGS", source.flags.s, 1);
    if (!succeeds(text_format("cd \"$FOLDER\" && %s", c->build).s))
        fail_msg("%s does not build for %s with %s", k->name, device_name, source.flags.s);
    return succeeds(text_format("cd \"$FOLDER\" && %s", c->spilled).s);
}

/* From the family's kernel `first` on. No GPU of these makes needs the last resorts. */
static void check_family(const compiler *c, const char *device_name, const node *n, int first)
{
    kernel_spec specs[FAMILY_MAX_KERNELS];
    int count = opencl_list_kernels(&c->hardware, n, specs);
    for (const kernel_spec *k = specs + first; k < specs + count; k++)
        if (k->tiling.kind != LAST_RESORT && spills(c, device_name, k))
            fail_msg("%s spills on %s with %s", k->name, device_name, opencl_source_of(&c->hardware, k).flags.s);
}

static node product_of(const matrix *weights, int rows)
{
    return (node){OP_LINEAR, .rows.fixed = rows, .weights = weights};
}

/* The sample has every tiling, with one type of weights. */
static void check_device(const compiler *c, const char *device_name, dtype sampled)
{
    for (int type = 0; type < DTYPE_COUNT; type++) {
        if (type != (int)sampled && !whole_sweeps())
            continue;
        matrix weights = {.rows = 1024, .cols = 4096, .type = (dtype)type};
        node prefix = product_of(&weights, 557), expert = product_of(&weights, 50);
        assert_int_not_equal(opencl_family_of(&prefix), opencl_family_of(&expert));
        check_family(c, device_name, &prefix, 0);
        check_family(c, device_name, &expert, 0);
    }
    for (int head = 64; head <= 256; head *= 2) /* the first tiling is the same for all heads */
        check_family(c, device_name, &(node){OP_ATTENTION, .attr.head_size = head}, head > 64);
    for (int op = 0; whole_sweeps() && op < OP_COUNT; op++)
        if (gpu_row_kernel((opcode)op))
            check_family(c, device_name, &(node){(opcode)op}, 0);
}

static void nothing_spills_on_xe_lp(void **state)
{
    (void)state;
    need(&INTEL);
    check_device(&INTEL, "tgllp", DTYPE_F32);
}

static void nothing_spills_on_arc(void **state)
{
    (void)state;
    need(&INTEL);
    check_device(&INTEL, "acm-g10", DTYPE_BF16);
}

static void need_whole_sweeps(void)
{
    if (whole_sweeps())
        return;
    print_message("skipped: it is for PIRUN_TEST_FULL=1\n");
    skip();
}

static void nothing_spills_on_intels_other_gpus(void **state)
{
    (void)state;
    need_whole_sweeps();
    need(&INTEL);
    check_device(&INTEL, "skl", DTYPE_F32);
    check_device(&INTEL, "icllp", DTYPE_F32);
    compiler wide = INTEL;
    wide.hardware.lanes = 16; /* the fewest that Xe-HPC has */
    check_device(&wide, "pvc", DTYPE_F32);
}

/* Or the other tests would prove nothing. */
static void check_spill_is_seen(const compiler *c, const char *device_name, int vectors)
{
    kernel_spec specs[FAMILY_MAX_KERNELS];
    node n = product_of(&(matrix){.rows = 1, .cols = 1}, 557);
    opencl_list_kernels(&c->hardware, &n, specs);
    specs[0].tiling = (tiling){16, 8, 8, vectors, 16, 1};
    assert_true(spills(c, device_name, specs));
}

static void a_tile_of_64_sums_spills_on_arc(void **state)
{
    (void)state;
    need(&INTEL);
    check_spill_is_seen(&INTEL, "acm-g10", 2);
}

static void nothing_spills_on_vega(void **state)
{
    (void)state;
    need_whole_sweeps();
    need(&AMD);
    check_device(&AMD, "gfx900", DTYPE_F32);
    check_spill_is_seen(&AMD, "gfx900", 8);
}

int main(void)
{
#ifdef PIRUN_SANITIZE
    print_message("skipped: sanitizers cannot see into another compiler\n");
    return 0;
#endif
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_spills_on_xe_lp), cmocka_unit_test(nothing_spills_on_arc),
        cmocka_unit_test(a_tile_of_64_sums_spills_on_arc), cmocka_unit_test(nothing_spills_on_intels_other_gpus),
        cmocka_unit_test(nothing_spills_on_vega)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
