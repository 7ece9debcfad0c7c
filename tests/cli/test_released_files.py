"""What users stored with a released pirun still opens, whole, and means what it meant."""

from harness import FIXTURES, find_case

RELEASED = FIXTURES / "released"
TRAINED = find_case("lerobot07-pi05-prefix/delay8-steps4")
GUIDED = find_case("lerobot07-pi05-prefix/guided")


def test_a_recipe(pirun):
    TRAINED.check(pirun, f"--recipe={RELEASED / 'recipe-1.json'}")


def test_an_export(pirun):
    export = RELEASED / "export-1.onnx"
    assert TRAINED.error(pirun.json("infer", export, *TRAINED.observation_flags())["actions"]) <= 3e-4
    assert pirun.json("inspect", export)["rtc_modes"] == ["trained"]
    pirun.refuses("infer", export, *GUIDED.observation_flags(), saying=["guided", "pirun export"])


def test_a_split_export(pirun):
    export = FIXTURES / "exports/format-2.onnx"
    assert TRAINED.error(pirun.json("infer", export, *TRAINED.observation_flags())["actions"]) <= 3e-4
    assert pirun.json("inspect", export)["rtc_modes"] == ["guided", "trained"]
