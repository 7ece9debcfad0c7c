#include "demo/animation.h"

#include "draw/font.h"

#include <math.h>

enum { MARGIN = 12, HEADER = 48, TABLE = 340, ZOOM = 3, VIEW = ZOOM * SIM_CAMERA_SIZE };
enum { SIDE = TABLE + 2 * MARGIN, WIDTH = SIDE + VIEW + MARGIN, HEIGHT = HEADER + TABLE + MARGIN };
enum { PAPER = 0x14181F, GRID = 0x333B49, INK = 0xF0F3F7, FAINT = 0x9AA5B5, METAL = 0xCFD6E0, PLAN = 0x6FE0E8 };
enum { GOOD = 0x6FE39A, BAD = 0xFF8585 };
enum { RESTING_STEPS = 8, VERDICT_HUNDREDTHS = 70 };

static point on_table(point p)
{
    return (point){MARGIN + p.x * TABLE, HEADER + (1 - p.y) * TABLE};
}

static void draw_disc(canvas *picture, point centre, double radius, colour paint)
{
    canvas_line(picture, centre, centre, radius, paint);
}

static void draw_square(canvas *picture, point centre, double half, colour paint)
{
    canvas_box(picture, centre, (point){half, half}, fmin(half / 4, 8), paint);
}

static void draw_table(canvas *picture, const sim *world)
{
    draw_square(picture, on_table((point){0.5, 0.5}), TABLE / 2.0, SIM_TABLE_COLOUR);
    for (int y = 1; y < 10; y++)
        for (int x = 1; x < 10; x++)
            draw_disc(picture, on_table((point){x / 10.0, y / 10.0}), 1.5, GRID);
    for (int i = 0; i < SIM_BLOCKS; i++) {
        point centre = on_table(world->blocks[i]);
        draw_square(picture, (point){centre.x + 2, centre.y + 3}, SIM_BLOCK_HALF * TABLE, PAPER);
        draw_square(picture, centre, SIM_BLOCK_HALF * TABLE, sim_block_colour(i));
    }
    draw_square(picture, on_table(sim_arm_point(world, 0)), 22, GRID);
}

static void draw_view(canvas *picture, const uint8_t *camera)
{
    for (int y = 0; y < VIEW; y++)
        for (int x = 0; x < VIEW; x++)
            memcpy(picture->pixels + 3 * ((size_t)(HEADER + y) * WIDTH + SIDE + x),
                   camera + 3 * ((size_t)(y / ZOOM) * SIM_CAMERA_SIZE + x / ZOOM), 3);
    font_draw(picture, (point){SIDE, HEADER + VIEW + 20}, 13, "what it sees", FAINT);
    for (int i = 0; i < 3; i++)
        draw_disc(picture, (point){SIDE + 4 + 8 * i, HEADER + VIEW + 46}, 2, PLAN);
    font_draw(picture, (point){SIDE + 28, HEADER + VIEW + 50}, 13, "what it plans", FAINT);
}

static void draw_backdrop(canvas *picture, const episode *e)
{
    canvas_clear(picture, PAPER);
    double fitting = (WIDTH - 2 * MARGIN) / font_width(1, e->prompt);
    font_draw(picture, (point){MARGIN, 32}, fmax(fmin(22, fitting), 10), e->prompt, INK);
    draw_table(picture, episode_outcome(e));
    draw_view(picture, e->camera);
}

static void draw_plan(canvas *picture, const episode_step *step)
{
    sim ahead = step->world;
    for (int row = 1; row < step->plan_rows; row++) {
        sim_step(&ahead, step->plan[row]);
        draw_disc(picture, on_table(sim_arm_point(&ahead, SIM_JOINTS)), 2, PLAN);
    }
}

static void draw_arm(canvas *picture, const sim *world)
{
    for (int j = SIM_JOINTS - 1; j >= 0; j--) {
        point from = on_table(sim_arm_point(world, j)), to = on_table(sim_arm_point(world, j + 1));
        double radius = 9 - 3 * j;
        canvas_line(picture, from, to, radius + 1.5, PAPER);
        canvas_line(picture, from, to, radius, METAL);
    }
    for (int j = 0; j <= SIM_JOINTS; j++) {
        point joint = on_table(sim_arm_point(world, j));
        draw_disc(picture, joint, 5.5 - j, j < SIM_JOINTS ? GRID : PAPER);
    }
}

/* The steps worth showing: the film does not linger on an arm that has come to rest on its block. */
static int steps_to_show(const episode *e)
{
    int arrival = SIM_STEPS;
    while (arrival > 0 && sim_touched(&e->steps[arrival - 1].world) == episode_outcome(e)->target)
        arrival--;
    return arrival + RESTING_STEPS < SIM_STEPS ? arrival + RESTING_STEPS : SIM_STEPS;
}

void animation_add(animation *a, const episode *e)
{
    draw_backdrop(&a->backdrop, e);
    for (int i = 0, count = steps_to_show(e); i < count; i++) {
        memcpy(a->frame.pixels, a->backdrop.pixels, (size_t)WIDTH * HEIGHT * 3);
        draw_plan(&a->frame, &e->steps[i]);
        draw_arm(&a->frame, &e->steps[i].world);
        gif_add(a->writer, &a->frame, 100 / SIM_RATE);
    }
    bool reached = episode_succeeded(e);
    font_draw(&a->frame, (point){SIDE, HEIGHT - MARGIN - 6}, 22, reached ? "reached" : "missed", reached ? GOOD : BAD);
    gif_add(a->writer, &a->frame, VERDICT_HUNDREDTHS);
}

static void discard(void *file)
{
    output_discard(file);
}

animation *animation_begin(const char *path, arena *memory, pirun_error *err)
{
    animation *a = arena_alloc(memory, 1, sizeof *a, err);
    if (!a || !output_open(path, &a->file, err) || !arena_defer(memory, discard, &a->file, err))
        return NULL;
    a->backdrop = (canvas){arena_alloc(memory, (size_t)WIDTH * HEIGHT, 3, err), WIDTH, HEIGHT};
    a->frame = (canvas){arena_alloc(memory, (size_t)WIDTH * HEIGHT, 3, err), WIDTH, HEIGHT};
    a->writer = gif_begin(a->file.stream, WIDTH, HEIGHT, memory, err);
    return a->backdrop.pixels && a->frame.pixels && a->writer ? a : NULL;
}

bool animation_finish(animation *a, pirun_error *err)
{
    return gif_end(a->writer, err) && output_commit(&a->file, err);
}
