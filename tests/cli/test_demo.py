"""The trained policy that comes with pirun, in closed loop."""

import shutil
import subprocess

import numpy as np
import pytest
from harness import FIXTURES, PROGRAM, ROOT, SANITIZED, Case, Checkpoint, find_case
from PIL import Image, ImageSequence
from sim import CAMERA_KEY, STEPS, Sim

CHECKPOINT = ROOT / "demo/checkpoint"
GOLDEN = [Case(FIXTURES / f"demo/{name}.json") for name in ("plain", "unusual")]
EPISODES = 10 if SANITIZED else 100
FEW = 4 if SANITIZED else 20


def play(pirun, *flags, episodes=FEW):
    return pirun.json("demo", "--episodes", episodes, "--no-animation", "--threads=1", *flags)


def test_the_checkpoint_is_small():
    assert sum(path.stat().st_size for path in CHECKPOINT.rglob("*") if path.is_file()) <= 3_000_000


@pytest.mark.parametrize("case", GOLDEN, ids=str)
def test_actions_are_lerobots(pirun, case):
    assert "warning" not in case.check(pirun, "--strict", model="demo", tokenizer=None, tolerance=1e-5).stderr


@pytest.mark.parametrize("case", GOLDEN, ids=str)
def test_the_simulator_still_draws_the_world_of_the_training(case):
    world = Sim(case.data["seed"])
    np.testing.assert_allclose(world.state(), case.data["state"], rtol=1e-12)
    np.testing.assert_array_equal(world.camera(), Image.open(case.folder / case.data["images"][CAMERA_KEY]))


def test_it_reaches_the_named_block(pirun):
    result = play(pirun, episodes=EPISODES)
    assert result["success_rate"] == result["successes"] / EPISODES >= 0.9
    assert result["inferences"] == 8 * EPISODES
    assert 0 < result["latency"]["median_ms"] <= result["latency"]["max_ms"]


@pytest.mark.parametrize("withheld", ["prompt", "image"])
def test_it_needs_the_prompt_and_the_image(pirun, withheld):
    result = play(pirun, "--withhold", withheld, "--seed=7", episodes=2 * FEW)
    assert result["success_rate"] <= 0.25
    assert len(result["failed_seeds"]) == 2 * FEW - result["successes"]
    assert set(result["failed_seeds"]) <= set(range(7, 7 + 2 * FEW))


@pytest.mark.parametrize("prompt", ["Touch the Blue cube!", "yellow", "could you find a coloured red thing"])
def test_a_prompt_chooses_the_target(pirun, prompt):
    assert play(pirun, "--prompt", prompt)["success_rate"] >= 0.9


def test_real_time_chunking_smooths_the_joins(pirun):
    results = [play(pirun, "--delay=4", *flags) for flags in ([], ["--rtc"])]
    plain, steered = (result["jump_degrees"]["between_chunks"]["mean"] for result in results)
    assert steered < 0.6 * plain
    assert all(result["success_rate"] >= 0.9 for result in results)


def test_an_episode_is_what_infer_gives_step_by_step(pirun, tmp_path):
    seed, delay, period = 3, 2, 8
    world, commands, chunk = Sim(seed), [], []
    for now in range(0, STEPS, period):
        Image.fromarray(world.camera()).save(tmp_path / "frame.png")
        flags = [f"--state={','.join(map(str, world.state()))}", f"--image={CAMERA_KEY}=frame.png"]
        rest = chunk[period:]
        if rest:
            np.save(tmp_path / "rest.npy", np.float32(rest))
            flags += ["--previous=rest.npy", f"--delay={delay}", f"--rtc-horizon={period}"]
        flags += [f"--prompt={world.prompt()}", f"--seed={seed * STEPS + now}", "--compile-mode=default"]
        chunk = pirun.json("infer", "demo", "--threads=1", *flags)["actions"]
        for command in rest[:delay] + chunk[len(rest[:delay]) : period]:
            world.step(command)
            commands.append(command)
    jumps = np.degrees(np.abs(np.diff(commands, 2, axis=0)).max(1))[period + delay - 2 :: period]

    result = play(pirun, f"--seed={seed}", f"--delay={delay}", "--rtc", "--compile-mode=default", episodes=1)
    assert world.succeeded() and result["successes"] == 1
    expected = {"mean": jumps.mean(), "max": jumps.max()}
    assert result["jump_degrees"]["between_chunks"] == pytest.approx(expected, abs=2e-3)


def test_it_prints_a_summary_and_writes_an_animation(pirun, tmp_path):
    done = pirun.succeeds("demo", "--episodes=1")
    assert "1 of 1 episodes (100%)" in done.stdout and "ms a chunk" in done.stdout and "pirun-demo.gif" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["pirun-demo.gif"]
    with Image.open(tmp_path / "pirun-demo.gif") as film:
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(film)]
        assert film.info["loop"] == 0, "it repeats for ever"
        assert film.info["duration"] == 700, "the last frame, with the verdict, stays"
    assert len(frames) > 8
    assert (frames[0] != frames[4]).any(), "the arm moves"
    view = frames[-1][48:192:3, 364:508:3].astype(int)
    assert np.abs(view - Sim(0).camera()).max() <= 8, "the inset is the camera's picture"


def test_a_folder_that_takes_no_animation_is_only_a_warning(pirun, tmp_path):
    (tmp_path / "pirun-demo.gif").mkdir()
    done = pirun.succeeds("demo", "--episodes=1")
    assert "--animation" in done.stderr and "Success" in done.stdout and "Animation" not in done.stdout


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        (["--prompt=reach the coloured block"], "names 0"),
        (["--prompt=red, not blue"], "names 2"),
        (["--episodes=0"], "--episodes"),
        (["--seed=4294967296"], "--seed"),
        (["--delay=8"], "at most 7"),
        (["--withhold=state"], "--withhold"),
        (["--animation=film.mp4"], ".gif"),
        (["--animation=film.gif", "--no-animation"], "not both"),
    ],
)
def test_wrong_usage(pirun, tmp_path, flags, saying):
    pirun.refuses("demo", *flags, saying=saying, status=2)
    assert not list(tmp_path.iterdir())


def test_another_model_may_drive_if_it_fits(pirun, tmp_path):
    copy = Checkpoint.copy(CHECKPOINT, tmp_path / "copy")
    with copy.edit_tensors() as tensors:
        tensors["model.action_out_proj.weight"] = 0 * tensors["model.action_out_proj.weight"]
    assert play(pirun, copy, episodes=4)["success_rate"] < 0.5

    case = find_case("lerobot-pi05/native")
    pirun.refuses("demo", case.checkpoint, *case.model_flags(), saying="6 actions")


def test_a_failed_run_leaves_no_animation(pirun, tmp_path):
    copy = Checkpoint.copy(CHECKPOINT, tmp_path / "copy")
    for path in copy.path.glob("*.json"):
        path.write_text(path.read_text().replace(CAMERA_KEY, "observation.images.side"))
    pirun.refuses("demo", copy, saying="observation.images.side")
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def test_a_users_own_folder_named_demo_is_pointed_out(pirun, tmp_path):
    case = find_case("lerobot-pi05/native")
    Checkpoint.copy(case.checkpoint, tmp_path / "demo")
    assert "./demo" in GOLDEN[0].check(pirun, model="demo", tokenizer=None).stderr
    case.check(pirun, model="./demo")


@pytest.mark.skipif(SANITIZED, reason="a build with sanitizers is not installed")
def test_an_installation_can_be_moved_and_linked_to(tmp_path):
    subprocess.run(["cmake", "--install", PROGRAM.parent, "--prefix", tmp_path / "a"], check=True, capture_output=True)
    (tmp_path / "a").rename(tmp_path / "b")
    (tmp_path / "link").symlink_to(tmp_path / "b/bin/pirun")

    def run(*args):
        return subprocess.run([tmp_path / "link", *args], cwd=tmp_path, capture_output=True, text=True, check=False)

    assert "2 of 2 episodes" in run("demo", "--episodes=2").stdout
    assert str(tmp_path.resolve() / "b") in run("inspect", "demo", "--json").stdout
    shutil.rmtree(tmp_path / "b/share/pirun")
    done = run("demo")
    assert done.returncode == 1 and "install pirun again" in done.stderr
