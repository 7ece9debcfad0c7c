"""Follows docs/guide.md: runs each of its commands in order, and saves each of its files."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest
from harness import ROOT, find_case
from harness.manual import code_blocks, section
from harness.package import VARIABLES

GUIDE = (ROOT / "docs/guide.md").read_text()
FILES = {"python": "robot.py", "json": "limits.json"}


class Reader:
    """Has two terminals, one of them for the server."""

    def __init__(self, folder, edits):
        self.folder, self.edits, self.server, self.url = folder, edits, None, None
        self.prelude = f'pirun() {{ {shlex.quote(sys.executable)} -m pirun "$@"; }}\n'

    def follow(self, skipping=None):
        """Returns each command with its output."""
        outputs = []
        for language, code in code_blocks(GUIDE):
            for old, new in self.edits.items():
                code = code.replace(old, new)
            if language in FILES:
                (self.folder / FILES[language]).write_text(code)
            elif code.startswith("MODEL="):
                self.prelude += code
            elif code.startswith("pirun serve"):
                self.serve(code)
            elif language == "sh" and not (skipping and code.startswith(skipping)):
                done = self.run(code)
                assert done.returncode == 0, code + done.stdout + done.stderr
                outputs.append((code, done.stdout))
        return outputs

    def run(self, code):
        if code.startswith("python robot.py"):
            script = self.folder / "robot.py"
            script.write_text(re.sub(r"ws://127.0.0.1:\d+", self.url, script.read_text()))
            code = code.replace("python", shlex.quote(sys.executable))
        return subprocess.run(["sh", "-ec", self.prelude + code], capture_output=True, text=True, **self.place())

    def place(self):
        return {"cwd": self.folder, "env": os.environ | VARIABLES}

    def serve(self, code):
        self.stop()
        command = f"{self.prelude}exec {shlex.quote(sys.executable)} -m {code.strip()} --port 0"
        self.server = subprocess.Popen(["sh", "-ec", command], stdout=subprocess.PIPE, text=True, **self.place())
        self.url = self.server.stdout.readline().removeprefix("Serving on ").strip()

    def stop(self):
        if self.server:
            self.server.send_signal(signal.SIGINT)
            self.server.communicate()
            assert self.server.returncode == 0
            self.server = None


@pytest.fixture
def reader(tmp_path, default_precision):
    with contextlib.ExitStack() as stack:

        def start(edits):
            made = Reader(tmp_path, {"CHUNKS = 10": "CHUNKS = 3"} | edits)
            stack.callback(made.stop)
            return made

        yield start


def check_rehearsals(outputs, joints):
    rehearsals = [printed for code, printed in outputs if code.startswith("python")]
    assert len(rehearsals) == 2
    for printed in rehearsals:
        *actions, summary = printed.splitlines()
        assert {len(action.strip("[]").split()) for action in actions} == {joints}
        assert summary.startswith("3 chunks")


def test_with_the_demo(reader, tmp_path):
    # The stand-in never moves, so after a stall of this machine a new chunk would start far from the last action.
    following = reader({"[0.3, 0.3]": "[2.0, 2.0]"})
    outputs = following.follow()
    check_rehearsals(outputs, joints=2)
    printed = "".join(text for _, text in outputs)
    inspected, evaluated = [code for language, code in code_blocks(GUIDE) if language == "text"][:2]
    assert set(inspected.splitlines()) <= set(printed.splitlines())
    assert evaluated.splitlines()[0] in printed and "No findings." in printed and "Passed" in printed
    assert (tmp_path / "report.html").exists()

    script = tmp_path / "robot.py"
    script.write_text(script.read_text().replace("[0.5, 1.5]", "[29.0, 86.0]"))  # in degrees
    refused = following.run("python robot.py")
    assert (refused.returncode, refused.stdout) == (1, "") and re.search(r"Stopped: .*\[state-range\]", refused.stderr)

    script.write_text(script.read_text().replace("[29.0, 86.0]", "[0.5, 1.5]").replace("(0, 256,", "(0, 1,"))
    blind = following.run("python robot.py")
    assert (blind.returncode, blind.stdout) == (1, "") and re.search("Stopped: .*lens cap", blind.stderr)

    following.stop()
    alone = following.run("python robot.py")
    assert alone.returncode == 1 and re.fullmatch("Stopped: .*Connection refused.*\n", alone.stderr)


def test_with_an_arm_of_six_joints_and_no_dataset(reader):
    case = find_case("lerobot07-pi05/native")
    edits = {
        "MODEL=demo": f"MODEL={shlex.quote(str(case.checkpoint))}",
        ' --dataset "$DATASET"': "",
        "--record": "--record --allow action-range",  # random weights with fresh noise may go anywhere
        '["observation.images.table"]': '["front", "wrist"]',
        "[0.5, 1.5]": json.dumps(case.data["state"]),
        "[-1.5, 0.0]": str([-1000] * 6),
        "[3.0, 3.0]": str([1000] * 6),
        "[0.3, 0.3]": json.dumps([None] * 5 + [1000]),
    }
    check_rehearsals(reader(edits).follow(skipping="pirun eval"), joints=6)


def test_it_explains_every_refusal():
    def codes(text):
        return set(re.findall(r"`([a-z-]+)`", " ".join(re.findall(r"^\| ([^|]*) \|", text, re.MULTILINE))))

    refusals = codes(section("docs/guard.md", "Refusals"))
    assert "state-range" in refusals and codes(section("docs/guide.md", "When pirun refuses")) == refusals
