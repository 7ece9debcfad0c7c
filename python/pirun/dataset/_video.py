"""Pictures from an MP4 file, by time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.stream import VideoStream
from numpy.typing import NDArray

from ..errors import BadFileError, Error, UnsupportedError
from ._folder import COPY_AGAIN
from ._images import MAX_PIXELS

TOLERANCE = 1e-4  # seconds between a row and its frame; LeRobot's default
# Seconds to start early, in turn. With reordered frames, the nearest key frame may not be enough to decode from.
SEEK_LEADS = [0, 1, 10]
LIMITS = {"max_pixels": str(MAX_PIXELS)}
# Left to guess the format, FFmpeg would follow a playlist to other files and to URLs.
DEMUXER = "mp4"
DEMUXER_OPTIONS = {"protocol_whitelist": "file", "enable_drefs": "0"}


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._decoding():
            self._container = av.open(str(path), format=DEMUXER, options=DEMUXER_OPTIONS | LIMITS)
            try:
                self._stream = self._choose_stream()
            except BaseException:
                self.close()
                raise
        self._tick = float(self._stream.time_base or 0)
        self._packets: Iterator[Any] | None = None
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._frame: av.VideoFrame | None = None  # the latest from `_frames`
        self._seek_cost = 0.0  # the most seconds that a frame has been seen to lie after its key frame

    def close(self) -> None:
        self._frames = iter(())
        self._packets = None
        self._container.close()

    def picture(self, time: float) -> NDArray[np.uint8]:
        with self._decoding():
            frame = self._find(time)
            # A copy, because a picture that is asked for twice may otherwise share its memory.
            return np.array(frame.to_ndarray(format="rgb24"), np.uint8)

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except Error:
            self._frame = self._packets = None
            raise
        except (av.FFmpegError, ValueError, OverflowError) as error:
            self._frame = self._packets = None
            raise self._damaged(getattr(error, "strerror", None) or str(error)) from error

    def _damaged(self, cause: str) -> BadFileError:
        return BadFileError(f"{self.path} is cut short, damaged or not an MP4 video ({cause}); {COPY_AGAIN}")

    def _choose_stream(self) -> VideoStream:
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

    def _find(self, time: float) -> av.VideoFrame:
        if self._is_near(time) and (frame := self._advance(time)):
            return frame
        for lead in SEEK_LEADS:
            self._seek(time + TOLERANCE - lead)
            if frame := self._advance(time):
                return frame

        if self._frame is None:
            raise BadFileError(f"{self.path} ends before {time:.4f} s, so it was cut short; {COPY_AGAIN}")
        raise BadFileError(
            f"{self.path} has no frame within {TOLERANCE} s of {time:.4f} s, and the next is at "
            f"{self._time_of(self._frame):.4f} s; encode it again at the dataset's rate, with no frame dropped"
        )

    def _advance(self, time: float) -> av.VideoFrame | None:
        """Decodes on to the frame at `time`. Without one, it stops at the next."""
        while self._frame is not None:
            lateness = self._time_of(self._frame) - time
            if lateness >= -TOLERANCE:
                return self._frame if lateness <= TOLERANCE else None
            self._frame = next(self._frames, None)
        return None

    def _seek(self, time: float) -> None:
        """Goes to the last key frame up to `time`."""
        self._container.seek(max(0, math.floor(time / self._tick)), stream=self._stream)
        self._frames = self._decode()
        self._frame = next(self._frames, None)

    def _decode(self) -> Iterator[av.VideoFrame]:
        # It is kept across seeks, because PyAV 18 leaks a little for each one that is left unfinished.
        self._packets = self._packets or self._container.demux(self._stream)
        key_time = math.inf
        for packet in self._packets:
            if packet.dts is None:  # the last, which only drains the decoder
                self._packets = None
            if packet.is_corrupt:  # a decoder might paint over the missing part
                raise self._damaged("a frame is incomplete")
            for frame in self._stream.decode(packet):
                if frame.is_corrupt:
                    raise self._damaged("a frame has errors")
                if frame.key_frame:
                    key_time = self._time_of(frame)
                self._seek_cost = max(self._seek_cost, self._time_of(frame) - key_time)
                yield frame
