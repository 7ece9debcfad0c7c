"""`pirun view` in a browser, and `pirun inspect` of a recording."""

import json
import shutil
import socket

import numpy as np
import pytest
from harness import FIXTURES, find_case
from harness.browser import MARKUP, Tab, Viewer
from harness.server import Server, case_message, demo_message, read_recording, serve_case
from PIL import Image

STEPS = 12
WARNED = 9


def frame(step):
    return np.random.default_rng(step).integers(0, 256, (48, 48, 3), np.uint8)


@pytest.fixture
def recorded(tmp_path):
    """The file, and the replies to its first client, whose steps lie between the second's."""
    replies = []
    server = Server(tmp_path, "demo", "--record", "--allow=all")
    with server, server.connect() as first, server.connect() as second:
        for step in range(STEPS):
            state = np.array([5 if step == WARNED else 0.5, 1.5])
            replies.append(first.ask(demo_message(table=frame(step), prompt=f"task {step}.", state=state)))
            second.ask(demo_message(prompt=MARKUP + "\x1b[2J\n"))
    return tmp_path / server.address["recording"], replies


def test_the_timeline_leads_to_each_step(browser, recorded):
    path, replies = recorded
    with Viewer(path) as viewer, Tab(browser, viewer.url) as tab:

        def shows_step(step):
            tab.shows(f"Step {step + 1} of {STEPS}", f"task {step}.")
            np.testing.assert_array_equal(tab.frames()["observation.images.table"], frame(step))
            (line,) = tab.lines("elbow", "main")
            np.testing.assert_allclose(line[:, 1], replies[step]["actions"][:, 1], atol=0.01)

        shows_step(0)
        tab.shows(path.name, within="h1")
        tab.page.get_by_label("Step", exact=True).fill("6")
        shows_step(6)
        tab.press("Back")
        shows_step(5)
        tab.press("Next warning")
        shows_step(WARNED)
        tab.shows(replies[WARNED]["warnings"][0]["message"])
        tab.press("Play")
        shows_step(STEPS - 1)

        tab.press("client 2")
        tab.shows(MARKUP, within=".prompt")
        assert tab.fits_a_phone()


@pytest.mark.parametrize("name", ["lerobot-pi05/resize", "openpi-pi0-aloha/resize"])
def test_frames_are_those_that_the_network_got(browser, pirun, tmp_path, name):
    case = find_case(name)
    done = case.check(pirun, "--save-images=seen")
    files = sorted((tmp_path / "seen").glob("*.png"))
    seen = dict(zip(json.loads(done.stdout)["cameras"], (np.asarray(Image.open(file)) for file in files), strict=True))
    with serve_case(tmp_path, case, "--record") as server, server.connect() as wire:
        wire.ask(dict(reversed(case_message(case, "state").items())))
    with Viewer(tmp_path / "policy_records") as viewer, Tab(browser, viewer.url) as tab:
        tab.shows("Step 1 of 1")
        assert list(tab.frames()) == list(seen)
        np.testing.assert_equal(tab.frames(), seen)


@pytest.mark.parametrize("name", ["recordings/version-1.pirec", "released/recording-1.pirec"])
def test_a_recording_without_times_opens_and_claims_no_lack_of_warnings(browser, pirun, name):
    with Viewer(FIXTURES / name) as viewer, Tab(browser, viewer.url) as tab:
        tab.shows("Step 1 of", "has no times", "does not say whether")
        assert tab.frames()
    summary = pirun.json("inspect", FIXTURES / name)
    assert summary["steps"] == len(read_recording(FIXTURES / name)[1]) and "warnings" not in summary
    assert "no times and no warnings" in pirun.succeeds("inspect", FIXTURES / name).stdout


def test_only_the_printed_address_opens_it(recorded):
    path, _ = recorded
    with Viewer(path) as viewer, Viewer(path) as other:
        for route in ["/describe", "/watch/clients", "/watch/step/0", "/watch/timeline/0"]:
            statuses = [viewer.get(route, key).status for key in (viewer.key, other.key, {})]
            assert statuses == [200, 401, 401]
        for route in [f"/watch/step/{2 * STEPS}", "/watch/step/-1", f"/watch/timeline/{10**30}", f"/{path.name}"]:
            assert viewer.get(route, viewer.key).status == 404
        with socket.socket() as probe:
            probe.settimeout(2)  # macOS lacks this address, and gives no answer
            assert probe.connect_ex(("127.0.0.2", viewer.port)) != 0, "it listens on more than one address"

        path.write_bytes(b"")
        assert viewer.get("/watch/step/3", viewer.key).status == 500


def test_inspect_sums_a_recording_up(pirun, recorded):
    path, replies = recorded
    _, steps = read_recording(path)
    assert [step["warnings"] for step in steps[::2]] == [reply["warnings"] for reply in replies]
    assert [step["infer_ms"] for step in steps[::2]] == [reply["policy_timing"]["infer_ms"] for reply in replies]
    assert [step["wait_ms"] for step in steps[::2]] == [reply["server_timing"]["wait_ms"] for reply in replies]

    summary = pirun.json("inspect", shutil.copy(path, path.with_name("renamed")))
    assert summary["steps"] == 2 * STEPS and summary["seconds"] == steps[-1]["time"] - steps[0]["time"]
    assert [(client["number"], client["steps"]) for client in summary["clients"]] == [(1, STEPS), (2, STEPS)]
    assert summary["inference"]["max_ms"] == pytest.approx(max(step["infer_ms"] for step in steps), abs=1e-3)
    assert {"code": "unusual-state", "steps": 1} in summary["warnings"]
    assert summary["prompts"][1] == {"text": MARKUP + "\x1b[2J\n", "steps": STEPS}

    path.with_name("renamed").unlink()
    printed = pirun.succeeds("inspect", path.parent).stdout
    assert f"{2 * STEPS} steps" in printed and "unusual-state" in printed and "\x1b" not in printed
    pirun.refuses("inspect", path, "--steps=2", saying=["--steps", "recording"], status=2)


def test_the_steps_before_a_cut_or_damage_are_kept(pirun, recorded):
    path, _ = recorded
    whole = path.read_bytes()
    for content, steps, saying in [(whole[:-5], 23, "ends inside a step"), (whole + b"\1\0\0\0x", 24, "step 25")]:
        path.write_bytes(content)
        done = pirun.succeeds("inspect", path, "--json")
        assert json.loads(done.stdout)["steps"] == steps and saying in done.stderr


def test_what_cannot_be_shown_is_refused(pirun, tmp_path):
    pirun.refuses("view", "absent.pirec", saying="absent.pirec")
    pirun.refuses("view", tmp_path, saying="serve --record")
    (tmp_path / "other.pirec").write_text("not a recording")
    for command in ("view", "inspect"):
        pirun.refuses(command, "other.pirec", saying="not a recording")
    with Server(tmp_path, "demo", "--record") as server:
        pirun.refuses("view", server.address["recording"], saying="no step")
        assert pirun.json("inspect", server.address["recording"])["steps"] == 0
        pirun.refuses("view", FIXTURES / "recordings", "--port", server.port, saying="another --port")
