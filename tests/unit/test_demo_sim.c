#include "demo/episode.h"
#include "support/check.h"

#include <math.h>

enum { SEEDS = 400 };

static void drive_to(sim *world, int block)
{
    double pose[SIM_JOINTS];
    sim_solve(world, block, pose);
    for (int step = 0; step < SIM_STEPS; step++)
        sim_step(world, (const float[]){(float)pose[0], (float)pose[1]});
}

static void every_block_can_be_reached_and_none_is_at_the_start(void **state)
{
    (void)state;
    int targets[SIM_BLOCKS] = {0};
    for (int seed = 0; seed < SEEDS; seed++) {
        sim world;
        sim_reset(&world, (uint64_t)seed);
        targets[world.target]++;
        assert_int_equal(sim_touched(&world), -1);
        for (int block = 0; block < SIM_BLOCKS; block++) {
            drive_to(&world, block);
            point tip = sim_arm_point(&world, SIM_JOINTS);
            assert_true(hypot(tip.x - world.blocks[block].x, tip.y - world.blocks[block].y) < 1e-6);
            assert_int_equal(sim_touched(&world), block);
        }
    }
    for (int block = 0; block < SIM_BLOCKS; block++)
        assert_int_in_range(targets[block], 70, 130);
}

static void motors_have_a_top_speed(void **state)
{
    (void)state;
    sim world = {.joints = {1, 1}};
    sim_step(&world, (const float[]){-50, 1.125F});
    assert_true(fabs(world.joints[0] - 0.8) < 1e-12);
    assert_true(world.joints[1] == 1.125);
}

static void the_camera_shows_the_blocks_and_nothing_else(void **state)
{
    (void)state;
    uint8_t seen[SIM_CAMERA_SIZE][SIM_CAMERA_SIZE][3], later[sizeof seen];
    for (int seed = 0; seed < SEEDS; seed++) {
        sim world;
        sim_reset(&world, (uint64_t)seed);
        sim_camera(&world, (uint8_t *)seen);
        for (int block = 0; block < SIM_BLOCKS; block++) {
            point p = world.blocks[block];
            const uint8_t *rgb = seen[(int)((1 - p.y) * SIM_CAMERA_SIZE)][(int)(p.x * SIM_CAMERA_SIZE)];
            assert_int_equal(rgb[0] << 16 | rgb[1] << 8 | rgb[2], sim_block_colour(block));
        }
        world.target = (world.target + 1) % SIM_BLOCKS;
        drive_to(&world, world.target);
        sim_camera(&world, later);
        assert_memory_equal(seen, later, sizeof later);
    }
}

static void a_jump_is_a_departure_from_steady_motion(void **state)
{
    (void)state;
    static episode e;
    for (int step = 0; step < 5; step++) {
        e.steps[step].plan[0][0] = 0.5F * (float)step;
        e.steps[step].plan[0][1] = step == 4 ? 0.75F : 1;
    }
    assert_true(episode_jump(&e, 3) == 0);
    assert_true(episode_jump(&e, 4) == 0.25);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_block_can_be_reached_and_none_is_at_the_start),
        cmocka_unit_test(motors_have_a_top_speed),
        cmocka_unit_test(the_camera_shows_the_blocks_and_nothing_else),
        cmocka_unit_test(a_jump_is_a_departure_from_steady_motion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
