"""Packed weights kept between starts, and `pirun cache`."""

import json
import os
import resource
from pathlib import Path

import pytest
from harness import Checkpoint, Pirun, find_case

CASE = find_case("lerobot-pi05/native")
CACHED = ["--device=cpu", "--compile-mode=default", "--cache-dir=cache", "--option=cpu.weight_cache=true"]


def entries(tmp_path):
    return {path: path.stat().st_ino for path in tmp_path.glob("cache/*")}


@pytest.mark.parametrize("name", ["lerobot-pi05/native", "lerobot-pi0/native", "openpi-pi0-libero-lora-jax/native"])
@pytest.mark.parametrize("precision", ["f32", "int16"])
def test_a_second_start_maps_what_the_first_packed(pirun, tmp_path, name, precision):
    first = find_case(name).check(pirun, *CACHED, f"--precision={precision}", tolerance=1e-2)
    written = entries(tmp_path)
    second = find_case(name).check(pirun, *CACHED, f"--precision={precision}", tolerance=1e-2)
    assert written
    assert entries(tmp_path) == written
    assert json.loads(first.stdout)["actions"] == json.loads(second.stdout)["actions"]


def test_it_is_off_unless_asked_for(pirun, tmp_path):
    CASE.check(pirun, *CACHED[:-1])
    assert not entries(tmp_path)


def test_a_changed_checkpoint_is_noticed_even_with_its_old_size_and_date(pirun, tmp_path):
    copy = Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")
    with copy.edit_tensors() as tensors:
        name = next(name for name in tensors if name.endswith("gemma_expert.model.layers.1.mlp.down_proj.weight"))
    CASE.check(pirun, *CACHED, model=copy)
    weights = copy / "model.safetensors"
    before = weights.stat()
    with copy.edit_tensors() as tensors:
        tensors[name] *= -1
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weights.stat().st_size == before.st_size
    cached, plain = (pirun.json("infer", copy, *CASE.flags(), *flags)["actions"] for flags in (CACHED, CACHED[:-1]))
    assert cached == plain
    assert CASE.error(cached) > 1e-2


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:]]
)
def test_a_damaged_entry_is_packed_again(pirun, tmp_path, damage):
    CASE.check(pirun, *CACHED)
    entry = max(entries(tmp_path), key=lambda path: path.stat().st_size)
    entry.write_bytes(damage(entry.read_bytes()))
    assert "damaged" in CASE.check(pirun, *CACHED).stderr
    assert "warning" not in CASE.check(pirun, *CACHED).stderr


def test_a_full_disk_leaves_no_entry(pirun, tmp_path):
    done = CASE.check(pirun, *CACHED, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert "the cache cannot be written" in done.stderr
    assert not entries(tmp_path)


def test_the_oldest_entries_make_room(pirun, tmp_path):
    limit = "--option=cpu.weight_cache_mb=2"
    for i in range(4):
        copy = Checkpoint.copy(CASE.checkpoint, tmp_path / str(i))
        CASE.check(pirun, *CACHED, limit, model=copy)
        assert 0 < sum(path.stat().st_size for path in entries(tmp_path)) <= 2e6
    kept = entries(tmp_path)
    CASE.check(pirun, *CACHED, limit, model=copy)
    assert entries(tmp_path) == kept
    assert (
        "are not cached"
        in find_case("lerobot-pi0/native").check(pirun, *CACHED, "--option=cpu.weight_cache_mb=0").stderr
    )


def test_clearing_removes_only_what_pirun_wrote(pirun, tmp_path):
    CASE.check(pirun, *CACHED, "--option=max_autotune=true")
    size, count = sum(path.stat().st_size for path in entries(tmp_path)), len(entries(tmp_path))
    (tmp_path / "cache/run-2026122505251234").write_text("mine")
    assert pirun.json("cache", "--cache-dir=cache") == {
        "folder": "cache",
        "entries": count,
        "bytes": size,
        "cleared": False,
    }
    assert f"Removed {count} entries" in pirun.succeeds("cache", "--cache-dir=cache", "--clear").stdout
    assert [path.name for path in entries(tmp_path)] == ["run-2026122505251234"]


def test_entries_of_the_first_release_and_of_any_back_end_are_cleared(pirun: Pirun, tmp_path: Path) -> None:
    digits = "0123456789abcdef"
    small = f"pirun cache 1 {digits}\ncontent"
    ours = {
        f"tuning-{digits}": small,
        f"opencl-{digits}": small,
        f"cuda-{digits}": small,
        f"vulkan-{digits}": small,
        f"weights-{digits}": "packed weights have no header",
        f"cuda-{digits}.{digits}.partial": "",
        f"weights-{digits}.{digits}.partial": "half",
    }
    others = {
        f"run-{digits}": "a user's file, named like an entry",
        f"empty-{digits}": "",
        f"run-{digits}.partial": "another program's download",
        f"weights-{digits}.npy": "an array",
        "weights": "no hash",
        "notes": small,
    }
    folder = tmp_path / "cache"
    folder.mkdir()
    for name, content in (ours | others).items():
        (folder / name).write_text(content)

    listed = pirun.json("cache", "--cache-dir=cache")
    assert listed["entries"] == len(ours)
    assert listed["bytes"] == sum(len(content) for content in ours.values())
    pirun.succeeds("cache", "--cache-dir=cache", "--clear")
    assert {path.name for path in folder.iterdir()} == set(others)
