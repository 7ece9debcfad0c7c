/* The setting "precision": one name for the whole network, then any towers that differ: "int8,expert=int16". */
#pragma once

#include "model/model.h"

/* NULL is auto. */
bool precision_parse(const char *setting, precision towers[TOWER_COUNT], pirun_error *err);

/* The same, but what the setting leaves open is as $PIRUN_PRECISION says. */
bool precision_choose(const char *setting, precision towers[TOWER_COUNT], pirun_error *err);

/* The shortest setting that gives these, of which none is PRECISION_AUTO. */
text precision_describe(const precision towers[TOWER_COUNT]);
