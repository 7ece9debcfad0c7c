/* Settings, counts, injected failures and the checks that every call starts with. */
#include "cuda/double.h"

#include <stdarg.h>
#include <unistd.h>

double_settings settings;
cuda_double_counts counts;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char complaint[512];
static const char *current_function = "";
static long matching_calls;

bool complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = snprintf(complaint, sizeof complaint, "%s: ", current_function);
    vsnprintf(complaint + length, sizeof complaint - (size_t)length, format, arguments);
    va_end(arguments);
    if (settings.tolerant)
        return false;
    fprintf(stderr, "CUDA double: %s\n", complaint);
    _exit(99);
}

#define NUMBER(name)          \
    {                         \
#name, &settings.name \
    }

static void apply(const char *name, const char *value)
{
    static const struct {
        const char *name;
        long *value;
    } numbers[] = {NUMBER(devices),    NUMBER(capability), NUMBER(multiprocessors),
                   NUMBER(integrated), NUMBER(memory_mb),  NUMBER(driver),
                   NUMBER(at),         NUMBER(code),       NUMBER(lose),
                   NUMBER(epilogues),  NUMBER(report),     NUMBER(tolerant),
                   NUMBER(depth)};
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        if (strcmp(name, numbers[i].name) == 0) {
            *numbers[i].value = strtol(value, NULL, 10);
            return;
        }
    }
    static const struct {
        const char *name;
        char *value;
    } words[] = {{"fail", settings.fail}, {"break", settings.broken}, {"hang", settings.hang}};
    for (int i = 0; i < COUNT_OF(words); i++) {
        if (strcmp(name, words[i].name) == 0) {
            snprintf(words[i].value, sizeof settings.fail, "%s", value);
            return;
        }
    }
    complain("there is no setting %s", name);
}

void cuda_double_configure(const char *words)
{
    pthread_mutex_lock(&lock);
    settings = (double_settings){.devices = 1,
                                 .capability = 90,
                                 .multiprocessors = 132,
                                 .memory_mb = 81920,
                                 .driver = 13000,
                                 .at = 1,
                                 .code = CUDA_ERROR_OUT_OF_MEMORY,
                                 .epilogues = 1};
    counts = (cuda_double_counts){.contexts = counts.contexts};
    matching_calls = 0;
    complaint[0] = '\0';
    char name[64], value[64];
    for (int length; words && sscanf(words, " %63[^=]=%63s%n", name, value, &length) == 2; words += length)
        apply(name, value);
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void)
{
    cuda_double_configure(getenv("CUDA_DOUBLE"));
}

__attribute__((destructor)) static void report(void)
{
    if (settings.report)
        fprintf(stderr,
                "CUDA double: kernels=%ld products=%ld widenings=%ld captures=%ld replays=%ld builds=%ld contexts=%ld "
                "largest_workspace=%ld peak_bytes=%ld\n",
                counts.kernels, counts.products, counts.widenings, counts.captures, counts.replays, counts.builds,
                counts.contexts, counts.largest_workspace, counts.peak_bytes);
}

cuda_double_counts cuda_double_count(void)
{
    pthread_mutex_lock(&lock);
    cuda_double_counts copy = counts;
    pthread_mutex_unlock(&lock);
    return copy;
}

const char *cuda_double_complaint(void)
{
    return complaint;
}

static int injected_failure(const char *function, CUcontext context)
{
    if (++counts.calls == settings.lose) {
        counts.failures++;
        context->lost = true;
    }
    if ((strcmp(settings.fail, function) != 0 && strcmp(settings.fail, "any") != 0) || ++matching_calls != settings.at)
        return 0;
    counts.failures++;
    return (int)settings.code;
}

static int check_call(const char *function, call_kind kind)
{
    while (settings.hang[0] && access(settings.hang, F_OK) == 0)
        usleep(1000);
    CUcontext context = current_context();
    REQUIRE(context && context->references > 0, "this thread has no current context");
    REQUIRE((kind != UNSAFE && kind != RELEASES) || !captures_forbid_unsafe_calls(), "not allowed during a capture");
    int failure = kind == MAY_FAIL || kind == UNSAFE ? injected_failure(function, context) : 0;
    return context->lost ? CUDA_ERROR_LAUNCH_FAILED : failure;
}

static int as_cublas_status(int failure)
{
    if (failure == CUDA_ERROR_OUT_OF_MEMORY)
        return CUBLAS_STATUS_ALLOC_FAILED;
    return failure == CUDA_SUCCESS || failure == CUBLAS_STATUS_NOT_SUPPORTED ? failure : CUBLAS_STATUS_EXECUTION_FAILED;
}

int begin_call(const char *function, call_kind kind)
{
    pthread_mutex_lock(&lock);
    current_function = function;
    int failure = kind == ANYWHERE ? 0 : check_call(function, kind);
    if (failure)
        spoil_own_capture();
    return strncmp(function, "cublas", strlen("cublas")) == 0 ? as_cublas_status(failure) : failure;
}

void end_call(const int *refusal)
{
    (void)refusal;
    pthread_mutex_unlock(&lock);
}
