/* The setting "precision": one name for the whole network, then any towers that differ: "int8,expert=int16". */
#pragma once

#include "model/model.h"

/* NULL is float32. */
bool precision_parse(const char *setting, precision towers[TOWER_COUNT], pirun_error *err);

/* The shortest setting that gives these. */
text precision_describe(const precision towers[TOWER_COUNT]);
