/* The part of onnx.proto that pirun reads and writes: field numbers, element types, and a graph's inputs and outputs.
 */
#pragma once

#include "base/numbers.h"
#include "base/text.h"

enum { ONNX_IR_VERSION = 8, ONNX_OPSET = 17 }; /* the first with LayerNormalization */

enum { FILE_IR_VERSION = 1, FILE_PRODUCER, FILE_PRODUCER_VERSION, FILE_GRAPH = 7, FILE_OPSET, FILE_METADATA = 14 };
enum { OPSET_VERSION = 2 };
enum { ENTRY_KEY = 1, ENTRY_VALUE };
enum { GRAPH_NODE = 1, GRAPH_NAME, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP, NODE_ATTRIBUTE };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_FLOAT, ATTRIBUTE_INT, ATTRIBUTE_INTS = 8, ATTRIBUTE_KIND = 20 };
enum { KIND_FLOAT = 1, KIND_INT, KIND_INTS = 7 };
enum { STORED_DIMS = 1, STORED_TYPE, STORED_NAME = 8, STORED_RAW, STORED_EXTERNAL = 13, STORED_LOCATION };
enum { LOCATION_EXTERNAL = 1 };
enum { PORT_NAME = 1, PORT_TYPE };
enum { TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2, SHAPE_DIM = 1, DIM_VALUE = 1, DIM_NAME = 2 };

typedef enum {
    ONNX_FLOAT = 1,
    ONNX_INT32 = 6,
    ONNX_INT64 = 7,
    ONNX_BOOL = 9,
    ONNX_FLOAT16 = 10,
    ONNX_BFLOAT16 = 16
} onnx_type;

enum { ONNX_MAX_RANK = 4, ONNX_ANY = 0 /* the size of a port's axis that is not fixed */ };

typedef struct {
    int rank;
    int64_t dims[ONNX_MAX_RANK];
} onnx_shape;

#define SHAPE(...) ((onnx_shape){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

static inline size_t onnx_bytes(onnx_type type, onnx_shape shape)
{
    size_t size = type == ONNX_BOOL ? 1 : type == ONNX_INT64 ? 8 : type >= ONNX_FLOAT16 ? 2 : 4;
    for (int axis = 0; axis < shape.rank; axis++)
        size *= (size_t)shape.dims[axis];
    return size;
}

/* An input or an output. */
typedef struct {
    const char *name;
    onnx_type type;
    onnx_shape shape;
    bool optional; /* an initializer of its name is its default; pirun reads such ports, but writes none */
} onnx_port;

static inline const char *onnx_type_name(onnx_type type)
{
    switch (type) {
    case ONNX_FLOAT: return "float32";
    case ONNX_INT32: return "int32";
    case ONNX_INT64: return "int64";
    case ONNX_BOOL: return "bool";
    default: return "another type";
    }
}
