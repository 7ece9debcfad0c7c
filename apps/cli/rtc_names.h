/* How users spell the values of pirun_rtc_mode and pirun_rtc_schedule. A value is its name's position plus 1. */
#pragma once

#include <stddef.h>

static const char *const RTC_MODES[] = {"guided", "trained", NULL};
static const char *const RTC_SCHEDULES[] = {"linear", "exp", "ones", "zeros", NULL};
