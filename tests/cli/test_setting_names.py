"""The library's messages name settings, and each front end shows them in the form that its users type."""

import importlib.util
import json
import logging
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from harness import PROGRAM, ROOT, TOKENIZER_MODEL, Pirun, find_case
from harness.exports import Exports, metadata_of
from harness.package import pirun as package
from harness.package import python
from harness.server import Server, demo_message, pack
from pirun._library import with_flags
from pirun.fleet import replica
from workload import png

import onnx

PI05 = find_case("lerobot-pi05/native")
SMALL_TOKENIZER = TOKENIZER_MODEL  # the demo has more tokens, so each reply warns of it
FAR_STATE = demo_message(state=[2048.0, 2048.0])
SETTINGS = [
    "".join(groups)
    for groups in re.findall(
        r'^    \{(?:(?:OWN|CHECKPOINT)\((\w+)\)|"(\w+)")', (ROOT / "src/settings/settings.c").read_text(), re.MULTILINE
    )
]

# ---- The library's source ----

C_STRING = r'"(?:\\.|[^"\\])*"'
C_COMMENT_OR_LITERAL = re.compile(rf"/\*.*?\*/|//[^\n]*|'(?:\\.|[^'\\])+'|((?:{C_STRING}[\s\\]*)+)", re.DOTALL)
WHOLE_COMMAND = re.compile(r"`pirun (\w+)([^`]*)`")


def library_strings() -> Iterator[tuple[str, str]]:
    """Each string in src/ with its place. Adjacent literals are joined, as the compiler joins them."""
    for path in sorted(ROOT.glob("src/**/*.[ch]")):
        source = path.read_text()
        for match in C_COMMENT_OR_LITERAL.finditer(source):
            if match[1]:
                line = source.count("\n", 0, match.start()) + 1
                parts = [literal[1:-1] for literal in re.findall(C_STRING, match[1])]
                yield f"{path.relative_to(ROOT)}:{line}", "".join(parts)


def flags_in(words: str) -> set[str]:
    return set(re.findall(r"(?<![\w-])--(?:%s|[a-z][a-z-]*)", words))


@pytest.fixture(scope="module")
def flags_by_command() -> dict[str, set[str]]:
    def help_of(*command: str) -> str:
        return subprocess.run([PROGRAM, *command, "--help"], capture_output=True, text=True, check=True).stdout

    commands = re.findall(r"^  (\w+) ", help_of(), re.MULTILINE)
    return {name: set(re.findall(r"^ +(--[a-z.-]+)", help_of(name), re.MULTILINE)) for name in commands}


def test_the_settings_are_read_from_the_source() -> None:
    with pytest.raises(package.ArgumentError, match=f"the settings are {', '.join(SETTINGS)}$"):
        package.inspect("demo", unknown=1)


def test_the_library_names_no_flag_outside_a_whole_command(flags_by_command: dict[str, set[str]]) -> None:
    flags = {"--%s"}.union(*flags_by_command.values())
    assert {"--tokenizer", "--cameras"} < flags
    spelt_as_flags = {name.replace("_", "-") for name in SETTINGS if "_" in name}
    wrong = [
        f"{place}: {string}"
        for place, string in library_strings()
        if flags_in(WHOLE_COMMAND.sub("", string)) & flags or string in spelt_as_flags
    ]
    assert not wrong, "write `name` or `name=value`:\n" + "\n".join(wrong)


def test_each_name_in_backticks_is_a_setting() -> None:
    names = [
        (place, name)
        for place, string in library_strings()
        for quoted in re.findall(r"`([^`]*)`", string)
        for name in re.findall(r"^(\w[\w-]*)(?:=|$)", quoted)
    ]
    assert "tokenizer" in {name for _, name in names}
    assert not [(place, name) for place, name in names if name not in SETTINGS]


def test_each_command_that_the_library_advises_has_those_flags(flags_by_command: dict[str, set[str]]) -> None:
    advised = [(place, *found) for place, string in library_strings() for found in WHOLE_COMMAND.findall(string)]
    assert advised
    for place, command, words in advised:
        assert flags_in(words) <= flags_by_command[command], place


# ---- From settings to flags ----


@pytest.mark.parametrize("setting", sorted(set(SETTINGS) - {"time_stages"}))  # which `pirun bench` sets itself
def test_each_setting_becomes_its_flag(setting: str) -> None:
    flag = "--" + setting.removeprefix("export_").replace("_", "-")
    assert with_flags(f"give `{setting}`.") == f"give {flag}."


def test_a_value_is_written_as_the_command_line_takes_it() -> None:
    switches = re.findall(r"\((\w+)\), SETTING_FLAG", (ROOT / "src/settings/settings.c").read_text())
    assert "raw" in switches
    for setting in set(SETTINGS) - {"time_stages"}:
        flag = with_flags(f"`{setting}`")
        on, off = (with_flags(f"`{setting}={value}`") for value in ("true", "false"))
        assert (on, off) == ((flag, f"{flag}=false") if setting in switches else (f"{flag} true", f"{flag} false"))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`raw` or `statistics=FILE`, (`steps`): `base`?", "--raw or --statistics FILE, (--steps): --base?"),
        ("use `provider_option=tensorrt:a_b=1`", "use --provider-option tensorrt:a_b=1"),
        ('put {"cameras": ["a"]} in `recipe`', 'put {"cameras": ["a"]} in --recipe'),
        ('runs/it`s/5" is wrong; use `base`', 'runs/it`s/5" is wrong; use --base'),
        ("run `pirun download base` or give `base`", "run `pirun download base` or give --base"),
    ],
)
def test_mentions_are_found_among_other_text(message: str, expected: str) -> None:
    assert with_flags(message) == expected


@pytest.mark.parametrize(
    "message",
    ["", "`", "``", "`base", "`based`", "`cameras`", "base", "runs/`base`", "`base`.json", 'not "lift the `base` up"'],
)
def test_other_text_is_left_alone(message: str) -> None:
    assert with_flags(message) == message


def test_the_users_own_text_is_left_alone(pirun: Pirun, tmp_path: Path) -> None:
    prompt = "lift the `base` up"
    assert pirun.json("inspect", "demo", "--default-prompt", prompt)["recipe"]["prompt"]["fallback"] == prompt
    (tmp_path / "recipe.json").write_text("steps=10\n")
    pirun.refuses("inspect", "demo", "--recipe=recipe.json", saying="steps=10")


# ---- The front ends ----


@pytest.fixture(autouse=True)
def plain_log(monkeypatch: pytest.MonkeyPatch) -> None:
    """The fleet and the plugin leave their filters on the log."""
    monkeypatch.setattr(logging.getLogger("pirun"), "filters", [])


def doubt_in(reply: dict[str, Any]) -> str:
    (message,) = [warning["message"] for warning in reply["warnings"] if warning["code"] == "tokenizer"]
    return str(message)


def test_the_command_line_names_flags(pirun: Pirun, tmp_path: Path) -> None:
    (tmp_path / "table.png").write_bytes(png(demo_message()["table"]))
    observation = "--image=table=table.png", "--state=0.5,1.5", "--prompt=reach the red block"
    done = pirun.succeeds("infer", "demo", f"--tokenizer={SMALL_TOKENIZER}", "--allow=all", *observation, "--json")
    assert doubt_in(json.loads(done.stdout)).endswith("with --tokenizer")
    assert "with --tokenizer" in done.stderr
    pirun.refuses("inspect", "demo", "--steps=0", saying="--steps must be", status=2)
    pirun.refuses("export", "demo", "--max-tokens=0", "--output=a.onnx", saying="--max-tokens must be", status=2)


def test_the_server_names_flags(tmp_path: Path) -> None:
    flags = f"--tokenizer={SMALL_TOKENIZER}", "--allow=tokenizer"
    with Server(tmp_path, "demo", *flags) as server, server.connect() as client:
        assert doubt_in(client.ask(demo_message())).endswith("with --tokenizer")
        client.send(FAR_STATE)
        assert client.error().endswith("use --allow state-range")


def test_python_names_keywords() -> None:
    with pytest.raises(package.BadFileError, match=r"with `tokenizer`.* use `allow=tokenizer`$"):
        package.Policy("demo", tokenizer=SMALL_TOKENIZER)
    with package.Policy("demo", tokenizer=SMALL_TOKENIZER, allow="tokenizer") as policy:
        assert doubt_in(policy.infer(demo_message())).endswith("with `tokenizer`")


@pytest.mark.parametrize("names_flags", [False, True])
def test_a_fleet_names_what_it_was_started_with(caplog: pytest.LogCaptureFixture, names_flags: bool) -> None:
    tokenizer, allow = ("--tokenizer", "--allow ") if names_flags else ("`tokenizer`", "`allow=")
    with pytest.raises(package.BadFileError, match=f"use {allow}tokenizer"):
        replica.open_policy("demo", {"tokenizer": SMALL_TOKENIZER}, names_flags)
    settings = {"tokenizer": SMALL_TOKENIZER, "allow": "tokenizer"}
    with replica.open_policy("demo", settings, names_flags) as policy:
        assert f"with {tokenizer}" in caplog.text
        reply = replica.answer(policy, pack(demo_message()), replica.Client(), names_flags)
        assert doubt_in(reply).endswith(f"with {tokenizer}")
        with pytest.raises(package.RequestError, match=f"use {allow}state-range"):
            replica.answer(policy, pack(FAR_STATE), replica.Client(), names_flags)


@pytest.fixture
def plugin_source() -> ModuleType:
    """The plugin's one module that needs no LeRobot."""
    path = ROOT / "python/lerobot-plugin/lerobot_policy_pirun/_source.py"
    spec = importlib.util.spec_from_file_location("plugin_source", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_plugin_shows_how_lerobot_takes_a_setting(
    plugin_source: ModuleType, caplog: pytest.LogCaptureFixture
) -> None:
    with pytest.raises(package.ArgumentError, match=re.escape("--policy.settings='{steps: VALUE}'")):
        plugin_source.describe_model("demo", {"steps": 0})
    with pytest.raises(package.BadFileError, match=re.escape("--policy.settings='{allow: tokenizer}'")):
        plugin_source.open_model("demo", {"tokenizer": SMALL_TOKENIZER})
    plugin_source.open_model("demo", {"tokenizer": SMALL_TOKENIZER, "allow": "tokenizer"}).close()
    assert "--policy.settings='{tokenizer: VALUE}'" in caplog.text
    with plugin_source.open_model("demo", {"steps": 1}) as policy:
        with pytest.raises(package.RequestError, match=re.escape("--policy.settings='{allow: state-range}'")):
            policy.infer(FAR_STATE)
        assert "--policy.settings='{allow: state-range}'" in str(policy.infer_batch([FAR_STATE])[0])
        with pytest.raises(package.RequestError) as unrelated:
            policy.infer(demo_message(state=[0.5]))
    assert "--policy.settings" not in str(unrelated.value)


def test_an_export_stores_settings_for_each_front_end_to_show(pirun: Pirun, exports: Exports) -> None:
    path = exports(PI05)
    assert "`preprocessing=0.4`" in metadata_of(onnx.load(path))["pirun.export"]
    assert "`preprocessing=0.4`" in " ".join(package.inspect(path)["assumptions"])
    assert "--preprocessing 0.4" in " ".join(pirun.json("inspect", path)["assumptions"])
    assert "--preprocessing 0.4" in " ".join(pirun.succeeds("inspect", path).stdout.split())


def test_a_fleet_takes_every_loading_and_running_flag(pirun: Pirun) -> None:
    shared = pirun.succeeds("infer", "--help").stdout.partition("\nLoading:")[2]
    flags = set(re.findall(r"^  (--[\w-]+)", shared, re.MULTILINE))
    usage = python(
        "import runpy, sys; sys.argv = ['', '-h']; runpy.run_module('pirun.fleet', run_name='__main__')",
        capture_output=True,
        text=True,
    ).stdout
    assert "--backbone" in flags and flags <= set(re.findall(r"--[\w-]+", usage))
