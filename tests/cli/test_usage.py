"""The command line's spelling, help and exit statuses."""

import re
from pathlib import Path

import pytest
from harness import ROOT, find_case

CASE = find_case("lerobot-pi05/native")
STATE = [str(value) for value in CASE.data["state"]]
COMMANDS = sorted(re.findall(r"X\((\w+)\) *\\?\n", (ROOT / "apps/commands/commands.h").read_text()))


def test_version(pirun):
    version = re.search(r'PIRUN_VERSION "(.*)"', (ROOT / "include/pirun.h").read_text())[1]
    assert pirun.succeeds("--version").stdout == f"pirun {version}\n"


def test_without_a_command_the_overview_is_an_error(pirun):
    done = pirun.run()
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == pirun.succeeds("--help").stdout == pirun.succeeds("help").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_the_manual_cover_every_flag(pirun, command):
    assert f"\n  {command} " in pirun.succeeds("--help").stdout
    text = pirun.succeeds(command, "--help").stdout
    assert text == pirun.succeeds("help", command).stdout == pirun.succeeds(command, "-h").stdout
    assert text.startswith(f"Usage: pirun {command}")
    assert max(map(len, text.splitlines())) <= 120
    flags = re.findall(r"^  (--[a-z][\w.-]*)", text, re.MULTILINE)
    assert flags and len(flags) == len(set(flags))
    documented = set(re.findall(r"--[\w-]+(?:\.\w+)?", "".join(page.read_text() for page in ROOT.glob("docs/*.md"))))
    assert set(flags) <= documented


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("infre", "did you mean infer?"),
        ("fly", "one of"),
        ("infer", "needs a MODEL"),
        ("infer a b", "one MODEL"),
        ("devices cpu", "only flags"),
        ("infer m --promt x", "did you mean --prompt?"),
        ("infer m --sede=1", "did you mean --seed?"),
        ("infer m --images=a=b", "did you mean --image?"),
        ("infer m --mode none", "did you mean --compile-mode?"),
        ("infer m -prompt x", "did you mean --prompt?"),
        ("inspect m --runs 3", "no flag --runs"),
        ("infer m --prompt", "--prompt needs a value"),
        ("infer m --prompt --json", "--prompt needs a value"),
        ("infer m --json=maybe", "true or false"),
        ("infer m --seed -1", "--seed"),
        ("infer m --seed 18446744073709551616", "--seed"),
        ("infer m --seed 1.5", "--seed"),
        ("infer m --seed 1 --noise n.npy", "only one"),
        ("infer m --image front.png", "KEY=FILE"),
        ("infer m --image front=", "KEY=FILE"),
        ("infer m --state=", "no values"),
        ("infer m --state 1,,2", "value 2 is missing"),
        ("infer m --state 1,two,3", "'two'"),
        ("infer m --state 1;2", "'1;2'"),
        ("infer m --state [1,2", "'[1'"),
        ("infer m --state [[1,2],[3,4]]", "not a number"),
        ("infer m --delay 2", "--previous"),
        ("infer m --rtc-schedule exp", "--previous"),
        ("infer m --previous p.npy --delay -1", "--delay"),
        ("infer m --previous p.npy --rtc-schedule cubic", "linear, exp, ones, zeros"),
        ("infer m --previous p.npy --rtc-guidance nan", "--rtc-guidance"),
        ("infer m --output .", "folder"),
        ("infer m --option fusion", "NAME=VALUE"),
        ("infer m --steps 0", "steps"),
        ("infer m --threads many", "threads"),
        ("infer m --compile-mode fastest", "max-autotune"),
        ("bench m --runs 0", "--runs"),
        ("bench m --warmup -1", "--warmup"),
        ("bench m --batch 0", "--batch"),
        ("bench m --batch 129", "128"),
        ("bench m --batch 4 --max-batch 2", "leave --max-batch out"),
        ("serve m --max-batch 129", "from 1 to 128"),
        ("infer m --max-batch 2", "no flag --max-batch"),
        ("view", "needs a RECORDING"),
        ("view a b", "one RECORDING"),
        ("eval m", "needs a DATASET"),
        ("eval m d e", "one MODEL and one DATASET"),
        ("eval m d --episode 1", "did you mean --episodes?"),
        ("eval m d --every 0", "--every"),
        ("eval m d --frames all", "--frames"),
        ("eval m d --seed -1", "--seed"),
        ("eval m d --max-batch 129", "from 1 to 128"),
        ("eval m d --threads many", "--threads"),
        ("eval m d --precision f32,int8", "use --compare-precision f32,int8"),
        ("eval m d --precision int8,expert=int16,f32", "use --compare-precision int8,expert=int16,f32"),
        ("eval m d --steps 2,5,10", "use --compare-steps 2,5,10"),
        ("eval m d --report r.json", "only .html"),
        ("verify m --episodes 0", "without --dataset"),
        ("verify m --dataset d --recording r", "leave out --recording"),
        ("verify m --dataset d --prompt p", "leave out --prompt"),
        ("bench m --frame-size 640", "WxH"),
        ("bench m --frame-size 99999999999x99999999999", "WxH"),
    ],
)
def test_wrong_usage(pirun, words, saying):
    assert "--help" in pirun.refuses(*words.split(), saying=saying, status=2)


@pytest.mark.parametrize(
    "words",
    [
        [",".join(STATE) + ","],
        [", ".join(STATE)],
        [" ".join(STATE)],
        ["[" + ", ".join(STATE) + "]"],
        ["[[ " + "\n  ".join(STATE) + " ]]"],
        ["(" + ",\t".join(STATE) + ")\r\n"],
        [" observation.state = [" + " ".join(STATE) + "]"],
        [",".join(f"{float(value):+.9E}" for value in STATE)],
        STATE,
        ("[" + ", ".join(STATE) + "]").split(),
    ],
)
def test_ways_to_type_a_state(pirun, words):
    result = pirun.json("infer", CASE.checkpoint, "--state", *words, *CASE.flags(state=None))
    assert result["token_ids"] == CASE.data["token_ids"]


def test_spellings_of_flags_agree(pirun, home):
    (home / "a=b.png").symlink_to(CASE.folder / CASE.data["images"]["observation.images.front"])
    Path(pirun.folder, "010000").symlink_to(CASE.checkpoint)  # a model that looks like one more joint
    flags = CASE.flags(state=None, images=None, prompt=None)
    image = "observation.images.front=~/a=b.png"
    joined = ["010000", "--state=-1,2,3,4,5,6", "--prompt=--up", "--compile-mode=default", f"--image={image}"]
    apart = ["--compile_mode", "default", "--prompt", "--up", "--image", image, "--state", "-1,2,3,4,5,6", "010000"]
    assert pirun.json("infer", *joined, *flags)["actions"] == pirun.json("infer", *apart, *flags)["actions"]


@pytest.mark.parametrize("words", ["eval m d --precision int8,expert=int16", "verify m --dataset d"])
def test_the_program_alone_says_how_to_read_datasets(pirun, words):
    pirun.refuses(*words.split(), env={"PIRUN_PYTHON": None}, saying=["pirun[eval]", "pip install '.[eval]'"])


@pytest.mark.parametrize("words", ["eval demo d", "verify demo --dataset d"])
def test_a_python_that_is_gone_is_named(pirun, words):
    pirun.refuses(*words.split(), env={"PIRUN_PYTHON": "gone/python"}, saying="cannot run gone/python")


def test_a_report_that_cannot_be_written_fails_before_the_work(pirun):
    pirun.refuses("eval", "m", "d", "--report=nowhere/a.html", saying="cannot write nowhere/a.html")


def test_the_last_of_a_repeated_flag_counts(pirun):
    assert pirun.json("inspect", CASE.checkpoint, "--steps=3", "--steps=4")["recipe"]["sampling"]["steps"] == 4


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_results_that_cannot_be_written_are_a_failure(pirun):
    with open("/dev/full", "w") as full:
        pirun.refuses("infer", CASE.checkpoint, *CASE.flags(), saying="standard output", stdout=full)
