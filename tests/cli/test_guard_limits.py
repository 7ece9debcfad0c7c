"""A recipe's hard limits and largest steps."""

import json

import numpy as np
import pytest
from harness import Pirun
from harness.package import pirun
from harness.server import Server, demo_message

STATE = np.array([0.5, 1.5])


@pytest.fixture
def limited(tmp_path):
    """Opens the demo policy with these limits."""

    def open_policy(allow=None, **limits):
        (tmp_path / "recipe.json").write_text(json.dumps({"limits": limits}))
        return pirun.Policy("demo", steps=2, recipe=tmp_path / "recipe.json", allow=allow)

    return open_policy


@pytest.fixture(scope="module")
def free():
    return pirun.Policy("demo", steps=2).infer(demo_message())["actions"]


def largest_steps(start, rows):
    return np.abs(np.diff(np.vstack([start, rows]).astype(float), axis=0)).max(axis=0)


def test_limits_that_hold_change_nothing(limited, free):
    result = limited(low=[-3, None], high=[3, 3], max_step=[1, 1], first_step="from_state").infer(demo_message())
    assert np.array_equal(result["actions"], free)
    assert result["warnings"] == []


@pytest.mark.parametrize("allow", [None, "all"])
def test_a_breach_is_refused_by_default_whatever_is_allowed(limited, free, allow):
    with pytest.raises(pirun.RequestError, match=r"action 1 \(elbow\) .* past the recipe's limit .*\[joint-limit\]"):
        limited(allow, high=[None, float(np.median(free[:, 1]))]).infer(demo_message())
    with pytest.raises(pirun.RequestError, match=r"max_step of 0.001 \[joint-step\]"):
        limited(allow, max_step=[0.001, None], first_step="free").infer(demo_message())


def test_a_clamped_joint_leaves_the_others_alone(limited, free):
    limit = float(np.median(free[:, 1]))
    result = limited(high=[None, limit], on_breach="clamp").infer(demo_message())
    assert np.allclose(result["actions"], np.minimum(free, [np.inf, limit]), rtol=0, atol=1e-6)
    assert float(result["actions"][:, 1].max()) <= limit
    assert [(w["code"], w["subject"]) for w in result["warnings"]] == [("joint-limit", "elbow")]


def test_the_first_step_is_from_the_state_or_from_the_previous_chunk(limited, free):
    step = 0.001
    policy = limited(max_step=[step, step], first_step="from_state", on_breach="clamp")
    assert (largest_steps(STATE, free) > step).all()
    assert (largest_steps(STATE, policy.infer(demo_message())["actions"]) <= step).all()
    continued = policy.infer(demo_message(), previous=free[8:], delay=3)["actions"]
    assert (largest_steps(free[8 + 2], continued[3:]) <= step).all()


def test_a_joint_that_is_outside_its_limits_is_not_snapped_back(limited):
    policy = limited(high=[0.2, None], max_step=[0.01, None], first_step="from_state", on_breach="clamp")
    with pytest.raises(pirun.RequestError, match="move it back inside"):
        policy.infer(demo_message())


def test_the_queue_holds_the_steps_where_chunks_join(limited):
    step, played = 0.002, []
    policy = limited(max_step=[step, step], first_step="from_state", on_breach="clamp")
    with policy.action_queue(rtc=False, interval=2, max_gap=np.inf) as queue:
        for tick in range(30):
            played.append(queue.tick(demo_message(state=STATE + 0.01 * tick)))
            queue.wait()
        assert queue.report.chunks > 5
    assert (largest_steps(STATE, played[1:]) <= step).all()


@pytest.mark.parametrize(
    ("limits", "saying"),
    [
        ({"low": [0]}, "limits.low"),
        ({"low": [1, 1], "high": [2, 0]}, r"limits.*\[1\]"),
        ({"max_step": [0, 1], "first_step": "free"}, "max_step"),
        ({"max_step": [1, 1]}, "first_step"),
        ({"high": [1, "2"]}, r"limits.high\[1\]"),
        ({"high": [1, 2], "on_breach": "warn"}, "clamp"),
    ],
)
def test_limits_that_make_no_sense_are_refused(limited, limits, saying):
    with pytest.raises(pirun.Error, match=saying):
        limited(**limits)


def test_inspect_and_the_server_say_which_limits_hold(tmp_path):
    program = Pirun(tmp_path)
    limits = {"low": [-3, None], "max_step": [0.25, None], "first_step": "from_state", "on_breach": "clamp"}
    (tmp_path / "limits.json").write_text(json.dumps({"limits": limits}))
    (tmp_path / "nulls.json").write_text(json.dumps({"limits": {"low": [None, None]}}))
    shown = " ".join(program.succeeds("inspect", "demo", "--recipe=limits.json").stdout.split())
    assert "is clamped shoulder at least -3, steps of up to 0.25 elbow none" in shown
    assert "Joint limits\n  none" in program.succeeds("inspect", "demo", "--recipe=nulls.json").stdout
    for flags, saying in [(["--recipe=limits.json"], "limits are in force"), ([], "no joint limits")]:
        with Server(tmp_path, "demo", *flags) as server:
            pass
        assert saying in server.log
