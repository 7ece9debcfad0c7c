"""compile.py FOLDER < SOURCE: the double's NVRTC. Builds CUDA source for the host and prints the library's path."""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMPILER = ["c++", "-std=c++17", "-x", "c++", "-", "-w"]
FLAGS = "-O2 -fpeel-loops -march=native -ffp-contract=off -fno-strict-aliasing"
CHECKS = "-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error"  # of vectors, and of shared arrays
LINKING = "-shared -fPIC -fvisibility=hidden -fno-exceptions -nostartfiles -lm"
SAFE_THREADS = 256  # without launch bounds, each may take 255 of a block's 65536 registers

ASSEMBLY = re.compile(r'\basm(?:\s+volatile)?\s*\(\s*((?:"[^"]*"\s*)+):(.*?)\);', re.DOTALL)
OPERAND = re.compile(r'"[=+]?\w"\(([^()]*)\)')
KERNEL = re.compile(r"pirun_kernel\)\)\s*void\s*(?:__attribute__\(\(pirun_bound\((\w+)\)\)\)\s*)?(\w+)")


def as_call(statement):
    instruction, places = "".join(re.findall(r'"([^"]*)"', statement[1])).split(None, 1)
    operands = OPERAND.findall(statement[2])
    arguments = ", ".join(operands[int(number)] for number in re.findall(r"%(\d+)", places))
    return f"ptx_{instruction.replace('.', '_')}({arguments});"


def build(source, library):
    expand = [*COMPILER, "-E", f"-I{HERE}"]
    expanded = subprocess.run(expand, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    entries = ", ".join(f"KERNEL_ENTRY({name}, {bound or SAFE_THREADS})" for bound, name in KERNEL.findall(expanded))
    partial = library.with_suffix(".partial")
    command = [*COMPILER, f"-I{HERE}", *f"{FLAGS} {CHECKS} {LINKING}".split(), "-o", partial]
    subprocess.run(command, input=f"{source}\nMODULE({entries})\n", text=True, check=True)
    partial.rename(library)


def main():
    folder, original = Path(sys.argv[1]), sys.stdin.read()
    if re.search(r"^\s*#\s*include", original, re.MULTILINE):
        sys.exit("NVRTC has no headers to include")
    if edit := os.environ.get("CUDA_DOUBLE_EDIT"):  # "OLD => NEW" stands for a compiler's mistake
        old, new = edit.split(" => ")
        assert old in original, f"the source lacks {old}"
        original = original.replace(old, new)
    inputs = original + "".join((HERE / name).read_text() for name in ("device.hpp", "kernel.h", "compile.py"))
    library = folder / f"{hashlib.sha256(inputs.encode()).hexdigest()[:16]}.so"
    folder.mkdir(exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            build('#include "device.hpp"\n' + ASSEMBLY.sub(as_call, original), library)
    print(library)


if __name__ == "__main__":
    main()
