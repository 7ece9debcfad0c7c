"""The tokenizer that a checkpoint brings: added tokens past the token table, and settings that change the ids."""

import json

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


@pytest.mark.parametrize(
    "change",
    [{"add_eos_token": True}, {"add_bos_token": False}, {"split_special_tokens": True}],
    ids=str,
)
def test_settings_beside_it_that_change_the_ids_are_refused(pirun, copy, change):
    with copy.edit_json("tokenizer/tokenizer_config.json") as config:
        config |= change
    pirun.refuses("infer", copy, *CASE.flags(tokenizer=None), saying=["tokenizer_config.json", *change])
    CASE.check(pirun, model=copy, tokenizer=copy / "tokenizer")


def test_truncation_on_the_left_keeps_bos_and_the_end(pirun, tmp_path, copy):
    case = find_case("lerobot07-pi05/truncated")
    flags = case.flags(tokenizer=None)
    (tmp_path / "long.json").write_text(json.dumps({"prompt": {"max_tokens": 400}}))
    whole = pirun.json("infer", copy, *flags, "--recipe=long.json")["token_ids"]
    assert 200 < len(whole) < 400
    assert whole[:200] == case.data["token_ids"]
    with copy.edit_json("tokenizer/tokenizer_config.json") as config:
        config["truncation_side"] = "left"
    assert pirun.json("infer", copy, *flags)["token_ids"] == whole[:1] + whole[-199:]


@pytest.mark.parametrize(
    ("edit", "saying"),
    [
        (lambda file: file.update(post_processor=None), "post_processor"),
        (lambda file: file["post_processor"]["single"].append({"SpecialToken": {"id": "<eos>"}}), "post_processor"),
        (lambda file: file["truncation"].update(direction="Left"), "truncation.direction"),
    ],
)
def test_settings_within_it_that_change_the_ids_are_refused(pirun, copy, edit, saying):
    with copy.edit_json("tokenizer/tokenizer.json") as tokenizer:
        edit(tokenizer)
    pirun.refuses("infer", copy, *CASE.flags(tokenizer=None), saying=["tokenizer.json", saying])
    CASE.check(pirun, model=copy, tokenizer=copy / "tokenizer")
