"""Policy.infer_batch: each observation gets what it would get alone, and each robot has its own history."""

import io
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import TOKENIZER_MODEL, TOLERANCE, Pirun, find_case
from harness.checkpoints import with_continuous_state
from harness.package import open_case, pirun
from harness.server import case_message, demo_message
from PIL import Image

HERE, THERE = np.array([0.0, 1.0]), np.array([1.7, 2.2])
EXACT = {"device": "cpu", "options": {"cpu.blas": "none"}}  # a BLAS rounds by the number of rows


@pytest.fixture
def demo():
    with pirun.Policy("demo", compile_mode="default", steps=2, max_batch=3, **EXACT) as policy:
        yield policy


def codes(results):
    return [[warning["code"] for warning in result["warnings"]] for result in results]


def assert_same_as_alone(policy, observations, results):
    for observation, result in zip(observations, results, strict=True):
        alone = policy.infer(observation)
        assert result.keys() == alone.keys()
        assert result["actions"].dtype == np.float32
        assert np.array_equal(result["actions"], alone["actions"])
        assert result["warnings"] == alone["warnings"]


@pytest.mark.parametrize("max_batch", [None, 3, 8])
def test_observations_may_differ_in_every_way(max_batch):
    previous = np.tile([0.5, 1.5], (6, 1))
    observations = [
        demo_message(),
        demo_message(seed=1, prompt="blue"),
        demo_message(seed=..., noise=np.random.default_rng(0).standard_normal((16, 2))),
        demo_message(previous=previous, delay=2),
        demo_message(previous=previous, delay=1, rtc_horizon=3, rtc_schedule="exp"),
        demo_message(state=[5, 1.5]),
        demo_message(channel_order="bgr"),
    ]
    with pirun.Policy("demo", compile_mode="default", steps=2, max_batch=max_batch, **EXACT) as policy:
        assert policy.max_batch == (max_batch or 1)
        results = policy.infer_batch(iter(observations))
        assert_same_as_alone(policy, observations, results)
    assert len({result["actions"].tobytes() for result in results}) == len(observations)


def test_observations_may_have_different_cameras():
    case = find_case("lerobot-pi05/native")
    both = case_message(case)
    observations = [both | {"observation.images.front": None}, both, both | {"observation.images.wrist": None}]
    with open_case(case, max_batch=3, allow="missing-camera,action-range", **EXACT) as policy:
        results = policy.infer_batch(observations)
        assert_same_as_alone(policy, observations, results)
    assert case.error(results[1]["actions"]) <= TOLERANCE


def test_each_observation_has_its_own_state_row_among_shared_text(tmp_path):
    case = find_case("opentau-pi05/missing_camera")
    checkpoint = with_continuous_state(Pirun(tmp_path), case.checkpoint, tmp_path / "copy")
    first = case_message(case, state_key="state")
    observations = [first, first | {"prompt": "stop"}, first | {"state": first["state"] * 0.9}]
    with pirun.Policy(checkpoint, tokenizer=TOKENIZER_MODEL, max_batch=3, allow="all", **EXACT) as policy:
        results = policy.infer_batch(observations)
        assert_same_as_alone(policy, observations, results)
    assert len({result["actions"].tobytes() for result in results}) == 3


def test_a_generator_may_reuse_its_dictionary_and_its_frame(demo):
    def observations():
        message = demo_message()
        for robot in range(4):
            message["seed"] = robot
            message["table"][:] = np.roll(message["table"], 1, axis=0)
            yield message

    alone = [demo.infer(observation)["actions"] for observation in observations()]
    together = [result["actions"] for result in demo.infer_batch(observations())]
    assert np.array_equal(together, alone)


def test_a_long_list_runs_in_batches_of_max_batch(demo):
    """The members of a batch report one time, which is the batch's."""
    times = [result["policy_timing"]["infer_ms"] for result in demo.infer_batch([demo_message()] * 7)]
    assert times == [times[0]] * 3 + [times[3]] * 3 + [times[6]]


def test_each_observation_without_a_seed_has_fresh_noise(demo):
    first, second = demo.infer_batch([demo_message(seed=...)] * 2)
    assert not np.array_equal(first["actions"], second["actions"])


def cut_off_picture():
    file = io.BytesIO()
    Image.fromarray(demo_message()["table"]).save(file, "PNG")
    return Image.open(io.BytesIO(file.getvalue()[:2000]))


def closed_picture():
    picture = Image.fromarray(demo_message()["table"])
    picture.close()
    return picture


@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize(
    ("bad", "saying"),
    [
        (None, "a dictionary"),
        (demo_message(table=cut_off_picture()), "cannot be read"),
        (demo_message(table=closed_picture()), "cannot be read"),
        (demo_message(seed=-1), "seed"),
        (demo_message(state=[np.nan, 1.5]), "finite"),
        (demo_message(state=[2048, 1.5]), "state-range"),
    ],
    ids=["no dictionary", "unreadable", "closed", "malformed", "not finite", "refused"],
)
def test_a_bad_observation_fails_alone(demo, position, bad, saying):
    sound = [demo_message(seed=0), demo_message(seed=1), demo_message(seed=2, state=[5, 1.5])]
    results = demo.infer_batch([*sound[:position], bad, *sound[position:]])
    failure = results.pop(position)
    assert isinstance(failure, pirun.RequestError)
    with pytest.raises(pirun.RequestError, match=saying):
        failure["actions"]
    with pytest.raises(pirun.RequestError, match=saying):
        failure.get("actions")
    assert_same_as_alone(demo, sound, results)


def test_wrong_calls_are_raised(demo):
    assert demo.infer_batch([]) == []
    with pytest.raises(pirun.ArgumentError, match="a list"):
        demo.infer_batch(demo_message())
    with pytest.raises(pirun.ArgumentError, match="1 names for 2"):
        demo.infer_batch([demo_message()] * 2, robots=["left"])
    with pytest.raises(pirun.ArgumentError, match="left more than once"):
        demo.infer_batch([demo_message()] * 4, robots=["left", "right", "rear", "left"])
    for robots in (1, [[0]]):
        with pytest.raises(pirun.ArgumentError, match="numbers or strings"):
            demo.infer_batch([demo_message()], robots=robots)
    with pytest.raises(pirun.ArgumentError, match="from 1 to 128"):
        pirun.Policy("demo", max_batch=129)
    demo.close()
    with pytest.raises(pirun.ArgumentError, match="closed"):
        demo.infer_batch([demo_message()])


def test_a_dry_run_is_neither_refused_nor_logged(demo, caplog):
    results = demo.infer_batch([demo_message(state=[2048, 1.5])] * 2, dry_run=True)
    assert all("state-range" in each for each in codes(results))
    assert not caplog.records


def test_each_position_has_a_history_even_past_max_batch(demo, caplog):
    def observe(robot, step):
        frame_number = robot if robot == 4 else 10 * step + robot
        frame = np.random.default_rng(frame_number).integers(0, 256, (48, 48, 3), np.uint8)
        return demo_message(table=frame, state=[0.1 * step, 1.5])

    for step in range(3):
        results = demo.infer_batch([observe(robot, step) for robot in range(5)])
    assert codes(results) == [[], [], [], [], ["frozen-camera"]]
    assert [record.message.partition(":")[0] for record in caplog.records] == ["robot 4"]


def start(policy, count, **keywords):
    results = policy.infer_batch([demo_message(state=HERE, seed=seed) for seed in range(count)], **keywords)
    return [result["actions"] for result in results]


def continuing(chunk, state):
    return demo_message(state=state, previous=chunk[4:], delay=2)


def test_a_chunk_from_the_last_episode_is_noticed_after_a_reset(demo):
    chunks = start(demo, 4)
    demo.reset()
    results = demo.infer_batch(map(continuing, chunks, [THERE, HERE, HERE, THERE]))
    assert codes(results) == [["stale-previous"], [], [], ["stale-previous"]]
    assert np.array_equal(results[0]["actions"], demo.infer(demo_message(state=THERE))["actions"])


def test_a_named_robot_keeps_its_history_wherever_it_stands(demo):
    _, second, third = start(demo, 3, robots=["a", "b", "c"])
    results = demo.infer_batch([continuing(third, THERE), continuing(second, HERE)], robots=["c", "b"])
    assert codes(results) == [["stale-previous"], []]


def test_threads_may_each_run_their_own_robots(demo):
    def run(thread):
        robots = [(thread, 0), (thread, 1)]
        observations = [demo_message(state=HERE, seed=2 * thread + index) for index in range(2)]
        first, second = (result["actions"] for result in demo.infer_batch(observations, robots=robots))
        return codes(demo.infer_batch([continuing(first, HERE), continuing(second, THERE)], robots=robots))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(12))) == [[[], ["stale-previous"]]] * 12


def test_an_onnx_model_takes_batches_too(exports):
    """Its requests run in turn within pirun_infer_batch, through one set of buffers."""
    case = find_case("lerobot-pi05/native")
    usual = case_message(case)
    other = usual | {"prompt": "wave", "noise": -usual["noise"]}
    with pirun.Policy(exports(case), onnxruntime=sysconfig.get_path("platlib"), max_batch=4) as policy:
        first, failure, *rest = policy.infer_batch([usual, usual | {"observation.state": [np.nan] * 6}, other, usual])
        assert_same_as_alone(policy, [usual, other, usual], [first, *rest])
    assert isinstance(failure, pirun.RequestError)
    assert case.error(first["actions"]) <= TOLERANCE < case.error(rest[0]["actions"])
