"""Narrower arithmetic against float32, and against the bfloat16 that upstream serves in."""

import platform

import numpy as np
import pytest
import tensor_file
from harness import FULL, SANITIZED, Checkpoint, Sizes, Tower, cases, find_case, reference
from random_checkpoint import EXPERT, LANGUAGE, PALIGEMMA

SIZES = Sizes(Tower(2, 64, 128), Tower(4, 256, 1024), Tower(4, 256, 512), 32, image=56)
TOWERS = (LANGUAGE, f"{EXPERT}.model")
AUTO = "int16" if platform.machine() == "x86_64" else "f32"
KERNELS = ["avx512-bf16", "avx512-vnni", "avx512", "avx-vnni", "avx2", "neon-i8mm", "neon-dot", "neon"]


def cpu_capabilities(pirun):
    return next(device for device in pirun.json("devices")["devices"] if device["name"] == "cpu")["capabilities"]


def need(pirun, capability):
    if capability not in cpu_capabilities(pirun):
        pytest.skip(f"this processor lacks {capability}")


@pytest.mark.parametrize("case", cases("*") if FULL else cases("*/native", "*/rtc-exp", "*/prefix_delay"), ids=str)
def test_int16_gives_upstreams_actions(pirun, case):
    need(pirun, "int16")
    case.check(pirun, "--device=cpu", "--precision=int16", "--strict", tolerance=1e-2)


def chosen(pirun, *flags, **options):
    return pirun.json("inspect", "demo", "--device=cpu", *flags, **options)["precision"]


def test_the_default_is_the_fastest_that_is_as_close_as_bfloat16(pirun, default_precision):
    assert chosen(pirun) == chosen(pirun, "--precision=auto") == AUTO
    assert f"Precision {AUTO}" in " ".join(pirun.succeeds("inspect", "demo", "--device=cpu").stdout.split())
    assert chosen(pirun, "--option=cpu.kernels=scalar") == "f32"
    assert chosen(pirun, "--precision=expert=int8") == f"vision={AUTO},language={AUTO},expert=int8"
    find_case("lerobot-pi05/native").check(pirun, "--device=cpu", "--strict", tolerance=1e-2)


def test_a_variable_sets_what_the_setting_leaves_open(pirun):
    need(pirun, "int8")
    variable = {"PIRUN_PRECISION": "int8"}
    assert chosen(pirun, env=variable) == "int8"
    assert chosen(pirun, "--precision=f32", env=variable) == "f32"
    assert chosen(pirun, "--precision=auto", env=variable) == chosen(pirun, env={"PIRUN_PRECISION": ""}) == AUTO
    assert chosen(pirun, "--precision=expert=f32", env=variable) == "vision=int16,language=int8,expert=f32"
    pirun.refuses("inspect", "demo", env={"PIRUN_PRECISION": "int4"}, saying=["PIRUN_PRECISION", "int4"], status=2)


def test_verify_checks_the_default_against_float32(pirun, default_precision):
    if AUTO == "f32":
        pytest.skip("the default is float32 here")
    result = pirun.json("verify", "demo", "--device=cpu")
    assert result["precision"] == AUTO
    assert 1e-6 < result["worst_share"] < 2e-3


def to_bfloat16(x):
    return (tensor_file.encode(x, "BF16").astype(np.uint32) << 16).view(np.float32).astype(np.float64)


class Bfloat16Network(reference.Network):
    """PyTorch's dtype=bfloat16, kindly: it rounds the two Gemmas' matrices, what enters and leaves them, and the stream
    between layers. The real one also rounds attention's operands and RoPE's frequencies, which costs more."""

    def __init__(self, tensors):
        super().__init__(tensors)
        self.w |= {name: to_bfloat16(values) for name, values in self.w.items() if self.is_rounded(name)}

    @staticmethod
    def is_rounded(name):
        return name.startswith(TOWERS) and "_proj" in name

    def linear(self, name, x):
        return to_bfloat16(super().linear(name, to_bfloat16(x))) if self.is_rounded(name) else super().linear(name, x)

    def rms_norm(self, name, x, condition):
        x[:] = to_bfloat16(x)
        return super().rms_norm(name, x, condition)


def layers_of(tower):
    return [f"{tower}.layers.{i}" for i in range(SIZES.language.layers)]


def scale_norm(tensors, norm, channels, factor):
    """Multiplies what a norm gives in these channels, whether its gain is a weight or adaptive."""
    if f"{norm}.weight" in tensors:
        tensors[f"{norm}.weight"][channels] = (1 + tensors[f"{norm}.weight"][channels]) * factor - 1
        return
    weight, bias = tensors[f"{norm}.dense.weight"], tensors[f"{norm}.dense.bias"]
    for rows in (channels, channels + len(bias) // 3):
        weight[rows] *= factor
        bias[rows] *= factor
    bias[channels] += factor - 1


def plant_offset_outliers(tensors, rng):
    """Huge channels before every matrix, met by weights as much smaller, so the network computes the same."""
    for layer in (layer for tower in TOWERS for layer in layers_of(tower)):
        readers = {
            "input_layernorm": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            "post_attention_layernorm": ["mlp.gate_proj", "mlp.up_proj"],
        }
        for norm, names in readers.items():
            channels = rng.choice(256, 4, replace=False)
            scale_norm(tensors, f"{layer}.{norm}", channels, 1000)
            for name in names:
                tensors[f"{layer}.{name}.weight"][:, channels] /= 1000
        channels = rng.choice(512, 4, replace=False)
        tensors[f"{layer}.mlp.up_proj.weight"][channels] *= 14000
        tensors[f"{layer}.mlp.down_proj.weight"][:, channels] /= 14000


def plant_massive_stream(tensors, rng):
    """Two channels of the prefix's stream are 1,000 times the rest, and its norms make up for that."""
    channels = rng.choice(256, 2, replace=False)
    tensors[f"{PALIGEMMA}.model.multi_modal_projector.linear.bias"][channels] = 1000
    tensors[f"{LANGUAGE}.embed_tokens.weight"][:, channels] = 1000 / 16
    for layer in layers_of(LANGUAGE):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            scale_norm(tensors, f"{layer}.{norm}", np.setdiff1d(np.arange(256), channels), 1000 * np.sqrt(2 / 256))


def plant_bare_outliers(tensors, rng):
    """Inputs of a down projection that are 1,000 times the rest, and that nothing makes up for."""
    layer = layers_of(LANGUAGE)[1]
    tensors[f"{layer}.mlp.up_proj.weight"][rng.choice(1024, 3, replace=False)] *= 1000


PLANTS = {
    "none": [],
    "offset": [plant_offset_outliers],
    "stream": [plant_massive_stream],
    "bare": [plant_bare_outliers],
    "all": [plant_offset_outliers, plant_massive_stream, plant_bare_outliers],
}


def rms(differences):
    return float(np.sqrt(np.mean(np.square(differences))))


@pytest.mark.skipif(SANITIZED, reason="it checks arithmetic, which is the same without the sanitizers")
@pytest.mark.parametrize("planted", PLANTS if FULL else ["offset", "all"])
def test_outlier_channels_cost_no_more_than_bfloat16_does(pirun, tmp_path, monkeypatch, planted):
    need(pirun, "int8")
    checkpoint = Checkpoint.random(tmp_path / "policy", SIZES, horizon=16, steps=5)
    with checkpoint.edit_tensors() as tensors:
        for plant in PLANTS[planted]:
            plant(tensors, np.random.default_rng(1))
    observations = [checkpoint.observe(seed) for seed in range(4)]
    exact = np.array([reference.infer(checkpoint, observation)[1] for observation in observations])
    monkeypatch.setattr(reference, "Network", Bfloat16Network)
    bfloat16 = rms([reference.infer(checkpoint, observation)[1] for observation in observations] - exact)

    def error(*flags):
        flags = ["--device=cpu", "--compile-mode=default", "--strict", *flags]
        return rms(
            [pirun.json("infer", checkpoint, *o.save(tmp_path), *flags)["actions"] for o in observations] - exact
        )

    assert error("--precision=f32") < bfloat16 / 100
    assert error("--precision=auto") < bfloat16
    for kernels in [name for name in KERNELS if name in cpu_capabilities(pirun) and name != "neon"]:
        int16, int8 = (
            error(f"--option=cpu.kernels={kernels}", f"--precision={p}") / bfloat16 for p in ("int16", "int8")
        )
        print(f"{planted}, {kernels}: int16 has {int16:.2f} and int8 {int8:.2f} times bfloat16's error")
        assert int16 < 1
        assert int8 < 2


@pytest.mark.parametrize("precision", ["int16", "int8", "bf16"])
def test_the_demo_keeps_its_success(pirun, precision):
    need(pirun, precision)
    episodes = f"--episodes={10 if SANITIZED else 100}"
    exact, narrow = (
        pirun.json("demo", episodes, "--device=cpu", "--strict", f"--precision={p}") for p in ("f32", precision)
    )
    assert narrow["precision"] == precision
    assert narrow["success_rate"] >= exact["success_rate"] - 0.02


@pytest.mark.parametrize(
    ("setting", "resolved"),
    [
        ("int8", "int8"),
        ("float32", "f32"),
        (" INT8 ", "int8"),
        ("Auto,vision=f32,language=f32,expert=f32", "f32"),
        ("int8,expert=int16", "vision=int16,language=int8,expert=int16"),
        ("language=INT8, vision=int16", "vision=int16,language=int8,expert=f32"),
        ("int16,language=int8,expert=int8", "int8"),
    ],
)
def test_each_tower_has_its_own_precision(pirun, setting, resolved):
    need(pirun, "int8")
    assert pirun.json("inspect", "demo", "--device=cpu", f"--precision={setting}")["precision"] == resolved


def test_only_the_planned_layers_are_narrowed(pirun, tmp_path):
    need(pirun, "int8")
    case = find_case("lerobot-pi05/native")
    case.check(pirun, "--device=cpu", "--precision=int8", "--option=trace.enabled=true", tolerance=0.05)
    products = [
        line for line in max((tmp_path / "pirun-trace").glob("*.txt")).read_text().splitlines() if "= linear" in line
    ]
    for line in products:
        narrow = "gate_proj" in line or ("language_model" in line and "down_proj" in line)
        expected = None if ".layers." not in line else "int8" if narrow else "int16"
        assert (line.partition("precision=")[2].split() or [None])[0] == expected, line
    assert len(products) > 100


@pytest.mark.parametrize("setting", ["int4", "", "head=int8", "int8,int16", "vision="])
def test_a_wrong_precision_is_wrong_usage(pirun, setting):
    pirun.refuses("inspect", "demo", f"--precision={setting}", saying="precision", status=2)


def test_a_precision_that_the_device_lacks_falls_back(pirun):
    case = find_case("lerobot-pi05/native")
    flags = ["--device=cpu", "--option=cpu.kernels=scalar", "--precision=bf16"]
    assert case.check(pirun, *flags).stderr.count("lacks the precision bf16, so it uses f32") == 1
    pirun.refuses("infer", case.checkpoint, *case.flags(), *flags, "--strict", saying="lacks the precision bf16")
