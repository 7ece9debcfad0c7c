"""openpi checkpoints: presets, the training record, statistics and custom robots."""

import json
import shutil

import pytest
from harness import TOKENIZER_JSON, Checkpoint, find_case
from harness.checkpoints import record_training
from tokenizers import Tokenizer

ALOHA = find_case("openpi-pi0-aloha/native")
DROID = find_case("openpi-pi05-droid/native")
LIBERO = find_case("openpi-pi05-libero/native")
JAX = find_case("openpi-pi05-libero-jax/native")
ALOHA_DELTAS, POSE = "11111101111110", True

# Horizon, tokens, state in the prompt, delta mask, asset id, default prompt, and whether there is a reset pose.
PRESETS = {
    "pi0_aloha": (50, 48, False, ALOHA_DELTAS, "trossen", None, POSE),
    "pi0_aloha_towel": (50, 48, False, ALOHA_DELTAS, "trossen", "fold the towel", POSE),
    "pi0_aloha_tupperware": (
        *(50, 48, False, ALOHA_DELTAS, "trossen"),
        *("open the tupperware and put the food on the plate", POSE),
    ),
    "pi0_aloha_pen_uncap": (50, 48, False, ALOHA_DELTAS, "trossen", "uncap the pen", False),
    "pi0_aloha_sim": (50, 48, False, "", "lerobot/aloha_sim_transfer_cube_human", "Transfer cube", False),
    "pi05_aloha": (50, 200, True, ALOHA_DELTAS, "trossen", None, POSE),
    "pi05_aloha_pen_uncap": (50, 200, True, ALOHA_DELTAS, "trossen", "uncap the pen", False),
    "pi0_droid": (10, 48, False, "", "droid", None, False),
    "pi0_droid_jointpos_polaris": (10, 100, False, "11111110", "droid", None, False),
    "pi0_droid_jointpos_100k_polaris": (10, 100, False, "11111110", "droid", None, False),
    "pi05_droid": (15, 200, True, "", "droid", None, False),
    "pi05_droid_finetune": (16, 200, True, "", "droid", None, False),
    "pi05_full_droid_finetune": (16, 200, True, "11111110", "droid", None, False),
    "pi05_droid_jointpos_polaris": (15, 200, True, "11111110", "droid", None, False),
    "pi0_libero": (50, 48, False, "1111110", "physical-intelligence/libero", None, False),
    "pi0_libero_low_mem_finetune": (50, 48, False, "1111110", "physical-intelligence/libero", None, False),
    "pi05_libero": (10, 200, False, "", "physical-intelligence/libero", None, False),
}


def without_preset(case, **changes):
    return [flag for flag in case.flags(**changes) if not flag.startswith("--preset")]


def assumptions(pirun, *args):
    return "\n".join(pirun.json("inspect", *args)["assumptions"])


@pytest.fixture
def libero(tmp_path):
    return Checkpoint.copy(LIBERO.checkpoint, tmp_path / "libero")


@pytest.mark.parametrize("name", PRESETS)
def test_presets(pirun, tmp_path, name):
    asset = PRESETS[name][4]
    for folder in (asset, "another"):
        shutil.copytree(ALOHA.checkpoint / "assets/trossen", tmp_path / "assets" / folder)
    model = (DROID if name.startswith("pi05") else ALOHA).checkpoint
    described = pirun.json("inspect", model, f"--preset={name}", f"--statistics={tmp_path}")
    recipe = described["recipe"]
    actions, prompt = recipe["actions"], recipe["prompt"]
    mask = "".join(str(int(source == column)) for column, source in enumerate(actions["delta_from"] or []))
    got = (actions["horizon"], prompt["max_tokens"], "{state}" in prompt["template"], mask, asset, prompt["fallback"])
    assert (*got, recipe["metadata"] is not None) == PRESETS[name]
    assert f"assets/{asset}/norm_stats.json" in "".join(described["assumptions"])
    assert actions["normalization"]["mode"] == ("range" if name.startswith("pi05") else "mean_std")
    assert (recipe["robot"] == "aloha") == ("aloha" in name)


def test_the_presets_that_fit_are_listed(pirun):
    error = pirun.refuses("infer", DROID.checkpoint, *without_preset(DROID), saying="--recipe", status=2)
    assert "(these fit: pi05_droid, pi05_droid_jointpos_polaris)" in error
    pirun.refuses("inspect", DROID.checkpoint, "--preset=pi0_droid", saying=["those of pi0.5", "pi05_droid"])
    pirun.refuses("inspect", DROID.checkpoint, "--preset=pi05_driod", saying="pi05_droid", status=2)
    pirun.refuses("inspect", DROID.checkpoint, "--preset=pi0_fast_droid", saying="pi0-FAST")
    assert "horizon of 15" in assumptions(pirun, DROID.checkpoint, "--preset=pi05_droid_finetune")


def test_the_training_record_stands_in_for_a_preset(pirun):
    done = pirun.succeeds("infer", ALOHA.checkpoint, *without_preset(ALOHA), "--json")
    assert ALOHA.error(json.loads(done.stdout)["actions"]) < 3e-4
    assert done.stderr == ""


def test_a_recorded_config_of_the_users_own(pirun, libero):
    model = {"pi05": True, "action_horizon": 10, "max_token_len": 200, "discrete_state_input": False}
    data = {"repo_id": "physical-intelligence/libero", "assets": {"asset_id": None}}
    record_training(libero, name="mine", model=model, data=data | {"extra_delta_transform": False})
    done = pirun.succeeds("infer", libero, *without_preset(LIBERO), "--json")
    assert LIBERO.error(json.loads(done.stdout)["actions"]) < 3e-4
    assert "own Libero adapter" in done.stderr
    # Without such a field, or with one of an adapter that the statistics rule out, the adapter is unknown.
    for fields in ({}, {"adapt_to_pi": False}):
        record_training(libero, name="mine", model=model, data=data | fields)
        pirun.refuses("infer", libero, *without_preset(LIBERO), saying=["config mine", "--recipe"], status=2)


def test_a_damaged_record_is_needed_only_without_a_preset(pirun, libero):
    (libero / "metadata.pt").write_bytes(b"PK")
    pirun.refuses("infer", libero, *without_preset(LIBERO), saying=["metadata.pt", "--preset"])
    assert "left unread" in LIBERO.check(pirun, model=libero).stderr


def test_statistics_from_elsewhere(pirun, libero, tmp_path):
    shutil.move(libero / "assets", tmp_path / "kept")
    pirun.refuses("infer", libero, *LIBERO.flags(), saying=["physical-intelligence/libero", "--statistics"])
    folder = "kept/physical-intelligence/libero"
    for place in ("kept", folder, f"{folder}/norm_stats.json"):
        LIBERO.check(pirun, f"--statistics={place}", model=libero)
    shutil.copy(tmp_path / folder / "norm_stats.json", libero)
    LIBERO.check(pirun, model=libero)
    shutil.copytree(tmp_path / folder, libero / "assets/me/mine")
    pirun.refuses("infer", libero, *LIBERO.flags(), saying=["me/mine", "--statistics-set"])
    LIBERO.check(pirun, "--statistics-set=me/mine", model=libero)
    with libero.edit_json("assets/me/mine/norm_stats.json") as statistics:
        statistics["norm_stats"]["actions"]["q01"] = None
    pirun.refuses("infer", libero, *LIBERO.flags(), "--statistics-set=me/mine", saying="q01 and q99 of the actions")


def test_a_custom_robot_from_its_starting_recipe(pirun, tmp_path):
    listed = pirun.succeeds("inspect", DROID.checkpoint, "--write-recipe=robot.json").stdout
    assert "Guessed cameras" in listed and "Guessed actions.delta_from" in listed
    recipe = json.loads((tmp_path / "robot.json").read_text())
    assert (recipe["state"]["parts"][0]["width"], recipe["actions"]["width"]) == (8, 8)  # padded to 32 in the file
    recipe["cameras"] = list(DROID.data["images"])
    recipe["actions"]["delta_from"] = [False] * 8  # velocities, which the statistics cannot tell from offsets
    recipe["state"]["parts"] = [{"name": key, "width": len(values)} for key, values in DROID.data["state"].items()]
    (tmp_path / "robot.json").write_text(json.dumps(recipe))
    done = pirun.succeeds("infer", DROID.checkpoint, *without_preset(DROID), "--recipe=robot.json", "--json")
    assert DROID.error(json.loads(done.stdout)["actions"]) < 3e-4
    assert done.stderr == ""


def test_a_short_recipe_leaves_guesses_that_warn(pirun, tmp_path):
    (tmp_path / "robot.json").write_text('{"cameras": ["top"], "actions": {"width": 6}}')
    flags = without_preset(DROID, state=[0] * 8, images={"top": "../../images/a_224x224.png"})
    warnings = pirun.succeeds("infer", DROID.checkpoint, *flags, "--recipe=robot.json").stderr
    assert "Guessed actions.delta_from" in warnings and "Guessed cameras" not in warnings
    result = pirun.json("infer", DROID.checkpoint, *flags, "--recipe=robot.json")
    assert "guessed-deltas" in [warning["code"] for warning in result["warnings"]]
    (tmp_path / "robot.json").write_text('{"actions": {"horizon": 0}}')
    pirun.refuses("infer", DROID.checkpoint, *flags, "--recipe=robot.json", saying=["robot.json", "actions.horizon"])


def test_statistics_that_look_like_offsets_are_pointed_out(pirun, tmp_path):
    def lists(mean):
        return {"mean": mean, "std": [20] * 4, "q01": [-90] * 4, "q99": [90] * 4}

    statistics = {"state": lists([30, -40, 25, 18]), "actions": lists([0.1, -0.3, 0.2, 17])}
    (tmp_path / "stats.json").write_text(json.dumps({"norm_stats": statistics}))
    assert "columns 0, 1, 2." in assumptions(pirun, DROID.checkpoint, "--statistics=stats.json")


def test_statistics_that_do_not_fit_the_preset_warn(pirun):
    flags = ("--preset=pi05_droid", f"--statistics={ALOHA.checkpoint}")
    assert "another robot" in assumptions(pirun, DROID.checkpoint, *flags)


def test_a_recipe_that_replaces_the_statistics_says_so(pirun):
    pirun.succeeds("inspect", DROID.checkpoint, "--preset=pi05_droid", "--write-recipe=droid.json")
    assert "replaces the checkpoint's statistics" in assumptions(pirun, LIBERO.checkpoint, "--recipe=droid.json")


def test_a_conversion_that_lost_its_adapters_warns(pirun, libero):
    with libero.edit_json("config.json") as config:
        config["paligemma_variant"] = "gemma_2b_lora"
    assert "drops the adapters" in LIBERO.check(pirun, model=libero).stderr


def test_orbax_folders(pirun, tmp_path):
    step = Checkpoint.copy(JAX.checkpoint, tmp_path / "run/29999")
    JAX.check(pirun, model=tmp_path / "run")
    JAX.check(pirun, model=step / "params")
    largest = max((step / "params").glob("ocdbt*/d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: largest.stat().st_size // 2])
    pirun.refuses("infer", step, *JAX.flags(), saying=[largest.name, "cut off"])
    largest.unlink()
    pirun.refuses("infer", step, *JAX.flags(), saying=largest.name)
    (step / "params/manifest.ocdbt").unlink()
    pirun.refuses("infer", step, *JAX.flags(), saying="manifest.ocdbt")


def own_robot(pirun, tmp_path, recipe, action_mean=(0.1, -0.3, 0.2, 17), model=DROID.checkpoint):
    """The warnings for a four-joint robot whose state is centred far from zero."""

    def lists(mean):
        return {"mean": mean, "std": [20] * 4, "q01": [-90] * 4, "q99": [90] * 4}

    statistics = {"state": lists([30, -40, 25, 18]), "actions": lists(action_mean)}
    (tmp_path / "stats.json").write_text(json.dumps({"norm_stats": statistics}))
    pirun.succeeds("inspect", model, "--statistics=stats.json", "--write-recipe=robot.json")
    with Checkpoint(tmp_path).edit_json("robot.json") as whole:
        whole["cameras"] = ["top"]
        for group, fields in recipe.items():
            whole[group] |= fields
    state = [0] * whole["state"]["parts"][0]["width"]
    flags = without_preset(DROID, state=state, images={"top": "../../images/a_224x224.png"})
    return pirun.succeeds("infer", model, *flags, "--statistics=stats.json", "--recipe=robot.json").stderr


def test_a_written_recipe_does_not_silence_signs_of_deltas(pirun, tmp_path):
    assert "offsets or velocities in columns 0, 1, 2." in own_robot(pirun, tmp_path, {})
    for mask in ([True, True, True, False], [False] * 4):
        assert own_robot(pirun, tmp_path, {"actions": {"delta_from": mask}}) == ""


def test_recorded_deltas_of_an_unknown_adapter_warn(pirun, tmp_path):
    copy = Checkpoint.copy(DROID.checkpoint, tmp_path / "copy")
    record_training(copy, name="mine", model={"action_horizon": 15}, data={"extra_delta_transform": True})
    assert "metadata.pt records deltas" in own_robot(pirun, tmp_path, {}, [30, -40, 25, 18], model=copy)


def test_deltas_on_positions_warn(pirun, tmp_path):
    positions, mask = [30.5, -41, 25, 17], [True, True, True, False]
    assert own_robot(pirun, tmp_path, {}, positions) == ""
    assert "columns 0, 1, 2, but" in own_robot(pirun, tmp_path, {"actions": {"delta_from": mask}}, positions)


def test_a_state_narrower_than_its_statistics_warns(pirun, tmp_path):
    recipe = {"state": {"parts": [{"name": "state", "width": 3}]}}
    assert "has 3 values, but the statistics have 4" in own_robot(pirun, tmp_path, recipe)


@pytest.mark.parametrize(
    "prompt", [{"template": "{task}"}, {"template": "Task: {task}, State: {state};\nAction:"}], ids=str
)
def test_a_prompt_unlike_openpis_warns(pirun, tmp_path, prompt):
    assert "is not openpi's" in own_robot(pirun, tmp_path, {"prompt": prompt})


def test_the_line_feed_follows_the_template(pirun, tmp_path):
    recipe = {"cameras": list(LIBERO.data["images"]), "prompt": {"template": "{task}"}}
    (tmp_path / "robot.json").write_text(json.dumps(recipe))
    result = pirun.json("infer", LIBERO.checkpoint, *without_preset(LIBERO), "--recipe=robot.json")
    assert result["token_ids"] == LIBERO.data["token_ids"]
    (tmp_path / "robot.json").write_text(
        json.dumps({"prompt": {"template": "Task: {task}, State: {state};\nAction: "}})
    )
    described = pirun.json("inspect", LIBERO.checkpoint, "--preset=pi05_libero", "--recipe=robot.json")
    assert described["recipe"]["prompt"]["newline"] == "none"


def test_an_adapter_that_pads_the_state(pirun, tmp_path):
    assert "Guessed prompt.padded_state" in assumptions(pirun, DROID.checkpoint)
    assert "padded_state" not in assumptions(pirun, LIBERO.checkpoint)
    recipe = {"state": {"padding": "before_normalizing"}, "prompt": {"padded_state": True}}
    (tmp_path / "robot.json").write_text(json.dumps(recipe))
    ids = pirun.json("infer", DROID.checkpoint, *DROID.flags(), "--recipe=robot.json")["token_ids"]
    # Zero, under quantiles of zero, normalises to -1, which is bin 0.
    assert Tokenizer.from_file(str(TOKENIZER_JSON)).decode(ids).endswith(" 0" * 24 + ";\nAction: ")
