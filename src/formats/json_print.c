/* Writing JSON for people: a field to a line, but lists of plain values run on. cJSON's own printer rounds numbers. */
#include "formats/json.h"

#include "base/utf8.h"
#include "formats/decimal.h"

#include <math.h>
#include <stdlib.h>

enum { INDENT = 2, WRAP_COLUMN = 96 };

typedef struct {
    FILE *stream;
    size_t column;
} printer;

static void put(printer *p, const char *piece)
{
    fputs(piece, p->stream);
    p->column += strlen(piece);
}

static void start_line(printer *p, int indent)
{
    fprintf(p->stream, "\n%*s", indent, "");
    p->column = (size_t)indent;
}

static void print_string(printer *p, const char *string)
{
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    put(p, "\"");
    for (size_t left = strlen(string), size; left > 0; left -= size, string += size) {
        uint32_t code_point = 0xFFFD; /* for a byte that is not UTF-8, as a path may have */
        size = utf8_decode(string, left, &code_point);
        const char *known = strchr(special, *string);
        char piece[16];
        if (known)
            snprintf(piece, sizeof piece, "\\%c", letters[known - special]);
        else if (size == 0 || code_point < ' ')
            snprintf(piece, sizeof piece, "\\u%04x", (unsigned)code_point);
        else
            snprintf(piece, sizeof piece, "%.*s", (int)size, string);
        put(p, piece);
        size = MAX(size, 1);
    }
    put(p, "\"");
}

static bool runs_on(const cJSON *container)
{
    for (const cJSON *item = container->child; item; item = item->next)
        if (item->child || cJSON_IsObject(container) || (cJSON_IsString(item) && strlen(item->valuestring) > 40))
            return false;
    return true;
}

static void print_value(printer *p, const cJSON *value, int indent);

static void print_container(printer *p, const cJSON *container, int indent)
{
    bool object = cJSON_IsObject(container), flat = runs_on(container);
    put(p, object ? "{" : "[");
    for (const cJSON *item = container->child; item; item = item->next) {
        if (!flat || p->column >= WRAP_COLUMN)
            start_line(p, indent + INDENT);
        else if (item != container->child)
            put(p, " ");
        if (object) {
            print_string(p, item->string);
            put(p, ": ");
        }
        print_value(p, item, indent + INDENT);
        put(p, item->next ? "," : "");
    }
    if (!flat)
        start_line(p, indent);
    put(p, object ? "}" : "]");
}

static void print_value(printer *p, const cJSON *value, int indent)
{
    if (cJSON_IsObject(value) || cJSON_IsArray(value))
        print_container(p, value, indent);
    else if (cJSON_IsString(value) && value->valuestring)
        print_string(p, value->valuestring);
    else if (cJSON_IsRaw(value))
        put(p, value->valuestring);
    else if (cJSON_IsNumber(value) && isfinite(value->valuedouble))
        put(p, decimal_format(value->valuedouble).s);
    else
        put(p, cJSON_IsTrue(value) ? "true" : cJSON_IsFalse(value) ? "false" : "null");
}

char *json_print(const cJSON *value, pirun_error *err)
{
    char *printed = NULL;
    size_t size;
    printer p = {.stream = open_memstream(&printed, &size)};
    if (p.stream) {
        print_value(&p, value, 0);
        bool whole = !ferror(p.stream);
        if (fclose(p.stream) == 0 && whole && printed)
            return printed;
    }
    free(printed);
    return (void)fail_no_memory(err), NULL;
}

char *json_print_and_delete(cJSON *json, pirun_error *err)
{
    char *printed = json ? json_print(json, err) : NULL;
    if (!json)
        (void)fail_no_memory(err);
    cJSON_Delete(json);
    return printed;
}
