"""LeRobot checkpoints as users have them: older, renamed, sharded, adapted, incomplete or of another kind."""

import json
import shutil

import numpy as np
import pytest
from harness import FIXTURES, TOLERANCE, Checkpoint, action_error, find_case, read_tensors, write_tensors

PI05 = find_case("lerobot-pi05/native")
PI0 = find_case("lerobot-pi0/native")
VARIANTS = FIXTURES / "variants"
PALIGEMMA = "model.paligemma_with_expert.paligemma"
TABLE = f"{PALIGEMMA}.model.language_model.embed_tokens.weight"
HEAD = f"{PALIGEMMA}.lm_head.weight"
NORMALIZER = "*_normalizer_processor.safetensors"


@pytest.fixture
def pi05(tmp_path):
    return Checkpoint.copy(PI05.checkpoint, tmp_path / "pi05")


@pytest.fixture
def pi0(tmp_path):
    return Checkpoint.copy(PI0.checkpoint, tmp_path / "pi0")


def respell(checkpoint, *replacements):
    with checkpoint.edit_tensors() as tensors:
        for name in list(tensors):
            new = name.removeprefix("model.")
            for old, other in replacements:
                new = new.replace(old, other)
            tensors[new] = tensors.pop(name)


def remove_processors(checkpoint):
    for path in checkpoint.path.glob("policy_*"):
        path.unlink()


def make_adapter(checkpoint, name):
    (checkpoint / "model.safetensors").unlink()
    for path in (VARIANTS / name).glob("adapter_*"):
        shutil.copyfile(path, checkpoint / path.name)
    with checkpoint.edit_json("config.json") as config:
        config["use_peft"] = True
    return checkpoint


def test_names_of_a_converted_base(pirun, pi05):
    with pi05.edit_tensors() as tensors:
        tensors[HEAD] = tensors.pop(TABLE)
        tensors["model.state_proj.weight"] = np.zeros((4, 32), np.float32)
    respell(pi05, ("time_mlp", "action_time_mlp"), ("vision_model.", ""))
    assert PI05.check(pirun, model=pi05).stderr == ""


def test_shards_with_the_oldest_names(pirun, pi0):
    nesting = ("paligemma.model.language_model", "paligemma.language_model.model")
    respell(pi0, ("paligemma_with_expert.", ""), nesting, ("paligemma.model.", "paligemma."))
    tensors = read_tensors(pi0 / "model.safetensors")
    (pi0 / "model.safetensors").unlink()
    shard_of = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        write_tensors(pi0 / shard, {name: tensors[name] for name in tensors if shard_of[name] == shard})
    (pi0 / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    PI0.check(pirun, model=pi0)
    (pi0 / "model-1.safetensors").unlink()
    pirun.refuses("infer", pi0, *PI0.flags(), saying="model-1.safetensors")


def test_ordinary_variations_of_the_files(pirun, tmp_path):
    case = find_case("lerobot-pi05-relative/native")
    copy = Checkpoint.copy(case.checkpoint, tmp_path / "copy")
    with copy.edit_step("relative_actions_processor") as step:
        step["registry_name"] = "delta_actions_processor"
        step["config"]["exclude_joints"] = ["", "GRIPPER"]
    config = copy.json("config.json") | {"type": "pi05_openpi", "optimizer_lr": float("nan"), "new_field": [1]}
    config |= {"use_relative_actions": False, "tokenizer_max_length": 5, "normalization_mapping": {}}  # steps decide
    config["input_features"]["observation.state"]["shape"] = [32]
    (copy / "config.json").write_bytes(json.dumps(config, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    case.check(pirun, model=copy)
    pirun.refuses("infer", copy, *case.flags(state=[1] * 13), saying=["13 values", "12"])


@pytest.mark.parametrize("given", ["run", "run/checkpoints", "run/checkpoints/010000"])
def test_a_training_runs_folder(pirun, tmp_path, given):
    Checkpoint.copy(PI0.checkpoint, tmp_path / "run/checkpoints/009000/pretrained_model")
    Checkpoint.copy(PI05.checkpoint, tmp_path / "run/checkpoints/010000/pretrained_model")
    assert ("010000" in PI05.check(pirun, model=tmp_path / given).stderr) == (not given.endswith("010000"))


@pytest.mark.parametrize("family", ["pi05", "pi0"])
def test_0_4_preprocessing_matches_that_version(pirun, tmp_path, family):
    case = find_case(f"lerobot-{family}/resize")
    old = Checkpoint.copy(case.checkpoint, tmp_path / "old")
    with old.edit_tensors() as tensors:
        tensors[HEAD] = tensors.pop(TABLE)
    for model, flags in ((old, []), (case.checkpoint, ["--preprocessing=0.4"])):
        done = pirun.succeeds("infer", model, *case.flags(), *flags, "--json")
        result = json.loads(done.stdout)
        assert result["token_ids"] == json.loads((VARIANTS / f"lerobot-0.4/{family}.token_ids.json").read_text())
        expected = np.load(VARIANTS / f"lerobot-0.4/{family}.actions.npy")
        assert action_error(np.array(result["actions"]), expected) <= TOLERANCE
        assert ("--preprocessing 0.5" in done.stderr) == (not flags)
    case.check(pirun, "--preprocessing=0.5", model=old)


@pytest.mark.parametrize(("cast", "padding"), [(".encoder.layers.", -3), ("", -1)], ids=["vision layers", "all"])
def test_bfloat16_vision_is_a_sign_of_0_4_unless_all_was_cast(pirun, pi05, cast, padding):
    tensors = read_tensors(pi05 / "model.safetensors")
    write_tensors(pi05 / "model.safetensors", tensors, {name: "BF16" for name in tensors if cast in name})
    assert pirun.json("inspect", pi05)["recipe"]["images"]["padding"] == padding


def test_the_first_pi0_port_keeps_statistics_among_its_weights(pirun, pi0):
    statistics = read_tensors(pi0 / NORMALIZER)
    remove_processors(pi0)
    with pi0.edit_tensors() as tensors:
        for name in ("mean", "std"):
            tensors[f"normalize_inputs.buffer_observation_state.{name}"] = statistics[f"observation.state.{name}"]
            tensors[f"unnormalize_outputs.buffer_action.{name}"] = statistics[f"action.{name}"]
    with pi0.edit_json("config.json") as config:
        config |= {"num_steps": config.pop("num_inference_steps"), "proj_width": 1024}
        config["input_features"]["observation.images.front"]["shape"] = [224, 224, 3]
    assert "first pi0 port" in PI0.check(pirun, model=pi0).stderr
    assert pirun.json("inspect", pi0)["recipe"]["images"]["alignment"] == "bottom_right"


@pytest.mark.parametrize("lacking", ["processors", "state files", "state_file fields"])
def test_no_statistics(pirun, pi05, lacking):
    if lacking == "processors":
        remove_processors(pi05)
    for path in pi05.path.glob("policy_*.safetensors"):
        path.unlink()
    for name in ("normalizer_processor", "unnormalizer_processor") if lacking == "state_file fields" else ():
        with pi05.edit_step(name) as step:
            del step["state_file"]
    pirun.refuses("infer", pi05, *PI05.flags(), saying=["missing statistics", "--raw", "--statistics"])
    assert "Raw mode" in pirun.succeeds("infer", pi05, *PI05.flags(), "--raw").stderr
    PI05.check(pirun, f"--statistics={PI05.checkpoint}", model=pi05)
    # A recipe written without statistics must not become a way around them.
    assert "cannot run yet" in pirun.succeeds("inspect", pi05, "--write-recipe=recipe.json").stdout
    pirun.refuses("infer", pi05, *PI05.flags(), "--recipe=recipe.json", saying="--raw")


def test_statistics_from_a_dataset(pirun, pi05, tmp_path):
    lists = {}
    for name, values in read_tensors(pi05 / NORMALIZER).items():
        key, _, statistic = name.rpartition(".")
        lists.setdefault(key, {})[statistic] = values.tolist()
    (tmp_path / "dataset/meta").mkdir(parents=True)
    (tmp_path / "dataset/meta/stats.json").write_text(json.dumps(lists))
    with pi05.edit_tensors(NORMALIZER) as tensors:
        del tensors["observation.state.q99"]
    pirun.refuses("infer", pi05, *PI05.flags(), saying="q01 and q99 of the state")
    PI05.check(pirun, "--statistics=dataset", model=pi05)


def test_camera_names(pirun, pi05):
    front, wrist, third, top = (f"observation.images.{name}" for name in ("front", "wrist", "right_0_rgb", "top"))
    with pi05.edit_json("config.json") as config:
        config["input_features"][third] = config["input_features"][front]
        config["empty_cameras"] = 1  # and not listed
    with pi05.edit_step("rename_observations_processor") as step:
        step["config"]["rename_map"] = {top: front, front: wrist}
    cameras = pirun.json("inspect", pi05)["recipe"]["cameras"]
    assert [(camera["name"], camera["aliases"], camera["spare"]) for camera in cameras] == [
        (top, ["top"], False),
        (front, [wrist, "front", "wrist"], False),
        (third, ["right_0_rgb"], True),
        ("observation.images.empty_camera_0", ["empty_camera_0"], True),
    ]


def test_settings_of_the_config(pirun, pi05):
    with pi05.edit_json("config.json") as config:
        config["rtc_config"] = {"prefix_attention_schedule": "EXP", "execution_horizon": 7, "max_guidance_weight": 5}
        config |= {"rtc_training_max_delay": 3, "num_inference_steps": 4, "chunk_size": 8}
        config |= {"compile_model": True, "compile_mode": "default"}
    described = pirun.json("inspect", pi05)
    expected = {"steps": 4, "max_delay": 3, "rtc_horizon": 7, "rtc_schedule": "exp", "rtc_guidance": 5}
    assert expected.items() <= described["recipe"]["sampling"].items()
    assert (described["recipe"]["actions"]["horizon"], described["compile_mode"]) == (8, "default")


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ({"type": "pi0_fast"}, "pi0-FAST"),
        ({"type": "act"}, "only pi0, pi05 and smolvla"),
        ({"type": "smolvla"}, "is for SmolVLA, but the weights lack"),
        ({"type": "pi0"}, "the weights are those of pi0.5"),
        ({"type": None}, "no type"),
        ({"use_visual_memory": True, "memory_frames": 0}, "memory_frames"),
        ({"use_proprioceptive_memory": True}, "the weights lack proprio_history_proj"),
        ({"chunk_size": "50"}, "chunk_size"),
        ({"max_action_dim": 16}, "action_in_proj.weight"),
        ({"image_resolution": [448, 448]}, "position_embedding"),
        ({"input_features": {}}, "no VISUAL feature"),
        ({"output_features": {"action": {"shape": [5]}}}, "statistics have 6"),
    ],
    ids=str,
)
def test_refused_configs(pirun, pi05, change, saying):
    with pi05.edit_json("config.json") as config:
        config |= change
    pirun.refuses("infer", pi05, *PI05.flags(), saying=["config.json", saying])


@pytest.mark.parametrize(
    ("edit", "saying"),
    [
        (lambda steps: steps.insert(1, {"registry_name": "crop_processor"}), "crop_processor"),
        (lambda steps: steps.insert(1, {"class": "mine.Smoother"}), "mine.Smoother"),
        (lambda steps: steps.insert(3, steps.pop(4)), "normalizer_processor is repeated or comes later"),
        (lambda steps: steps.pop(4), "lacks the step pi05_prepare"),
        (lambda steps: steps[2]["config"].update(enabled=True), "enabled together"),
        (lambda steps: steps[3].update(state_file="../other.safetensors"), "outside the checkpoint"),
        (lambda steps: steps[3]["config"]["norm_map"].update(STATE="ROBUST"), "ROBUST"),
        (lambda steps: steps[3]["config"]["norm_map"].update(VISUAL="MEAN_STD"), "VISUAL"),
    ],
)
def test_refused_steps(pirun, pi05, edit, saying):
    with pi05.edit_json("policy_preprocessor.json") as pipeline:
        edit(pipeline["steps"])
    pirun.refuses("infer", pi05, *PI05.flags(), saying=["policy_preprocessor.json", saying])


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "policy_postprocessor.json", NORMALIZER])
def test_missing_and_damaged_files_are_named(pirun, pi05, name):
    path = pi05 / name
    path.write_bytes(path.read_bytes()[:-9])
    pirun.refuses("infer", pi05, *PI05.flags(), saying=path.name)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    pirun.refuses("infer", pi05, *PI05.flags(), saying=[path.name, "Git LFS"])
    path.unlink()
    pirun.refuses("infer", pi05, *PI05.flags(), saying=path.name)


@pytest.mark.parametrize("name", ["model.action_in_proj.lora_A.default.weight", "action_in_proj.bias"])
def test_an_extra_tensor_is_named(pirun, pi05, name):
    with pi05.edit_tensors() as tensors:
        tensors[name] = np.zeros(2, np.float32)
    pirun.refuses("infer", pi05, *PI05.flags(), saying=name.removeprefix("model."))


@pytest.mark.parametrize("flag", ["--preset=pi05_libero", "--padding-bin=128", "--base=.", "--preprocessing=old"])
def test_settings_that_do_not_apply(pirun, flag):
    pirun.refuses("infer", PI05.checkpoint, *PI05.flags(), flag, saying=flag.partition("=")[0], status=2)


@pytest.mark.parametrize(("case", "name"), [(PI0, "peft-default"), (PI05, "peft-patterns")], ids=str)
def test_an_adapter_matches_peft(pirun, tmp_path, case, name):
    adapter = make_adapter(Checkpoint.copy(case.checkpoint, tmp_path / "adapter"), name)
    pirun.refuses("infer", adapter, *case.flags(), saying=["/path/to/base", "--base"])
    result = pirun.json("infer", adapter, *case.flags(), f"--base={case.checkpoint}")
    assert action_error(np.array(result["actions"]), np.load(VARIANTS / name / "actions.npy")) <= TOLERANCE
    with adapter.edit_json("adapter_config.json") as config:
        config["base_model_name_or_path"] = str(case.checkpoint)
    assert pirun.json("infer", adapter, *case.flags())["actions"] == result["actions"]


def test_an_adapter_with_only_its_training_config(pirun, pi0):
    make_adapter(pi0, "peft-default")
    remove_processors(pi0)
    policy = pi0.json("config.json") | {"use_peft": False}
    (pi0 / "config.json").unlink()
    renames = {"top": "observation.images.front"}
    (pi0 / "train_config.json").write_text(json.dumps({"policy": policy, "peft": {"r": 16}, "rename_map": renames}))
    described = pirun.json("inspect", pi0, f"--base={PI0.checkpoint}")
    assert described["recipe"]["cameras"][0]["name"] == "top"
    assert any("LoRA adapter is merged" in sentence for sentence in described["assumptions"])


@pytest.mark.parametrize(
    "change",
    [
        {"peft_type": "IA3"},
        {"use_dora": True},
        {"lora_bias": True},
        {"init_lora_weights": "pissa"},
        {"r": 8},
        {"a_later_variant": {"rank": 2}},
        {"alpha_pattern": {"(q|v)_proj": 2}},
    ],
    ids=str,
)
def test_refused_adapter_configs(pirun, pi0, change):
    with make_adapter(pi0, "peft-default").edit_json("adapter_config.json") as config:
        config |= change
    ((field, _),) = change.items()
    saying = {"r": "rank 16", "alpha_pattern": "(q|v)_proj"}.get(field, field)
    pirun.refuses("infer", pi0, *PI0.flags(), f"--base={PI0.checkpoint}", saying=saying)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("action_in_proj.lora_B.weight", None),
        ("action_in_proj.lora_A.weight", (16, 31)),
        ("action_in_proj.lora_magnitude_vector", (4,)),
        ("action_in_proj.bias", (3,)),
        ("other_proj.weight", (3, 3)),
    ],
)
def test_no_adapter_tensor_is_dropped(pirun, pi0, name, shape):
    with make_adapter(pi0, "peft-default").edit_tensors("adapter_model.safetensors") as tensors:
        tensors.pop(f"base_model.model.model.{name}", None)
        if shape:
            tensors[f"base_model.model.model.{name}"] = np.zeros(shape, np.float32)
    pirun.refuses("infer", pi0, *PI0.flags(), f"--base={PI0.checkpoint}", saying=name)


def test_a_whole_recipe_cannot_undo_the_preprocessing_flag(pirun):
    pirun.succeeds("inspect", PI05.checkpoint, "--write-recipe=recipe.json")
    flags = [*PI05.flags(), "--recipe=recipe.json", "--preprocessing=0.4"]
    pirun.refuses("infer", PI05.checkpoint, *flags, saying="images.padding contradicts --preprocessing", status=2)
    PI05.check(pirun, "--recipe=recipe.json", "--preprocessing=0.5")


@pytest.mark.parametrize(("cameras", "warns"), [(["wrist", "front"], True), (["front", "hand"], False)])
def test_a_recipe_that_reorders_the_cameras_warns(pirun, tmp_path, cameras, warns):
    (tmp_path / "recipe.json").write_text(json.dumps({"cameras": cameras}))
    assert (
        "other order" in str(pirun.json("inspect", PI05.checkpoint, "--recipe=recipe.json")["assumptions"])
    ) == warns


@pytest.mark.parametrize("processors", [True, False])
def test_normalised_images_are_refused_with_statistics_from_elsewhere(pirun, pi05, processors):
    with pi05.edit_step("normalizer_processor") as step, pi05.edit_json("config.json") as config:
        step["config"]["norm_map"]["VISUAL"] = config["normalization_mapping"]["VISUAL"] = "MEAN_STD"
    if not processors:
        remove_processors(pi05)
    pirun.refuses("infer", pi05, *PI05.flags(), f"--statistics={PI05.checkpoint}", saying="VISUAL is not IDENTITY")


def test_processors_without_normalisation_warn(pirun, pi05):
    for name in ("policy_preprocessor.json", "policy_postprocessor.json"):
        with pi05.edit_json(name) as pipeline:
            pipeline["steps"] = [step for step in pipeline["steps"] if "normalizer" not in step["registry_name"]]
    assert "actions are in the network's own units" in pirun.succeeds("infer", pi05, *PI05.flags()).stderr


def test_a_config_from_before_0_5_warns_whatever_the_weights_show(pirun, pi05):
    with pi05.edit_json("config.json") as config:
        del config["use_peft"], config["use_relative_actions"]
    assert "the config looks older" in PI05.check(pirun, model=pi05).stderr
