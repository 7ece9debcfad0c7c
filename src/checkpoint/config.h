/* The parts of config.json that LeRobot and its offshoot OpenTau have in common. Errors name only the field. */
#pragma once

#include "checkpoint/reader.h"

/* Sets the reader's `config` from the first of config.json, hf_config.json and train_config.json, if any. */
bool config_find(reader *r);

/* The horizon and the rows to play; and the padded widths, which must agree with the weights. */
bool config_read_sizes(reader *r);

/* The side of a square that a field gives as [height, width]. Leaves `size` alone if there is no such field. */
bool config_read_image_size(reader *r, const char *field, int *size);

/* Sets the recipe's image size, whose patches must be those of the position table. `stated` is the field's, or 0. */
bool config_settle_image_size(reader *r, const char *field, int stated);

/* Adds the visual features as cameras, in the file's order. */
bool config_read_cameras(reader *r);

bool config_add_camera(reader *r, const char *name);

/* The length of a feature that is a vector. Leaves `width` alone if there is no such feature. */
bool config_feature_width(reader *r, const char *features, const char *key, int *width);

/* Fails, saying `what` it is, if the flag is on. */
bool config_refuse_flag(reader *r, const char *flag, const char *what);
