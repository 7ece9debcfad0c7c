#include "compiler/trace.h"

static bool open_in(const char *folder, const char *name, output_file *file, pirun_error *err)
{
    return folder_create(folder, err) && output_open(path_join(folder, name).s, file, err);
}

bool trace_write_graph(const char *folder, int index, const char *pass, const graph *g, pirun_error *err)
{
    output_file file;
    if (!open_in(folder, text_format("%02d-%s.txt", index, pass).s, &file, err))
        return false;
    graph_print(g, file.stream);
    return output_commit(&file, err);
}

/* Microseconds, without printf's decimal point, which follows the locale. */
static text microseconds(double seconds)
{
    long long nanoseconds = (long long)(seconds * 1e9);
    return text_format("%lld.%03lld", nanoseconds / 1000, nanoseconds % 1000);
}

/* No string here needs escaping: tensor names are the model's own, and the rest are ours. */
static void write_event(FILE *out, const executable *x, const step *s, double start, double seconds)
{
    static const char *const names[] = {
        [STEP_UPLOAD] = "upload", [STEP_DOWNLOAD] = "download", [STEP_WAIT] = "wait", [STEP_WATCH] = "watch"};
    const node *n = s->node;
    fprintf(out,
            "{\"name\": \"%s\", \"cat\": \"%s\", \"ph\": \"X\", \"pid\": 1, \"tid\": %d, \"ts\": %s, \"dur\": %s, ",
            s->kind == STEP_RUN ? node_label(n).s : names[s->kind], n->stage ? n->stage : "", s->place,
            microseconds(start).s, microseconds(seconds).s);
    fprintf(out, "\"args\": {\"device\": \"%s\", \"node\": %d, \"columns\": %d, \"tensor\": \"%s\"}}",
            x->devices[s->place]->info.name, n->id, n->cols, n->name ? n->name : "");
}

bool trace_write_timeline(const char *folder, const execution *e, pirun_error *err)
{
    const executable *x = e->executable;
    output_file file;
    if (!open_in(folder, "timeline.json", &file, err))
        return false;
    fputs("{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n", file.stream);
    double start = 0;
    for (int i = 0; i < x->step_count; i++) {
        const step *s = &x->steps[i];
        double seconds = e->step_seconds[i];
        if (i + 1 < x->step_count && s[1].kind == STEP_WAIT) /* queued work takes until it has been waited for */
            seconds += e->step_seconds[++i];
        write_event(file.stream, x, s, start, seconds);
        fputs(i + 1 < x->step_count ? ",\n" : "\n", file.stream);
        start += seconds;
    }
    fputs("]}\n", file.stream);
    return output_commit(&file, err);
}
