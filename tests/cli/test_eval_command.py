"""pirun eval and verify --dataset as commands: the way to Python and back, errors, text and the report."""

import base64
import contextlib
import io
import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from harness import ROOT, TOKENIZER_MODEL, datasets
from harness.datasets import CAMERA, DATASETS, STATE
from harness.evaluation import Fixture, WithPython, evaluate, write_tables
from harness.package import VARIABLES
from PIL import Image
from pirun import _wire
from pirun.dataset import open_dataset
from pirun.evaluation.report import short_name

GOOD = DATASETS / "v3.0-video"
ENTRY_POINT = [sys.executable, "-m", "pirun"]
QUICK = ["--device=cpu", "--compile-mode=default"]
MARKUP = "</script><!-- \x1b]0;title\x07 \x9b31m \u202e\nsecond line"


@pytest.fixture
def pirun(tmp_path):
    return WithPython(tmp_path)


def start(*words, folder, env=None, **options):
    variables = os.environ | VARIABLES | (env or {})
    return subprocess.Popen([*ENTRY_POINT, *map(str, words)], cwd=folder, env=variables, **options)


def report_data(path):
    (text,) = re.findall(r'<script id="report" type="application/json">(.*?)</script>', path.read_text(), re.DOTALL)
    assert "<" not in text
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"the report has {name}"))


# ---- To Python and back ----


def test_the_entry_point_takes_flags_as_every_command_does(tmp_path, home):
    (home / "data").symlink_to(GOOD)
    for module in ("av", "pyarrow", "PIL", "statistics"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('shadowed')")
    words = "eval demo ~/data --episodes [0, 2] --every 8 --compile_mode=default --option epilogue_fusion=false"
    with start(
        *words.split(), "--steps=3", "--report=~/a.html", "--json", folder=tmp_path, stdout=subprocess.PIPE
    ) as job:
        result = json.load(job.stdout)
    assert job.returncode == 0
    assert (result["frames"], result["runs"][0]["steps"]) == (16, 3)
    assert [episode["index"] for episode in result["episodes"]] == [0, 2]
    shown = result | {"model": "demo", "dataset": result["dataset"] | {"name": "data"}}
    assert report_data(home / "a.html").items() > shown.items()


@pytest.mark.parametrize(("command", "module"), [("eval demo data", "pyarrow"), ("verify demo --dataset=data", "av")])
def test_a_python_without_the_extra_says_how_to_get_it(pirun, tmp_path, command, module):
    (tmp_path / "absent").mkdir()
    (tmp_path / f"absent/{module}.py").write_text(f"raise ModuleNotFoundError('No module named {module}')")
    path = {"PYTHONPATH": f"{tmp_path / 'absent'}:{VARIABLES['PYTHONPATH']}"}
    errors = pirun.refuses(*command.split(), env=path, saying=["pirun[eval]", "pip install '.[eval]'", module])
    assert len(errors.splitlines()) == 1


def test_a_python_that_cannot_load_the_package(pirun):
    errors = pirun.refuses("eval", "demo", GOOD, env={"PIRUN_NATIVE_DIR": "nowhere"}, saying="pip install '.[eval]'")
    assert "Traceback" not in errors


@pytest.mark.parametrize(
    ("words", "saying", "status"),
    [
        ("--episodes first", "See `pirun eval --help`", 2),
        ("--map front", "DATASET_KEY=POLICY_KEY", 2),
        ("--compare-steps 5,0", "each of --compare-steps must be", 2),
        ("--compare-precision f32,int4", 'no precision "int4"', 2),
        (f"--tokenizer={TOKENIZER_MODEL}", "use --allow tokenizer", 1),
    ],
)
def test_errors_are_the_programs_own(pirun, words, saying, status):
    pirun.refuses("eval", "demo", GOOD, *words.split(), saying=saying, status=status)


def test_swapped_operands_are_named(pirun):
    pirun.refuses("eval", GOOD, "demo", saying=f"before the dataset: pirun eval demo {GOOD}", status=2)


def test_the_help_gives_the_batch_of_a_cpu(pirun):
    assert "1 on a CPU, up to 8 on a GPU" in " ".join(pirun.succeeds("eval", "--help").stdout.split())


def cut_video(folder):
    path = datasets.video_files(folder)[0]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path.name


def delete_data(folder):
    path = datasets.data_files(folder)[0]
    path.unlink()
    return path.name


def drop_column(folder):
    datasets.change_table(datasets.data_files(folder)[0], lambda table: table.drop_columns("action"))
    return "'action'"


def leave_folder(folder):
    datasets.change_info(folder, data_path="../outside/file-{file_index:03d}.parquet")
    return "../outside"


@pytest.mark.parametrize("damage", [cut_video, delete_data, drop_column, leave_folder])
def test_a_damaged_dataset_gets_one_clear_line_and_no_report(pirun, tmp_path, damage):
    folder = datasets.copy_fixture("v3.0-video", tmp_path)
    (tmp_path / "a.html").write_text("earlier")
    errors = pirun.refuses("eval", "demo", folder, "--every=8", "--report=a.html", *QUICK, saying=damage(folder))
    assert len(errors.splitlines()) == 1
    assert "a fault in pirun" not in errors
    assert (tmp_path / "a.html").read_text() == "earlier"


def test_a_terminal_shows_progress_and_ctrl_c_ends_it_quietly(tmp_path):
    ours, theirs = pty.openpty()
    words = "eval", "demo", GOOD, "--every=1", "--steps=200", "--report=a.html", *QUICK
    options = {"stderr": theirs, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start(*words, folder=tmp_path, env={"TERM": "xterm"}, **options) as job:
        os.close(theirs)
        shown = b""
        while b" left" not in shown:
            shown += os.read(ours, 4096)
        job.send_signal(signal.SIGINT)
    with contextlib.suppress(OSError):  # which is how Linux ends a terminal's output
        while rest := os.read(ours, 4096):
            shown += rest
    os.close(ours)
    assert b"Traceback" not in shown
    assert job.returncode == -signal.SIGINT
    assert re.search(rb"f32 with 200 steps \[[#.]{24}\] +\d+%", shown)
    assert list(tmp_path.iterdir()) == []


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    with start(
        "eval", "demo", GOOD, "--frames=1", *QUICK, folder=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as job:
        job.stdout.close()
        assert job.stderr.read() == b""
    assert job.returncode == -signal.SIGPIPE


# ---- Text ----


def test_the_summary_is_short_and_names_a_choice(pirun, tmp_path):
    folder = datasets.write_dataset(tmp_path / "many", lengths=[2] * 100)
    text = pirun.succeeds("eval", "demo", folder, "--every=2", "--compare-steps=10,2", *QUICK).stdout
    assert len(text.splitlines()) < 55
    assert "Frames   100, from 100 episodes" in text
    assert re.search(r"^f32, 2 steps +[\d.]+ +[\d.]+ % +[\d.]+$", text, re.MULTILINE)
    assert re.search(r"^The fastest whose error .*: f32, \d+ steps\.", text, re.MULTILINE)
    assert "\n  statistics\n" in text


def test_a_datasets_words_are_only_text(pirun, tmp_path):
    folder = datasets.write_dataset(tmp_path / MARKUP.replace("/", ""), tasks=[MARKUP], lengths=[3, 3])
    datasets.change_feature(folder, "action", names=["elbow", MARKUP])
    done = pirun.succeeds("eval", "demo", folder, "--report=a.html", *QUICK)
    refusal = pirun.refuses("eval", "demo", folder, "--episodes=7", saying="no episode 7")
    assert done.stdout.count("</script><!-- ?]0;title? ?31m") >= 3  # two tasks, and a joint in a finding
    for text in (done.stdout, refusal):
        assert "<script><!-- ?]0;title? ?31m ??second line" in text
        assert all(line.isprintable() and not line.startswith("second line") for line in text.split("\n"))
    assert report_data(tmp_path / "a.html")["worst"][0]["task"] == MARKUP


# ---- The report ----


def test_the_examples_are_the_worst_and_line_up_with_the_dataset():
    result = evaluate("demo", GOOD, every=4)
    ranked = [episode["index"] for episode in sorted(result["episodes"], key=lambda episode: -episode["share"])]
    assert [trace["episode"] for trace in result["traces"]] == ranked[::2]
    with open_dataset(GOOD) as dataset:
        for trace in result["traces"]:
            actions = dataset.read_episode(dataset.episodes[trace["episode"]], ["action"]).values["action"]
            assert np.array(trace["recorded"]) == pytest.approx(actions)
            assert [chunk["row"] for chunk in trace["chunks"]] == list(range(0, 64, 4))
            errors = [abs(chunk["actions"] - actions[chunk["row"] :][:16]) for chunk in trace["chunks"]]
            assert np.vstack(errors).mean() == pytest.approx(result["episodes"][trace["episode"]]["error"], rel=1e-4)

        shares = [frame["share"] for frame in result["worst"]]
        assert len(shares) == 6
        assert shares == sorted(shares, reverse=True)
        assert shares[0] > result["episodes"][ranked[0]]["share"]
        for frame in result["worst"]:
            data = dataset.read_episode(dataset.episodes[frame["episode"]], ["action"])
            assert np.array(frame["recorded"]) == pytest.approx(data.values["action"][frame["row"] :][:16])
            error = abs(np.subtract(frame["predicted"], frame["recorded"])).mean()
            assert frame["error"] == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize(("lengths", "worst"), [([3, 20, 3], (1, 12)), ([3], (0, 2))])
def test_the_worst_frames_have_half_a_chunk_if_any_has(tmp_path, lengths, worst):
    actions = [np.ones((length, 2)) for length in lengths]
    for rows in actions:
        rows[-1] = 50
    folder = write_tables(
        tmp_path / "data", {STATE: [np.ones_like(rows) for rows in actions], "action": actions}, [CAMERA]
    )
    frames = evaluate("demo", folder, steps=1)["worst"]
    assert (frames[0]["episode"], frames[0]["row"]) == worst
    assert {frame["episode"] for frame in frames} == {worst[0]}


def test_the_examples_of_long_episodes_and_large_pictures_are_bounded(tmp_path):
    def picture(camera, episode, row):
        return np.kron(datasets.numbered_picture(camera, episode, row), np.ones((8, 8, 1), np.uint8))

    folder = datasets.write_dataset(tmp_path / "large", lengths=[2, 2], picture=picture)
    for frame in evaluate("demo", folder, steps=1)["worst"]:
        (shown,) = frame["pictures"]
        jpeg = Image.open(io.BytesIO(base64.b64decode(shown["url"].removeprefix("data:image/jpeg;base64,"))))
        assert (shown["camera"], jpeg.format, jpeg.size) == (CAMERA, "JPEG", (320, 320))
        assert datasets.place_of(np.asarray(jpeg)[::5, ::5]) == (frame["episode"], frame["row"])

    folder = datasets.write_dataset(tmp_path / "long", lengths=[1500], cameras={CAMERA: "video"})
    (trace,) = evaluate("demo", folder, steps=1, every=10)["traces"]
    assert len(trace["recorded"]) == 1000
    assert 20 < len(trace["chunks"]) <= 40
    assert all(chunk["row"] + len(chunk["actions"]) <= trace["first_row"] + 1000 for chunk in trace["chunks"])


def test_a_report_has_no_absolute_path(pirun, tmp_path):
    pirun.succeeds("eval", ROOT / "demo/checkpoint", GOOD, "--frames=1", "--report=a.html", *QUICK)
    data = report_data(tmp_path / "a.html")
    assert (data["model"], data["dataset"]["name"]) == ("demo/checkpoint", "v3.0-video")
    assert f"{ROOT}/" not in json.dumps(data)


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("outputs/cubes/checkpoints/020000/pretrained_model", "cubes/checkpoints/020000/pretrained_model"),
        ("secret/cubes/val", "cubes/val"),
        ("checkpoint", "checkpoint"),
    ],
)
def test_a_path_keeps_what_tells_it_apart(home, path, shown):
    (home / path).mkdir(parents=True)
    assert short_name(str(home / path)) == shown
    assert short_name("owner/name@v3.0") == "owner/name@v3.0"


def test_a_report_that_does_not_fit_leaves_the_earlier_one_and_the_results(pirun, tmp_path):
    (tmp_path / "a.html").write_text("earlier")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    done = pirun.run("eval", "demo", GOOD, "--frames=2", "--report=a.html", "--json", *QUICK, preexec_fn=limit)
    assert (done.returncode, json.loads(done.stdout)["frames"]) == (1, 2)
    assert "pirun: error: --report: cannot write a.html" in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.html", "earlier")]


# ---- verify ----


def recorded_requests(words):
    """What Python hands to verify."""
    code = "import sys; from pirun.evaluation.command import main; sys.exit(main(sys.argv[1:]))"
    data = subprocess.run(
        [sys.executable, "-c", code, *words], env=os.environ | VARIABLES, stdout=subprocess.PIPE, check=True
    ).stdout
    file = io.BytesIO(data.removeprefix(b"PIRUNREC"))
    entries = [_wire.unpack(file.read(size)) for size in iter(lambda: int.from_bytes(file.read(4), "little"), 0)]
    return [_wire.unpack(entry["request"]) for entry in entries[1:]]


def test_verify_spreads_its_observations_over_the_chosen_episodes(tmp_path):
    folder = datasets.write_dataset(tmp_path / "data", lengths=[20] * 6, cameras={"top": "image"}, vectors={STATE: 2})
    flags = "episodes=2-4", "observations=6", "map=top=table"
    requests = recorded_requests(["verify", "demo", folder, "--", *flags])
    places = [datasets.place_of(request[CAMERA]) for request in requests]
    assert [(episode, row // 10) for episode, row in places] == [(2, 0), (2, 1), (3, 0), (3, 1), (4, 0), (4, 1)]
    assert [request[STATE][0] for request in requests] == [episode + row / 1024 for episode, row in places]


def test_verify_takes_a_dataset_and_leaves_no_file(pirun, tmp_path):
    (tmp_path / "scratch").mkdir()
    command = "verify", "demo", "--device=cpu", "--dataset", GOOD
    variables = {"TMPDIR": tmp_path / "scratch"}
    result = pirun.json(*command, env=variables)
    assert (result["passed"], result["observations"], result["dataset"]) == (True, 20, str(GOOD))
    assert 0 < result["worst_share"] < 1e-5
    failed = pirun.run(*command, "--steps=1", "--observations=4", "--tolerance=0.1%", env=variables)
    assert (failed.returncode, f"Observations  4, from {GOOD}\n" in failed.stdout) == (1, True)
    assert pirun.refuses(*command, "--episodes=9", env=variables, saying="no episode 9").count("error") == 1
    assert list((tmp_path / "scratch").iterdir()) == []


def test_verify_takes_a_memorys_history_from_a_dataset(pirun, tmp_path):
    fixture = Fixture("lerobot07-pi05-mem")
    folder = write_tables(tmp_path / "data", {STATE: [fixture.usual("state", 0, 70)]}, ["front", "wrist"])
    result = pirun.json("verify", fixture.model, "--dataset", folder, "--observations=3", *QUICK)
    assert (result["passed"], result["observations"]) == (True, 3)


def test_demo_names_the_bundled_dataset_even_beside_a_folder_of_that_name(pirun, tmp_path):
    shutil.copytree(GOOD, tmp_path / "demo")
    bundled = pirun.succeeds("eval", "demo", "demo", "--every=64", "--json")
    assert len(json.loads(bundled.stdout)["episodes"]) == 10 and "write ./demo" in bundled.stderr
    assert len(pirun.json("eval", "demo", "./demo", "--every=64")["episodes"]) == 5
