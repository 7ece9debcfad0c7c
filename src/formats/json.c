/* Reading JSON. A scan enforces the limits before cJSON builds anything, and takes the numbers out of the text, because
 * cJSON knows no NaN, stops at 63 digits and asks the locale for the decimal point. */
#include "formats/json.h"

#include "base/utf8.h"
#include "formats/decimal.h"

#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct {
    bytes source;
    char *plain; /* the source as cJSON gets it, with every byte in the same place and every number 0 */
    size_t at;
    double *numbers; /* in the order of the text */
    size_t number_count;
    arena *scratch;
} scan;

static bool fail_at(const scan *s, size_t at, const char *problem, pirun_error *err)
{
    const char *data = s->source.data;
    size_t line = 1, column = 1, shown = 0;
    for (size_t i = 0; i < at; i++) {
        line += data[i] == '\n';
        column = data[i] == '\n' ? 1 : column + ((data[i] & 0xC0) != 0x80);
    }
    while (shown < 24 && at + shown < s->source.size && (unsigned char)data[at + shown] >= ' ')
        shown++;
    error_set(err, PIRUN_BAD_FILE, "line %zu, column %zu: %s", line, column, problem);
    return shown > 0 && fail_also(err, ", at '%.*s'", (int)shown, data + at);
}

/* The code unit of a \uXXXX escape, or -1. */
static long escaped_unit(const char *at)
{
    char digits[5] = "";
    if (at[0] != '\\' || at[1] != 'u')
        return -1;
    for (int i = 0; i < 4; i++) {
        digits[i] = at[2 + i];
        if (!digits[i] || !strchr("0123456789abcdefABCDEF", digits[i]))
            return -1;
    }
    return strtol(digits, NULL, 16);
}

/* Returns the escape's length, or 0. A NUL or half a surrogate pair fits no C string, so it becomes U+FFFD. */
static size_t scan_escape(char *at)
{
    static const char replacement[4] = {'f', 'f', 'f', 'd'};
    long unit = escaped_unit(at);
    if (unit < 0)
        return at[1] && strchr("\"\\/bfnrt", at[1]) ? 2 : 0;
    if (unit >> 10 == 0x36 && escaped_unit(at + 6) / 1024 == 0x37)
        return 12;
    if (unit == 0 || unit >> 11 == 0x1B)
        memcpy(at + 2, replacement, sizeof replacement);
    return 6;
}

static bool scan_string(scan *s, pirun_error *err)
{
    size_t at = s->at + 1;
    for (size_t length = 1; s->plain[at] != '"'; at += length) {
        unsigned char c = (unsigned char)s->plain[at];
        uint32_t code_point;
        if (c == '\n' || c == '\0')
            return fail_at(s, s->at, "this text has no closing quote; write a line break as \\n", err);
        if (c == '\\')
            length = scan_escape(s->plain + at);
        else
            length = c < 0x80 ? 1 : utf8_decode(s->plain + at, s->source.size - at, &code_point);
        if (length == 0)
            return fail_at(s, at, c == '\\' ? "unknown escape; write a backslash as \\\\" : "not UTF-8; save it so",
                           err);
    }
    s->at = at + 1;
    return true;
}

static bool is_word_character(char c)
{
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '-' || c == '+' || c == '.';
}

static bool word_is(bytes word, const char *expected)
{
    return word.size == strlen(expected) && memcmp(word.data, expected, word.size) == 0;
}

static bool read_number(bytes word, double *value)
{
    if (word_is(word, "NaN"))
        *value = NAN;
    else if (word_is(word, "Infinity") || word_is(word, "-Infinity"))
        *value = word.data[0] == '-' ? -INFINITY : INFINITY;
    else
        return decimal_parse(word.data, word.size, value);
    return true;
}

static bool scan_word(scan *s, pirun_error *err)
{
    size_t start = s->at;
    while (is_word_character(s->plain[s->at]))
        s->at++;
    bytes word = {s->plain + start, s->at - start};
    if (word_is(word, "true") || word_is(word, "false") || word_is(word, "null"))
        return true;
    double value;
    if (!read_number(word, &value))
        return fail_at(s, start, "expected JSON: a number, true, false, null or text in double quotes", err);
    if (s->number_count == JSON_MAX_VALUES)
        return fail_at(s, start, "too many values", err);
    s->numbers = arena_grow(s->scratch, s->numbers, s->number_count, sizeof value, err);
    if (!s->numbers)
        return false;
    s->numbers[s->number_count++] = value;
    memset(s->plain + start, ' ', word.size);
    s->plain[start] = '0';
    return true;
}

static bool scan_all(scan *s, pirun_error *err)
{
    int depth = 0, values = 0;
    char last = '\0';
    for (s->at = 0; (s->at += strspn(s->plain + s->at, " \t\r\n")) < s->source.size;) {
        char c = s->plain[s->at];
        bool opens = c == '[' || c == '{', closes = c == ']' || c == '}';
        depth += opens - (closes && depth > 0);
        values += opens || c == ',';
        if (depth > JSON_MAX_DEPTH)
            return fail_at(s, s->at, text_format("nested deeper than the limit of %d", JSON_MAX_DEPTH).s, err);
        if (values >= JSON_MAX_VALUES)
            return fail_at(s, s->at, text_format("more values than the limit of %d", JSON_MAX_VALUES).s, err);
        if (closes && last == ',')
            return fail_at(s, s->at, "JSON allows no comma before a closing bracket", err);
        if (opens || closes || c == ',' || c == ':')
            s->at++;
        else if (!(c == '"' ? scan_string : scan_word)(s, err))
            return false;
        last = c;
    }
    if (!last)
        return fail(err, PIRUN_BAD_FILE, "it is empty, but should hold JSON");
    return depth == 0 || fail_at(s, s->at, "the JSON ends before its brackets close; is it cut off?", err);
}

static const double *restore_numbers(cJSON *value, const double *next)
{
    if (cJSON_IsNumber(value)) {
        value->valuedouble = *next++;
        value->valueint = isnan(value->valuedouble) ? 0 : (int)fmax(INT_MIN, fmin(INT_MAX, value->valuedouble));
    }
    for (cJSON *item = value->child; item; item = item->next)
        next = restore_numbers(item, next);
    return next;
}

static cJSON *build_tree(const scan *s, pirun_error *err)
{
    static pthread_mutex_t parser = PTHREAD_MUTEX_INITIALIZER; /* cJSON keeps its last error in a global */
    const char *end = s->plain;
    pthread_mutex_lock(&parser);
    cJSON *root = cJSON_ParseWithLengthOpts(s->plain, s->source.size + 1, &end, true);
    pthread_mutex_unlock(&parser);
    if (!root)
        fail_at(s, MIN((size_t)(end - s->plain), s->source.size), "a comma, colon or bracket is missing or stray", err);
    else if (s->number_count > 0)
        restore_numbers(root, s->numbers);
    return root;
}

static bool check_source(bytes source, pirun_error *err)
{
    const unsigned char *start = (const unsigned char *)source.data;
    if (source.size > JSON_FILE_LIMIT)
        return fail(err, PIRUN_BAD_FILE, "the JSON has %zu bytes, past the limit of %zu", source.size, JSON_FILE_LIMIT);
    if (source.size >= 2 && (start[0] + start[1] == 0xFF + 0xFE || !start[0] != !start[1]))
        return fail(err, PIRUN_BAD_FILE, "it looks like UTF-16, as PowerShell's `>` writes; save it as UTF-8");
    return true;
}

static void delete_tree(void *root)
{
    cJSON_Delete(root);
}

const cJSON *json_parse(bytes source, arena *memory, pirun_error *err)
{
    if (!check_source(source, err))
        return NULL;
    if (source.size >= 3 && memcmp(source.data, "\xEF\xBB\xBF", 3) == 0)
        source = (bytes){source.data + 3, source.size - 3};
    arena scratch = {0};
    scan s = {.source = source, .plain = arena_alloc(&scratch, source.size + 1, 1, err), .scratch = &scratch};
    if (s.plain && source.size > 0)
        memcpy(s.plain, source.data, source.size);
    cJSON *root = s.plain && scan_all(&s, err) ? build_tree(&s, err) : NULL;
    arena_free(&scratch);
    return root && arena_defer(memory, delete_tree, root, err) ? root : NULL;
}

const cJSON *json_read(const char *path, arena *memory, pirun_error *err)
{
    arena scratch = {0};
    bytes source;
    const cJSON *root = NULL;
    if (file_read(path, JSON_FILE_LIMIT, &scratch, &source, err)) {
        root = json_parse(source, memory, err);
        if (!root)
            error_prefix(err, "%s", path);
    }
    arena_free(&scratch);
    return root;
}
