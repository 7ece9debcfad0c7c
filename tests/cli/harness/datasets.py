"""LeRobot datasets for tests: copies of the fixtures to change, and synthetic ones of any size.

A synthetic dataset's content follows from each row's place, so a test can tell which row it was given.
"""

import io
import itertools
import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from .program import ROOT

DATASETS = ROOT / "tests/fixtures/datasets"
FIXTURES = ["v3.0-video", "v2.1-video", "v3.0-images", "v2.1-images"]
CAMERA = "observation.images.table"
STATE = "observation.state"
V3_EPISODES = "meta/episodes/chunk-000/file-000.parquet"
TEMPLATES = {
    "v2.1": {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    },
    "v3.0": {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    },
}
CHUNKS_SIZE = 1000
BITS = 16
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def expected(name):
    """What LeRobot's reader and policy make of a fixture."""
    return json.loads((DATASETS / f"{name}.expected.json").read_text())


def copy_fixture(name, parent):
    return shutil.copytree(DATASETS / name, parent / name)


def change_json(path, change):
    """`change` alters the content in place."""
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def change_info(folder, **fields):
    change_json(folder / "meta/info.json", lambda info: info.update(fields))


def change_feature(folder, key, **fields):
    change_json(folder / "meta/info.json", lambda info: info["features"].setdefault(key, {}).update(fields))


def change_table(path, change):
    """`change` returns the new table."""
    pq.write_table(change(pq.read_table(path)), path)


def change_column(path, column, change, type=None):
    """`change` takes the column as a list, and returns the new one."""

    def replace(table):
        values = pa.array(change(table[column].to_pylist()), type)
        return table.set_column(table.column_names.index(column), column, values)

    change_table(path, replace)


def change_tasks(folder, change):
    """`change` takes a task's text, and returns the new one."""
    if (folder / "meta/tasks.parquet").exists():
        change_column(folder / "meta/tasks.parquet", "task", lambda tasks: list(map(change, tasks)))
    else:
        path = folder / "meta/tasks.jsonl"
        write_lines(path, [line | {"task": change(line["task"])} for line in read_lines(path)])


def data_files(folder):
    return sorted(folder.glob("data/*/*.parquet"))


def video_files(folder):
    return sorted(folder.glob("videos/**/*.mp4"))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def read_everything(dataset):
    """Each episode's state, actions, prompts and pictures, as plain values that can be compared."""
    result = []
    for episode in dataset.episodes:
        data = dataset.read_episode(episode, [STATE, "action"])
        pictures = [data.picture(camera, row).tobytes() for camera in dataset.cameras for row in range(episode.length)]
        result.append((data.values[STATE].tolist(), data.values["action"].tolist(), data.tasks, pictures))
    return result


def move_images_out(folder, path_of=str):
    """Leaves only a path in each row. `path_of` takes the new file's name within the folder."""
    (folder / "images").mkdir()
    numbers = itertools.count()

    def move(cell):
        name = f"images/{next(numbers)}.png"
        (folder / name).write_bytes(cell["bytes"])
        return {"bytes": None, "path": path_of(name)}

    for path in data_files(folder):
        change_column(path, CAMERA, lambda cells: list(map(move, cells)), IMAGE)


def numbered_values(key, episode, length, width):
    return episode + np.arange(length)[:, None] / 1024 + np.arange(width) / 4


def numbered_picture(camera, episode, row):
    """Black and white squares that spell the episode and the row, each modulo 256, and survive any codec."""
    number = episode % 256 * 256 + row % 256
    bits = (number >> np.arange(BITS) & 1).reshape(4, 4, 1)
    return np.kron(bits, np.full((16, 16, 3), 255)).astype(np.uint8)


def place_of(picture):
    """The episode and the row that a `numbered_picture` spells."""
    bits = picture[8::16, 8::16, 0].flatten() > 127
    return divmod(int(bits @ (1 << np.arange(BITS))), 256)


def encode_image(picture, format="PNG", **options):
    content = io.BytesIO()
    Image.fromarray(picture).save(content, format, **options)
    return content.getvalue()


def write_video(path, pictures, fps=30, codec="libx264", numbers=None, **options):
    """`numbers` gives each picture's time in frames. `options` are the encoder's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pictures = iter(pictures)
    first = next(pictures)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream(codec, fps, options=options or {"g": "2", "preset": "ultrafast"})
        encoder = stream.codec_context
        encoder.height, encoder.width, _ = first.shape
        encoder.pix_fmt = "yuv420p"
        for number, picture in zip(numbers or itertools.count(), itertools.chain([first], pictures), strict=False):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


class Synthetic:
    """Writes a dataset; see `write_dataset`."""

    def __init__(
        self,
        folder,
        version="v3.0",
        *,
        lengths=(10, 10),
        vectors=None,
        cameras=None,
        tasks=("reach the red block",),
        values=numbered_values,
        picture=numbered_picture,
        fps=30,
        episodes_per_file=1000,
        **parquet_options,
    ):
        self.folder, self.version, self.lengths, self.tasks = folder, version, list(lengths), list(tasks)
        self.vectors = {STATE: 2, "action": 2} if vectors is None else vectors
        self.cameras = {CAMERA: "image"} if cameras is None else cameras
        self.values, self.picture, self.fps, self.parquet_options = values, picture, fps, parquet_options
        self.per_file = episodes_per_file if version == "v3.0" else 1
        self.starts = [0, *itertools.accumulate(self.lengths)]
        self.videos = [camera for camera, dtype in self.cameras.items() if dtype == "video"]

    def write(self):
        (self.folder / "meta").mkdir(parents=True)
        self.write_info()
        episodes = range(len(self.lengths))
        for number, first in enumerate(episodes[:: self.per_file]):
            self.write_files(number, episodes[first : first + self.per_file])
        if self.version == "v3.0":
            self.write_v3_metadata(episodes)
        else:
            self.write_v2_metadata(episodes)

    def write_info(self):
        features = {
            key: {"dtype": "float32", "shape": [width], "names": [f"joint_{joint}" for joint in range(width)]}
            for key, width in self.vectors.items()
        }
        for camera, dtype in self.cameras.items():
            features[camera] = {"dtype": dtype, "shape": self.picture(camera, 0, 0).shape, "names": None}
        info = {"codebase_version": self.version, "fps": self.fps, "chunks_size": CHUNKS_SIZE, "features": features}
        info |= {"total_episodes": len(self.lengths), "total_frames": self.starts[-1], **TEMPLATES[self.version]}
        (self.folder / "meta/info.json").write_text(json.dumps(info))

    def path(self, template, number, camera=None):
        chunk, file = divmod(number, CHUNKS_SIZE)
        fields = {"episode_chunk": chunk, "episode_index": number, "chunk_index": chunk, "file_index": file}
        return self.folder / TEMPLATES[self.version][template].format(video_key=camera, **fields)

    def write_table(self, path, table, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, **options)

    def write_files(self, number, episodes):
        table = pa.concat_tables(map(self.rows, episodes))
        self.write_table(self.path("data_path", number), table, **self.parquet_options)
        for camera in self.videos:
            pictures = itertools.chain.from_iterable(self.pictures(camera, episode) for episode in episodes)
            write_video(self.path("video_path", number, camera), pictures, self.fps)

    def pictures(self, camera, episode):
        return (self.picture(camera, episode, row) for row in range(self.lengths[episode]))

    def vector(self, key, episode):
        return np.asarray(self.values(key, episode, self.lengths[episode], self.vectors[key]), np.float32)

    def rows(self, episode):
        rows = np.arange(self.lengths[episode])
        columns = {
            "timestamp": np.float32(rows / self.fps),
            "frame_index": rows,
            "episode_index": np.full_like(rows, episode),
            "index": self.starts[episode] + rows,
            "task_index": np.full_like(rows, episode % len(self.tasks)),
        }
        for key, width in self.vectors.items():
            flat = pa.array(self.vector(key, episode).ravel())
            columns[key] = flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)
        for camera in self.cameras:
            if camera not in self.videos:
                columns[camera] = [{"bytes": encode_image(p), "path": "a.png"} for p in self.pictures(camera, episode)]
        return pa.table(columns)

    def statistics(self, episodes):
        result = {}
        for key in self.vectors:
            values = np.concatenate([self.vector(key, episode) for episode in episodes]).astype(np.float64)
            result[key] = {name: getattr(values, name)(axis=0).tolist() for name in ("min", "max", "mean", "std")}
            result[key]["count"] = [len(values)]
        return result

    def entry(self, episode):
        task = self.tasks[episode % len(self.tasks)]
        return {"episode_index": episode, "tasks": [task], "length": self.lengths[episode]}

    def v3_entry(self, episode):
        number = episode // self.per_file
        chunk, file = divmod(number, CHUNKS_SIZE)
        start, stop = self.starts[episode : episode + 2]
        file_start = self.starts[number * self.per_file]
        entry = self.entry(episode) | {"dataset_from_index": start, "dataset_to_index": stop}
        for prefix in ["data", *(f"videos/{camera}" for camera in self.videos)]:
            entry |= {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}
        for camera in self.videos:
            entry[f"videos/{camera}/from_timestamp"] = (start - file_start) / self.fps
            entry[f"videos/{camera}/to_timestamp"] = (stop - file_start) / self.fps
        return entry

    def write_v2_metadata(self, episodes):
        meta = self.folder / "meta"
        write_lines(meta / "tasks.jsonl", [{"task_index": i, "task": task} for i, task in enumerate(self.tasks)])
        write_lines(meta / "episodes.jsonl", map(self.entry, episodes))
        statistics = [{"episode_index": episode, "stats": self.statistics([episode])} for episode in episodes]
        write_lines(meta / "episodes_stats.jsonl", statistics)

    def write_v3_metadata(self, episodes):
        tasks = pa.table({"task_index": range(len(self.tasks)), "task": self.tasks})
        self.write_table(self.folder / "meta/tasks.parquet", tasks)
        self.write_table(self.folder / V3_EPISODES, pa.Table.from_pylist(list(map(self.v3_entry, episodes))))
        (self.folder / "meta/stats.json").write_text(json.dumps(self.statistics(episodes)))


def write_dataset(folder, version="v3.0", **options):
    """Writes a "v2.1" or "v3.0" dataset, and returns its folder.

    lengths            the rows of each episode
    vectors            {key: width}; by default the demo's state and action
    cameras            {key: "image" or "video"}; by default the demo's camera, as images
    tasks              the episodes take these in turn
    values             (key, episode, length, width) -> [length, width]
    picture            (camera, episode, row) -> uint8 [H, W, 3]
    fps, episodes_per_file, and any option of pyarrow's `write_table`, such as row_group_size
    """
    Synthetic(folder, version, **options).write()
    return folder
