/* Small arithmetic that every folder needs. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define PI 3.14159265358979323846

static inline double gigabytes(size_t size)
{
    return (double)size / 1e9;
}

/* For qsort. */
static inline int compare_doubles(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

/* FNV-1a. Chain calls by passing the last result as `hash`. */
#define HASH_START 0xCBF29CE484222325ULL
static inline uint64_t hash_bytes(uint64_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001B3ULL;
    return hash;
}
