#include "cli/console.h"

#include "base/platform.h"
#include "base/utf8.h"
#include "cli/flag_names.h"
#include "cli/log_writer.h"
#include "formats/json.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

enum { LINE_WIDTH = 100, BAR_WIDTH = 24, TASK_WIDTH = 44 };

/* Guarded by the lock of stderr. */
static struct {
    bool working, shown;
    double next_draw;
} bar;

void console_clear_progress(void)
{
    flockfile(stderr);
    if (bar.shown)
        fputs("\r\033[K", stderr);
    bar.working = bar.shown = false;
    funlockfile(stderr);
}

static bool can_show_progress(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && text_equal(terminal, "dumb"));
}

static void draw_bar(const char *task, double fraction)
{
    text line = text_format("%.*s [", TASK_WIDTH, task);
    for (int i = 0; i < BAR_WIDTH; i++)
        text_append(&line, "%c", i + 1 <= fraction * BAR_WIDTH ? '#' : '.');
    utf8_make_printable(line.s);
    fprintf(stderr, "\r%s] %3d%%\033[K", line.s, (int)(100 * fraction));
}

static void show_progress(void *user, const char *task, double fraction)
{
    (void)user;
    const double first_delay = 0.25, interval = 0.1;
    double now = platform_seconds();
    flockfile(stderr);
    if (!(fraction < 1)) {
        console_clear_progress();
    } else if (!bar.working) {
        bar.working = true;
        bar.next_draw = now + first_delay;
    } else if (now >= bar.next_draw) {
        bar.next_draw = now + interval;
        bar.shown = can_show_progress();
        if (bar.shown)
            draw_bar(task, MAX(fraction, 0));
    }
    funlockfile(stderr);
}

static void show_message(void *user, pirun_log_level level, const char *message)
{
    (void)user;
    flockfile(stderr);
    console_clear_progress();
    log_write(text_format("pirun: %s%s\n", level == PIRUN_LOG_WARNING ? "warning: " : "", with_flags(message).s).s);
    funlockfile(stderr);
}

const logger console = {.log = show_message, .progress = show_progress};

void say(const char *format, ...)
{
    text line;
    va_list args;
    va_start(args, format);
    vsnprintf(line.s, sizeof line.s, format, args);
    va_end(args);
    utf8_make_printable(line.s);
    console_clear_progress();
    fputs(line.s, stdout);
}

void say_wrapped(const char *label, int indent, const char *words)
{
    int room = LINE_WIDTH - indent;
    do {
        int length = (int)strcspn(words, " ");
        while (words[length]) {
            int longer = length + 1 + (int)strcspn(words + length + 1, " ");
            if (longer > room)
                break;
            length = longer;
        }
        say("%-*s%.*s\n", indent, label, length, words);
        words += length + (words[length] == ' ');
        label = "";
    } while (*words);
}

bool say_json(cJSON *value, pirun_error *err)
{
    if (!value)
        return fail_no_memory(err);
    char *printed = json_print(value, err);
    cJSON_Delete(value);
    if (!printed)
        return false;
    console_clear_progress();
    printf("%s%s", printed, text_ends_with(printed, "\n") ? "" : "\n");
    free(printed);
    return true;
}

text quoted(const char *string)
{
    text result = {"\""};
    for (; *string; string++)
        text_append(&result, *string == '\n' ? "\\n" : "%c", *string);
    text_append(&result, "\"");
    return result;
}

text size_text(double size)
{
    if (size >= 1e9)
        return text_format("%.1f GB", size / 1e9);
    return size >= 1e6 ? text_format("%.1f MB", size / 1e6) : text_format("%.0f kB", size / 1e3);
}
