#include "cli/onnx_ports.h"

#include "cli/console.h"
#include "cli/description.h"

static void print_ports(const char *title, const cJSON *ports)
{
    say("\n%s\n", title);
    const cJSON *port, *size;
    cJSON_ArrayForEach (port, ports) {
        text sizes = {""};
        const cJSON *shape = value_at(port, "shape");
        cJSON_ArrayForEach (size, shape)
            text_list(&sizes, cJSON_IsNull(size) ? "any" : text_format("%.0f", number_at(size, "")).s);
        say("  %-20s %-8s [%s]%s\n", string_at(port, "name"), string_at(port, "type"), sizes.s,
            is_true_at(port, "optional") ? ", optional" : "");
    }
}

void print_onnx_ports(const cJSON *onnx)
{
    const cJSON *step = value_at(onnx, "step");
    print_ports(step ? "The prefix graph's inputs" : "ONNX inputs", value_at(onnx, "inputs"));
    print_ports(step ? "Its output" : "ONNX outputs", value_at(onnx, "outputs"));
    if (!step)
        return;
    print_ports("The step graph's inputs", value_at(step, "inputs"));
    print_ports("Its outputs", value_at(step, "outputs"));
}
