#include "support/opencl_driver.h"

#include "support/check.h"
#include "support/opencl_rig.h"

static opencl_api real;

driver_behaviour driver;

/* A queue creates each kernel object just before its first launch, so the latest is the one that runs. */
static cl_program latest_program;
static cl_event waited_for;
static int platforms_asked;

static bool fails(const char *function)
{
    return driver.failing && text_equal(driver.failing, function) && driver.after-- == 0;
}

#define FAILS_OR(name, ...) (fails(#name) ? CL_OUT_OF_RESOURCES : real.name(__VA_ARGS__))
#define CREATES(name, ...) \
    (fails(#name) ? (*status = CL_OUT_OF_RESOURCES, NULL) : (driver.live_objects++, real.name(__VA_ARGS__, status)))

static cl_context create_context(const intptr_t *properties, uint32_t count, const cl_device_id *ids,
                                 opencl_context_callback *notify, void *user, int32_t *status)
{
    return CREATES(clCreateContext, properties, count, ids, notify, user);
}

static cl_command_queue create_queue(cl_context context, cl_device_id id, uint64_t properties, int32_t *status)
{
    return CREATES(clCreateCommandQueue, context, id, properties);
}

static cl_mem create_buffer(cl_context context, uint64_t flags, size_t size, void *host, int32_t *status)
{
    return CREATES(clCreateBuffer, context, flags, size, host);
}

static cl_kernel create_kernel(cl_program program, const char *name, int32_t *status)
{
    latest_program = program;
    return CREATES(clCreateKernel, program, name);
}

static cl_program from_source(cl_context context, uint32_t count, const char **parts, const size_t *sizes,
                              int32_t *status)
{
    driver.source_builds++;
    return CREATES(clCreateProgramWithSource, context, count, parts, sizes);
}

static cl_program from_binary(cl_context context, uint32_t count, const cl_device_id *ids, const size_t *sizes,
                              const unsigned char **binaries, int32_t *statuses, int32_t *status)
{
    return CREATES(clCreateProgramWithBinary, context, count, ids, sizes, binaries, statuses);
}

static int32_t build(cl_program program, uint32_t count, const cl_device_id *ids, const char *options,
                     opencl_build_callback *notify, void *user)
{
    return FAILS_OR(clBuildProgram, program, count, ids, options, notify, user);
}

static int32_t list_platforms(uint32_t room, cl_platform_id *platforms, uint32_t *count)
{
    int32_t status = real.clGetPlatformIDs(room, platforms, count);
    platforms[1] = platforms[0];
    *count = driver.has_empty_platform ? 2 : 1;
    platforms_asked = 0;
    return status;
}

static int32_t list_devices(cl_platform_id platform, uint64_t types, uint32_t room, cl_device_id *ids, uint32_t *count)
{
    driver.device_types = types;
    return platforms_asked++ > 0 ? CL_DEVICE_NOT_FOUND : real.clGetDeviceIDs(platform, types, room, ids, count);
}

static int32_t give_answer(void *value)
{
    memcpy(value, driver.answer.data, driver.answer.size);
    return CL_SUCCESS;
}

static int32_t platform_query(cl_platform_id platform, uint32_t what, size_t size, void *value, size_t *used)
{
    return what == driver.changed_query ? give_answer(value)
                                        : FAILS_OR(clGetPlatformInfo, platform, what, size, value, used);
}

static int32_t device_query(cl_device_id id, uint32_t what, size_t size, void *value, size_t *used)
{
    if (what == CL_DEVICE_SUB_GROUP_SIZES_INTEL) {
        memcpy(value, driver.subgroup_sizes, sizeof driver.subgroup_sizes);
        return CL_SUCCESS;
    }
    return what == driver.changed_query ? give_answer(value) : FAILS_OR(clGetDeviceInfo, id, what, size, value, used);
}

static size_t required_threads(cl_kernel kernel, cl_device_id id)
{
    enum { COMPILE_WORK_GROUP_SIZE = 0x11B1 };
    size_t sizes[3] = {0};
    real.clGetKernelWorkGroupInfo(kernel, id, COMPILE_WORK_GROUP_SIZE, sizeof sizes, sizes, NULL);
    return sizes[0];
}

static int32_t kernel_query(cl_kernel kernel, cl_device_id id, uint32_t what, size_t size, void *value, size_t *used)
{
    if (what == CL_KERNEL_SPILL_MEM_SIZE_INTEL) {
        *(uint64_t *)value = driver.spilling_threads == required_threads(kernel, id) ? 4 * KIB : 0;
        return CL_SUCCESS;
    }
    if (what != CL_KERNEL_WORK_GROUP_SIZE || !driver.kernel_limit)
        return FAILS_OR(clGetKernelWorkGroupInfo, kernel, id, what, size, value, used);
    *(size_t *)value = driver.kernel_limit;
    return CL_SUCCESS;
}

static int32_t event_query(cl_event event, uint32_t what, size_t size, void *value, size_t *used)
{
    int32_t status = driver.completes_late && event != waited_for ? EVENT_SUBMITTED : driver.event_status;
    *(int32_t *)value = status;
    return status ? CL_SUCCESS : FAILS_OR(clGetEventInfo, event, what, size, value, used);
}

static int32_t wait_for(uint32_t count, const cl_event *events)
{
    waited_for = events[0];
    return real.clWaitForEvents(count, events);
}

static int32_t set_argument(cl_kernel kernel, uint32_t index, size_t size, const void *value)
{
    driver.arguments_set++;
    if (size == sizeof driver.arguments)
        memcpy(&driver.arguments, value, size);
    return FAILS_OR(clSetKernelArg, kernel, index, size, value);
}

static int32_t count_event(int32_t status, const cl_event *event)
{
    driver.live_objects += status == CL_SUCCESS && event;
    return status;
}

static int32_t run_kernel(cl_command_queue q, cl_kernel kernel, uint32_t rank, const size_t *offset,
                          const size_t *global, const size_t *local, uint32_t waits, const cl_event *list,
                          cl_event *event)
{
    if (driver.kernel_limit && local[0] > driver.kernel_limit)
        return CL_INVALID_WORK_GROUP_SIZE;
    driver.groups_down = global[1];
    if (latest_program == driver.idle)
        return CL_SUCCESS;
    return count_event(FAILS_OR(clEnqueueNDRangeKernel, q, kernel, rank, offset, global, local, waits, list, event),
                       event);
}

static int32_t upload(cl_command_queue q, cl_mem buffer, uint32_t block, size_t start, size_t size, const void *from,
                      uint32_t waits, const cl_event *list, cl_event *event)
{
    driver.uploads++;
    return count_event(FAILS_OR(clEnqueueWriteBuffer, q, buffer, block, start, size, from, waits, list, event), event);
}

static int32_t download(cl_command_queue q, cl_mem buffer, uint32_t block, size_t start, size_t size, void *into,
                        uint32_t waits, const cl_event *list, cl_event *event)
{
    driver.downloads++;
    bool inexact = latest_program == driver.inexact;
    int32_t status = FAILS_OR(clEnqueueReadBuffer, q, buffer, block || inexact, start, size, into, waits, list, event);
    if (inexact)
        *(unsigned char *)into ^= 1;
    return count_event(status, event);
}

static int32_t fill(cl_command_queue q, cl_mem buffer, const void *pattern, size_t pattern_size, size_t start,
                    size_t size, uint32_t waits, const cl_event *list, cl_event *event)
{
    return FAILS_OR(clEnqueueFillBuffer, q, buffer, pattern, pattern_size, start, size, waits, list, event);
}

static int32_t finish(cl_command_queue q)
{
    int32_t status = driver.completes_late ? CL_SUCCESS : real.clFinish(q);
    return fails("clFinish") ? CL_OUT_OF_RESOURCES : status;
}

#define COUNTED_RELEASE(name, type)            \
    static int32_t counted_##name(type object) \
    {                                          \
        driver.live_objects--;                 \
        return real.name(object);              \
    }
COUNTED_RELEASE(clReleaseContext, cl_context)
COUNTED_RELEASE(clReleaseCommandQueue, cl_command_queue)
COUNTED_RELEASE(clReleaseMemObject, cl_mem)
COUNTED_RELEASE(clReleaseProgram, cl_program)
COUNTED_RELEASE(clReleaseKernel, cl_kernel)
COUNTED_RELEASE(clReleaseEvent, cl_event)

void wrap_driver(void **state)
{
    (void)state;
    memset(&driver, 0, sizeof driver);
    skip_without_opencl();
    if (real.clFinish)
        return;
    real = opencl;
    opencl.clCreateContext = create_context;
    opencl.clCreateCommandQueue = create_queue;
    opencl.clCreateBuffer = create_buffer;
    opencl.clCreateKernel = create_kernel;
    opencl.clCreateProgramWithSource = from_source;
    opencl.clCreateProgramWithBinary = from_binary;
    opencl.clBuildProgram = build;
    opencl.clGetPlatformIDs = list_platforms;
    opencl.clGetPlatformInfo = platform_query;
    opencl.clGetDeviceIDs = list_devices;
    opencl.clWaitForEvents = wait_for;
    opencl.clGetDeviceInfo = device_query;
    opencl.clGetKernelWorkGroupInfo = kernel_query;
    opencl.clGetEventInfo = event_query;
    opencl.clSetKernelArg = set_argument;
    opencl.clEnqueueNDRangeKernel = run_kernel;
    opencl.clEnqueueWriteBuffer = upload;
    opencl.clEnqueueReadBuffer = download;
    opencl.clEnqueueFillBuffer = fill;
    opencl.clFinish = finish;
    opencl.clReleaseContext = counted_clReleaseContext;
    opencl.clReleaseCommandQueue = counted_clReleaseCommandQueue;
    opencl.clReleaseMemObject = counted_clReleaseMemObject;
    opencl.clReleaseProgram = counted_clReleaseProgram;
    opencl.clReleaseKernel = counted_clReleaseKernel;
    opencl.clReleaseEvent = counted_clReleaseEvent;
}

void answer(uint32_t what, const void *value, size_t size)
{
    driver.changed_query = what;
    driver.answer = (bytes){value, size};
}
