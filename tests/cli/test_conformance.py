"""Every conformance case gives upstream's token ids and actions, with either tokenizer file."""

import pytest
from harness import TOKENIZER_JSON, TOKENIZER_MODEL, cases

CASES = cases("lerobot-*", "openpi-*", "opentau-*")
BUNDLED = cases("lerobot07-*", "smolvla-*")


def test_no_case_has_gone_missing():
    assert len(CASES) == 43
    assert len(BUNDLED) == 54


@pytest.mark.parametrize("tokenizer", [TOKENIZER_MODEL, TOKENIZER_JSON], ids=lambda path: path.name)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(pirun, case, tokenizer):
    case.check(pirun, "--strict", tokenizer=tokenizer)


@pytest.mark.parametrize("case", BUNDLED, ids=str)
def test_case_with_its_own_tokenizer(pirun, case):
    case.check(pirun, "--strict", tokenizer=None)
