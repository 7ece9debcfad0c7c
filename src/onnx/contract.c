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

contract contract_for(const recipe *r, int tokens, bool state_row)
{
    int horizon = r->actions.horizon;
    onnx_shape chunk = SHAPE(1, horizon, r->actions.padded_width);
    contract c = {{
        [IN_TOKENS] = {"lang_tokens", ONNX_INT64, SHAPE(1, tokens)},
        [IN_TOKEN_MASKS] = {"lang_masks", ONNX_BOOL, SHAPE(1, tokens)},
        [IN_NOISE] = {"noise", ONNX_FLOAT, chunk},
        [IN_PREFIX] = {"action_prefix", ONNX_FLOAT, chunk, .optional = true},
        [IN_DELAY] = {"delay", ONNX_INT64, SHAPE(1), .optional = true},
        [IN_IMAGE_MASKS] = {"image_masks", ONNX_BOOL, SHAPE(1, r->camera_count), .optional = true},
        [IN_PREFIX_WEIGHTS] = {"prefix_weights", ONNX_FLOAT, SHAPE(1, horizon), .optional = true},
        [IN_MAX_GUIDANCE] = {"max_guidance", ONNX_FLOAT, SHAPE(1), .optional = true},
        [OUT_ACTIONS] = {"actions", ONNX_FLOAT, SHAPE(1, horizon, r->actions.width)},
        [OUT_NORMALIZED] = {"normalized_actions", ONNX_FLOAT, chunk},
    }};
    for (int i = 0; i < r->camera_count; i++)
        c.ports[IN_IMAGE + i] = (onnx_port){IMAGE_NAMES[i], ONNX_FLOAT, SHAPE(1, 3, r->images.size, r->images.size)};
    if (state_row)
        c.ports[IN_STATE] = (onnx_port){"state", ONNX_FLOAT, SHAPE(1, r->state.padded_width)};
    if (has_deltas(&r->actions))
        c.ports[IN_ROBOT_STATE] = (onnx_port){"robot_state", ONNX_FLOAT, SHAPE(1, recipe_state_width(r))};
    return c;
}
