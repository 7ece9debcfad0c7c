"""What the tests of the command line share.

def test_example(pirun, tmp_path):
    case = find_case("lerobot-pi05/native")
    copy = Checkpoint.copy(case.checkpoint, tmp_path / "copy")
    with copy.edit_json("config.json") as config:
        config["device"] = "cuda"
    case.check(pirun, model=copy)
    with copy.edit_tensors() as tensors:
        del tensors["model.action_in_proj.bias"]
    pirun.refuses("infer", copy, *case.flags(), saying="action_in_proj.bias")
"""

from workload import action_error

from .cases import CASES, TOKENIZER_JSON, TOKENIZER_MODEL, TOLERANCE, Case, cases, find_case
from .checkpoints import TINY, Checkpoint, Sizes, Tower, read_tensors, write_tensors
from .program import FIXTURES, FULL, PROGRAM, ROOT, SANITIZED, Pirun, build_mock

__all__ = [
    "CASES",
    "FIXTURES",
    "FULL",
    "PROGRAM",
    "ROOT",
    "SANITIZED",
    "TINY",
    "TOKENIZER_JSON",
    "TOKENIZER_MODEL",
    "TOLERANCE",
    "Case",
    "Checkpoint",
    "Pirun",
    "Sizes",
    "Tower",
    "action_error",
    "build_mock",
    "cases",
    "find_case",
    "read_tensors",
    "write_tensors",
]
