/* A file's inputs and outputs against those that its recipe implies. */
#include "onnx/runtime/runtime.h"

enum { LONGEST_CACHE_AXIS = 1 << 20 };

static bool check_port(onnx_port *expected, bool dispensable, const onnx_outline *outline, pirun_error *err)
{
    const onnx_port *found = onnx_outline_port(outline, expected->name);
    if (!found && !dispensable)
        return fail(err, PIRUN_BAD_FILE, "it lacks %s, which the policy needs", expected->name);
    if (found && !text_equal(onnx_port_text(found).s, onnx_port_text(expected).s))
        return fail(err, PIRUN_BAD_FILE, "%s is %s, but the policy implies %s", expected->name, onnx_port_text(found).s,
                    onnx_port_text(expected).s);
    expected->name = found ? expected->name : NULL;
    expected->optional = found && found->optional;
    return true;
}

static bool has_input(const contract *c, export_graph part, const char *name)
{
    for (int i = 0; i < CONTRACT_PORTS; i++)
        if (c->ports[i].name && contract_is_input(part, i) && text_equal(c->ports[i].name, name))
            return true;
    return false;
}

/* Where a file lacks an input, the runner refuses the requests that need it. */
static bool match_file(onnx_source *source, const onnx_source_file *file, pirun_error *err)
{
    const onnx_outline *outline = &file->outline;
    contract_port unread_output = source->own ? OUT_ACTIONS : OUT_NORMALIZED;
    for (contract_port i = 0; i < CONTRACT_PORTS; i++) {
        onnx_port *port = &source->contract.ports[i];
        bool belongs = port->name && (contract_is_input(file->part, i) || contract_is_output(file->part, i));
        if (belongs && !check_port(port, contract_can_leave_out(i) || i == unread_output, outline, err))
            return false;
    }
    for (const onnx_port *input = outline->inputs; input < outline->inputs + outline->input_count; input++)
        if (!input->optional && !has_input(&source->contract, file->part, input->name))
            return fail(err, PIRUN_BAD_FILE, "the policy has nothing for its input %s", input->name);
    return true;
}

/* The size of a port's axis, or the nearest that is possible, so that check_port can tell what is wrong. */
static int size_of(const onnx_outline *outline, const char *name, int axis, int least, int most)
{
    const onnx_port *port = onnx_outline_port(outline, name);
    return port ? (int)MIN(MAX(port->shape.dims[axis], least), most) : 1;
}

bool onnx_match_contract(const recipe *r, onnx_source *source, pirun_error *err)
{
    const onnx_outline *first = &source->files[0].outline;
    source->batch = source->own ? size_of(first, "lang_tokens", 0, ONNX_ANY, PIRUN_MAX_BATCH) : 1;
    contract_sizes sizes = {
        .batch = source->batch,
        .tokens = size_of(first, "lang_tokens", 1, 1, RECIPE_MAX_TOKENS),
        .state_row = onnx_outline_port(first, "state") != NULL,
        .cache_rows = source->file_count > 1 ? size_of(first, "prefix_cache", 1, 1, LONGEST_CACHE_AXIS) : 0,
        .cache_cols = size_of(first, "prefix_cache", 2, 1, LONGEST_CACHE_AXIS),
    };
    source->contract = contract_for(r, sizes);
    for (int i = 0; i < source->file_count; i++)
        if (!match_file(source, &source->files[i], err))
            return false;
    return true;
}
