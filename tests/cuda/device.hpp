// What CUDA C++ has built in, for kernels that are compiled for the host. From the CUDA C++ and PTX manuals.
#include "kernel.h"

#include <string.h>

#define __device__
#define __forceinline__ inline
#define __shared__ static // nothing else here starts as zeros, so these are all of .bss
#define __launch_bounds__(threads, ...) __attribute__((pirun_bound(threads)))
#define __global__ __attribute__((pirun_kernel))

static const emulator no_emulator = {};
static const emulator *host = &no_emulator;

#define threadIdx (host->thread)
#define blockIdx (host->block)
#define blockDim (host->block_size)
#define gridDim (host->grid_size)
#define __syncthreads() host->barrier(__LINE__)

struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(8) uint2 {
    unsigned x, y;
};

static inline float4 make_float4(float x, float y, float z, float w)
{
    return {x, y, z, w};
}
static inline float2 make_float2(float x, float y)
{
    return {x, y};
}
static inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w)
{
    return {x, y, z, w};
}
static inline uint2 make_uint2(unsigned x, unsigned y)
{
    return {x, y};
}
static inline int min(int a, int b)
{
    return a < b ? a : b;
}
static inline int max(int a, int b)
{
    return a > b ? a : b;
}
static inline float expf(float x)
{
    return __builtin_expf(x);
}
static inline float exp(float x)
{
    return __builtin_expf(x);
}
static inline float sqrtf(float x)
{
    return __builtin_sqrtf(x);
}
static inline float sqrt(float x)
{
    return __builtin_sqrtf(x);
}
static inline float fmaxf(float a, float b)
{
    return a > b || b != b ? a : b;
}
static inline float fmaf(float a, float b, float c)
{
    return __builtin_fmaf(a, b, c);
}
template <class T> static inline T __ldg(const T *address)
{
    return *address;
}
static inline float __uint_as_float(unsigned bits)
{
    return __builtin_bit_cast(float, bits);
}

// Each four bits of the selector name one of the eight bytes, those of x first.
static inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector)
{
    unsigned long long bytes = (unsigned long long)y << 32 | x;
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (unsigned)(bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
    return result;
}

// ---- Between blocks. They run one at a time here, so a missing fence would not show. ----

static inline void __threadfence() {}

template <class T> static inline T __ldcg(const T *address)
{
    return *address;
}
static inline unsigned atomicInc(unsigned *address, unsigned limit)
{
    unsigned old = *address;
    *address = old >= limit ? 0 : old + 1;
    return old;
}

// ---- Warps. Only the full mask is emulated. ----

static inline void __syncwarp()
{
    host->converge([](void *const *) {}, nullptr);
}

struct shuffle {
    float given, taken;
    int lane_mask;
};

static void shuffle_butterfly(void *const lanes[LANES])
{
    for (int lane = 0; lane < LANES; lane++) {
        shuffle *own = (shuffle *)lanes[lane];
        own->taken = ((shuffle *)lanes[(lane ^ own->lane_mask) % LANES])->given;
    }
}

static inline float __shfl_xor_sync(unsigned members, float value, int lane_mask)
{
    if (members != 0xFFFFFFFF)
        __builtin_trap();
    shuffle operands = {value, 0, lane_mask};
    host->converge(shuffle_butterfly, &operands);
    return operands.taken;
}

// ---- PTX. compile.py turns an instruction into a call, with its operands in the order that its text has them. ----

static inline unsigned round_to_bf16(float value)
{
    unsigned bits = __builtin_bit_cast(unsigned, value), upper = bits >> 16, lower = bits & 0xFFFF;
    return value != value ? 0x7FFF : upper + (lower > 0x8000 || (lower == 0x8000 && upper % 2));
}

// The first source goes to the upper half.
static inline void ptx_cvt_rn_bf16x2_f32(unsigned &d, float a, float b)
{
    d = round_to_bf16(a) << 16 | round_to_bf16(b);
}

static inline void ptx_cvt_f32_f16(float &d, unsigned short a)
{
    int exponent = a >> 10 & 31, fraction = a & 1023;
    d = exponent == 31  ? (fraction ? __builtin_nanf("") : __builtin_inff())
        : exponent == 0 ? __builtin_ldexpf((float)fraction, -24)
                        : __builtin_ldexpf((float)(1024 + fraction), exponent - 25);
    d = a >> 15 ? -d : d;
}

struct fragments {
    unsigned a[4], b[2];
    float c[4];
};

static inline float half_of(const unsigned *registers, int i)
{
    return __uint_as_float(registers[i / 2] >> i % 2 * 16 << 16);
}

// "Matrix Fragments for mma.m16n8k16 with floating point type"
static void multiply_m16n8k16(void *const lanes[LANES])
{
    float a[16][16], b[16][8], product[16][8] = {};
    for (int lane = 0; lane < LANES; lane++) {
        const fragments *f = (fragments *)lanes[lane];
        int group = lane >> 2, in_group = lane % 4;
        for (int i = 0; i < 8; i++)
            a[i < 2 || (i >= 4 && i < 6) ? group : group + 8][in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] =
                half_of(f->a, i);
        for (int i = 0; i < 4; i++)
            b[in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = half_of(f->b, i);
    }
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 16; k++)
            for (int col = 0; col < 8; col++)
                product[row][col] += a[row][k] * b[k][col];
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 4; i++)
            ((fragments *)lanes[lane])->c[i] += product[(lane >> 2) + (i >= 2 ? 8 : 0)][lane % 4 * 2 + (i & 1)];
}

static inline void ptx_mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(float &d0, float &d1, float &d2, float &d3,
                                                                           unsigned a0, unsigned a1, unsigned a2,
                                                                           unsigned a3, unsigned b0, unsigned b1,
                                                                           float c0, float c1, float c2, float c3)
{
    fragments f = {{a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}};
    host->converge(multiply_m16n8k16, &f);
    d0 = f.c[0], d1 = f.c[1], d2 = f.c[2], d3 = f.c[3];
}

// ---- The module's list of kernels, which compile.py writes. ----

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T *> = true;

template <auto KERNEL, class... GIVEN> struct caller {
    static void call(void (*)(), void *const *, GIVEN... given)
    {
        KERNEL(given...);
    }

    template <class NEXT, class... REST> static void call(void (*)(NEXT, REST...), void *const *at, GIVEN... given)
    {
        caller<KERNEL, GIVEN..., NEXT>::call((void (*)(REST...)) nullptr, at + 1, given..., *(NEXT *)*at);
    }
};

template <auto KERNEL, class... T> constexpr kernel_entry describe(const char *name, int max_threads, void (*)(T...))
{
    return {
        name,           max_threads,        sizeof...(T),
        {sizeof(T)...}, {is_pointer<T>...}, [](void *const *arguments) { caller<KERNEL>::call(KERNEL, arguments); }};
}

extern "C" char __bss_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));

#define KERNEL_ENTRY(name, max_threads) describe<name>(#name, max_threads, name)
#define MODULE(...)                                                                                     \
    extern "C" __attribute__((visibility("default"))) module_contents open_module(const emulator *with) \
    {                                                                                                   \
        static constexpr kernel_entry kernels[] = {__VA_ARGS__, {}};                                    \
        host = with;                                                                                    \
        return {kernels, __bss_start, _end};                                                            \
    }
