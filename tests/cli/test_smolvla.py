"""What is particular to running SmolVLA. The sweeps over the conformance cases have its actions on each device."""

import json

import numpy as np
import pytest
from harness import TOLERANCE, action_error, cases, find_case
from harness.checkpoints import write_recipe
from harness.exports import actions_of

SO101 = find_case("smolvla-so101/native")
MARKED = find_case("smolvla-variants/two-cameras")


@pytest.mark.parametrize("case", cases("smolvla-so101/native", "smolvla-variants-self/two-cameras"), ids=str)
def test_a_shorter_horizon_gives_the_first_rows(pirun, tmp_path, case):
    np.save(tmp_path / "noise.npy", case.array("noise")[:7])
    recipe = write_recipe(tmp_path, actions={"horizon": 7})
    actions = actions_of(pirun, case.checkpoint, recipe, *case.flags(noise=tmp_path / "noise.npy"))
    assert action_error(actions, case.array("actions")[:7]) <= TOLERANCE


@pytest.mark.parametrize("mode", ["none", "default"])
def test_a_prompt_may_have_no_tokens(pirun, tmp_path, mode):
    """The export masks the text's rows, where pirun's own path leaves them out."""
    recipe = write_recipe(tmp_path, prompt={"newline": "none"})
    flags = [*SO101.observation_flags(prompt=""), "--allow=all"]
    result = pirun.json("infer", SO101.checkpoint, recipe, *flags, f"--compile-mode={mode}")
    assert result["token_ids"] == []
    pirun.succeeds("export", SO101.checkpoint, recipe, "--output=policy.onnx")
    assert action_error(np.array(result["actions"]), actions_of(pirun, "policy.onnx", *flags)) <= TOLERANCE


def test_an_export_without_a_camera_keeps_its_empty_slot(pirun, exports):
    export = exports(MARKED, f"--cameras={','.join(MARKED.data['images'])}")
    assert len(pirun.json("inspect", export)["recipe"]["cameras"]) == 2
    assert MARKED.error(actions_of(pirun, export, *MARKED.observation_flags(), "--allow=all")) <= TOLERANCE


@pytest.mark.parametrize(("precision", "tolerance"), [("int16", 2e-3), ("int8", 5e-2), ("int8,vision=int8", 5e-2)])
@pytest.mark.parametrize("case", [SO101, MARKED], ids=str)
def test_each_integer_precision_is_near_upstream(pirun, case, precision, tolerance):
    done = case.check(pirun, "--device=cpu", f"--precision={precision}", tolerance=tolerance)
    if "lacks the precision" not in done.stderr:
        assert case.error(json.loads(done.stdout)["actions"]) > 1e-5, "it ran in float32"


def test_verify_names_layers_of_the_tower_that_was_narrowed(pirun):
    result = pirun.json("verify", SO101.checkpoint, "--device=cpu", "--precision=expert=int16", "--observations=1")
    assert result["passed"]
    assert {layer["name"].split(".")[0] for layer in result["layers"]} == {"expert"}


def test_bench_times_each_tower(pirun):
    result = pirun.json("bench", SO101.checkpoint, "--runs=1", "--batch=2", "--device=cpu")
    assert list(result["stages"]) == ["prepare", "vision", "prefix", "denoise", "finish"]


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"network": None}, "not those of the backbone"),
        ({"images": {"size": 100}}, "do not divide into the connector's blocks"),
        ({"network": {"head_size": 14}}, "not those of the backbone"),
        ({"sampling": {"max_delay": 3}}, "only pi0.5 can have a trained action prefix"),
        ({"prompt": {"state_lead": "a"}}, "SmolVLA has none"),
        ({"prompt": {"bos": True}}, "not BOS and the text"),
    ],
    ids=str,
)
def test_a_recipe_that_the_network_cannot_follow_is_refused(pirun, tmp_path, changes, saying):
    pirun.refuses("infer", SO101.checkpoint, write_recipe(tmp_path, **changes), *SO101.flags(), saying=saying)


def test_its_recipe_is_refused_for_pi05(pirun):
    pi05 = find_case("lerobot-pi05/native")
    pirun.succeeds("inspect", SO101.checkpoint, "--write-recipe=recipe.json")
    pirun.refuses("infer", pi05.checkpoint, "--recipe=recipe.json", *pi05.flags(), saying="SmolVLA's network")
