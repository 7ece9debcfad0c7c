"""Guided and trained real-time chunking, on the command line, in exports and on the wire."""

import json

import numpy as np
import pytest
from harness import TOLERANCE, Checkpoint, find_case
from harness.exports import actions_of
from harness.server import case_message, serve_case

GUIDED = find_case("lerobot07-pi05-prefix/guided")
TRAINED = find_case("lerobot07-pi05-prefix/delay5-resize")
PLAIN = find_case("lerobot-pi05/rtc-exp")
SETTINGS = {"rtc_horizon": 10, "rtc_schedule": "linear", "rtc_guidance": 10}  # the guided case's, and the defaults
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]


def without_settings(case):
    return [flag for flag in case.observation_flags() if not flag.startswith("--rtc-")]


def gives(pirun, case, model, *flags):
    return case.error(actions_of(pirun, model, *without_settings(case), *flags)) <= TOLERANCE


@pytest.mark.parametrize("flag", [*FLAGS, "--rtc-mode=guided", "--rtc-mode=GUIDED"])
def test_each_guidance_setting_implies_guided(pirun, flag):
    assert gives(pirun, GUIDED, GUIDED.checkpoint, flag)


def test_a_policy_trained_with_a_prefix_uses_it_by_default(pirun):
    assert not gives(pirun, GUIDED, GUIDED.checkpoint)
    assert gives(pirun, TRAINED, TRAINED.checkpoint, "--rtc-mode=trained")
    assert "guided, trained (by default trained)" in pirun.succeeds("inspect", TRAINED.checkpoint).stdout


@pytest.mark.parametrize("flag", FLAGS)
def test_a_guidance_setting_is_an_error_in_trained_mode(pirun, flag):
    name = flag.removeprefix("--").partition("=")[0].replace("-", "_")
    pirun.refuses("infer", TRAINED.checkpoint, *TRAINED.flags(), "--rtc-mode=trained", flag, saying=[name, "no effect"])


def test_modes_that_cannot_apply(pirun):
    flags = [*PLAIN.model_flags(), *without_settings(PLAIN)]
    pirun.refuses("infer", PLAIN.checkpoint, *flags, "--rtc-mode=trained", saying="not trained with an action prefix")
    pirun.refuses("infer", PLAIN.checkpoint, *flags, "--rtc-mode=both", saying="guided, trained", status=2)
    native = find_case("lerobot07-pi05-prefix/native")
    pirun.refuses("infer", native.checkpoint, *native.flags(), "--rtc-mode=guided", saying="--previous", status=2)
    pirun.refuses("demo", "--rtc-mode=guided", "--no-animation", saying="without --rtc", status=2)


def test_the_configs_mode_is_only_the_default(pirun, tmp_path):
    copy = Checkpoint.copy(GUIDED.checkpoint, tmp_path / "copy")
    with copy.edit_json("config.json") as config:
        config["rtc_config"] = {"enabled": True, "mode": "guided"}
    assert gives(pirun, GUIDED, copy)
    assert gives(pirun, TRAINED, copy, "--rtc-mode=trained")
    with copy.edit_json("config.json") as config:
        config["rtc_config"]["sigma_d"] = 0.2
    pirun.refuses("inspect", copy, saying=["rtc_config", "sigma_d"])


@pytest.mark.parametrize("sampling", [{"rtc_mode": "guided"}, {"rtc_horizon": 10}, {"max_delay": 0}], ids=str)
def test_a_recipe_chooses_the_default(pirun, tmp_path, sampling):
    (tmp_path / "recipe.json").write_text(json.dumps({"sampling": sampling}))
    assert gives(pirun, GUIDED, GUIDED.checkpoint, "--recipe=recipe.json")


@pytest.mark.parametrize(
    ("flags", "modes"),
    [
        ([], ["guided", "trained"]),
        (["--rtc-mode=guided"], ["guided"]),
        (["--rtc-mode=trained"], ["trained"]),
        (["--require-inputs"], ["trained"]),
        (["--require-inputs", "--rtc-mode=all"], ["guided", "trained"]),
    ],
    ids=str,
)
def test_an_export_does_the_modes_that_it_lists(pirun, exports, flags, modes):
    export = exports(GUIDED, *flags)
    assert pirun.json("inspect", export)["rtc_modes"] == modes
    for mode, case in ("guided", GUIDED), ("trained", TRAINED):
        if mode in modes:
            assert gives(pirun, case, export, f"--rtc-mode={mode}")
        else:
            pirun.refuses("infer", export, *without_settings(case), f"--rtc-mode={mode}", saying=mode)


def test_the_server(tmp_path):
    guided = {key: value for key, value in case_message(GUIDED).items() if key not in SETTINGS}
    first = {key: value for key, value in guided.items() if key not in ("previous", "delay")}
    with serve_case(tmp_path, GUIDED) as server:
        assert json.loads(server.get("/describe").text)["rtc_modes"] == ["guided", "trained"]
        with server.connect() as wire:
            for change in {"rtc_mode": "guided"}, {"rtc_schedule": "linear"}:
                assert GUIDED.error(wire.ask(guided | change)["actions"]) <= TOLERANCE
            for change in {"rtc_mode": "trained"}, {}:
                assert TRAINED.error(wire.ask(case_message(TRAINED) | change)["actions"]) <= TOLERANCE
            plain = wire.ask(first)["actions"]
            assert np.array_equal(wire.ask(first | SETTINGS | {"previous": None})["actions"], plain)
        server.refuses(guided | {"rtc_mode": "trained", "rtc_horizon": 10}, "rtc_horizon has no effect")
        server.refuses(guided | {"rtc_mode": "both"}, "rtc_mode", "guided, trained")
        for name, value in (SETTINGS | {"rtc_mode": "guided"}).items():
            server.refuses(first | {name: value}, f"{name} has no effect without previous")
