/* A dataset's statistics, in whichever form a framework keeps them. */
#pragma once

#include "checkpoint/reader.h"

typedef enum { STAT_MEAN, STAT_STD, STAT_MIN, STAT_MAX, STAT_Q01, STAT_Q99, STAT_Q10, STAT_Q90, STAT_COUNT } statistic;

/* Of one vector. A list that the source lacks is NULL, and `count` is 0 if it lacks them all. */
typedef struct {
    int count;
    const double *lists[STAT_COUNT];
    const char *source; /* the file that was read for them, even if it has none; else NULL */
} statistics;

typedef struct {
    statistics state, actions;
    const char *source; /* for messages */
} robot_statistics;

/* The frameworks' modes. Each but the first uses two consecutive statistics. */
typedef enum { SCALING_IDENTITY, SCALING_MEAN_STD, SCALING_MIN_MAX, SCALING_QUANTILES, SCALING_QUANTILE10 } scaling;

/* As configs spell them. */
extern const char *const SCALING_NAMES[];

/* Reads the mode of a feature type from a config's map, as the json_get functions do. */
bool scaling_from_map(const cJSON *map, const char *type, scaling *mode, pirun_error *err);

/* Fails unless the map, which is the field `name`, leaves images as they are. */
bool scaling_refuse_images(const cJSON *map, const char *name, pirun_error *err);

/* Reads the tensors `key`.mean and so on. `row` picks among those of a matrix; -1 expects only one. */
bool statistics_from_tensors(reader *r, const tensor_set *set, const char *key, int row, statistics *out);

/* Reads openpi's norm_stats.json, a LeRobot dataset's stats.json or a LeRobot normaliser's safetensors file. A folder
 * is searched for one of them. */
bool statistics_read(reader *r, const char *path, robot_statistics *out);

/* Whether the lists that `mode` uses differ by more than rounding. Lists that either lacks do not differ. */
bool statistics_differ(const statistics *a, const statistics *b, scaling mode);

/* The columns before the zeros that lists of this length may be padded with. A list may be NULL. */
int statistics_used_width(const double *const *lists, int list_count, int length);

/* Sets a normalisation's mode and lists, but not its epsilon or guard. It may be left without lists, which is settled
 * once the user's recipe file has had its say. `what` is "state" or "actions". */
bool statistics_apply(reader *r, const statistics *s, scaling mode, const char *what, normalization *n);

/* ---- statistics_search.c: for checkpoints that keep them in a place of their own ---- */

/* Lists the files of statistics anywhere in the checkpoint's folder, or in the folder that the user named. */
bool statistics_search(reader *r, const char *const **paths);

/* Reads the one such file, with a warning. With several it leaves `out` empty and has the error offer them. */
bool statistics_read_stray(reader *r, robot_statistics *out);

/* Has the error offer these files, if there are any. */
bool statistics_offer(reader *r, const char *const *paths);

/* The one of `sets`, which may be NULL, that the setting `statistics_set` names, or else numbers. NULL if there is
 * none. */
const char *statistics_find_set(const char *const *sets, const char *chosen);
