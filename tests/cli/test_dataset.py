"""Reading LeRobot datasets: the fixtures against LeRobot's own reader, and the variations of the format."""

import codecs
import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness.datasets import (
    CAMERA,
    DATASETS,
    FIXTURES,
    STATE,
    V3_EPISODES,
    change_column,
    change_feature,
    change_info,
    change_json,
    change_table,
    change_tasks,
    copy_fixture,
    data_files,
    encode_image,
    expected,
    move_images_out,
    numbered_picture,
    numbered_values,
    place_of,
    read_everything,
    video_files,
    write_dataset,
    write_video,
)
from harness.package import pirun, python
from PIL import ExifTags, Image
from pirun.dataset import Feature, open_dataset


def content(folder):
    with open_dataset(folder) as dataset:
        return read_everything(dataset)


def first_episode(folder, columns=()):
    dataset = open_dataset(folder)
    return dataset.read_episode(dataset.episodes[0], columns)


@pytest.mark.parametrize("name", FIXTURES)
def test_a_fixture_reads_as_in_lerobot(name):
    wanted = expected(name)
    with open_dataset(DATASETS / name) as dataset:
        assert (dataset.version, dataset.fps, dataset.cameras) == (name[:4], 30, [CAMERA])
        assert dataset.features["action"] == Feature("float32", (2,), ["shoulder", "elbow"])
        for episode, lerobot in zip(dataset.episodes, wanted["episodes"], strict=True):
            data = dataset.read_episode(episode, [STATE, "action"])
            pictures = np.stack([data.picture(CAMERA, row) for row in range(episode.length)])
            assert (episode.index, episode.length) == (lerobot["index"], lerobot["length"])
            assert set(episode.tasks) == set(lerobot["tasks"])
            assert data.tasks[:: wanted["every"]] == lerobot["tasks"]
            assert data.values[STATE][:: wanted["every"]].tolist() == lerobot["states"]
            assert zlib.crc32(data.values["action"].astype("<f4").tobytes()) == lerobot["actions_crc32"]
            assert pictures.shape == (episode.length, 48, 48, 3)
            assert zlib.crc32(pictures.tobytes()) == lerobot["pictures_crc32"]


@pytest.mark.parametrize(("name", "files"), [("v3.0-moving", 1), ("v2.1-moving", 3)])
def test_each_row_of_a_video_has_lerobots_frame(name, files):
    wanted = expected(name)["pictures_crc32"]
    places = [(index, row) for index, checksums in enumerate(wanted) for row in range(len(checksums))]
    assert len({wanted[index][row] for index, row in places}) == len(places) == 24
    assert len(video_files(DATASETS / name)) == files
    with open_dataset(DATASETS / name) as dataset:
        read = [dataset.read_episode(episode, []) for episode in dataset.episodes]
        for index, row in [*places, *reversed(places), *np.random.default_rng(0).permutation(places)]:
            assert zlib.crc32(read[index].picture(CAMERA, row).tobytes()) == wanted[index][row]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_episodes_and_rows_may_be_read_in_any_order(tmp_path, version):
    lengths = [7, 1, 12, 5, 9]
    cameras = {"image": "image", "wrist_image": "video"}
    options = {"vectors": {"actions": 3, "gripper": 1}, "episodes_per_file": 2, "row_group_size": 6}
    with open_dataset(write_dataset(tmp_path, version, lengths=lengths, cameras=cameras, **options)) as dataset:
        read = {
            index: dataset.read_episode(dataset.episodes[index], ["actions", "gripper"]) for index in (3, 2, 4, 1, 0)
        }
        for index, data in read.items():
            assert data.values["actions"].dtype == np.float64
            assert np.array_equal(data.values["actions"], numbered_values("", index, lengths[index], 3))
            assert np.array_equal(data.values["gripper"], numbered_values("", index, lengths[index], 1))

        places = [(index, row) for index, length in enumerate(lengths) for row in range(length)]
        for index, row in np.random.default_rng(0).permutation(2 * places):
            assert [place_of(read[index].picture(camera, row)) for camera in cameras] == 2 * [(index, row)]


def test_importing_pirun_needs_no_dataset_library():
    code = "import sys, pirun; print({'pyarrow', 'av', 'PIL', 'huggingface_hub'} & set(sys.modules))"
    assert python(code, capture_output=True, text=True).stdout == "set()\n"


def test_opening_reads_only_metadata(tmp_path):
    folder = copy_fixture("v3.0-video", tmp_path)
    for path in data_files(folder) + video_files(folder):
        path.unlink()
    assert [episode.index for episode in open_dataset(folder).episodes] == [0, 1, 2, 3, 4]


def windows_text(folder):
    for path in folder.glob("meta/*.json*"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")


def unnamed_task_column(folder):
    change_table(folder / "meta/tasks.parquet", lambda table: table.rename_columns(["task_index", "__index_level_0__"]))


def task_numbers_out_of_order(folder):
    change_column(folder / "meta/tasks.parquet", "task_index", lambda numbers: numbers[::-1])


def several_episode_files(folder):
    table = pq.read_table(folder / V3_EPISODES)
    (folder / "meta/episodes/chunk-001").mkdir()
    pq.write_table(table.slice(3), folder / V3_EPISODES)
    pq.write_table(table.slice(0, 3), folder / "meta/episodes/chunk-001/file-000.parquet")
    (folder / "meta/episodes/chunk-001/._file-000.parquet").write_text("what macOS adds")


def file_numbers_as_floats(folder):
    change_column(folder / V3_EPISODES, "data/file_index", list, pa.float64())


def other_list_types(folder):
    for path in data_files(folder):
        change_column(path, STATE, list, pa.large_list(pa.float64()))
        change_column(path, "action", lambda rows: [[[a], [b]] for a, b in rows])
        change_column(path, "timestamp", lambda times: [[time] for time in times], pa.list_(pa.float32()))
    change_feature(folder, "action", shape=[2, 1])


def a_column_named_like_a_child(folder):
    for path in data_files(folder):
        change_table(path, lambda table: table.add_column(0, "action.gripper", table["index"]))


def empty_row_groups(folder):
    for path in data_files(folder):
        table = pq.read_table(path)
        with pq.ParquetWriter(path, table.schema, write_statistics=False) as writer:
            for part in (table[:0], table[:5], table[:0], table[5:], table[:0]):
                writer.write_table(part)


def other_templates(folder):
    for number, path in enumerate(data_files(folder)):
        path.rename(folder / f"{{rows}} {number}.parquet")
    change_info(folder, data_path="{{rows}} {episode_index}.parquet")


def a_link_within_the_folder(folder):
    (folder / "videos").rename(folder / "kept")
    (folder / "videos").symlink_to("kept")


VARIATIONS = {
    "v2.1 with a BOM and CRLF": ("v2.1-images", windows_text),
    "v3.0 with a BOM and CRLF": ("v3.0-images", windows_text),
    "tasks as LeRobot 0.4.0 wrote them": ("v3.0-images", unnamed_task_column),
    "tasks go by position": ("v3.0-images", task_numbers_out_of_order),
    "several episode files": ("v3.0-video", several_episode_files),
    "file numbers as floats": ("v3.0-video", file_numbers_as_floats),
    "other list types": ("v2.1-video", other_list_types),
    "a column named like a child": ("v3.0-images", a_column_named_like_a_child),
    "empty row groups": ("v3.0-images", empty_row_groups),
    "other templates": ("v2.1-images", other_templates),
    "a link within the folder": ("v2.1-video", a_link_within_the_folder),
    "images by path": ("v2.1-images", move_images_out),
    "images by absolute path": ("v3.0-images", lambda folder: move_images_out(folder, lambda n: str(folder / n))),
    "the default storage by name": ("v3.0-images", lambda folder: change_info(folder, storage_format="lerobot")),
    "channels first": ("v2.1-video", lambda folder: change_feature(folder, CAMERA, shape=[3, 48, 48])),
}


@pytest.mark.parametrize(("name", "change"), VARIATIONS.values(), ids=VARIATIONS)
def test_a_variation_reads_as_the_fixture(tmp_path, name, change):
    folder = copy_fixture(name, tmp_path)
    change(folder)
    assert content(folder) == content(DATASETS / name)


def test_a_folder_may_have_any_name(tmp_path, monkeypatch):
    copy_fixture("v2.1-video", tmp_path).rename(tmp_path / "concat:été [1]%d")
    monkeypatch.chdir(tmp_path)
    assert content("concat:été [1]%d") == content(DATASETS / "v2.1-video")


def test_v2_0_has_one_file_of_statistics(tmp_path):
    folder = copy_fixture("v2.1-video", tmp_path)
    change_info(folder, codebase_version="v2.0")
    stated = {"min": [0, 1], "max": [4, 5], "mean": [2, 3], "std": [1, 1]}
    (folder / "meta/stats.json").write_text(json.dumps({"action": stated}))
    with open_dataset(folder) as dataset:
        assert dataset.version == "v2.0"
        assert {name: values.tolist() for name, values in dataset.statistics("action").items()} == stated
        assert dataset.statistics(STATE) is None
        assert read_everything(dataset) == content(DATASETS / "v2.1-video")


def test_v2_episodes_go_on_to_the_next_chunk(tmp_path):
    folder = write_dataset(tmp_path, "v2.1", lengths=[2, 3, 4])
    before = content(folder)
    change_info(folder, chunks_size=2)
    (folder / "data/chunk-001").mkdir()
    data_files(folder)[2].rename(folder / "data/chunk-001/episode_000002.parquet")
    assert content(folder) == before


def test_v2_1_statistics_are_those_of_all_frames(tmp_path):
    lengths = [3, 50, 11]
    statistics = open_dataset(write_dataset(tmp_path, "v2.1", lengths=lengths, cameras={})).statistics("action")
    values = np.concatenate([numbered_values("", episode, length, 2) for episode, length in enumerate(lengths)])
    assert list(statistics) == ["min", "max", "mean", "std"]
    for name, combined in statistics.items():
        np.testing.assert_allclose(combined, getattr(values, name)(axis=0), rtol=1e-12)


def test_v3_statistics_have_quantiles(tmp_path):
    folder = copy_fixture("v3.0-video", tmp_path)
    stated = json.loads((folder / "meta/stats.json").read_text())["action"]
    del stated["count"]
    dataset = open_dataset(folder)
    assert "q01" in stated
    assert {name: values.tolist() for name, values in dataset.statistics("action").items()} == stated
    assert dataset.statistics(CAMERA)["mean"].shape == (3,)
    assert dataset.statistics("nothing") is None
    (folder / "meta/stats.json").unlink()
    assert open_dataset(folder).statistics("action") is None


@pytest.mark.parametrize(
    ("stored", "names"),
    [
        (None, None),
        ({"motors": ["a", "b"]}, ["a", "b"]),
        ({"left": ["b"], "right": ["a"]}, ["b", "a"]),
        ({"b": 1, "a": 0}, ["a", "b"]),
        ([["a", "b"]], ["a", "b"]),
        (["actions"], None),
        ([1, 2], None),
        ("ab", None),
    ],
    ids=str,
)
def test_joint_names(tmp_path, stored, names):
    folder = write_dataset(tmp_path, cameras={})
    change_feature(folder, "action", names=stored)
    assert open_dataset(folder).features["action"].names == names


def test_depth_is_no_camera(tmp_path):
    folder = copy_fixture("v3.0-video", tmp_path)
    change_feature(folder, "a", dtype="video", shape=[48, 48, 3], info={"is_depth_map": True})
    change_feature(folder, "b", dtype="video", shape=[48, 48, 3], info={"video.is_depth_map": True})
    change_feature(folder, "c", dtype="video", shape=[48, 48, 3], video_info={"video.is_depth_map": True})
    change_feature(folder, "d", dtype="image", shape=[48, 48, 1])
    dataset = open_dataset(folder)
    assert dataset.cameras == [CAMERA]
    assert set("abcd") < set(dataset.features)


def test_the_prompt_may_change_within_an_episode(tmp_path):
    folder = write_dataset(tmp_path, lengths=[3], tasks=["open", "close"])
    change_column(data_files(folder)[0], "task_index", lambda _: [0, 1, 0])
    change_tasks(folder, lambda task: f"<{task}> à")
    assert first_episode(folder).tasks == ["<open> à", "<close> à", "<open> à"]


def test_values_that_are_not_finite_reach_the_caller(tmp_path):
    folder = write_dataset(tmp_path, lengths=[2])
    values = [[np.nan, 1], [np.inf, -np.inf]]
    change_column(data_files(folder)[0], "action", lambda _: values)
    change_json(folder / "meta/stats.json", lambda statistics: statistics["action"].update(mean=values[0]))
    np.testing.assert_array_equal(first_episode(folder, ["action"]).values["action"], values)
    np.testing.assert_array_equal(open_dataset(folder).statistics("action")["mean"], values[0])


def test_images_become_upright_rgb(tmp_path):
    folder = write_dataset(tmp_path, lengths=[4])
    picture = numbered_picture(CAMERA, 3, 77)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 3
    files = [
        encode_image(picture, "JPEG"),
        encode_image(picture[:, :, 0]),
        encode_image(np.dstack([picture, picture[:, :, 0]])),
        encode_image(picture[::-1, ::-1], "JPEG", exif=turned),
    ]
    change_column(data_files(folder)[0], CAMERA, lambda _: [{"bytes": file} for file in files])
    pictures = [first_episode(folder).picture(CAMERA, row) for row in range(4)]
    assert [(picture.shape, place_of(picture)) for picture in pictures] == 4 * [((64, 64, 3), (3, 77))]


@pytest.mark.parametrize(
    "encoder",
    [
        {"codec": "libx264", "g": "12", "x264-params": "open-gop=1:b-adapt=0:scenecut=0"},
        {"codec": "libx265", "g": "12", "x265-params": "open-gop=1:b-adapt=0:scenecut=0:log-level=none"},
    ],
    ids=["H.264", "HEVC"],
)
def test_videos_with_reordered_frames(tmp_path, encoder):
    folder = write_dataset(tmp_path, lengths=[50], cameras={CAMERA: "video"})
    write_video(video_files(folder)[0], (numbered_picture(CAMERA, 0, row) for row in range(50)), **encoder)
    data = first_episode(folder)
    rows = [*reversed(range(50)), *range(50), *range(0, 50, 7)]
    assert [place_of(data.picture(CAMERA, row))[1] for row in rows] == rows


def test_an_episode_hours_into_its_video(tmp_path):
    folder = write_dataset(tmp_path, lengths=[5, 5], cameras={CAMERA: "video"})
    late = 3 * 3600 * 30 + 1
    pictures = [numbered_picture(CAMERA, episode, row) for episode in (0, 1) for row in range(5)]
    write_video(video_files(folder)[0], pictures, numbers=[*range(5), *range(late, late + 5)])
    change_column(folder / V3_EPISODES, f"videos/{CAMERA}/from_timestamp", lambda _: [0, late / 30])
    change_column(folder / V3_EPISODES, f"videos/{CAMERA}/to_timestamp", lambda _: [5 / 30, (late + 5) / 30])
    with open_dataset(folder) as dataset:
        data = dataset.read_episode(dataset.episodes[1], [])
        assert [place_of(data.picture(CAMERA, row)) for row in range(5)] == [(1, row) for row in range(5)]


def test_rows_so_late_that_float32_misses_their_time(tmp_path):
    folder = write_dataset(tmp_path, "v2.1", lengths=[5], cameras={CAMERA: "video"})
    frames = np.arange(5) + 3 * 3600 * 30
    assert np.abs(np.float32(frames / 30) - frames / 30).max() > 1e-4
    pictures = [numbered_picture(CAMERA, 0, row) for row in (99, *range(5))]
    write_video(video_files(folder)[0], pictures, numbers=[0, *frames.tolist()])
    change_column(data_files(folder)[0], "frame_index", lambda _: frames)
    change_column(data_files(folder)[0], "timestamp", lambda _: np.float32(frames / 30))
    data = first_episode(folder)
    assert [place_of(data.picture(CAMERA, row))[1] for row in range(5)] == list(range(5))


def test_wrong_calls():
    with open_dataset(DATASETS / "v3.0-video") as dataset:
        episode = dataset.episodes[0]
        data = dataset.read_episode(episode, [])
        with pytest.raises(pirun.NotFoundError, match=r"no feature 'actions'; use one of observation\.state"):
            dataset.read_episode(episode, ["actions"])
        with pytest.raises(pirun.UnsupportedError, match="is 'video'; use a feature of numbers"):
            dataset.read_episode(episode, [CAMERA])
        with pytest.raises(pirun.NotFoundError, match="no colour camera 'wrist'"):
            data.picture("wrist", 0)
        for row in (-1, 64):
            with pytest.raises(pirun.ArgumentError, match="has rows 0 to 63"):
                data.picture(CAMERA, row)
    with pytest.raises(pirun.ArgumentError, match="is closed"):
        data.picture(CAMERA, 0)
