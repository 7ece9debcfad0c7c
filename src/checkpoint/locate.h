/* Finds a checkpoint's folder, and what it needs from elsewhere. */
#pragma once

#include "checkpoint/reader.h"
#include "huggingface/hub_name.h"

/* `model` is a folder, a file in one, a training run's output folder or a Hub name. */
const char *locate_checkpoint(reader *r, const char *model);

/* outputs/train/typo has the form of a Hub name, but must not run a stranger's repository called outputs/train. */
bool locate_is_mistyped_path(const char *model, const hub_name *name);

/* Has the settings' fetcher, which is not NULL, bring files into the Hub's cache. */
bool locate_fetch(reader *r, const hub_name *name, pirun_fetch_kind kind);

/* ---- locate_backbone.c ---- */

/* Sets the reader's `backbone`, the folder of SmolVLA's backbone. An inspection may be left without one. */
bool locate_backbone(reader *r);

/* Sets the checkpoint's `tokenizer`. */
bool locate_tokenizer(reader *r);
