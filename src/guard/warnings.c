#include "guard/warnings.h"

#include "base/text.h"
#include "base/utf8.h"

#include <stdio.h>

static void keep_text(char *into, size_t size, const char *from)
{
    snprintf(into, size, "%.*s", (int)size - 1, from);
    utf8_make_printable(into);
}

void warnings_add(warning_list *list, const char *code, const char *subject, const char *message)
{
    if (list->count == WARNINGS_MAX)
        return;
    pirun_warning *added = &list->items[list->count];
    keep_text(added->code, sizeof added->code, code);
    keep_text(added->subject, sizeof added->subject, subject);
    keep_text(added->message, sizeof added->message, message);
    int of_its_kind = 0;
    for (const pirun_warning *earlier = list->items; earlier < added; earlier++) {
        if (!text_equal(earlier->code, added->code))
            continue;
        if (text_equal(earlier->subject, added->subject) || ++of_its_kind == WARNINGS_MAX_OF_A_KIND)
            return;
    }
    list->count++;
}

void warnings_add_all(warning_list *list, const pirun_warning *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        warnings_add(list, items[i].code, items[i].subject, items[i].message);
}
