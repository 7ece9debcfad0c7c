"""Damaged and hostile datasets: each gets one of pirun's errors, which names the file."""

import json
import os
import random
import shutil
import socket
import struct
import zlib

import numpy as np
import pyarrow.parquet as pq
import pytest
from harness import FULL
from harness.datasets import (
    CAMERA,
    FIXTURES,
    IMAGE,
    STATE,
    V3_EPISODES,
    change_column,
    change_feature,
    change_info,
    change_json,
    change_table,
    copy_fixture,
    data_files,
    encode_image,
    move_images_out,
    numbered_picture,
    place_of,
    read_everything,
    read_lines,
    video_files,
    write_dataset,
    write_lines,
    write_video,
)
from harness.package import pirun
from pirun.dataset import open_dataset

BAD, MISSING, UNSUPPORTED = pirun.BadFileError, pirun.NotFoundError, pirun.UnsupportedError
INFO = "meta/info.json"
DATA = "data/chunk-000/file-000.parquet"
VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"
V3_FILES = [INFO, "meta/tasks.parquet", V3_EPISODES, DATA, VIDEO]


@pytest.fixture
def v3(tmp_path):
    return copy_fixture("v3.0-video", tmp_path)


@pytest.fixture
def v2(tmp_path):
    return copy_fixture("v2.1-images", tmp_path)


def use(folder):
    with open_dataset(folder) as dataset:
        dataset.statistics("action")
        return read_everything(dataset)


def refused(folder, kind, *words):
    with pytest.raises(kind) as caught:
        use(folder)
    message = str(caught.value)
    assert [word for word in (str(folder), "; ", *words) if word not in message] == [], message
    assert message.isprintable()


def cut(path, share):
    os.truncate(path, int(path.stat().st_size * share))


@pytest.mark.parametrize("name", V3_FILES)
def test_a_missing_file(v3, name):
    (v3 / name).unlink()
    refused(v3, MISSING, "meta/episodes" if name == V3_EPISODES else name, "missing")


@pytest.mark.parametrize("name", [*V3_FILES, "meta/stats.json"])
def test_a_git_lfs_pointer(v3, name):
    (v3 / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n")
    refused(v3, BAD, name, "git lfs pull")


@pytest.mark.parametrize("name", [V3_EPISODES, DATA])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_recording_that_was_not_finalized(v3, name, share):
    cut(v3 / name, share)
    refused(v3, BAD, name, "no Parquet footer", "finalize()")


def test_a_file_that_is_not_parquet(v3):
    (v3 / DATA).write_text("<html>Please log in</html>")
    refused(v3, BAD, DATA, "damaged Parquet file")


def test_a_pipe_in_place_of_a_file(v3):
    (v3 / DATA).unlink()
    os.mkfifo(v3 / DATA)
    refused(v3, BAD, DATA, "not a regular file")


def test_a_file_that_the_system_cannot_read(v3):
    (v3 / DATA).unlink()
    (v3 / DATA).symlink_to(v3 / DATA)
    refused(v3, pirun.InputOutputError, DATA, "symbolic links")


@pytest.mark.parametrize("name", ["v3.0-video", "v2.1-video"])
@pytest.mark.parametrize("share", [0, 0.05, 0.6, 0.999])
def test_a_cut_video(tmp_path, name, share):
    folder = copy_fixture(name, tmp_path)
    video = video_files(folder)[0]
    # LeRobot 0.3.3 puts the index last, and after it a note that no decoder needs.
    cut(video, share if name == "v3.0-video" else min(share, 0.9))
    refused(folder, BAD, str(video), "cut short")


def test_a_cut_video_never_gives_another_picture(tmp_path):
    folder = write_dataset(tmp_path, lengths=[6], cameras={CAMERA: "video"})
    whole = use(folder)[0][-1]
    counts = set()
    for size in range((folder / VIDEO).stat().st_size - 1, 1000, -23):
        os.truncate(folder / VIDEO, size)
        pictures = []
        with open_dataset(folder) as dataset, pytest.raises(BAD):
            data = dataset.read_episode(dataset.episodes[0], [])
            for row in range(6):
                pictures.append(data.picture(CAMERA, row).tobytes())
        assert pictures == whole[: len(pictures)]
        counts.add(len(pictures))
    assert len(counts) > 3


def test_a_dropped_frame_is_not_replaced_by_its_neighbour(tmp_path):
    folder = write_dataset(tmp_path, lengths=[5], cameras={CAMERA: "video"})
    kept = [0, 1, 3, 4]
    write_video(folder / VIDEO, [numbered_picture(CAMERA, 0, row) for row in kept], numbers=kept)
    refused(folder, BAD, VIDEO, "no frame within 0.0001 s of 0.0667 s")
    with open_dataset(folder) as dataset:
        data = dataset.read_episode(dataset.episodes[0], [])
        with pytest.raises(BAD):
            data.picture(CAMERA, 2)
        assert [place_of(data.picture(CAMERA, row))[1] for row in kept] == kept


def test_the_tolerance_is_lerobots(v3):
    exact = use(v3)
    change_column(v3 / DATA, "timestamp", lambda times: np.add(times, 0.9e-4))
    assert use(v3) == exact
    change_column(v3 / DATA, "timestamp", lambda times: np.add(times, 0.2e-4))
    refused(v3, BAD, VIDEO, "no frame within")


@pytest.mark.parametrize("shift", [1 / 30, -1 / 30, np.nan, np.inf])
def test_a_row_outside_its_episodes_part_of_the_video(v3, shift):
    change_column(v3 / DATA, "timestamp", lambda times: np.add(times, shift))
    refused(v3, BAD, DATA, "outside that episode's part")


def test_a_playlist_is_not_followed(v3):
    shutil.copy(v3 / VIDEO, (v3 / VIDEO).with_name("other.mp4"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlists = [
            "ffconcat version 1.0\nfile other.mp4\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{url}\n#EXT-X-ENDLIST\n",
        ]
        for playlist in playlists:
            (v3 / VIDEO).write_text(playlist)
            refused(v3, BAD, VIDEO, "not an MP4 video")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("name", "column"),
    [
        *((DATA, column) for column in ("action", "timestamp", "episode_index", "task_index")),
        (V3_EPISODES, f"videos/{CAMERA}/from_timestamp"),
        ("meta/tasks.parquet", "task"),
    ],
)
def test_a_missing_column(v3, name, column):
    change_table(v3 / name, lambda table: table.drop_columns(column))
    refused(v3, BAD, name, f"no column {column!r}")


WRONG_COLUMNS = [
    (DATA, "episode_index", lambda rows: [0, *rows[:-1]], "episode 0 has 65 rows, but the metadata says 64"),
    (DATA, "episode_index", lambda rows: [*rows[:-1], 0], "episode 0 in two places"),
    (DATA, "episode_index", lambda rows: [np.nan, *rows[1:]], "not finite"),
    (DATA, "index", lambda rows: np.add(rows, 1), "'index' does not count up from 0"),
    (DATA, "frame_index", lambda rows: rows[::-1], "'frame_index' does not count up"),
    (DATA, "task_index", lambda rows: [7, *rows[1:]], "has task 7"),
    (DATA, "task_index", lambda rows: [-1, *rows[1:]], "has task -1"),
    (DATA, "action", lambda rows: [[*row, 0] for row in rows], "3 values a row, but meta/info.json says 2"),
    (DATA, "action", lambda rows: [[0], [0, 0, 0], *rows[2:]], "rows of different lengths"),
    (DATA, "action", lambda rows: [None, *rows[1:]], "no value in some rows"),
    (DATA, "action", lambda rows: [[0, None], *rows[1:]], "no value in some rows"),
    (DATA, "action", lambda rows: list(map(str, rows)), "holds string, not numbers"),
    (V3_EPISODES, "length", lambda rows: np.add(rows, 1), "'dataset_from_index' plus 'length'"),
    (V3_EPISODES, "length", lambda rows: np.add(rows, 10**9), "from 1 to 10,000,000"),
    (V3_EPISODES, "episode_index", lambda rows: [1, *rows[1:]], "lists episode 1 a second time"),
    (V3_EPISODES, "data/file_index", lambda rows: [None, *rows[1:]], "a whole number"),
]


@pytest.mark.parametrize(("name", "column", "change", "words"), WRONG_COLUMNS, ids=[case[3] for case in WRONG_COLUMNS])
def test_a_wrong_column(v3, name, column, change, words):
    change_column(v3 / name, column, change)
    refused(v3, BAD, name, words)


def test_an_episode_that_is_not_in_its_file(v3):
    change_column(v3 / V3_EPISODES, "data/file_index", lambda rows: [0] * len(rows))
    refused(v3, BAD, DATA, "episode 3 has 0 rows")


@pytest.mark.parametrize(
    ("fields", "kind", "words"),
    [
        ({"codebase_version": "v1.6"}, UNSUPPORTED, "convert it"),
        ({"codebase_version": "v4.0"}, UNSUPPORTED, "update pirun"),
        ({"storage_format": "lance"}, UNSUPPORTED, "'lance'"),
        ({"fps": 0}, BAD, "'fps'"),
        ({"fps": float("nan")}, BAD, "'fps'"),
        ({"features": []}, BAD, "'features'"),
        ({"video_path": None}, BAD, "'video_path'"),
        ({"total_episodes": 6}, BAD, "lists 5 episodes"),
        ({"padding": " " * (16 << 20)}, UNSUPPORTED, "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_info(v3, fields, kind, words):
    change_info(v3, **fields)
    refused(v3, kind, INFO, words)


def test_a_wrong_field_of_a_feature_is_named(v3):
    change_feature(v3, "action", shape="wide")
    refused(v3, BAD, "info.json, in 'features', in 'action', has 'wide' as 'shape'")


def test_the_layout_of_v1(v2):
    (v2 / "meta").rename(v2 / "meta_data")
    refused(v2, UNSUPPORTED, "format v1")


@pytest.mark.parametrize("text", ["", "{", "[]", "[" * 100_000, '{"fps": ' + "1" * 5000 + "}"], ids=len)
def test_info_that_is_no_json_object(v2, text):
    (v2 / INFO).write_text(text)
    refused(v2, BAD, INFO)


def test_a_wrong_line_is_named(v2):
    first, second = read_lines(v2 / "meta/tasks.jsonl")
    write_lines(v2 / "meta/tasks.jsonl", [first, second | {"task": "half of \ud83d"}])
    refused(v2, BAD, "line 2 of", "tasks.jsonl", "must be text")


def test_statistics_of_another_width(v3):
    change_json(v3 / "meta/stats.json", lambda statistics: statistics["action"].update(mean=[1, 2, 3]))
    refused(v3, BAD, "stats.json", "'mean'", "2 numbers")


def test_too_many_values(v3):
    change_feature(v3, STATE, shape=[10**9])
    refused(v3, UNSUPPORTED, DATA, "limit is 67,108,864")


@pytest.mark.parametrize(
    "template",
    [
        "{file_index.__class__}",
        "{file_index[0]}",
        "{file_index:099999999999d}",
        "{file_index:{chunk_index}}",
        "{}",
        "{0}",
        "{file_index!r}",
        "{file_index:c}",
        "{file_index:.>2}/a",
        "{episode_index}",
        "{video_key}",
        "{",
        "a" * 256,
    ],
    ids=lambda template: template[:30],
)
def test_a_template_that_does_more_than_number_files(v3, template):
    change_info(v3, data_path=template)
    refused(v3, BAD, INFO, "'data_path'")


@pytest.mark.parametrize("path", ["../outside", "data/../../outside", "{parent}/outside", "..\\outside", "a\0"])
def test_a_path_that_leaves_the_folder(v2, path):
    path = path.format(parent=v2.parent)
    move_images_out(v2, lambda _: path)
    shutil.copy(v2 / "images/0.png", v2.parent / "outside")
    refused(v2, BAD, repr(path), "outside the dataset")
    shutil.copy(data_files(v2)[0], v2.parent / "outside")
    change_info(v2, data_path=path)
    refused(v2, BAD, INFO, "outside the dataset")


def test_a_camera_whose_key_leaves_the_folder(tmp_path):
    folder = write_dataset(tmp_path / "dataset", "v2.1", cameras={"../../../outside": "video"})
    assert (tmp_path / "outside/episode_000000.mp4").exists()
    refused(folder, BAD, "outside the dataset")


@pytest.mark.parametrize("name", [VIDEO, "data", INFO])
def test_a_link_that_leaves_the_folder(v3, name):
    (v3 / name).rename(v3.parent / "outside")
    (v3 / name).symlink_to(v3.parent / "outside")
    refused(v3, BAD, name, "outside the dataset")


def png_of_size(width, height):
    content = encode_image(np.zeros((1, 1, 3), np.uint8))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


PICTURE = numbered_picture(CAMERA, 1, 2)
WRONG_IMAGES = [
    (None, BAD, "neither an image's bytes nor its path"),
    ({"bytes": encode_image(PICTURE)[:70]}, BAD, "damaged image"),
    ({"bytes": encode_image(PICTURE, "EPS")}, BAD, "none of the formats"),
    ({"bytes": encode_image(np.zeros((4, 4), np.uint16))}, UNSUPPORTED, "not colours"),
    ({"bytes": png_of_size(9000, 9000)}, UNSUPPORTED, "67,108,864 pixels"),
    ({"path": "images/gone.png"}, MISSING, "gone.png is missing"),
]


@pytest.mark.parametrize(("cell", "kind", "words"), WRONG_IMAGES, ids=[case[2] for case in WRONG_IMAGES])
def test_a_wrong_image(v2, cell, kind, words):
    change_column(data_files(v2)[0], CAMERA, lambda cells: [cell, *cells[1:]], IMAGE)
    refused(v2, kind, words)


ODD_VALUES = [None, True, -1, 0, 1.5, 2**62, 10**400, float("inf"), float("nan"), "", "..", "\ud800", [], [[]], [0], {}]


def mutate_bytes(path, generator):
    content = bytearray(path.read_bytes())
    for _ in range(generator.choice([1, 1, 4, 30])):
        # A file's structure is mostly at its two ends.
        distance = generator.randrange(min(len(content), generator.choice([1500, len(content)])))
        content[generator.choice([distance, -1 - distance])] = generator.randrange(256)
    path.write_bytes(content)


def mutate_value(value, generator):
    if not value or not isinstance(value, dict | list) or generator.random() < 0.1:
        return generator.choice(ODD_VALUES)
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if generator.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_value(value[key], generator)
    return value


def mutate_table(path, generator):
    names = pq.read_schema(path).names
    column = generator.choice([name for name in names if not name.startswith("stats/")])
    odd = generator.choice([None, True, -1, 2**62, 0.5, float("nan"), float("inf"), "a", b"a", [], [[1]], {"bytes": 1}])
    change_column(path, column, lambda rows: [odd] * len(rows))


def mutate(path, generator):
    if path.suffix == ".mp4" or generator.random() < 0.5:
        mutate_bytes(path, generator)
    elif path.suffix == ".parquet":
        mutate_table(path, generator)
    elif path.suffix == ".json":
        path.write_text(json.dumps(mutate_value(json.loads(path.read_text()), generator)))
    else:
        write_lines(path, [mutate_value(line, generator) for line in read_lines(path)])


def sample(folder):
    with open_dataset(folder) as dataset:
        for key in dataset.features:
            dataset.statistics(key)
        for episode in dataset.episodes:
            data = dataset.read_episode(episode, [STATE, "action"])
            assert data.values["action"].shape[0] == len(data.tasks) == episode.length
            for camera in dataset.cameras:
                for row in (0, episode.length // 2, episode.length - 1):
                    assert data.picture(camera, row).shape[2] == 3


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", FIXTURES)
def test_mutations_raise_only_pirun_errors(tmp_path, name):
    folder = copy_fixture(name, tmp_path)
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    rounds = 3000 if FULL else 100
    refusals = 0
    for seed in range(rounds):
        generator = random.Random(seed)
        path = generator.choice(paths)
        original = path.read_bytes()
        mutate(path, generator)
        try:
            sample(folder)
        except (BAD, MISSING, UNSUPPORTED, pirun.InputOutputError) as error:
            assert str(folder) in str(error), f"seed {seed}"
            refusals += 1
        path.write_bytes(original)
    assert rounds / 4 < refusals < rounds
