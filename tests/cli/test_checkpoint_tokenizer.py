"""The tokenizer that a checkpoint brings: added tokens past the token table, and settings that change the ids."""

import pytest
from harness import Checkpoint, find_case

CASE = find_case("lerobot07-pi05/native")


@pytest.fixture
def copy(tmp_path):
    return Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")


def test_an_added_token_past_the_table_loads_without_a_word(pirun):
    assert CASE.check(pirun, tokenizer=None).stderr == ""


def test_only_a_prompt_that_yields_such_a_token_is_refused(pirun):
    flags = CASE.flags(tokenizer=None, prompt="pick up the <mask> cube")
    pirun.refuses("infer", CASE.checkpoint, *flags, saying=["<mask>", "640", "remove that text"])
    result = pirun.json("infer", CASE.checkpoint, *CASE.flags(tokenizer=None, prompt="pick <eos> up the mask"))
    assert 1 in result["token_ids"]


def test_an_ordinary_piece_past_the_table_is_refused(pirun, copy):
    with copy.edit_json("tokenizer/tokenizer.json") as tokenizer:
        tokenizer["model"]["vocab"]["zebra"] = 641
    pirun.refuses("infer", copy, *CASE.flags(tokenizer=None), saying=["642 tokens", "only 640"])
