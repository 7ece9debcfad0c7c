#include "server/metrics.h"

#include "base/platform.h"

static const double SECONDS[TIME_BOUNDS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                            0.5,   1,      2.5,   5,    10,    25,   50};
static const double BATCH_SIZES[BATCH_BOUNDS] = {1, 2, 4, 8, 16, 32, 64, 128};

/* ---- Counting ---- */

static int bucket_of(double value, const double *bounds, int bound_count)
{
    int bucket = 0;
    while (bucket < bound_count && value > bounds[bucket])
        bucket++;
    return bucket;
}

void metrics_count_time(time_histogram *h, double seconds)
{
    h->buckets[bucket_of(seconds, SECONDS, TIME_BOUNDS)]++;
    h->microseconds += (uint64_t)(seconds * 1e6 + 0.5);
}

void metrics_count_batch(server_metrics *m, int size)
{
    m->batches.buckets[bucket_of(size, BATCH_SIZES, BATCH_BOUNDS)]++;
    m->batches.requests += (uint64_t)size;
}

static bool has_warning(const answer *a, const char *code)
{
    for (size_t i = 0; i < a->warning_count; i++)
        if (text_equal(a->warnings[i].code, code))
            return true;
    return false;
}

void metrics_count_doubts(server_metrics *m, const answer *a)
{
    for (int i = 0; i < MAX_CHECKS && pirun_warning_code(i); i++) {
        const char *code = pirun_warning_code(i);
        if (!answer_has_failed(a) && has_warning(a, code))
            m->guard_warnings[i]++;
        if (a->refusal && text_equal(a->refusal, code))
            m->guard_refusals[i]++;
    }
}

/* ---- Printing ---- */

static void print_head(buffer *out, const char *name, const char *type, const char *help)
{
    buffer_print(out, "# HELP pirun_%s %s.\n# TYPE pirun_%s %s\n", name, help, name, type);
}

static void print_single(buffer *out, const char *name, const char *help, uint64_t value)
{
    print_head(out, name, text_ends_with(name, "_total") ? "counter" : "gauge", help);
    buffer_print(out, "pirun_%s %llu\n", name, (unsigned long long)value);
}

static void print_counters(buffer *out, const char *name, const char *help, const char *label,
                           const char *const *labels, const _Atomic uint64_t *values)
{
    print_head(out, name, "counter", help);
    for (int i = 0; labels[i]; i++)
        buffer_print(out, "pirun_%s{%s=\"%s\"} %llu\n", name, label, labels[i], (unsigned long long)values[i]);
}

static void print_buckets(buffer *out, const char *name, const double *bounds, int bound_count,
                          const _Atomic uint64_t *buckets, double sum)
{
    unsigned long long count = 0;
    for (int i = 0; i <= bound_count; i++) {
        count += buckets[i];
        text bound = i < bound_count ? text_format("%g", bounds[i]) : text_format("+Inf");
        buffer_print(out, "pirun_%s_bucket{le=\"%s\"} %llu\n", name, bound.s, count);
    }
    buffer_print(out, "pirun_%s_sum %.6f\n", name, sum);
    buffer_print(out, "pirun_%s_count %llu\n", name, count);
}

static void print_times(buffer *out, const char *name, const char *help, const time_histogram *h)
{
    print_head(out, name, "histogram", help);
    print_buckets(out, name, SECONDS, TIME_BOUNDS, h->buckets, (double)h->microseconds / 1e6);
}

static void print_batches(buffer *out, const char *name, const char *help, const batch_histogram *h)
{
    print_head(out, name, "histogram", help);
    print_buckets(out, name, BATCH_SIZES, BATCH_BOUNDS, h->buckets, (double)h->requests);
}

void metrics_print(const server_metrics *m, turn_counts work, int clients, buffer *out)
{
    print_counters(out, "requests_total", "Requests that were run or refused", "outcome",
                   (const char *const[]){"ok", "bad_request", "failed", "expired", NULL}, m->requests);
    const char *codes[MAX_CHECKS + 1] = {0};
    for (int i = 0; i < MAX_CHECKS; i++)
        codes[i] = pirun_warning_code(i);
    print_counters(out, "warnings_total", "Replies that had a warning", "code", codes, m->guard_warnings);
    print_counters(out, "refusals_total", "Requests that the guard refused", "code", codes, m->guard_refusals);
    print_single(out, "dropped_requests_total", "Requests whose reply was never sent", work.dropped);
    print_counters(out, "refused_connections_total", "Connections that were turned away", "reason",
                   (const char *const[]){"key", "origin", "full", NULL}, m->refusals);
    print_single(out, "clients", "Open WebSocket connections", (uint64_t)clients);
    print_single(out, "waiting_requests", "Requests that wait for their turn", work.waiting);
    print_single(out, "running_requests", "Requests that are being run", work.running);
    print_single(out, "request_bytes", "The size of the requests that wait or run", work.message_bytes);
    print_times(out, "inference_seconds", "From observation to actions", &m->inference);
    print_times(out, "wait_seconds", "From a request's arrival to its turn", &m->waiting);
    print_batches(out, "batch_size", "Requests that ran together", &m->batches);
    print_single(out, "recording", "1 while requests are being recorded", m->recording);
    print_single(out, "recorded_requests_total", "Requests in the recording", m->recorded);
    print_single(out, "peak_memory_bytes", "The most resident memory that the process has had", platform_peak_memory());
}
