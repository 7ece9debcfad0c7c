/* Which kernels this processor can run. */
#include "base/platform.h"
#include "device/cpu/kernels.h"

const char *const CPU_LEVEL_NAMES[] = {"auto",      "avx512-bf16", "avx512-vnni", "avx512", "avx-vnni", "avx2",
                                       "neon-i8mm", "neon-dot",    "neon",        "scalar", NULL};

#define INTEGERS(wide, narrow) [PRECISION_INT16] = &(wide), [PRECISION_INT8] = &(narrow)

#if defined(__x86_64__)

#include <cpuid.h>

static int list_vector_levels(cpu_level *levels)
{
    /* These also ask whether the operating system saves the registers. Every processor with AVX2 has F16C. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    enum { AVX_VNNI_BIT = 1 << 4, AVX512_BF16_BIT = 1 << 5 }; /* not every compiler has names for these */
    unsigned newer = 0, unused;
    __get_cpuid_count(7, 1, &newer, &unused, &unused, &unused);

    int count = 0;
    if (avx512_vnni && newer & AVX512_BF16_BIT)
        levels[count++] = (cpu_level){"avx512-bf16",
                                      &AVX512_KERNELS,
                                      {[PRECISION_BF16] = &AVX512_BF16, INTEGERS(AVX512_VNNI_INT16, AVX512_VNNI_INT8)}};
    if (avx512_vnni)
        levels[count++] = (cpu_level){"avx512-vnni", &AVX512_KERNELS, {INTEGERS(AVX512_VNNI_INT16, AVX512_VNNI_INT8)}};
    if (avx512)
        levels[count++] = (cpu_level){"avx512", &AVX512_KERNELS, {INTEGERS(AVX512_INT16, AVX512_INT8)}};
    if (avx2 && newer & AVX_VNNI_BIT)
        levels[count++] = (cpu_level){"avx-vnni", &AVX2_KERNELS, {INTEGERS(AVX_VNNI_INT16, AVX_VNNI_INT8)}};
    if (avx2)
        levels[count++] = (cpu_level){"avx2", &AVX2_KERNELS, {INTEGERS(AVX2_INT16, AVX2_INT8)}};
    return count;
}

bool cpu_has_spare_adders(void)
{
    /* Compilers name only the families that they know, so the older ones are ruled out. */
    return __builtin_cpu_is("amd") && !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h");
}

#elif defined(__aarch64__)

static int list_vector_levels(cpu_level *levels)
{
    int count = 0;
    if (platform_arm_has(ARM_I8MM))
        levels[count++] = (cpu_level){"neon-i8mm", &NEON_KERNELS, {INTEGERS(NEON_INT16, NEON_I8MM_INT8)}};
    if (platform_arm_has(ARM_DOT_PRODUCT))
        levels[count++] = (cpu_level){"neon-dot", &NEON_KERNELS, {INTEGERS(NEON_INT16, NEON_DOT_INT8)}};
    levels[count++] = (cpu_level){"neon", &NEON_KERNELS, {[PRECISION_INT16] = &NEON_INT16}};
    return count;
}

#else

static int list_vector_levels(cpu_level *levels)
{
    (void)levels;
    return 0;
}

#endif

#ifndef __x86_64__
bool cpu_has_spare_adders(void)
{
    return false;
}
#endif

bool cpu_find_level(const char *name, cpu_level *level)
{
    cpu_level levels[COUNT_OF(CPU_LEVEL_NAMES)]; /* best first */
    int count = list_vector_levels(levels);
    levels[count++] = (cpu_level){.name = "scalar"};
    for (int i = 0; i < count; i++) {
        *level = levels[i];
        if (text_equal(name, "auto") || text_equal(name, level->name))
            return true;
    }
    return false;
}
