/* Tensors that a checkpoint holds but that its actions do not depend on. */
#pragma once

#include "checkpoint/reader.h"

/* Sets `unused` for the tensor of this canonical name. It remembers a fork's head, or one that the user named. */
bool unused_check(reader *r, const char *name, bool *unused);

/* Lists the remembered heads among the assumptions. Fails if the user named one that the weights lack. */
bool unused_report(reader *r);
