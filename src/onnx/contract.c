#include "onnx/contract.h"

static const char *const IMAGE_NAMES[RECIPE_MAX_CAMERAS] = {
    "image0", "image1", "image2",  "image3",  "image4",  "image5",  "image6",  "image7",
    "image8", "image9", "image10", "image11", "image12", "image13", "image14", "image15",
};

static bool has_deltas(const recipe_actions *actions)
{
    for (int i = 0; actions->delta_from && i < actions->width; i++)
        if (actions->delta_from[i] >= 0)
            return true;
    return false;
}

contract contract_for(const recipe *r, contract_sizes sizes)
{
    int batch = sizes.batch, horizon = r->actions.horizon, side = r->images.size;
    onnx_shape chunk = SHAPE(batch, horizon, r->actions.padded_width);
    contract c = {{
        [IN_TOKENS] = {"lang_tokens", ONNX_INT64, SHAPE(batch, sizes.tokens)},
        [IN_TOKEN_MASKS] = {"lang_masks", ONNX_BOOL, SHAPE(batch, sizes.tokens)},
        [IN_NOISE] = {"noise", ONNX_FLOAT, chunk},
        [IN_PREFIX] = {"action_prefix", ONNX_FLOAT, chunk},
        [IN_DELAY] = {"delay", ONNX_INT64, SHAPE(batch)},
        [IN_IMAGE_MASKS] = {"image_masks", ONNX_BOOL, SHAPE(batch, r->camera_count)},
        [IN_PREFIX_WEIGHTS] = {"prefix_weights", ONNX_FLOAT, SHAPE(batch, horizon)},
        [IN_MAX_GUIDANCE] = {"max_guidance", ONNX_FLOAT, SHAPE(batch)},
        [OUT_ACTIONS] = {"actions", ONNX_FLOAT, SHAPE(batch, horizon, r->actions.width)},
        [OUT_NORMALIZED] = {"normalized_actions", ONNX_FLOAT, chunk},
    }};
    for (int i = 0; i < r->camera_count; i++)
        c.ports[IN_IMAGE + i] = (onnx_port){IMAGE_NAMES[i], ONNX_FLOAT, SHAPE(batch, 3, side, side)};
    if (sizes.state_row)
        c.ports[IN_STATE] = (onnx_port){"state", ONNX_FLOAT, SHAPE(batch, r->state.padded_width)};
    if (has_deltas(&r->actions))
        c.ports[IN_ROBOT_STATE] = (onnx_port){"robot_state", ONNX_FLOAT, SHAPE(batch, recipe_state_width(r))};
    if (sizes.cache_rows > 0) {
        c.ports[IN_STEP] = (onnx_port){"step", ONNX_INT64, SHAPE(1)};
        c.ports[IN_STEPS] = (onnx_port){"steps", ONNX_INT64, SHAPE(1)};
        c.ports[PREFIX_CACHE] =
            (onnx_port){"prefix_cache", ONNX_FLOAT, SHAPE(batch, sizes.cache_rows, sizes.cache_cols)};
    }
    return c;
}

bool contract_can_leave_out(contract_port which)
{
    return which == IN_PREFIX || which == IN_DELAY || which == IN_IMAGE_MASKS || which == IN_ROBOT_STATE ||
           which == IN_PREFIX_WEIGHTS || which == IN_MAX_GUIDANCE;
}

bool contract_is_input(export_graph part, contract_port which)
{
    bool is_picture = which >= IN_IMAGE && which < IN_IMAGE + RECIPE_MAX_CAMERAS;
    bool is_of_prefix =
        is_picture || which == IN_IMAGE_MASKS || which == IN_TOKENS || which == IN_TOKEN_MASKS || which == IN_STATE;
    return which < OUT_ACTIONS && (part == GRAPH_WHOLE || is_of_prefix == (part == GRAPH_PREFIX));
}

bool contract_is_output(export_graph part, contract_port which)
{
    return part == GRAPH_PREFIX ? which == PREFIX_CACHE : which >= OUT_ACTIONS;
}

text contract_step_path(const char *path)
{
    const char *suffix = strrchr(path, '.');
    return text_format("%.*s.step%s", (int)(suffix - path), path, suffix);
}
