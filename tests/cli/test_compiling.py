"""Devices, compile modes, options and fallback, on the CPU."""

import json
import math
import os
import resource
import sys

import pytest
from harness import FULL, SANITIZED, Checkpoint, Sizes, Tower, cases, find_case

MODES = ["none", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
OPERATIONS = ["gather", "concat", "linear", "layer_norm", "rms_norm", "rope", "attention", "add", "mul", "gelu", "silu"]
CASE = find_case("lerobot-pi05/native")
SAMPLE = cases("lerobot-pi0/missing-camera", "lerobot-pi05/rtc-exp", "*/prefix_delay", "smolvla-so101/rtc-exp")
SAMPLE = cases("lerobot-*", "smolvla-*", "*-mem/*") if FULL else SAMPLE


def inspect(pirun, *flags, model=CASE.checkpoint):
    return pirun.json("inspect", model, *CASE.model_flags(), "--device=cpu", *flags)


def operations(description):
    return {line["operation"] for line in description["placement"]}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", SAMPLE, ids=str)
def test_every_mode_gives_upstreams_actions(pirun, case, mode):
    case.check(pirun, "--device=cpu", f"--compile-mode={mode}", "--strict")


@pytest.mark.parametrize("kernels", ["scalar", "avx2", "avx512", "neon"])
def test_every_kernel_set_gives_upstreams_actions(pirun, kernels):
    flags = ["--device=cpu", f"--option=cpu.kernels={kernels}", "--strict"]
    if kernels in pirun.json("devices")["devices"][-1]["capabilities"]:
        assert f"{kernels} kernels" in inspect(pirun, *flags)["device"]["description"]
        CASE.check(pirun, *flags)
    else:
        pirun.refuses("inspect", "demo", *flags, saying=f"cannot run the {kernels} kernels")


@pytest.mark.parametrize("precision", ["f32", "int16", "int8"])
def test_the_bits_depend_on_neither_threads_nor_tuning_nor_padding(pirun, tmp_path, precision):
    sizes = Sizes(Tower(1, 144, 538), Tower(2, 260, 2100), Tower(2, 128, 700), 32, image=112)
    checkpoint = Checkpoint.random(tmp_path / "policy", sizes, dtype="BF16", horizon=20, steps=2)
    flags = [checkpoint, *checkpoint.observe().save(tmp_path), "--device=cpu", f"--precision={precision}"]
    expected = pirun.json("infer", *flags, "--threads=1", "--compile-mode=default")["actions"]
    for other in (["--threads=2"], ["--threads=7", "--compile-mode=default"], ["--option=shape_padding=off"]):
        assert pirun.json("infer", *flags, *other)["actions"] == expected, other


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("case", cases("lerobot-*/native" if FULL else "lerobot-pi0/native"), ids=str)
def test_a_disabled_operation_falls_back_with_one_warning(pirun, case, operation):
    flags = ["--device=cpu", f"--option=disable_ops={operation}"]
    placement = inspect(pirun, *flags, model=case.checkpoint)["placement"]
    fallen = {line["operation"].partition("+")[0] for line in placement if "reason" in line}
    assert fallen == {operation} or (operation == "silu" and "pi05" in case.name)  # there it is folded away
    assert case.check(pirun, *flags).stderr.count(f"{operation} cannot run on cpu") == len(fallen)


def test_a_disabled_fusion_becomes_plain_operations(pirun):
    flag = "--option=disable_ops=linear+gelu"
    assert {"gelu", "linear+add"} <= operations(inspect(pirun, flag))
    assert "as plain operations" in CASE.check(pirun, "--device=cpu", flag).stderr


@pytest.mark.parametrize("operation", ["layer_norm", "linear+gated_gelu"])
def test_strict_makes_a_fallback_an_error(pirun, operation):
    flags = ["--device=cpu", "--strict", f"--option=disable_ops={operation}"]
    pirun.refuses("infer", CASE.checkpoint, *CASE.flags(), *flags, saying=[operation, "cpu", "disable_ops"])


def test_the_mode_is_the_users_then_the_checkpoints_then_max_autotune(pirun, tmp_path):
    copy = Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")
    with copy.edit_json("config.json") as config:
        config.update(compile_model=False, compile_mode="reduce-overhead", device="mps")
    assert inspect(pirun, model=copy)["compile_mode"] == "max-autotune"
    with copy.edit_json("config.json") as config:
        config["compile_model"] = True
    assert inspect(pirun, model=copy)["compile_mode"] == "reduce-overhead"
    assert inspect(pirun, "--compile-mode=none", model=copy)["compile_mode"] == "none"
    CASE.check(pirun, model=copy)


def test_epilogue_fusion_fuses(pirun):
    assert {"linear+gelu", "linear+gated_gelu", "linear+mul+add"} <= operations(inspect(pirun))
    for flag in ("--option=epilogue_fusion=false", "--compile-mode=none"):
        assert not any("+" in name for name in operations(inspect(pirun, flag)))
        CASE.check(pirun, "--device=cpu", flag)


def test_shape_padding_pads(pirun):
    padded, dense = (inspect(pirun, f"--option=shape_padding={on}")["memory"]["context_bytes"] for on in ("on", "off"))
    assert padded > dense


@pytest.mark.parametrize(
    ("flags", "tuned"),
    [
        ([], True),
        (["--compile-mode=max-autotune-no-cudagraphs"], True),
        (["--compile-mode=reduce-overhead"], False),
        (["--option=max_autotune=false"], False),
        (["--compile-mode=default", "--option=max_autotune=true"], True),
    ],
)
def test_max_autotune_tunes(pirun, tmp_path, flags, tuned):
    CASE.check(pirun, "--device=cpu", "--cache-dir=cache", *flags)
    assert len(list(tmp_path.glob("cache/tuning-*"))) == tuned


def test_tuning_is_kept_for_each_device_and_damage_is_only_a_warning(pirun, tmp_path):
    flags = ["--device=cpu", "--cache-dir=cache", "--threads=1"]
    CASE.check(pirun, *flags)
    (entry,) = tmp_path.glob("cache/tuning-*")
    written = entry.stat()
    assert "warning" not in CASE.check(pirun, *flags).stderr
    assert entry.stat().st_ino == written.st_ino
    entry.write_bytes(entry.read_bytes()[:-1] + b"\xff")
    assert "damaged" in CASE.check(pirun, *flags).stderr
    assert "warning" not in CASE.check(pirun, *flags).stderr
    CASE.check(pirun, *flags, "--threads=2")
    assert len(list(tmp_path.glob("cache/tuning-*"))) == 2


def test_a_cache_that_cannot_be_written_is_only_a_warning(pirun, tmp_path):
    (tmp_path / "file").touch()  # even root cannot make a folder in it
    done = CASE.check(pirun, "--device=cpu", "--cache-dir=file/cache", "--option=cpu.weight_cache=true")
    assert done.stderr.count("the cache cannot be written") == 1


def test_a_trace_has_the_graph_after_each_pass_and_a_timeline(pirun, tmp_path):
    CASE.check(pirun, "--device=cpu", "--option=trace.enabled=true", "--option=trace.folder=trace")
    graphs = {path.stem[3:]: path.read_text() for path in sorted((tmp_path / "trace").glob("*.txt"))}
    assert [next(iter(graphs)), next(reversed(graphs))] == ["model", "narrow-values"]
    assert "layernorm.dense" in graphs["drop-dead"]
    assert not any("linear" in line and "dense" in line for line in graphs["fold-constants"].splitlines())
    events = json.loads((tmp_path / "trace/timeline.json").read_text())["traceEvents"]
    assert len(events) == sum(line["count"] for line in inspect(pirun)["placement"])
    assert {event["cat"] for event in events} == {"vision", "prefix", "denoise"}
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_without_a_trace_nothing_is_written(pirun, tmp_path):
    CASE.check(pirun, "--device=cpu")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["cuda.cutlass_tma_only", "triton.autotune_pointwise"])
def test_an_option_of_another_device_is_ignored_with_a_warning(pirun, name):
    assert f"{name} is for" in CASE.check(pirun, "--device=cpu", f"--option={name}=true", "--strict").stderr


@pytest.mark.parametrize(
    ("flag", "saying"),
    [
        ("--option=fusion=1", ["fusion", "epilogue_fusion", "shape_padding", "cpu.kernels"]),
        ("--option=max_autotune=maybe", ["max_autotune", "false, true"]),
        ("--option=cpu.weight_cache_mb=-1", ["cpu.weight_cache_mb", "whole numbers"]),
        ("--option=disable_ops=layernorm", ["layernorm", "layer_norm"]),
        ("--option=disable_ops=linear+add+mul", ["linear+add+mul", "linear+gelu"]),
        ("--compile-mode=fast", ["fast", *MODES]),
        ("--device=tpu", ["tpu", "auto", "cpu"]),
        ("--device=cpu:first", ["cpu:first"]),
        ("--threads=0", ["threads", "1 to"]),
    ],
)
def test_a_wrong_choice_lists_the_right_ones(pirun, flag, saying):
    pirun.refuses("inspect", "demo", flag, saying=saying, status=2)


def test_an_absent_device_lists_those_present(pirun):
    pirun.refuses("inspect", "demo", "--device=cpu:3", saying=["cpu:3 is absent", "present", "cpu ("])


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no processor affinity")
def test_the_threads_follow_the_affinity(pirun):
    one = {min(os.sched_getaffinity(0))}
    description = pirun.json("inspect", "demo", "--device=cpu", preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert ", 1 thread, " in description["device"]["description"]


def test_auto_takes_a_gpu_or_else_the_cpu(pirun):
    gpus = [device["name"] for device in pirun.json("devices")["devices"] if device["kind"] == "gpu"]
    assert pirun.json("inspect", "demo")["device"]["name"] in (gpus or ["cpu"])


@pytest.mark.skipif(SANITIZED, reason="the sanitizers need terabytes of address space")
@pytest.mark.skipif(sys.platform != "linux", reason="pirun reads the limit on the address space only on Linux")
def test_too_little_memory_is_found_before_loading(pirun, tmp_path):
    sizes = Sizes(Tower(1, 32, 32), Tower(2, 16, 1 << 17), Tower(2, 16, 16), 4)
    checkpoint = Checkpoint.random(tmp_path / "policy", sizes, dtype="BF16")
    flags = [checkpoint, *checkpoint.observe().save(tmp_path), "--device=cpu", "--compile-mode=none", "--threads=1"]
    pirun.refuses(
        "infer",
        *flags,
        saying=["too little memory", "needs 1.", "0.54 GB are available"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29)),
    )


def test_repeated_lists_add_up(pirun):
    flags = ["--option=disable_ops=rope", "--option=disable_ops=concat", "--precision=int16", "--precision=expert=f32"]
    description = inspect(pirun, *flags)
    assert {line["operation"] for line in description["placement"] if "reason" in line} == {"rope", "concat"}
    assert description["precision"] == "vision=int16,language=int16,expert=f32"


@pytest.mark.parametrize("precision", ["f32", "int8"])
@pytest.mark.parametrize(
    ("ending", "value"),
    [("gemma_expert.model.layers.0.mlp.down_proj.weight", 1e25), ("layers.0.mlp.fc1.bias", -math.inf)],
)
def test_overflow_inside_the_network_gives_no_actions(pirun, tmp_path, precision, ending, value):
    copy = Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")
    with copy.edit_tensors() as tensors:
        next(values for name, values in tensors.items() if name.endswith(ending)).flat[0] = value
    pirun.refuses("infer", copy, *CASE.flags(), "--device=cpu", f"--precision={precision}", saying="finite")
