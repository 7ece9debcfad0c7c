/* Fits a picture into the network's square, keeping its shape. */
#pragma once

#include "formats/picture.h"
#include "recipe/recipe.h"

typedef struct resizer resizer;

/* Has room for the largest picture; the pages that smaller ones leave alone cost nothing. */
resizer *resizer_open(const recipe_images *rule, arena *memory, pirun_error *err);

/* Writes [3][size][size] values, with black at -1 and white at 1. */
void resize(resizer *r, const picture *from, float *planes);
