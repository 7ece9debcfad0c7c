/* What all kernels use. It follows attributes.cl, arguments.cl, and these macros from the back end:
 *
 *                         OpenCL C                       CUDA
 *     KERNEL              __kernel void                  extern "C" __global__ void
 *     FUNCTION            static inline                  static __device__ inline
 *     GLOBAL, LOCAL       __global, __local              nothing; they qualify pointers
 *     SHARED              __local                        __shared__; it declares an array
 *     BARRIER()           barrier(CLK_LOCAL_MEM_FENCE)   __syncthreads()
 *     THREAD, THREADS     local id and size, as int      threadIdx.x, blockDim.x, as int
 *     GROUP_X, GROUP_Y    group ids, as int              blockIdx.x, blockIdx.y, as int
 *
 * exp and sqrt must take floats, and min and max ints. Offsets fit an int, as gpu_check_plan has seen to.
 */

#define PARAMETERS GLOBAL float *work, GLOBAL const float *constants, const gpu_arguments a

typedef struct {
    GLOBAL const float *values;
    int stride, rows, cols;
} operand;

/* The variables are read here, not passed in, so that a recorded launch serves all their values. */
FUNCTION int rows_of(GLOBAL const float *work, gpu_view v)
{
    GLOBAL const int *variables = (GLOBAL const int *)work;
    int rows = v.rows;
    _Pragma("unroll") for (int i = 0; i < GPU_VARIABLES; i++)
        rows += v.rows_per[i] * variables[i];
    return rows;
}

FUNCTION operand operand_of(GLOBAL const float *work, GLOBAL const float *constants, gpu_view v)
{
    operand o = {(v.is_constant ? constants : work) + v.offset, v.stride, rows_of(work, v), v.cols};
    return o;
}

#define INPUT(slot) operand_of(work, constants, a.in[slot])
#define OUTPUT_ROWS rows_of(work, a.out)
#define OUTPUT_ROW(row) (work + a.out.offset + (row) * a.out.stride)

FUNCTION GLOBAL const float *row_at(operand o, int row)
{
    return o.values + row * o.stride;
}

/* For an absent operand this is some valid address, which is not to be read. */
FUNCTION GLOBAL const float *repeated_row(operand o, int row)
{
    return row_at(o, row < o.rows ? row : row % max(o.rows, 1));
}

FUNCTION float silu_of(float x)
{
    return x / (1.0f + exp(-x));
}

/* The tanh form, written with exp: some drivers' tanh overflows to NaN. */
FUNCTION float gelu_of(float x)
{
    return x / (1.0f + exp(-1.5957691216057308f * (x + 0.044715f * x * x * x)));
}

FUNCTION float activate(int activation, float x)
{
    return activation == ACTIVATION_GELU ? gelu_of(x) : activation == ACTIVATION_SILU ? silu_of(x) : x;
}

/* One number of attention's table, in the column SEGMENT_*. */
FUNCTION int segment_field(operand table, int segment, int column)
{
    return (int)row_at(table, segment)[column];
}
