/* From a network's pixel values back to a picture's. */
#pragma once

#include "base/numbers.h"

/* For a value of pirun_context_image. It is clamped, as LeRobot 0.4's bars are darker than black. */
static inline uint8_t network_value_to_byte(float value)
{
    int level = (int)(value * 127.5F + 128);
    return (uint8_t)MIN(MAX(level, 0), UINT8_MAX);
}
