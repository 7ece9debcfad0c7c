/* What an export takes, gives and carries. docs/onnx.md promises all of it to users. */
#pragma once

#include "onnx/schema.h"
#include "recipe/recipe.h"

enum { EXPORT_FORMAT = 2 };

/* The keys of the model's metadata. */
#define EXPORT_ABOUT "pirun.export" /* JSON: the format, and what else the recipe does not say */
#define EXPORT_RECIPE "pirun.recipe"
#define EXPORT_TOKENIZER "pirun.tokenizer" /* the file, in base64 */
#define EXPORT_PAIR "pirun.pair"           /* the same in both files of a split export, and in no others */

/* OpenTau's inputs, in its order; then ours; then the outputs. Each graph's outputs come after all its inputs. */
typedef enum {
    IN_TOKENS,
    IN_TOKEN_MASKS,
    IN_NOISE,
    IN_PREFIX,
    IN_DELAY,
    IN_IMAGE, /* one for each camera */
    IN_IMAGE_MASKS = IN_IMAGE + RECIPE_MAX_CAMERAS,
    IN_STATE,
    IN_ROBOT_STATE,
    IN_PREFIX_WEIGHTS,
    IN_MAX_GUIDANCE,
    IN_STEP,
    IN_STEPS,
    PREFIX_CACHE, /* leaves a split export's prefix graph, and enters its step graph */
    OUT_ACTIONS,
    OUT_NORMALIZED,
    CONTRACT_PORTS
} contract_port;

typedef struct {
    onnx_port ports[CONTRACT_PORTS]; /* those that this policy lacks have no name */
} contract;

typedef struct {
    int batch;                  /* or ONNX_ANY */
    int tokens;                 /* of the padded prompt */
    bool state_row;             /* the network reads the state as numbers */
    int cache_rows, cache_cols; /* 0 unless the export is split */
} contract_sizes;

contract contract_for(const recipe *r, contract_sizes sizes);

/* An export may leave such an input out, and then has a constant in its place. */
bool contract_can_leave_out(contract_port which);

/* An export is one whole graph, or is split into the other two. */
typedef enum { GRAPH_WHOLE, GRAPH_PREFIX, GRAPH_STEP } export_graph;

bool contract_is_input(export_graph part, contract_port which);
bool contract_is_output(export_graph part, contract_port which);

/* NAME.step.onnx, for the prefix graph at NAME.onnx. */
text contract_step_path(const char *path);
