/* --history: repeated states and images become a request's past. */
#pragma once

#include "base/arena.h"
#include "formats/json.h"

/* Each key's last value stays in the request, and the earlier ones go to its past, oldest first. Where the policy
 * remembers only images or only states, the other kind may be given just once. */
bool history_unfold(pirun_request *request, arena *memory, pirun_error *err);

/* For a policy with a memory, a repeated key means that the flag was forgotten. */
bool history_check_unfolded(const pirun_request *request, const cJSON *description, pirun_error *err);
