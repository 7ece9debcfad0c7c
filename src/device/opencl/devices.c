/* Finds the devices of every installed driver. One broken driver does not hide the others. */
#include "device/opencl/opencl.h"

#include <ctype.h>
#include <pthread.h>

enum { MAX_PLATFORMS = 16 };

#define INSTALL_A_DRIVER \
    "install the GPU's OpenCL driver (intel-opencl-icd for Intel; ROCm's OpenCL runtime or mesa-opencl-icd for AMD)"

typedef struct {
    device_info infos[BACKEND_MAX_DEVICES];
    opencl_hardware hardware[BACKEND_MAX_DEVICES];
    int count;
    bool troubled;      /* a driver or a device has failed, which says more than a driver without devices does */
    bool rusticl_empty; /* Mesa's Rusticl is installed, and has no device */
} inventory;

static bool query(cl_device_id id, uint32_t what, void *value, size_t size, pirun_error *err)
{
    return OPENCL_CALL(err, clGetDeviceInfo, id, what, size, value, NULL);
}

/* Some drivers pad their names with spaces. */
static bool query_text(cl_device_id id, uint32_t what, text *value, pirun_error *err)
{
    text padded = {""};
    if (!query(id, what, padded.s, sizeof padded.s - 1, err))
        return false;
    for (size_t end = strlen(padded.s); end > 0 && padded.s[end - 1] == ' '; end--)
        padded.s[end - 1] = '\0';
    *value = text_format("%s", padded.s + strspn(padded.s, " "));
    return true;
}

static void name_vendor(const char *reported, device_info *info)
{
    static const char *const known[][2] = {
        {"advanced micro", "amd"}, {"amd", "amd"}, {"apple", "apple"}, {"intel", "intel"}, {"nvidia", "nvidia"}};
    const char *name = reported;
    for (int i = 0; i < COUNT_OF(known); i++)
        if (text_contains_ignoring_case(reported, known[i][0]))
            name = known[i][1];
    for (size_t i = 0; name[i] && i + 1 < sizeof info->vendor; i++)
        info->vendor[i] = (char)tolower((unsigned char)name[i]);
}

static bool check_usable(cl_device_id id, const char *language, pirun_error *why)
{
    static const struct {
        uint32_t what;
        const char *otherwise;
    } needs[] = {{CL_DEVICE_AVAILABLE, "it is not available"},
                 {CL_DEVICE_COMPILER_AVAILABLE, "its driver has no compiler"},
                 {CL_DEVICE_ENDIAN_LITTLE, "it is big-endian"}};
    for (int i = 0; i < COUNT_OF(needs); i++) {
        uint32_t met;
        if (!query(id, needs[i].what, &met, sizeof met, why))
            return false;
        if (!met)
            return fail(why, PIRUN_UNSUPPORTED, "%s", needs[i].otherwise);
    }
    return !(text_after(language, "OpenCL C 1.0") || text_after(language, "OpenCL C 1.1")) ||
           fail(why, PIRUN_UNSUPPORTED, "its driver has %s, and pirun needs 1.2; install a newer one", language);
}

static bool query_limits(opencl_hardware *h, device_info *info, pirun_error *err)
{
    uint64_t type, memory;
    uint32_t unified = 0;
    if (!query(h->id, CL_DEVICE_TYPE, &type, sizeof type, err) ||
        !query(h->id, CL_DEVICE_GLOBAL_MEM_SIZE, &memory, sizeof memory, err) ||
        !query(h->id, CL_DEVICE_MAX_COMPUTE_UNITS, &h->compute_units, sizeof h->compute_units, err) ||
        !query(h->id, CL_DEVICE_MAX_WORK_GROUP_SIZE, &h->group_limit, sizeof h->group_limit, err) ||
        !query(h->id, CL_DEVICE_LOCAL_MEM_SIZE, &h->local_bytes, sizeof h->local_bytes, err) ||
        !query(h->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, &h->buffer_limit, sizeof h->buffer_limit, err))
        return false;
    /* OpenCL 2.0 deprecates this query, so a driver may refuse it. */
    opencl.clGetDeviceInfo(h->id, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof unified, &unified, NULL);
    info->memory = (size_t)memory;
    info->is_gpu = (type & CL_DEVICE_TYPE_GPU) && !(type & CL_DEVICE_TYPE_CPU); /* a simulator claims both */
    info->uses_host_memory = unified || (type & CL_DEVICE_TYPE_CPU);
    return true;
}

static bool has_word(const char *list, const char *word)
{
    for (const char *at = strstr(list, word); at; at = strstr(at + 1, word)) {
        char next = at[strlen(word)];
        if ((at == list || at[-1] == ' ') && (next == ' ' || next == '\0'))
            return true;
    }
    return false;
}

/* Intel's extension works in OpenCL C 1.2. Khronos's needs the language of a device of version 2.0 or later. */
static const char *subgroup_language(const char *extensions, const char *version)
{
    if (has_word(extensions, "cl_intel_subgroups"))
        return "CL1.2";
    if (!has_word(extensions, "cl_khr_subgroups") || text_after(version, "OpenCL 1."))
        return NULL;
    return text_after(version, "OpenCL 2.") ? "CL2.0" : "CL3.0";
}

/* The smallest subgroups leave each thread the most registers. Returns 0 if the driver does not list its sizes. */
static int fewest_lanes(cl_device_id id)
{
    size_t sizes[8] = {0}, fewest = 0;
    if (!query(id, CL_DEVICE_SUB_GROUP_SIZES_INTEL, sizes, sizeof sizes, &(pirun_error){0}))
        return 0;
    for (int i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i] >= MIN_SUBGROUP && (fewest == 0 || sizes[i] < fewest))
            fewest = sizes[i];
    return (int)fewest;
}

static bool query_features(opencl_hardware *h, pirun_error *err)
{
    uint64_t arithmetic;
    text version;
    if (!query(h->id, CL_DEVICE_SINGLE_FP_CONFIG, &arithmetic, sizeof arithmetic, err) ||
        !query_text(h->id, CL_DEVICE_VERSION, &version, err))
        return false;
    h->has_fma = (arithmetic & CL_FP_FMA) != 0;
    /* No extension is needed, so a list that is too long for this does no harm. */
    char extensions[16 * KIB] = "";
    if (!query(h->id, CL_DEVICE_EXTENSIONS, extensions, sizeof extensions - 1, &(pirun_error){0}))
        return true;
    h->subgroup_language = subgroup_language(extensions, version.s);
    h->reports_spills = has_word(extensions, "cl_intel_required_subgroup_size");
    h->lanes = h->reports_spills ? fewest_lanes(h->id) : 0;
    return true;
}

static bool add_device(inventory *all, opencl_hardware h, const char *platform, pirun_error *why)
{
    device_info info = {.backend = &OPENCL_BACKEND, .index = all->count, .async_copies = true, .replays = true};
    text name, vendor, driver, language;
    if (!query_text(h.id, CL_DEVICE_NAME, &name, why))
        return false;
    if (!query_text(h.id, CL_DEVICE_VENDOR, &vendor, why) || !query_text(h.id, CL_DRIVER_VERSION, &driver, why) ||
        !query_text(h.id, CL_DEVICE_OPENCL_C_VERSION, &language, why) || !check_usable(h.id, language.s, why) ||
        !query_limits(&h, &info, why) || !query_features(&h, why))
        return fail_in(why, "%s", name.s);
    /* Mesa's llvmpipe runs on the processor, whatever type it reports. */
    info.is_gpu = info.is_gpu && !text_contains_ignoring_case(name.s, "llvmpipe");
    name_vendor(vendor.s, &info);
    snprintf(info.name, sizeof info.name, "opencl:%d", info.index);
    snprintf(info.description, sizeof info.description, "%s", name.s);
    snprintf(info.driver, sizeof info.driver, "%s %s", platform, driver.s);
    snprintf(info.capabilities, sizeof info.capabilities,
             "%s, %u compute units, groups of %zu, %zu KB local memory, buffers of %.2f GB", language.s,
             h.compute_units, h.group_limit, (size_t)h.local_bytes / KIB, gigabytes((size_t)h.buffer_limit));
    all->infos[all->count] = info;
    all->hardware[all->count++] = h;
    return true;
}

static void note_empty(inventory *all, const char *platform, pirun_error *why)
{
    all->rusticl_empty |= text_contains_ignoring_case(platform, "rusticl");
    if (!all->troubled)
        error_set(why, PIRUN_NOT_FOUND,
                  "the OpenCL driver \"%s\" finds no device; check that this user may open the GPU (on Linux, the "
                  "group render), or " INSTALL_A_DRIVER,
                  platform);
}

static bool query_platform(cl_platform_id platform, uint32_t what, text *value, pirun_error *err)
{
    *value = (text){""};
    return OPENCL_CALL(err, clGetPlatformInfo, platform, what, sizeof value->s - 1, value->s, NULL);
}

/* Returns false if the driver or any of its devices has failed. It still adds the others. */
static bool add_platform(inventory *all, cl_platform_id platform, pirun_error *why)
{
    text name, version;
    if (!query_platform(platform, CL_PLATFORM_NAME, &name, why) ||
        !query_platform(platform, CL_PLATFORM_VERSION, &version, why))
        return false;
    cl_device_id ids[BACKEND_MAX_DEVICES];
    uint32_t count = 0;
    int32_t status = opencl.clGetDeviceIDs(platform, OPENCL_ALL_DEVICE_TYPES, BACKEND_MAX_DEVICES, ids, &count);
    if (status == CL_DEVICE_NOT_FOUND || (status == CL_SUCCESS && count == 0)) {
        note_empty(all, name.s, why);
        return true;
    }
    if (!opencl_check(status, "clGetDeviceIDs", why))
        return fail_in(why, "%s", name.s);
    bool ok = true;
    for (uint32_t i = 0; i < MIN(count, BACKEND_MAX_DEVICES) && all->count < BACKEND_MAX_DEVICES; i++) {
        opencl_hardware h = {platform, ids[i]};
        snprintf(h.platform_version, sizeof h.platform_version, "%s", version.s);
        ok = add_device(all, h, name.s, why) && ok;
    }
    return ok;
}

static void add_platforms(inventory *all, pirun_error *why)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    uint32_t count = 0;
    int32_t status = opencl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &count);
    if (status == CL_PLATFORM_NOT_FOUND_KHR || (status == CL_SUCCESS && count == 0))
        error_set(why, PIRUN_NOT_FOUND, "there is no OpenCL driver; " INSTALL_A_DRIVER);
    else if (opencl_check(status, "clGetPlatformIDs", why))
        for (uint32_t i = 0; i < MIN(count, MAX_PLATFORMS); i++)
            all->troubled |= !add_platform(all, platforms[i], why);
    if (all->count == 0 && all->rusticl_empty)
        error_append(why, ". Mesa's Rusticl lists a GPU only if RUSTICL_ENABLE names its driver, as in "
                          "RUSTICL_ENABLE=radeonsi for AMD or RUSTICL_ENABLE=iris for Intel");
}

/* Loaders and drivers start up inside these calls, and not all can do so from two threads at once. */
static bool take_inventory(inventory *all, pirun_error *why)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    all->count = 0;
    all->troubled = all->rusticl_empty = false;
    if (!opencl_load(why))
        return false;
    pthread_mutex_lock(&lock);
    add_platforms(all, why);
    pthread_mutex_unlock(&lock);
    return all->count > 0;
}

int opencl_list(device_info *found, pirun_error *why)
{
    inventory all;
    if (take_inventory(&all, why))
        memcpy(found, all.infos, (size_t)all.count * sizeof *found);
    return all.count;
}

bool opencl_find(const device_info *info, opencl_hardware *hardware, pirun_error *err)
{
    inventory all;
    if (!take_inventory(&all, err))
        return false;
    if (info->index >= all.count || !text_equal(all.infos[info->index].description, info->description))
        return fail(err, PIRUN_DEVICE_ERROR, "%s (%s) has gone since it was listed", info->name, info->description);
    *hardware = all.hardware[info->index];
    return true;
}
