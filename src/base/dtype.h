/* The element types that weights are stored in. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum { DTYPE_F32, DTYPE_BF16, DTYPE_F16, DTYPE_COUNT } dtype;

static inline size_t dtype_size(dtype type)
{
    return type == DTYPE_F32 ? 4 : 2;
}

static inline const char *dtype_name(dtype type)
{
    return type == DTYPE_F32 ? "f32" : type == DTYPE_BF16 ? "bf16" : "f16";
}

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_from_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_f16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7FFF) << 13;
    if ((half & 0x7C00) == 0x7C00)
        return float_from_bits(sign | 0x7F800000 | rest);
    return float_from_bits(sign | rest) * 0x1p112F; /* corrects the exponent's bias, for subnormals too */
}

/* Element `index` of an array that need not be aligned. */
static inline float dtype_load(dtype type, const void *array, size_t index)
{
    if (type == DTYPE_F32) {
        float value;
        memcpy(&value, (const char *)array + 4 * index, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, (const char *)array + 2 * index, sizeof half);
    return type == DTYPE_BF16 ? float_from_bits((uint32_t)half << 16) : float_from_f16(half);
}

/* Rounds to the nearest, ties to even. */
static inline uint16_t bf16_from_float(float value)
{
    uint32_t bits = bits_from_float(value);
    return (uint16_t)(value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/* The same. What is too large becomes infinity. */
static inline uint16_t f16_from_float(float value)
{
    uint32_t sign = bits_from_float(value) >> 16 & 0x8000, bits = bits_from_float(value) & 0x7FFFFFFF;
    float size = float_from_bits(bits);
    if (!(size < 65520))
        return (uint16_t)(sign | (size == size ? 0x7C00 : 0x7E00));
    if (size < 0x1p-14F) /* beside 0.5, a float32's last bit is worth that of a subnormal float16 */
        return (uint16_t)(sign | (bits_from_float(size + 0.5F) - bits_from_float(0.5F)));
    bits -= 112U << 23; /* the difference of the exponents' biases */
    return (uint16_t)(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13);
}

static inline void dtype_store(dtype type, void *array, size_t index, float value)
{
    if (type == DTYPE_F32) {
        memcpy((char *)array + 4 * index, &value, sizeof value);
        return;
    }
    uint16_t half = type == DTYPE_BF16 ? bf16_from_float(value) : f16_from_float(value);
    memcpy((char *)array + 2 * index, &half, sizeof half);
}

static inline void dtype_widen(dtype type, const void *from, size_t count, float *to)
{
    for (size_t i = 0; i < count; i++)
        to[i] = dtype_load(type, from, i);
}
