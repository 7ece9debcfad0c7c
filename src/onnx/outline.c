#include "onnx/outline.h"

#include "formats/protobuf.h"
#include "onnx/contract.h"

#include <inttypes.h>

enum { MAX_NAME_BYTES = 1024 };

typedef struct {
    arena *memory;
    onnx_outline *out;
    pirun_error *err;
} parser;

static bool damaged(pirun_error *err)
{
    return fail(err, PIRUN_BAD_FILE, "it is no ONNX model, or is damaged or cut off; copy or export it again");
}

static bytes content_of(bytes message, int number)
{
    return wire_field_or(message, (uint64_t)number, 0).content;
}

static bool spells(bytes content, const char *word)
{
    return content.size == strlen(word) && memcmp(content.data, word, content.size) == 0;
}

static text text_of(bytes content)
{
    return text_format("%.*s", (int)MIN(content.size, MAX_NAME_BYTES), content.data);
}

static bool read_port(const parser *p, bytes declaration, onnx_port *ports, int *count)
{
    if (*count == OUTLINE_MAX_PORTS)
        return fail(p->err, PIRUN_UNSUPPORTED, "it has more than %d inputs or outputs, so it is no policy for pirun",
                    OUTLINE_MAX_PORTS);
    bytes type = content_of(content_of(declaration, PORT_TYPE), TYPE_TENSOR), shape = content_of(type, TYPE_SHAPE);
    onnx_port *port = &ports[(*count)++];
    port->name = arena_format(p->memory, p->err, "%s", text_of(content_of(declaration, PORT_NAME)).s);
    port->type = (onnx_type)MIN(wire_field_or(type, TYPE_ELEMENT, 0).value, ONNX_BFLOAT16 + 1);
    for (wire_field f; wire_next(&shape, &f);) {
        if (f.number != SHAPE_DIM)
            continue;
        if (port->shape.rank == ONNX_MAX_RANK)
            return fail(p->err, PIRUN_UNSUPPORTED, "%s has more than %d axes, so this is no policy for pirun",
                        port->name ? port->name : "", ONNX_MAX_RANK);
        port->shape.dims[port->shape.rank++] = (int64_t)MIN(wire_field_or(f.content, DIM_VALUE, 0).value, INT32_MAX);
    }
    return port->name != NULL;
}

static bool note_data_file(const parser *p, const char *name, size_t size)
{
    onnx_outline *out = p->out;
    for (int i = 0; i < out->data_file_count; i++) {
        if (text_equal(out->data_files[i].name, name)) {
            out->data_files[i].size = MAX(out->data_files[i].size, size);
            return true;
        }
    }
    if (!path_stays_inside(name))
        return fail(p->err, PIRUN_BAD_FILE, "its weights are said to be in \"%s\", which is outside its folder", name);
    if (out->data_file_count == OUTLINE_MAX_DATA_FILES)
        return fail(p->err, PIRUN_UNSUPPORTED, "its weights are in more than %d files; save them in one",
                    OUTLINE_MAX_DATA_FILES);
    onnx_data_file *files = arena_grow(p->memory, out->data_files, (size_t)out->data_file_count, sizeof *files, p->err);
    const char *kept = arena_format(p->memory, p->err, "%s", name);
    if (!files || !kept)
        return false;
    out->data_files = files;
    files[out->data_file_count++] = (onnx_data_file){kept, size};
    return true;
}

static bool read_initializer(const parser *p, bytes stored)
{
    bytes name = content_of(stored, STORED_NAME), location = {"", 0};
    for (int i = 0; i < p->out->input_count; i++)
        p->out->inputs[i].optional |= spells(name, p->out->inputs[i].name);
    if (wire_field_or(stored, STORED_LOCATION, 0).value != LOCATION_EXTERNAL)
        return true;
    long long offset = 0, length = 0;
    for (wire_field f; wire_next(&stored, &f);) {
        if (f.number != STORED_EXTERNAL)
            continue;
        bytes key = content_of(f.content, ENTRY_KEY), value = content_of(f.content, ENTRY_VALUE);
        long long *number = spells(key, "offset") ? &offset : spells(key, "length") ? &length : NULL;
        if (number && !(text_to_integer(text_of(value).s, number) && *number >= 0))
            return damaged(p->err);
        location = spells(key, "location") ? value : location;
    }
    return note_data_file(p, text_of(location).s, (size_t)offset + (size_t)length);
}

static bool read_graph(const parser *p, bytes graph)
{
    onnx_outline *out = p->out;
    bytes rest = graph;
    bool ok = true;
    for (wire_field f; ok && wire_next(&rest, &f);) {
        if (f.number == GRAPH_INPUT)
            ok = read_port(p, f.content, out->inputs, &out->input_count);
        else if (f.number == GRAPH_OUTPUT)
            ok = read_port(p, f.content, out->outputs, &out->output_count);
    }
    ok = ok && ((rest.size == 0 && out->output_count > 0) || damaged(p->err));
    for (wire_field f; ok && wire_next(&graph, &f);)
        ok = f.number != GRAPH_INITIALIZER || read_initializer(p, f.content);
    return ok;
}

static bool read_metadata(const parser *p, bytes entry)
{
    bytes key = content_of(entry, ENTRY_KEY), value = content_of(entry, ENTRY_VALUE);
    bytes *kept = spells(key, EXPORT_ABOUT)       ? &p->out->about
                  : spells(key, EXPORT_RECIPE)    ? &p->out->recipe
                  : spells(key, EXPORT_TOKENIZER) ? &p->out->tokenizer
                  : spells(key, EXPORT_PAIR)      ? &p->out->pair
                                                  : NULL;
    char *copy = kept ? arena_alloc(p->memory, value.size + 1, 1, p->err) : NULL;
    if (copy)
        *kept = (bytes){memcpy(copy, value.data, value.size), value.size};
    return !kept || copy;
}

bool onnx_outline_parse(bytes model, arena *memory, onnx_outline *outline, pirun_error *err)
{
    *outline = (onnx_outline){0};
    parser p = {memory, outline, err};
    bytes graph = content_of(model, FILE_GRAPH);
    for (wire_field f; wire_next(&model, &f);)
        if (f.number == FILE_METADATA && !read_metadata(&p, f.content))
            return false;
    return model.size == 0 ? read_graph(&p, graph) : damaged(err);
}

static bool check_data_files(const char *path, onnx_outline *outline, pirun_error *err)
{
    for (int i = 0; i < outline->data_file_count; i++) {
        text data_path = path_join(path_parent(path).s, outline->data_files[i].name);
        input_file file;
        if (!file_open(data_path.s, &file, err))
            return fail_also(err, "; that file has its weights, so keep the two together");
        file_close(&file);
        if (file.size < outline->data_files[i].size)
            return fail(err, PIRUN_BAD_FILE, "%s is cut off, at %zu of %zu bytes; copy it again", data_path.s,
                        file.size, outline->data_files[i].size);
        outline->size += file.size;
    }
    return true;
}

bool onnx_outline_read(const char *path, arena *memory, onnx_outline *outline, pirun_error *err)
{
    arena scratch = {0};
    bytes model;
    bool ok = file_read(path, INT32_MAX, &scratch, &model, err) &&
              ((onnx_outline_parse(model, memory, outline, err) && check_data_files(path, outline, err)) ||
               fail_in(err, "%s", path));
    arena_free(&scratch);
    if (ok)
        outline->size += model.size;
    return ok;
}

const onnx_port *onnx_outline_port(const onnx_outline *outline, const char *name)
{
    for (int i = 0; i < outline->input_count + outline->output_count; i++) {
        const onnx_port *port =
            i < outline->input_count ? &outline->inputs[i] : &outline->outputs[i - outline->input_count];
        if (text_equal(port->name, name))
            return port;
    }
    return NULL;
}

bool onnx_outlines_pair(const onnx_outline *a, const onnx_outline *b)
{
    return a->pair.data && b->pair.data && text_equal(a->pair.data, b->pair.data);
}

text onnx_port_text(const onnx_port *port)
{
    text sizes = {""};
    for (int axis = 0; axis < port->shape.rank; axis++)
        text_list(&sizes, port->shape.dims[axis] ? text_format("%" PRId64, port->shape.dims[axis]).s : "any");
    return text_format("%s [%s]", onnx_type_name(port->type), sizes.s);
}

static cJSON *describe_size(int64_t size)
{
    return size == ONNX_ANY ? cJSON_CreateNull() : cJSON_CreateNumber((double)size);
}

static void describe_ports(const onnx_port *ports, int count, cJSON *list)
{
    for (const onnx_port *port = ports; port < ports + count; port++) {
        cJSON *item = json_add_object_to_array(list);
        cJSON_AddStringToObject(item, "name", port->name);
        cJSON_AddStringToObject(item, "type", onnx_type_name(port->type));
        cJSON *shape = cJSON_AddArrayToObject(item, "shape");
        for (int axis = 0; shape && axis < port->shape.rank; axis++)
            cJSON_AddItemToArray(shape, describe_size(port->shape.dims[axis]));
        cJSON_AddBoolToObject(item, "optional", port->optional);
    }
}

void onnx_describe(const onnx_outline *outline, cJSON *into)
{
    cJSON_AddNumberToObject(into, "bytes", (double)outline->size);
    cJSON *files = cJSON_AddArrayToObject(into, "data_files");
    for (int i = 0; files && i < outline->data_file_count; i++)
        cJSON_AddItemToArray(files, cJSON_CreateString(outline->data_files[i].name));
    describe_ports(outline->inputs, outline->input_count, cJSON_AddArrayToObject(into, "inputs"));
    describe_ports(outline->outputs, outline->output_count, cJSON_AddArrayToObject(into, "outputs"));
}
