"""Pictures from an MP4 file, by time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from ..errors import BadFileError, Error, UnsupportedError
from ._folder import COPY_AGAIN
from ._images import MAX_PIXELS

TOLERANCE = 1e-4  # seconds between a row and its frame; LeRobot's default
LIMITS = {"max_pixels": str(MAX_PIXELS)}
# Left to guess the format, FFmpeg would follow a playlist to other files and to URLs.
DEMUXER = "mp4"
DEMUXER_OPTIONS = {"protocol_whitelist": "file", "enable_drefs": "0"}


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._decoding():
            self._container = av.open(
                str(path), format=DEMUXER, options=DEMUXER_OPTIONS | LIMITS, metadata_errors="ignore"
            )
            try:
                self._stream = self._choose_stream()
            except BaseException:
                self.close()
                raise
        self._tick = float(self._stream.time_base or 0)
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._frame: av.VideoFrame | None = None  # the latest from `_frames`
        self._seek_cost = 0.0  # the most seconds that a frame has been seen to lie after its key frame

    def close(self) -> None:
        self._frames = iter(())
        self._container.close()

    def picture(self, time: float) -> NDArray[np.uint8]:
        with self._decoding():
            frame = self._advance(time) if self._is_near(time) else self._seek(time)
            if frame is None:
                raise BadFileError(f"{self.path} ends before {time:.4f} s, so it was cut short; {COPY_AGAIN}")
            if abs(self._time_of(frame) - time) > TOLERANCE:
                raise BadFileError(
                    f"{self.path} has no frame within {TOLERANCE} s of {time:.4f} s, and the next is at "
                    f"{self._time_of(frame):.4f} s; encode it again at the dataset's rate, with no frame dropped"
                )
            # A copy, because a picture that is asked for twice may otherwise share its memory.
            return np.array(frame.to_ndarray(format="rgb24"), np.uint8)

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except Error:
            self._frame = None
            raise
        except (av.FFmpegError, ValueError, OverflowError) as error:
            self._frame = None
            raise self._damaged(getattr(error, "strerror", None) or str(error)) from error

    def _damaged(self, cause: str) -> BadFileError:
        return BadFileError(f"{self.path} is cut short, damaged or not an MP4 video ({cause}); {COPY_AGAIN}")

    def _choose_stream(self) -> av.VideoStream:
        streams = self._container.streams.video
        if not streams or not streams[0].time_base:
            raise self._damaged("it has no video stream")
        decoder = streams[0].codec_context
        if not decoder:
            raise UnsupportedError(f"PyAV cannot decode {self.path}; encode it as AV1, H.264 or HEVC")
        if decoder.width * decoder.height > MAX_PIXELS:
            raise UnsupportedError(f"{self.path} has more than pirun's limit of {MAX_PIXELS:,} pixels; scale it down")
        decoder.options = dict(LIMITS)
        decoder.thread_count = 1  # threads decode ahead, which the next seek throws away
        return streams[0]

    def _time_of(self, frame: av.VideoFrame) -> float:
        if frame.pts is None:
            raise self._damaged("a frame has no time")
        return frame.pts * self._tick

    def _is_near(self, time: float) -> bool:
        """Whether decoding on to `time` is likely to cost less than a seek."""
        if self._frame is None:
            return False
        return -TOLERANCE <= time - self._time_of(self._frame) <= 2 * (self._seek_cost + TOLERANCE)

    def _advance(self, time: float) -> av.VideoFrame | None:
        """The first frame that is not too early."""
        while self._frame is not None and self._time_of(self._frame) < time - TOLERANCE:
            self._frame = next(self._frames, None)
        return self._frame

    def _seek(self, time: float) -> av.VideoFrame | None:
        # With reordered frames, a seek can land on a key frame that is shown after `time`.
        for start in (time + TOLERANCE, time - 1, 0):
            self._container.seek(max(0, math.floor(start / self._tick)), stream=self._stream)
            self._frames = self._decode()
            self._frame = next(self._frames, None)
            if self._frame is not None and self._time_of(self._frame) <= time + TOLERANCE:
                break
        return self._advance(time)

    def _decode(self) -> Iterator[av.VideoFrame]:
        key_time = math.inf
        for packet in self._container.demux(self._stream):
            if packet.is_corrupt:  # a decoder might paint over the missing part
                raise self._damaged("a frame is incomplete")
            for frame in self._stream.decode(packet):
                if frame.is_corrupt:
                    raise self._damaged("a frame has errors")
                if frame.key_frame:
                    key_time = self._time_of(frame)
                self._seek_cost = max(self._seek_cost, self._time_of(frame) - key_time)
                yield frame
