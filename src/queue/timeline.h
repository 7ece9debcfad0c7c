/* An action queue's bookkeeping, with no threads and no clock: which row is due, and when to ask for more.
 *
 * Row 0 of a chunk is for the instant of its observation, so the chunk takes over at the row that the robot has reached
 * since. A dry tick moves the robot no further, so it counts towards the delay but costs the new chunk no row.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TIMELINE_MEMORY = 8, TIMELINE_DRY = -1, TIMELINE_MAX_DELAY = 1000000 };

typedef struct {
    int horizon;
    int interval;   /* the row at which the next chunk is asked for */
    int min_delay;  /* in ticks */
    bool rtc;       /* whether a request holds rows of the playing chunk fixed */
    int max_prefix; /* how many it can hold; 0 for any number */
} timeline_rules;

typedef struct {
    timeline_rules rules;
    int left;     /* the playing chunk's last rows, which are still to be played */
    bool started; /* this episode has had a chunk */

    bool asked;
    int elapsed, played, held; /* since then: ticks, rows handed out, and the rows that the request fixed */

    int delays[TIMELINE_MEMORY]; /* the latest first */
    uint64_t ticks, chunks, dry_ticks, late_chunks;
} timeline;

/* The longest of the recent delays. */
int timeline_expected_delay(const timeline *t);

/* A tick calls these in order, as far as they apply. */

/* The chunk that was asked for replaces the playing one. */
void timeline_receive(timeline *t);

bool timeline_is_due(const timeline *t);

/* Notes a request that starts from this tick's observation, and returns its `delay`. */
int timeline_ask(timeline *t);

/* The row to play, or TIMELINE_DRY. */
int timeline_play(timeline *t);

/* The request will get no answer, so another is due. */
void timeline_withdraw(timeline *t);

/* Forgets the playing chunk and the request, but not how long requests take. */
void timeline_reset(timeline *t);
