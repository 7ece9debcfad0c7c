/* Which kind of real-time chunking a request asks for. The request has been through request_read. */
#pragma once

#include "recipe/recipe.h"

/* The name of a guidance setting that the request gives, or NULL. */
const char *chunking_guidance_setting(const pirun_request *request);

/* Sets `mode` to guided or trained. It refuses a mode that the policy lacks, and settings that the mode would ignore.
 */
bool chunking_choose_mode(const recipe *r, const pirun_request *request, pirun_rtc_mode *mode, pirun_error *err);
