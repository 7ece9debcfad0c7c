#include "onnx/export/builder.h"

#define SMALLEST_WEIGHT KIB /* below this a constant is never external, since runtimes read shapes early */

struct onnx_entry {
    struct onnx_entry *next;
    bytes key;
    onnx_value value;
};

wire_message onnx_message(onnx_builder *b)
{
    return (wire_message){.memory = &b->memory, .err = &b->error, .failed = b->failed};
}

void onnx_begin(onnx_builder *b)
{
    b->graph = b->metadata = onnx_message(b);
    wire_put_string(&b->graph, GRAPH_NAME, "policy");
}

bool onnx_ok(const onnx_builder *b, pirun_error *err)
{
    bool failed = b->failed || b->graph.failed || b->metadata.failed;
    if (failed)
        *err = b->error;
    return !failed;
}

void *onnx_alloc(onnx_builder *b, size_t count, size_t size)
{
    void *memory = b->failed ? NULL : arena_alloc(&b->memory, count, size, &b->error);
    b->failed = !memory;
    return memory;
}

/* Where the value of this key is kept: it holds NULL if the key is new, and "" once the builder has failed. */
static onnx_value *look_up(onnx_builder *b, const wire_message *key)
{
    static onnx_value nothing = "";
    b->failed = b->failed || key->failed;
    struct onnx_entry **bucket = &b->known[hash_bytes(HASH_START, key->data, key->size) % ONNX_BUCKETS];
    for (struct onnx_entry *entry = *bucket; entry && !b->failed; entry = entry->next)
        if (entry->key.size == key->size && memcmp(entry->key.data, key->data, key->size) == 0)
            return &entry->value;
    struct onnx_entry *added = onnx_alloc(b, 1, sizeof *added);
    if (!added)
        return &nothing;
    *added = (struct onnx_entry){*bucket, {key->data, key->size}};
    *bucket = added;
    return &added->value;
}

/* A key that is unlike any other kind's, and any node's. */
static wire_message key_of(onnx_builder *b, const char *kind, const void *data, size_t size)
{
    wire_message key = onnx_message(b);
    wire_put_raw(&key, kind, strlen(kind) + 1);
    wire_put_raw(&key, data, size);
    return key;
}

static onnx_value serial_name(onnx_builder *b, const char *stage, const char *label)
{
    char *name = arena_format(&b->memory, &b->error, "%s%s%s_%d", stage, stage[0] ? "/" : "", label, ++b->serial);
    b->failed = b->failed || !name;
    return name ? name : "";
}

/* A tensor's own name, unless a part of it has taken that. */
static onnx_value weight_name(onnx_builder *b, const char *label)
{
    wire_message key = key_of(b, "name", label, strlen(label));
    onnx_value *taken = look_up(b, &key);
    return *taken ? serial_name(b, "", label) : (*taken = label);
}

static wire_message attribute_of(onnx_builder *b, const onnx_node *n)
{
    wire_message attribute = onnx_message(b);
    int kind = n->list.rank > 0 ? KIND_INTS : n->real != 0 ? KIND_FLOAT : KIND_INT;
    wire_put_string(&attribute, ATTRIBUTE_NAME, n->attribute);
    wire_put_integer(&attribute, ATTRIBUTE_KIND, kind);
    for (int i = 0; i < n->list.rank; i++)
        wire_put_integer(&attribute, ATTRIBUTE_INTS, n->list.dims[i]);
    if (kind == KIND_FLOAT)
        wire_put_float(&attribute, ATTRIBUTE_FLOAT, n->real);
    if (kind == KIND_INT)
        wire_put_integer(&attribute, ATTRIBUTE_INT, n->integer);
    return attribute;
}

onnx_value onnx_add(onnx_builder *b, onnx_node n)
{
    wire_message node = onnx_message(b);
    wire_put_string(&node, NODE_OP, n.op);
    for (int i = 0; i < ONNX_MAX_OPERANDS && n.in[i]; i++)
        wire_put_string(&node, NODE_INPUT, n.in[i]);
    if (n.attribute) {
        wire_message attribute = attribute_of(b, &n);
        wire_put_message(&node, NODE_ATTRIBUTE, &attribute);
    }
    onnx_value *value = n.name ? &n.name : look_up(b, &node);
    if (*value && !n.name)
        return *value;
    onnx_value name = serial_name(b, b->stage ? b->stage : "", n.op);
    if (!*value)
        *value = name;
    wire_put_string(&node, NODE_OUTPUT, *value);
    wire_put_string(&node, NODE_NAME, name);
    wire_put_message(&b->graph, GRAPH_NODE, &node);
    return *value;
}

static onnx_value integers(onnx_builder *b, onnx_shape list)
{
    return onnx_constant(b, NULL, ONNX_INT64, SHAPE(list.rank), list.dims);
}

onnx_value onnx_cast(onnx_builder *b, onnx_value x, onnx_type type)
{
    return onnx_add(b, (onnx_node){"Cast", {x}, "to", .integer = type});
}

onnx_value onnx_concat(onnx_builder *b, onnx_value first, onnx_value second, int axis)
{
    return onnx_add(b, (onnx_node){"Concat", {first, second}, "axis", .integer = axis});
}

onnx_value onnx_reshape(onnx_builder *b, onnx_value x, onnx_shape shape)
{
    return onnx_op(b, "Reshape", x, integers(b, shape));
}

onnx_value onnx_slice(onnx_builder *b, onnx_value x, int axis, int first, int count)
{
    onnx_value start = integers(b, SHAPE(first)), end = integers(b, SHAPE(first + count));
    return onnx_op(b, "Slice", x, start, end, integers(b, SHAPE(axis)));
}

onnx_value onnx_transpose(onnx_builder *b, onnx_value x, onnx_shape order)
{
    return onnx_add(b, (onnx_node){"Transpose", {x}, "perm", .list = order});
}

onnx_value onnx_by_request(onnx_builder *b, onnx_value x, int rows, int cols)
{
    return onnx_reshape(b, x, SHAPE(-1, rows, cols));
}

onnx_value onnx_flatten(onnx_builder *b, onnx_value x, int cols)
{
    return onnx_reshape(b, x, SHAPE(-1, cols));
}

onnx_value onnx_pad(onnx_builder *b, onnx_value x, int rank, int axis, int before, int after)
{
    if (before == 0 && after == 0)
        return x;
    int64_t pads[2 * ONNX_MAX_RANK] = {0};
    pads[axis] = before;
    pads[rank + axis] = after;
    return onnx_op(b, "Pad", x, onnx_constant(b, NULL, ONNX_INT64, SHAPE(2 * (int64_t)rank), pads));
}

onnx_value onnx_expand(onnx_builder *b, onnx_value x, onnx_shape shape)
{
    return onnx_op(b, "Expand", x, integers(b, shape));
}

onnx_value onnx_for_each_request(onnx_builder *b, onnx_value x)
{
    int64_t requests = b->batch->shape.dims[0];
    if (requests != ONNX_ANY)
        return onnx_expand(b, x, SHAPE(requests, 1, 1));
    onnx_value given = onnx_slice(b, onnx_op(b, "Shape", b->batch->name), 0, 0, 1);
    return onnx_op(b, "Expand", x, onnx_concat(b, given, integers(b, SHAPE(1, 1)), 0));
}

wire_message onnx_tensor_head(onnx_builder *b, const char *name, onnx_type type, onnx_shape shape)
{
    wire_message head = onnx_message(b);
    for (int axis = 0; axis < shape.rank; axis++)
        wire_put_integer(&head, STORED_DIMS, shape.dims[axis]);
    wire_put_integer(&head, STORED_TYPE, type);
    wire_put_string(&head, STORED_NAME, name);
    return head;
}

static onnx_value add_small(onnx_builder *b, const char *name, onnx_type type, onnx_shape shape, const void *data)
{
    wire_message stored = onnx_tensor_head(b, name, type, shape);
    wire_put_bytes(&stored, STORED_RAW, data, onnx_bytes(type, shape));
    wire_put_message(&b->graph, GRAPH_INITIALIZER, &stored);
    return name;
}

static onnx_value add_weight(onnx_builder *b, onnx_weight weight)
{
    onnx_weight *weights =
        b->failed ? NULL : arena_grow(&b->memory, b->weights, (size_t)b->weight_count, sizeof weight, &b->error);
    b->failed = !weights;
    if (weights) {
        b->weights = weights;
        weights[b->weight_count++] = weight;
    }
    return weight.name;
}

onnx_value onnx_constant(onnx_builder *b, const char *label, onnx_type type, onnx_shape shape, const void *data)
{
    size_t size = onnx_bytes(type, shape);
    wire_message key = onnx_tensor_head(b, "", type, shape);
    wire_put_raw(&key, data, size);
    onnx_value *value = look_up(b, &key);
    if (*value)
        return *value;
    onnx_value name = label ? weight_name(b, label) : serial_name(b, "", "constant");
    tensor *large = type == ONNX_FLOAT && size >= SMALLEST_WEIGHT ? onnx_alloc(b, 1, sizeof *large) : NULL;
    if (!large)
        return *value = add_small(b, name, type, shape, data);
    *large = (tensor){name, .rank = 2, .shape = {1, (int)(size / sizeof(float))}, .memory = key.data + key.size - size};
    return *value = add_weight(b, (onnx_weight){name, shape, DTYPE_F32, .whole = large});
}

onnx_value onnx_scalar(onnx_builder *b, float value)
{
    return onnx_constant(b, NULL, ONNX_FLOAT, (onnx_shape){0}, &value);
}

onnx_value onnx_series(onnx_builder *b, onnx_shape shape, int first, int step)
{
    size_t count = onnx_bytes(ONNX_INT32, shape) / sizeof(int32_t);
    int32_t *values = onnx_alloc(b, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = first + (int)i * step;
    return values ? onnx_constant(b, NULL, ONNX_INT32, shape, values) : "";
}

static onnx_value weight_once(onnx_builder *b, const void *source, onnx_weight weight)
{
    wire_message key = key_of(b, "weight", &source, sizeof source);
    onnx_value *value = look_up(b, &key);
    if (*value)
        return *value;
    weight.name = weight_name(b, weight.name);
    return *value = add_weight(b, weight);
}

onnx_value onnx_matrix(onnx_builder *b, const matrix *m)
{
    return weight_once(b, m, (onnx_weight){m->parts[0]->name, SHAPE(m->rows, m->cols), b->weight_type, .view = m});
}

onnx_value onnx_table(onnx_builder *b, const tensor *t)
{
    return weight_once(b, t, (onnx_weight){t->name, SHAPE(tensor_rows(t), tensor_cols(t)), b->weight_type, .whole = t});
}

onnx_value onnx_widen(onnx_builder *b, onnx_value weights)
{
    return b->weight_type == DTYPE_F32 ? weights : onnx_cast(b, weights, ONNX_FLOAT);
}

static void declare(onnx_builder *b, int number, const onnx_port *port)
{
    wire_message shape = onnx_message(b), tensor_type = shape, type = shape, declaration = shape;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        wire_message dim = onnx_message(b);
        if (port->shape.dims[axis] == ONNX_ANY)
            wire_put_string(&dim, DIM_NAME, "batch");
        else
            wire_put_integer(&dim, DIM_VALUE, port->shape.dims[axis]);
        wire_put_message(&shape, SHAPE_DIM, &dim);
    }
    wire_put_integer(&tensor_type, TYPE_ELEMENT, port->type);
    wire_put_message(&tensor_type, TYPE_SHAPE, &shape);
    wire_put_message(&type, TYPE_TENSOR, &tensor_type);
    wire_put_string(&declaration, PORT_NAME, port->name);
    wire_put_message(&declaration, PORT_TYPE, &type);
    wire_put_message(&b->graph, number, &declaration);
}

void onnx_input(onnx_builder *b, const onnx_port *port)
{
    declare(b, GRAPH_INPUT, port);
}

void onnx_declare_output(onnx_builder *b, const onnx_port *port)
{
    declare(b, GRAPH_OUTPUT, port);
}

void onnx_output(onnx_builder *b, const onnx_port *port, onnx_node last)
{
    last.name = port->name;
    onnx_add(b, last);
    onnx_declare_output(b, port);
}

void onnx_put_entry(wire_message *into, int number, const char *key, const char *value)
{
    wire_message entry = {.memory = into->memory, .err = into->err};
    wire_put_string(&entry, ENTRY_KEY, key);
    wire_put_string(&entry, ENTRY_VALUE, value);
    wire_put_message(into, number, &entry);
}

void onnx_metadata(onnx_builder *b, const char *key, const char *value)
{
    onnx_put_entry(&b->metadata, FILE_METADATA, key, value);
}
