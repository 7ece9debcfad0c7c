"""Image files. A file is read correctly if it gives exactly the actions of a plain PNG with the expected pixels."""

import io
import struct
import zlib

import numpy as np
import pytest
from harness import Checkpoint
from PIL import Image, ImageOps
from workload import png, png_chunk, scene

WIDTH, HEIGHT = 53, 37  # rows end in the middle of a byte, and of a JPEG block
SCENE = scene(np.random.default_rng(0), WIDTH, HEIGHT)
CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by PNG colour type
DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Checkpoint.random(tmp_path_factory.mktemp("model"), cameras=("eye",), horizon=4, steps=1)


@pytest.fixture
def command(model, tmp_path):
    def with_frame(content):
        (tmp_path / "frame.png").write_bytes(content)  # whatever its kind
        return ["infer", model, "--prompt=go", "--state=0,0,0,0,0,0", "--seed=0", "--image=eye=frame.png"]

    return with_frame


@pytest.fixture
def actions(pirun, command):
    return lambda content: pirun.json(*command(content))["actions"]


def any_png(samples, colour, depth, interlaced=False, extra=b"", size=(WIDTH, HEIGHT)):
    def packed(row):
        return b"\0" + np.packbits(row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1).tobytes()

    passes = [samples[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [samples]
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, colour, 0, 0, interlaced))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(packed(row) for rows in passes for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + png_chunk(b"IEND", b"")


def saved(mode="RGB", kind="JPEG", **settings):
    file = io.BytesIO()
    Image.fromarray(SCENE).convert(mode).save(file, kind, **settings)
    return file.getvalue()


def test_one_step_of_one_pixel_shows(actions):
    changed = SCENE.copy()
    changed[20, 30, 1] ^= 1
    assert actions(png(changed)) != actions(png(SCENE))


@pytest.mark.parametrize(("colour", "depth"), [(colour, depth) for colour in DEPTHS for depth in DEPTHS[colour]])
def test_every_kind_of_png(actions, colour, depth):
    rng = np.random.default_rng(depth)
    samples = rng.integers(0, 1 << depth, (HEIGHT, WIDTH, CHANNELS[colour]))
    extra = png_chunk(b"gAMA", struct.pack(">I", 100_000))
    if colour == 3:
        palette = rng.integers(0, 256, (1 << depth, 3), np.uint8)
        extra += png_chunk(b"PLTE", palette.tobytes()) + png_chunk(b"tRNS", b"\0\x80")
        expected = palette[samples[..., 0]]
    else:
        levels = np.uint8(np.rint(samples * 255 / ((1 << depth) - 1)))
        expected = levels[..., [0, 1, 2] if colour in (2, 6) else [0, 0, 0]]
    files = [png(expected), *(any_png(samples, colour, depth, interlaced, extra) for interlaced in (False, True))]
    plain, *others = map(actions, files)
    assert others == [plain, plain]


@pytest.mark.parametrize(
    "content",
    [
        saved(),
        saved(subsampling=0, quality=100),
        saved(subsampling=1),
        saved(progressive=True),
        saved("L"),
        saved()[:-2] + bytes(6) + b"\xff\xd9" + bytes(100),
    ],
    ids=["plain", "444", "422", "progressive", "grey", "padded-by-a-webcam"],
)
def test_jpeg_is_read_as_pillow_reads_it(actions, content):
    assert actions(content) == actions(png(np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))))


def with_jpeg_size(width, height):
    content = saved()
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + struct.pack(">HH", height, width) + content[at + 4 :]


DAMAGED = {
    "empty": (b"", "empty"),
    "bmp": (saved(kind="BMP"), "not a PNG or JPEG"),
    "lfs-pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "png-cut": (png(SCENE)[:2000], "cut off"),
    "png-without-end": (png(SCENE)[:-12], "cut off"),
    "png-changed": (png(SCENE)[:2000] + b"oops" + png(SCENE)[2004:], "damaged"),
    "png-too-few-rows": (any_png(SCENE[:9], 2, 8), "damaged"),
    "png-wide": (any_png(SCENE, 2, 8, size=(2_000_000, 1)), "limit"),
    "png-past-the-side": (any_png(SCENE, 2, 8, size=(8193, 1)), "limit of 8192 a side"),
    "png-large": (any_png(SCENE, 2, 8, size=(16_000, 16_000)), "limit"),
    "jpeg-cut": (saved()[:-200], "damaged"),
    "jpeg-progressive-cut": (saved(progressive=True)[:-100], "damaged"),
    "jpeg-with-a-gap": (saved()[:-300] + b"\xff\xd9", "damaged"),
    "jpeg-large": (with_jpeg_size(60_000, 60_000), "limit"),
    "jpeg-cmyk": (saved("CMYK"), "CMYK"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_picture_is_refused(pirun, command, name):
    content, saying = DAMAGED[name]
    pirun.refuses(*command(content), saying=["frame.png", saying])


@pytest.mark.parametrize("order", ["<", ">"], ids=["Intel", "Motorola"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_jpeg_is_turned_as_its_exif_says(actions, orientation, order):
    exif = Image.Exif()
    exif.endian = order
    exif[0x010F], exif[0x0112] = "a phone", orientation
    file = saved(exif=exif)
    assert actions(file) == actions(png(np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))))
