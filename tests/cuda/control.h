/* A test double of the CUDA driver, NVRTC and cuBLASLt: one library under their three names. tests/README.md lists
 * the rules that it enforces. Breaking one ends the process with status 99. */
#pragma once

#include <stdbool.h>

#define DOUBLE_API __attribute__((visibility("default")))

/* Back to the defaults and zero counts, then applies `settings`; $CUDA_DOUBLE gives the first ones. They are separated
 * by spaces:
 *
 *     devices=1 capability=90 multiprocessors=132 integrated=0 memory_mb=81920 driver=13000
 *     fail=NAME at=N code=C    call N of that function (by default the first) fails with that code; "any" counts all
 *     lose=N                   the device is lost at call N of any function, until its context has been released
 *     hang=FILE                no call returns while that file exists
 *     epilogues=0              cuBLASLt has no kernels with a bias
 *     break=KERNEL depth=Z     that kernel does nothing, as if it were miscompiled; with Z, only in grids that deep
 *     report=1                 the counts are printed at exit
 *     tolerant=1               a broken rule only fails the call
 */
DOUBLE_API void cuda_double_configure(const char *settings);

typedef struct {
    long calls, failures; /* that could have been made to fail, and that were */
    long kernels, products, widenings;
    long captures, replays, builds;
    long contexts; /* references that are still held */
    long largest_workspace, peak_bytes;
} cuda_double_counts;

DOUBLE_API cuda_double_counts cuda_double_count(void);

/* The last rule that was broken while tolerant; empty if none. */
DOUBLE_API const char *cuda_double_complaint(void);
