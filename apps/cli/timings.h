/* Times, and what they were taken under, as the commands report them. */
#pragma once

#include "base/text.h"

#include <cjson/cJSON.h>

double sort_for_median(double *values, int count);

void add_time(cJSON *to, const char *name, double milliseconds);

/* Sorts `times`. Percentiles go by nearest rank, so each is a time that was seen. */
void add_summary(cJSON *to, double *times, int count);

/* Copies the model, device, compile mode and precision from a policy's description. */
void add_conditions(cJSON *to, const cJSON *description);

text conditions_text(const cJSON *report);

/* The launches and traffic in "typical_call", for people. */
text typical_call_text(const cJSON *description);
