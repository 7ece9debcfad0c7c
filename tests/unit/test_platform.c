/* Limits from cgroups of both versions, and the cores of made-up processors. */
#include "base/kernel_files.h"
#include "support/check.h"

#include <limits.h>

static void put(const char *root, const char *name, const char *content)
{
    pirun_error err;
    text path = path_join(root, name);
    assert_ok(folder_create(path_parent(path.s).s, &err) && file_write(path.s, content, strlen(content), &err));
}

static void the_tightest_ancestor_limits_a_unified_group(void **state)
{
    (void)state;
    text root = scratch_folder();
    const char *groups = "0::/robot/policy\n";
    assert_int_equal(cgroup_cpu_limit(root.s, groups), INT_MAX);
    put(root.s, "robot/policy/cpu.max", "max 100000\n");
    put(root.s, "robot/cpu.max", "250000 100000\n");
    put(root.s, "cpu.max", "800000 100000\n");
    assert_int_equal(cgroup_cpu_limit(root.s, groups), 3);

    put(root.s, "robot/policy/memory.max", "max\n");
    put(root.s, "robot/memory.max", "8000000000\n");
    put(root.s, "robot/memory.stat", "anon 3000000000\nfile 4000000000\n");
    assert_int_equal(cgroup_memory_left(root.s, groups), 5000000000);
}

static void legacy_groups_are_read_too(void **state)
{
    (void)state;
    text root = scratch_folder();
    const char *groups = "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n";
    put(root.s, "cpu/docker/a/cpu.cfs_quota_us", "-1\n");
    put(root.s, "cpu/docker/a/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_cpu_limit(root.s, groups), INT_MAX);
    put(root.s, "cpu/cpu.cfs_quota_us", "50000\n"); /* inside a container its own group is the root */
    put(root.s, "cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_cpu_limit(root.s, groups), 1);

    put(root.s, "memory/docker/a/memory.limit_in_bytes", "2000\n");
    put(root.s, "memory/docker/a/memory.stat", "rss 1\ntotal_rss 2500\n");
    assert_int_equal(cgroup_memory_left(root.s, groups), 0);
}

static void swap_in_zram_is_no_memory(void **state)
{
    (void)state;
    text proc = scratch_folder();
    assert_int_equal(system_memory_left(proc.s, true), -1);
    put(proc.s, "meminfo", "MemTotal: 7620000 kB\nMemAvailable:    5000 kB\nSwapFree: 3810300 kB\n");
    assert_int_equal(system_memory_left(proc.s, true), 5000 * 1024);
    put(proc.s, "swaps",
        "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"
        "/dev/zram0                              partition\t1905000\t\t0\t\t5\n"
        "/mnt/my\\040swap                          file\t\t400\t\t100\t\t-2\n"
        "/dev/zram1                              partition\t1905000\t\t0\t\t5\n");
    assert_int_equal(system_memory_left(proc.s, true), 5300 * 1024);
    assert_int_equal(system_memory_left(proc.s, false), 5000 * 1024);
}

typedef struct {
    text root;
    bool allowed[MAX_CPUS];
    int cpus;
} processor;

/* `capacity` is 0 where the kernel gives none. A core's threads are neighbours, as Intel numbers them. */
static void add_cores(processor *p, int cores, int threads, int capacity)
{
    for (int i = 0; i < cores * threads; i++, p->cpus++) {
        text folder = text_format("%s/system/cpu/cpu%d", p->root.s, p->cpus);
        int first = p->cpus - i % threads;
        text siblings = threads == 1 ? text_format("%d\n", first) : text_format("%d-%d\n", first, first + threads - 1);
        put(folder.s, "topology/thread_siblings_list", siblings.s);
        if (capacity)
            put(folder.s, "cpu_capacity", text_format("%d\n", capacity).s);
        p->allowed[p->cpus] = true;
    }
}

static int useful_cores(const processor *p)
{
    return count_useful_cores(p->root.s, p->allowed, p->cpus);
}

static void siblings_count_as_one_core(void **state)
{
    (void)state;
    processor ryzen = {scratch_folder(), .cpus = 16};
    for (int cpu = 0; cpu < 16; cpu++)
        ryzen.allowed[cpu] = true;
    assert_int_equal(useful_cores(&ryzen), 16); /* a sandbox that hides the topology */
    for (int cpu = 0; cpu < 16; cpu++)
        put(ryzen.root.s, text_format("system/cpu/cpu%d/topology/thread_siblings_list", cpu).s,
            text_format("%d,%d\n", cpu % 8, cpu % 8 + 8).s);
    assert_int_equal(useful_cores(&ryzen), 8);
    ryzen.allowed[0] = ryzen.allowed[1] = ryzen.allowed[9] = false; /* the first core is still there, as 8 */
    assert_int_equal(useful_cores(&ryzen), 7);
}

static void efficiency_cores_join_only_if_they_add_much(void **state)
{
    (void)state;
    processor core_i7 = {scratch_folder()};
    add_cores(&core_i7, 8, 2, 1024);
    add_cores(&core_i7, 4, 1, 1024);
    put(core_i7.root.s, "cpu_atom/cpus", "16-19\n");
    assert_int_equal(useful_cores(&core_i7), 8);

    processor laptop = {scratch_folder()};
    add_cores(&laptop, 2, 2, 0);
    add_cores(&laptop, 8, 1, 0);
    put(laptop.root.s, "cpu_atom/cpus", "4-11\n");
    assert_int_equal(useful_cores(&laptop), 10);

    processor board = {scratch_folder()};
    add_cores(&board, 4, 1, 414);
    add_cores(&board, 3, 1, 870);
    add_cores(&board, 1, 1, 1024);
    assert_int_equal(useful_cores(&board), 4);
    memset(board.allowed + 4, 0, 4); /* the little ones are all that it may use */
    assert_int_equal(useful_cores(&board), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_ancestor_limits_a_unified_group),
        cmocka_unit_test(legacy_groups_are_read_too),
        cmocka_unit_test(swap_in_zram_is_no_memory),
        cmocka_unit_test(siblings_count_as_one_core),
        cmocka_unit_test(efficiency_cores_join_only_if_they_add_much),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
