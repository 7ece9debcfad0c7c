"""pirun's own declarations of ONNX Runtime's C API, against the real onnxruntime_c_api.h.

pirun builds without that header and takes the functions from a table by number, so no compiler checks any of this.
`make test` gets the header with scripts/get-onnxruntime-header.
"""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import pytest
from harness import PROGRAM, ROOT, SANITIZED

pytestmark = pytest.mark.skipif(SANITIZED, reason="it links a program of its own to the plain build")

HEADER = "onnxruntime_c_api.h"

# Each member of ort_api, and the member of OrtApi that it must be.
FUNCTIONS = {
    "status_message": "GetErrorMessage",
    "release_status": "ReleaseStatus",
    "create_environment": "CreateEnvWithCustomLogger",
    "release_environment": "ReleaseEnv",
    "create_options": "CreateSessionOptions",
    "set_threads": "SetIntraOpNumThreads",
    "disable_memory_pattern": "DisableMemPattern",
    "release_options": "ReleaseSessionOptions",
    "list_providers": "GetAvailableProviders",
    "release_provider_list": "ReleaseAvailableProviders",
    "append_provider": "SessionOptionsAppendExecutionProvider",
    "providers[ORT_CUDA].create": "CreateCUDAProviderOptions",
    "providers[ORT_CUDA].update": "UpdateCUDAProviderOptions",
    "providers[ORT_CUDA].append": "SessionOptionsAppendExecutionProvider_CUDA_V2",
    "providers[ORT_CUDA].release": "ReleaseCUDAProviderOptions",
    "providers[ORT_TENSORRT].create": "CreateTensorRTProviderOptions",
    "providers[ORT_TENSORRT].update": "UpdateTensorRTProviderOptions",
    "providers[ORT_TENSORRT].append": "SessionOptionsAppendExecutionProvider_TensorRT_V2",
    "providers[ORT_TENSORRT].release": "ReleaseTensorRTProviderOptions",
    "providers[ORT_ROCM].create": "CreateROCMProviderOptions",
    "providers[ORT_ROCM].update": "UpdateROCMProviderOptions",
    "providers[ORT_ROCM].append": "SessionOptionsAppendExecutionProvider_ROCM",
    "providers[ORT_ROCM].release": "ReleaseROCMProviderOptions",
    "create_session": "CreateSession",
    "run": "Run",
    "release_session": "ReleaseSession",
    "create_memory_info": "CreateCpuMemoryInfo",
    "release_memory_info": "ReleaseMemoryInfo",
    "wrap_tensor": "CreateTensorWithDataAsOrtValue",
    "release_value": "ReleaseValue",
}

CONSTANTS = {
    "ORT_LOG_FATAL": "ORT_LOGGING_LEVEL_FATAL",
    "ORT_DEVICE_ALLOCATOR": "OrtDeviceAllocator",
    "ORT_DEFAULT_MEMORY": "OrtMemTypeDefault",
    "ONNX_FLOAT": "ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT",
    "ONNX_INT32": "ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32",
    "ONNX_INT64": "ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64",
    "ONNX_BOOL": "ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL",
}

# ONNX Runtime's types, as pirun spells them.
TYPES = {
    "OrtStatusPtr": "ort_status*",
    "OrtStatus": "ort_status",
    "OrtEnv": "ort_environment",
    "OrtSessionOptions": "ort_options",
    "OrtSession": "ort_session",
    "OrtMemoryInfo": "ort_memory_info",
    "OrtValue": "ort_value",
    "OrtLoggingFunction": "ort_log_fn*",
    "OrtRunOptions": "void",
    "OrtCUDAProviderOptionsV2": "void",
    "OrtTensorRTProviderOptionsV2": "void",
    "OrtROCMProviderOptions": "void",
    "OrtLoggingLevel": "int",
    "OrtAllocatorType": "int",
    "OrtMemType": "int",
    "ONNXTensorElementDataType": "int",
}

INCLUDES = f"""
#include "onnx/runtime/api.h"
#include "onnx/schema.h"
#include <{HEADER}>
#include <stddef.h>
#include <stdio.h>
"""

# A library with the real layout, in which each function's address is its place in the table, from 1.
NUMBERED_LIBRARY = """
static uintptr_t table[sizeof(OrtApi) / sizeof(void *)];

static const OrtApi *get_api(uint32_t version)
{
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        table[i] = i + 1;
    return version <= ORT_API_VERSION ? (const OrtApi *)table : NULL;
}

static const char *get_version(void)
{
    return "1.99.0";
}

const OrtApiBase *OrtGetApiBase(void)
{
    static const OrtApiBase base = {.GetApi = get_api, .GetVersionString = get_version};
    return &base;
}
"""

# Opens that library with pirun's code, and prints what is wrong. Each entry is cleared once it has been checked.
CHECKER = """
#define FUNCTION(ours, theirs)                                                   \\
    if ((uintptr_t)api.ours != offsetof(OrtApi, theirs) / sizeof(void *) + 1)    \\
        puts(#ours " is not " #theirs);                                          \\
    api.ours = NULL;

#define CONSTANT(ours, theirs)    \\
    if ((int)ours != (int)theirs) \\
        puts(#ours " is not " #theirs);

int main(int count, char **arguments)
{
    ort_api api;
    pirun_error err;
    if (!ort_api_open(arguments[1], &api, &err)) {
        puts(err.message);
        return 0;
    }
    CHECKS
    static const ort_api cleared;
    memset(&api.version, 0, sizeof api.version);
    memset(&api.path, 0, sizeof api.path);
    if (memcmp(&api, &cleared, sizeof api) != 0)
        puts("ort_api has a function that FUNCTIONS lacks");
}
"""


@pytest.fixture(scope="module")
def header() -> Path:
    path = ROOT / "build/onnxruntime" / HEADER
    if path.is_file():
        return path
    advice = "ONNX Runtime's header is missing; install micromamba, and run scripts/get-onnxruntime-header"
    if os.environ.get("CI"):
        pytest.fail(advice)
    pytest.skip(advice)


def run(*command: str | Path, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def clang(header: Path, source: str, *flags: str | Path) -> str:
    compiler = run(ROOT / "scripts/find-clang").strip()
    folders = [f"-I{folder}" for folder in (header.parent, ROOT / "src", ROOT / "include")]
    return run(compiler, *folders, "-x", "c", "-", "-x", "none", *flags, stdin=INCLUDES + source)


def wrong_numbers(header: Path, folder: Path) -> list[str]:
    library = folder / "numbered.so"
    clang(header, NUMBERED_LIBRARY, "-shared", "-fPIC", "-o", library)

    checks = [f"FUNCTION({ours}, {theirs})" for ours, theirs in FUNCTIONS.items()]
    checks += [f"CONSTANT({ours}, {theirs})" for ours, theirs in CONSTANTS.items()]
    checker = folder / "checker"
    source = CHECKER.replace("CHECKS", "\n".join(checks))
    clang(header, source, PROGRAM.parent / "src/libpirun_internals.a", "-pthread", "-ldl", "-lm", "-o", checker)
    return run(checker, library).splitlines()


def plain_type(spelling: str) -> str:
    """In pirun's names, and without the words that make no difference to a call."""
    spelling = re.sub(r"\b(const|enum|struct)\b", "", spelling)
    spelling = re.sub(r"\w+", lambda word: TYPES.get(word[0], word[0]), spelling)
    return spelling.replace(" ", "")


def signature(declaration: dict[str, Any]) -> list[str]:
    """The result's type and the parameters' types, from clang's spelling: `int (*)(char *, size_t)`."""
    spelling = declaration["type"].get("desugaredQualType", declaration["type"]["qualType"])
    result, _, rest = spelling.replace("(*)", "").partition("(")
    parameters = rest.partition(")")[0].split(",")
    return [plain_type(part) for part in (result, *parameters)]


def can_stand_for(ours: str, theirs: str) -> bool:
    """pirun declares what it releases as `void *`, so that arenas can call those functions."""
    return ours == theirs or (ours == "void*" and theirs.count("*") == 1)


def wrong_signatures(header: Path) -> list[str]:
    pairs = [(f"((ort_api *)0)->{ours}", f"((OrtApi *)0)->{theirs}") for ours, theirs in FUNCTIONS.items()]
    pairs.append(("ort_log_fn", "OrtLoggingFunction"))
    names = [*FUNCTIONS, "ort_log_fn"]

    # clang's syntax tree spells out the type of each of these typedefs.
    source = ""
    for i, pair in enumerate(pairs):
        source += f"typedef __typeof__({pair[0]}) ours{i};\n"
        source += f"typedef __typeof__({pair[1]}) theirs{i};\n"
    tree = json.loads(clang(header, source, "-fsyntax-only", "-Xclang", "-ast-dump=json"))
    declarations = {node.get("name"): node for node in tree["inner"]}

    wrong = []
    for i, name in enumerate(names):
        ours = signature(declarations[f"ours{i}"])
        theirs = signature(declarations[f"theirs{i}"])
        if len(ours) != len(theirs) or not all(map(can_stand_for, ours, theirs)):
            wrong.append(f"{name} has the types {ours}, not {theirs}")
    return wrong


def altered(header: Path, folder: Path, replacements: dict[str, str]) -> Path:
    """A copy of the header. The words are replaced all at once, so two can be swapped."""
    pattern = "|".join(rf"\b{re.escape(old)}\b" for old in replacements)
    copy = folder / HEADER
    copy.write_text(re.sub(pattern, lambda old: replacements[old[0]], header.read_text()))
    return copy


def test_every_index_and_constant_is_the_headers(header: Path, tmp_path: Path) -> None:
    assert wrong_numbers(header, tmp_path) == []


def test_every_signature_is_the_headers(header: Path) -> None:
    assert wrong_signatures(header) == []


def test_a_wrong_index_is_found(header: Path, tmp_path: Path) -> None:
    swap = {"DisableMemPattern": "EnableMemPattern", "EnableMemPattern": "DisableMemPattern"}
    other = altered(header, tmp_path, swap)
    assert wrong_numbers(other, tmp_path) == ["disable_memory_pattern is not DisableMemPattern"]


def test_a_wrong_constant_is_found(header: Path, tmp_path: Path) -> None:
    other = altered(header, tmp_path, {"OrtMemTypeDefault = 0": "OrtMemTypeDefault = 1"})
    assert wrong_numbers(other, tmp_path) == ["ORT_DEFAULT_MEMORY is not OrtMemTypeDefault"]


def test_a_function_that_this_test_lacks_is_found(
    header: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delitem(FUNCTIONS, "run")
    assert wrong_numbers(header, tmp_path) == ["ort_api has a function that FUNCTIONS lacks"]


def test_a_wrong_signature_is_found(header: Path, tmp_path: Path) -> None:
    other = altered(header, tmp_path, {"int intra_op_num_threads": "int64_t intra_op_num_threads"})
    assert [complaint.split()[0] for complaint in wrong_signatures(other)] == ["set_threads"]
