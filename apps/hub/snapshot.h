/* Brings files of one commit into its folder in the Hugging Face cache. */
#pragma once

#include "hub/http.h"
#include "huggingface/hub_listing.h"

/* Downloads those of the files that the snapshot lacks. After a failure, `reply` is the last that came. */
bool snapshot_fill(http_client *client, const char *repository, const listing *needed, http_reply *reply,
                   pirun_error *err);
