"""The live page of `pirun serve`, in a browser."""

import json
import re

import numpy as np
import pytest
from harness import find_case
from harness.browser import MARKUP, Tab
from harness.server import Server, case_message, demo_message, serve_case
from PIL import Image

CAMERA = "observation.images.table"


def watch(browser, server):
    tab = Tab(browser, f"http://127.0.0.1:{server.port}/")
    tab.shows("Waiting for a request")
    return tab


def test_it_shows_a_step_and_joins_its_chunk_to_the_earlier_ones(browser, tmp_path):
    with Server(tmp_path, "demo") as server, server.connect() as wire, watch(browser, server) as tab:
        tab.shows("1 client connected")
        first = wire.ask(demo_message())["actions"]
        second = wire.ask(demo_message(state=first[4], played=5))["actions"]
        last = demo_message(state=second[2], previous=second[3:9], delay=2, prompt="reach the blue block")
        reply = wire.ask(last)
        tab.shows("reach the blue block", "client 1 (127.0.0.1)", "ms of inference")

        np.testing.assert_array_equal(tab.frames()[CAMERA], last["table"])
        names, values, ranges = zip(*tab.joints(), strict=True)
        assert names == ("shoulder", "elbow") and ranges == ("-0.387 to 1.77", "0.805 to 2.28")
        np.testing.assert_allclose(np.float64(values), second[2], rtol=5e-3)
        shown_ms = re.search(r"([\d.]+) ms of inference", tab.page.inner_text("main"))[1]
        assert float(shown_ms) == pytest.approx(reply["policy_timing"]["infer_ms"], rel=5e-3)

        def assert_line(line, rows, values):
            np.testing.assert_allclose(line, np.column_stack([rows, values]), atol=0.01)

        assert_line(*tab.lines("elbow", "main"), range(16), reply["actions"][:, 1])
        played_second, played_first = tab.lines("elbow", "plain")
        assert_line(played_second, range(-3, 2), second[:5, 1])
        assert_line(played_first, range(-8, -3), first[:5, 1])
        assert_line(*tab.lines("elbow", "second dots"), [0, -3, -8], [second[2, 1], first[4, 1], 1.5])
        assert "does not say" not in tab.page.inner_text("main")

        wire.ask(demo_message(state=reply["actions"][-1], previous=np.zeros((0, 2)), prompt="all played"))
        tab.shows("all played")
        assert_line(tab.lines("elbow", "plain")[0], range(-16, 0), reply["actions"][:, 1])
        wire.ask(demo_message(prompt="a new episode"))
        tab.shows("a new episode")
        assert not tab.lines("elbow", "plain")
        wire.ask(demo_message())
        tab.shows("does not say how many rows it plays")
        assert [len(line) for line in tab.lines("elbow", "faint")] == [16]
        assert tab.fits_a_phone()


def test_prompts_and_names_stay_text(browser, tmp_path):
    names = {"names": [MARKUP + "1", "x" * 100]}
    (tmp_path / "names.json").write_text(json.dumps({"cameras": [MARKUP], "state": names, "actions": names}))
    message = demo_message(table=..., prompt=MARKUP + " " + "y" * 300, state=np.array([5, 1.5]))
    with Server(tmp_path, "demo", "--recipe=names.json", "--allow=all") as server, watch(browser, server) as tab:
        with server.connect() as wire:
            wire.ask(message | {MARKUP: demo_message()["table"]})
        tab.shows(message["prompt"], within=".prompt")
        tab.shows(f"state value 0 ({MARKUP}1)", within="section:has(.notice)")
        assert list(tab.frames()) == [MARKUP] and tab.joints()[0][0] == MARKUP + "1"
        assert tab.lines(MARKUP + "1", "main") and tab.fits_a_phone()


def test_each_client_has_its_own_frames_as_the_network_got_them(browser, pirun, tmp_path):
    case = find_case("lerobot-pi05/resize")
    case.check(pirun, "--save-images=seen")
    seen = {path.stem[2:]: np.asarray(Image.open(path)) for path in (tmp_path / "seen").glob("*.png")}
    other = case_message(find_case("lerobot-pi05/missing-camera"))
    with serve_case(tmp_path, case, "--max-batch=3") as server, watch(browser, server) as tab:
        with server.connect() as broken, server.connect() as first, server.connect() as second:
            with server.frozen():
                broken.send(b"")
                first.send(case_message(case))
                second.send(other)
            first.reply(), second.reply()
            tab.press("client 3")
            tab.shows("was not sent", "missing-camera")
            assert list(tab.frames()) == [key for key in other if key in seen]
            tab.press("client 2")
            tab.shows(case.data["prompt"], "None")
            np.testing.assert_equal(tab.frames(), seen)
        tab.shows("client 2 (127.0.0.1) · left")


def test_a_warning_stays_after_its_step_and_a_paused_page_stays_as_it_is(browser, tmp_path):
    with Server(tmp_path, "demo") as server, server.connect() as wire, watch(browser, server) as tab:
        wire.ask(demo_message(state=np.array([5, 1.5])))
        tab.shows("unusual-state")
        assert tab.page.locator(".gauge.outside").count() == 1
        with server.connect() as other:
            for state in [5, *[0.5] * 12]:
                other.ask(demo_message(state=np.array([state, 1.5]), prompt="another task"))
            tab.press("client 2 (127.0.0.1) · warnings")
            tab.shows("another task", "unusual-state (last at step 1)")
        wire.ask(demo_message())
        tab.press("client 1")
        tab.shows("reach the red block", "unusual-state (last at step 1)")
        assert tab.page.locator(".gauge.outside").count() == 0

        tab.press("Pause")
        wire.ask(demo_message(prompt="reach the blue block"))
        tab.page.wait_for_timeout(700)
        tab.shows("reach the red block", "The robots are not")
        tab.press("Resume")
        tab.shows("reach the blue block")


def test_a_refusal_from_before_the_page_was_opened_is_shown(browser, tmp_path):
    with Server(tmp_path, "demo") as server:
        server.refuses(demo_message(state=np.array([2048, 1.5])))
        with Tab(browser, f"http://127.0.0.1:{server.port}/") as tab:
            tab.shows("failed", "far outside its training range")
            assert tab.joints()[0][:2] == ("shoulder", "2048") and not tab.frames()


def test_alohas_state_is_set_against_its_range_as_the_guard_does_it(browser, tmp_path):
    case = find_case("openpi-pi0-aloha/native")
    far_away = {"mode": "range", "low": [100] * 14, "high": [101] * 14, "mean": None, "std": None}
    (tmp_path / "far.json").write_text(json.dumps({"state": {"normalization": far_away}}))
    with serve_case(tmp_path, case, "--recipe=far.json") as server, watch(browser, server) as tab:
        with server.connect() as wire:
            warnings = wire.ask(case_message(case, "state"))["warnings"]
        tab.shows("after the Aloha adapter")
        judged = [re.search(r" is (\S+),", each["message"])[1] for each in warnings if each["code"] == "state-range"]
        np.testing.assert_allclose([float(value) for _, value, _ in tab.joints()], np.float64(judged), rtol=5e-3)


def test_it_asks_for_the_key(browser, tmp_path):
    key = "a+b c/d="
    with Server(tmp_path, "demo", env={"PIRUN_API_KEY": key}) as server:
        with Tab(browser, f"http://127.0.0.1:{server.port}/") as tab:
            assert tab.response.status == 401
            for typed, answer in [("wrong", "That key was refused"), (key, "Waiting for a request")]:
                tab.page.get_by_label("Key").fill(typed)
                tab.press("Open")
                tab.shows(answer)
            assert not tab.page.context.cookies()
        with Tab(browser, f"http://127.0.0.1:{server.port}/#key={key}") as tab:
            tab.shows("Waiting for a request")


def test_it_says_when_the_server_is_gone_and_starts_afresh_with_the_next(browser, tmp_path):
    with Server(tmp_path, "demo") as server, watch(browser, server) as tab:
        with server.connect() as wire:
            wire.ask(demo_message())
        tab.shows("reach the red block")
        server.kill()
        tab.shows("pirun does not answer")
        with Server(tmp_path, "demo", "--steps=3", f"--port={server.port}"):
            tab.shows("3 flow steps", "Waiting for a request")
            assert not tab.frames()
