/* Writes a looping GIF. Each frame holds only the pixels that changed, in a palette of its own. */
#pragma once

#include "base/arena.h"
#include "draw/canvas.h"

#include <stdio.h>

typedef struct gif gif;

/* Write errors stay in the stream, for whoever closes it. */
gif *gif_begin(FILE *stream, int width, int height, arena *memory, pirun_error *err);

/* Shows `picture`, of the size given at the start, for `hundredths` of a second. */
void gif_add(gif *g, const canvas *picture, int hundredths);

/* Fails if the encoder ran out of memory at any point. */
bool gif_end(gif *g, pirun_error *err);
