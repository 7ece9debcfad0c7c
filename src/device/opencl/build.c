/* Builds programs, and keeps their binaries between runs. */
#include "device/opencl/opencl.h"

#include <inttypes.h>

typedef struct {
    opencl_device *device;
    program_source source;
    text key;
    arena scratch;
} build;

static void release_program(void *program)
{
    opencl.clReleaseProgram(program);
}

/* Apple's driver version never changes, but its platform's version has the date of the system's build. */
static text cache_key(const build *b)
{
    const device_info *info = &b->device->base.info;
    uint64_t hash = hash_bytes(HASH_START, b->source.flags.s, strlen(b->source.flags.s));
    for (int i = 0; i < b->source.part_count; i++)
        hash = hash_bytes(hash, b->source.parts[i], strlen(b->source.parts[i]));
    return text_format("%s|%s|%s|%" PRIx64, info->description, info->driver, b->device->hardware.platform_version,
                       hash);
}

static bool compile(const build *b, cl_program program, pirun_error *err)
{
    return OPENCL_CALL(err, clBuildProgram, program, 1, &b->device->hardware.id, b->source.flags.s, NULL, NULL);
}

static cl_program from_cache(build *b)
{
    const opencl_device *d = b->device;
    bytes binary;
    if (!cache_read(d->base.settings.cache, "opencl", b->key.s, &b->scratch, &binary))
        return NULL;
    int32_t status;
    const unsigned char *data = (const unsigned char *)binary.data;
    cl_program program =
        opencl.clCreateProgramWithBinary(d->context, 1, &d->hardware.id, &binary.size, &data, NULL, &status);
    if (status != CL_SUCCESS)
        return NULL;
    if (compile(b, program, &(pirun_error){0}))
        return program;
    release_program(program);
    return NULL;
}

/* Not every driver gives a binary, and pirun works without one. */
static void save(build *b, cl_program program)
{
    pirun_error ignored;
    size_t size = 0;
    if (!OPENCL_CALL(&ignored, clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL))
        return;
    char *data = size > 0 ? arena_alloc(&b->scratch, size, 1, &ignored) : NULL;
    if (data && OPENCL_CALL(&ignored, clGetProgramInfo, program, CL_PROGRAM_BINARIES, sizeof data, &data, NULL))
        cache_write(b->device->base.settings.cache, "opencl", b->key.s, (bytes){data, size});
}

/* Adds the compiler's first complaint. */
static void explain(build *b, cl_program program, pirun_error *err)
{
    cl_device_id id = b->device->hardware.id;
    pirun_error ignored;
    size_t size = 0;
    if (!OPENCL_CALL(&ignored, clGetProgramBuildInfo, program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size))
        return;
    char *log = arena_alloc(&b->scratch, size + 1, 1, &ignored);
    if (!log || !OPENCL_CALL(&ignored, clGetProgramBuildInfo, program, id, CL_PROGRAM_BUILD_LOG, size, log, NULL))
        return;
    const char *line = strstr(log, "error");
    line = line ? line : log + strspn(log, " \r\n");
    if (line[0])
        error_append(err, ": %.*s", (int)MIN(strcspn(line, "\r\n"), 240), line);
}

static cl_program from_source(build *b, pirun_error *err)
{
    int32_t status;
    cl_program program = opencl.clCreateProgramWithSource(b->device->context, (uint32_t)b->source.part_count,
                                                          b->source.parts, NULL, &status);
    if (!opencl_check(status, "clCreateProgramWithSource", err))
        return NULL;
    if (compile(b, program, err))
        return program;
    explain(b, program, err);
    release_program(program);
    return NULL;
}

cl_kernel opencl_create_kernel(const built_kernel *k, pirun_error *err)
{
    int32_t status;
    cl_kernel kernel = opencl.clCreateKernel(k->program, k->spec.name, &status);
    return opencl_check(status, "clCreateKernel", err) ? kernel : NULL;
}

/* Takes over `program`, which may be NULL, and keeps it only if it yields its kernel. */
static cl_kernel adopt(opencl_device *d, built_kernel *k, cl_program program, pirun_error *err)
{
    if (!program)
        return NULL;
    k->program = program;
    cl_kernel kernel = opencl_create_kernel(k, err);
    if (!kernel) {
        release_program(program);
        return NULL;
    }
    if (arena_defer(d->memory, release_program, program, err))
        return kernel;
    opencl.clReleaseKernel(kernel);
    return NULL;
}

/* After an update that keeps its version, a driver may reject an old binary at any step, even the last. */
cl_kernel opencl_build(opencl_device *d, built_kernel *k, pirun_error *err)
{
    const char *extra = option_text(d->base.settings.options, "opencl.build_options");
    build b = {d, opencl_source_of(&d->hardware, &k->spec)};
    text_append(&b.source.flags, "%s%s", extra[0] ? " " : "", extra);
    b.key = cache_key(&b);
    cl_kernel kernel = adopt(d, k, from_cache(&b), err);
    if (!kernel) {
        kernel = adopt(d, k, from_source(&b, err), err);
        if (kernel)
            save(&b, k->program);
    }
    arena_free(&b.scratch);
    return kernel;
}
