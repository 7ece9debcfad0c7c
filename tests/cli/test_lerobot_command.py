"""`pirun lerobot`, without LeRobot. test_lerobot_plugin_server.py runs the real server on what it writes."""

import json
import os
import resource
import socket
import subprocess

import pytest
from harness import TOKENIZER_MODEL, Checkpoint, find_case

SO100 = find_case("lerobot-pi05/native")
LIBERO = find_case("lerobot-pi05-libero/native")
PREFIX = find_case("lerobot07-pi05-prefix/native")
DROID = find_case("openpi-pi05-droid/native")
JOINTS = ["shoulder_pan.pos", "shoulder_lift.pos", "elbow_flex.pos", "wrist_flex.pos", "wrist_roll.pos", "gripper.pos"]
LIBERO_NAMES = ["--joints=a,b,c,d,e,f,g", "--state-names=1,2,3,4,5,6,7,8"]


def write(pirun, model, *flags):
    """Returns the policy's config and the server's."""
    pirun.succeeds("lerobot", model, "--output=served", *flags)
    return [json.loads((pirun.folder / "served" / name).read_text()) for name in ("config.json", "server.json")]


def refuses(pirun, model, *flags, **expected):
    pirun.refuses("lerobot", model, "--output=served", *flags, **expected)
    assert not (pirun.folder / "served").exists()


def cameras_of(server):
    return {
        feature["name"].removeprefix("observation.images."): feature["shape"]
        for feature in server["features"]
        if feature.get("kind") == "rgb"
    }


def words_of(command):
    """What a shell would pass to the program."""
    printed = subprocess.run(["sh", "-c", f"printf '%s\\0' {command}"], capture_output=True, text=True, check=True)
    return printed.stdout.split("\0")[:-1]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_lerobot_checkpoint_needs_no_other_flag(pirun, tmp_path):
    policy, server = write(pirun, SO100.checkpoint)
    assert policy == {"type": "pirun", "model": str(SO100.checkpoint), "action_feature_names": JOINTS, "settings": {}}
    joints = {"shape": [6], "dtype": "float32", "names": JOINTS, "semantics": "robot-units"}
    frame = {"shape": [480, 640, 3], "dtype": "uint8", "kind": "rgb", "semantics": "robot-units"}
    assert server == {
        "deployment": "pirun",
        "semantics": "robot-units",
        "model": {"repo_or_path": str(tmp_path / "served"), "device": "cpu"},
        "zenoh": {"listen_endpoints": ["tcp/127.0.0.1:7447"]},
        "execution": {
            "action_fps": 30,
            "supported_modes": ["chunk", "rtc_guided"],
            "rtc": {"mode": "guided", "execution_horizon": 10},
        },
        "features": [
            {"name": "observation.state", **joints},
            {"name": "observation.images.front", **frame},
            {"name": "observation.images.wrist", **frame},
        ],
        "action_feature": {"name": "action", **joints},
    }


def test_the_commands_to_run_next_are_printed(pirun, tmp_path):
    flags = ["--host=::1", "--port=7000", "--fps=12.5", "--deployment=arm-2", "--semantics=degrees"]
    printed = pirun.succeeds("lerobot", SO100.checkpoint, "--output=served", *flags).stdout
    server, robot = (part for part in printed.split("\n\n") if part.startswith("  lerobot-"))
    assert words_of(server) == ["lerobot-policy-server", f"--config_path={tmp_path}/served/server.json"]
    assert words_of(robot) == [
        "lerobot-rollout",
        "--inference.type=remote",
        "--inference.endpoint=tcp/[::1]:7000",
        "--inference.deployment=arm-2",
        "--inference.semantics=degrees",
        "--fps=12.5",
    ]
    assert "front 640x480, wrist 640x480" in printed
    assert "--inference.mode=rtc_guided" in printed


def test_a_server_on_every_network_is_reached_by_its_name(pirun):
    result = pirun.json("lerobot", SO100.checkpoint, "--output=served", "--host=0.0.0.0")
    assert f"--inference.endpoint=tcp/{socket.gethostname()}:7447" in words_of(result["robot_command"])


@pytest.mark.parametrize("label", ["1.10", "no", "a: b # c", 'it\'s "$HOME" `id` \\ é'])
def test_text_stays_text_in_the_shell_and_in_yaml(pirun, tmp_path, label):
    flags = [f"--output={label}", f"--semantics={label}", "--deployment=007"]
    result = pirun.json("lerobot", SO100.checkpoint, *flags)
    assert words_of(result["server_command"])[1] == f"--config_path={tmp_path}/{label}/server.json"
    robot = dict(word.split("=", 1) for word in words_of(result["robot_command"])[1:])
    assert json.loads(robot["--inference.semantics"]) == label  # YAML reads a JSON string as JSON does
    assert json.loads(robot["--inference.deployment"]) == "007"


def test_settings_are_kept_and_work_from_any_folder(pirun, tmp_path):
    (tmp_path / "model").symlink_to(SO100.checkpoint)
    (tmp_path / "words.model").symlink_to(TOKENIZER_MODEL)
    flags = ["--tokenizer=words.model", "--cache-dir=cache", "--strict", "--n-action-steps=7", "--device=cpu"]
    flags += ["--option=max_autotune=false", "--option=shape_padding=false"]
    policy, _ = write(pirun, "model", *flags)
    assert (policy["model"], policy["n_action_steps"]) == (str(tmp_path / "model"), 7)
    assert policy["settings"] == {
        "tokenizer": str(tmp_path / "words.model"),
        "cache_dir": str(tmp_path / "cache"),
        "strict": "true",
        "device": "cpu",
        "option": ["max_autotune=false", "shape_padding=false"],
    }


def test_a_hub_name_stays_a_name(pirun, hub):
    policy, server = write(pirun, f"someone/arm@{hub.commit}")
    assert policy["model"] == f"someone/arm@{hub.commit}"
    assert cameras_of(server) == {"front": [480, 640, 3], "wrist": [480, 640, 3]}


def test_one_camera_flag_leaves_the_other_cameras(pirun):
    _, server = write(pirun, SO100.checkpoint, "--camera=wrist=320x240")
    assert cameras_of(server) == {"front": [480, 640, 3], "wrist": [240, 320, 3]}


def test_a_camera_can_be_left_out(pirun):
    _, server = write(pirun, SO100.checkpoint, "--without-camera=observation.images.front", "--allow=missing-camera")
    assert list(cameras_of(server)) == ["wrist"]


def test_cameras_go_by_the_robots_names_and_empty_ones_are_left_out(pirun):
    _, server = write(pirun, LIBERO.checkpoint, *LIBERO_NAMES, "--camera=image2=64x48")
    assert cameras_of(server) == {"agentview": [256, 256, 3], "image2": [48, 64, 3]}
    assert server["features"][0]["names"] == list("12345678")
    assert server["action_feature"]["names"] == list("abcdefg")


def test_the_sizes_of_a_bases_cameras_are_not_taken_for_the_robots(pirun, tmp_path):
    copy = Checkpoint.copy(LIBERO.checkpoint, tmp_path / "copy")
    with copy.edit_json("config.json") as config:
        config["input_features"]["observation.images.image"]["shape"] = [3, 224, 224]
    refuses(pirun, copy, *LIBERO_NAMES, saying="add --camera agentview=WxH\n")


def test_the_robot_may_have_other_names_for_its_joints(pirun):
    policy, server = write(pirun, SO100.checkpoint, "--joints=a, b, c, d, e, gripper.pos")
    names = [*"abcde", "gripper.pos"]
    assert (
        policy["action_feature_names"] == server["action_feature"]["names"] == server["features"][0]["names"] == names
    )


def test_an_openpi_checkpoint_is_asked_for_what_it_lacks(pirun):
    model = [DROID.checkpoint, *DROID.model_flags()]
    cameras = ["--camera=exterior_image_1_left=320x180", "--camera=wrist_image_left=320x180"]
    refuses(pirun, *model, saying="--camera exterior_image_1_left=WxH --camera wrist_image_left=WxH")
    refuses(pirun, *model, "--without-camera=wrist_image_left", saying="cannot run without")
    refuses(pirun, *model, *cameras, saying=["the robot's 8", "--joints"])
    policy, server = write(pirun, *model, *cameras, "--joints=a,b,c,d,e,f,g,h")
    assert policy["settings"]["preset"] == "pi05_droid"
    assert server["features"][0]["names"] == list("abcdefgh")


@pytest.mark.parametrize(("max_delay", "horizon"), [(8, 10), (20, 20)])
def test_the_trained_mode_gets_a_horizon_that_lerobot_accepts(pirun, tmp_path, max_delay, horizon):
    (tmp_path / "recipe.json").write_text(json.dumps({"sampling": {"max_delay": max_delay}}))
    _, server = write(pirun, PREFIX.checkpoint, "--recipe=recipe.json", "--rtc-mode=trained")
    assert server["execution"]["supported_modes"] == ["chunk", "rtc_trained"]
    assert server["execution"]["rtc"] == {"mode": "trained", "execution_horizon": horizon}


def test_a_delay_too_long_for_lerobots_trained_mode_is_refused(pirun, tmp_path):
    (tmp_path / "recipe.json").write_text(json.dumps({"sampling": {"max_delay": 26}}))
    refuses(pirun, PREFIX.checkpoint, "--recipe=recipe.json", "--rtc-mode=trained", saying="twice the trained delay")


@pytest.mark.parametrize(("mode", "other"), [("guided", "trained"), ("trained", "guided")])
def test_an_export_offers_the_one_mode_that_it_has(pirun, exports, mode, other):
    model = exports(PREFIX, f"--rtc-mode={mode}")
    cameras = ["--camera=front=640x480", "--camera=wrist=640x480"]
    refuses(pirun, model, saying="--camera front=WxH --camera wrist=WxH")
    refuses(pirun, model, *cameras, f"--rtc-mode={other}", saying=f"cannot do {other}")
    _, server = write(pirun, model, *cameras)
    assert server["execution"]["supported_modes"] == ["chunk", f"rtc_{mode}"]


@pytest.mark.parametrize(
    ("case", "flags", "saying"),
    [
        (SO100, ["--camera=top=640x480"], "it has front, wrist"),
        (SO100, ["--without-camera=top"], "it has front, wrist"),
        (SO100, ["--without-camera=front"], "--allow missing-camera"),
        (SO100, ["--without-camera=front", "--without-camera=wrist", "--allow=missing-camera"], "no camera is left"),
        (SO100, ["--joints=a,b"], "2 names, but the policy's actions have 6"),
        (SO100, [f"--joints={','.join(reversed(JOINTS))}"], "gripper.pos in column 0"),
        (SO100, ["--joints=gripper,b,c,d,e,f"], "gripper in column 0"),
        (SO100, [f"--state-names={','.join(reversed(JOINTS))}"], "gripper.pos in column 0"),
        (SO100, ["--state-names=a,b"], "2 names, but the policy's state has 6"),
        (SO100, ["--rtc-mode=trained"], "cannot do trained"),
        (LIBERO, LIBERO_NAMES[:1], "name them with --state-names"),
        (LIBERO, [*LIBERO_NAMES, "--without-camera=empty_camera_0"], "no effect"),
    ],
    ids=str,
)
def test_a_robot_that_does_not_fit_is_refused(pirun, case, flags, saying):
    refuses(pirun, case.checkpoint, *flags, saying=saying)


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        (["--output="], "--output DIR"),
        (["--output=two\nlines"], "printable"),
        (["--camera=640x480"], "NAME=WxH"),
        (["--camera=front=640"], "NAME=WxH"),
        (["--camera=front=0x480"], "NAME=WxH"),
        (["--camera=front=64x48", "--camera=observation.images.front=32x24"], "twice"),
        (["--camera=front=64x48", "--without-camera=front"], "only one"),
        (["--joints=a,b,c,d,e,a"], "a twice"),
        (["--joints=,"], "--joints"),
        (["--deployment=a/b"], "--deployment"),
        (["--deployment=-a"], "--deployment"),
        (["--semantics= "], "--semantics"),
        (["--semantics=includes-gripper"], "reserve"),
        (["--host=server:7447"], "without the port"),
        (["--port=0"], "--port"),
        (["--fps=0"], "--fps"),
        (["--n-action-steps=51"], "--n-action-steps"),
        (["--rtc-mode=fast"], "guided, trained"),
    ],
    ids=ascii,
)
def test_wrong_usage(pirun, flags, saying):
    refuses(pirun, SO100.checkpoint, *flags, saying=saying, status=2)


@pytest.mark.parametrize("output", ["copy", "link", "copy/config.json", "earlier"])
def test_nothing_is_overwritten(pirun, tmp_path, output):
    copy = Checkpoint.copy(SO100.checkpoint, tmp_path / "copy")
    (tmp_path / "link").symlink_to("copy")
    pirun.succeeds("lerobot", copy, "--output=earlier")
    before = contents(tmp_path)
    pirun.refuses("lerobot", copy, f"--output={output}", "--fps=10", saying="new or empty folder")
    assert contents(tmp_path) == before


def test_a_failed_write_leaves_an_empty_folder_that_can_be_used(pirun, tmp_path):
    def allow_only_the_small_file():
        resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))

    pirun.refuses(
        "lerobot", SO100.checkpoint, "--output=served", saying="server.json", preexec_fn=allow_only_the_small_file
    )
    assert os.listdir(tmp_path / "served") == []
    assert write(pirun, SO100.checkpoint)[0]["type"] == "pirun"
