"""Writing frames as a video."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image, ImageOps

from workers.core.errors import CancelledError, StorageError, UsageError
from workers.core.frames import Pixels
from workers.core.storage import atomic_path
from workers.media.files import cause

if TYPE_CHECKING:
    from av.container import OutputContainer
    from av.video import VideoStream

_H264 = ("libx264", {"crf": "18", "preset": "veryfast"})
_FORMATS = {
    ".mp4": ("mp4", *_H264),
    ".mov": ("mov", *_H264),
    ".mkv": ("matroska", *_H264),
    ".webm": ("webm", "libvpx-vp9", {"crf": "24", "b": "0", "cpu-used": "5"}),
}
_TICK = Fraction(1, 90_000)
_LEAST_TICKS = 90  # between frames: Matroska counts in milliseconds
_BT709 = _LIMITED_RANGE = 1


class VideoWriter:
    """`with VideoWriter(path, fps) as video: video.write(pixels)`.

    The file appears only if the block ends well. Later frames are fitted into the first one's size.
    """

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise UsageError(f"Cannot write {path}.", f"End its name in {', '.join(_FORMATS)}.")
        if not 0 < fps < float("inf"):
            raise UsageError(f"A video's rate must be above 0, not {fps}.")
        self.path = path
        self.frames = 0
        self._rate = max(Fraction(fps).limit_denominator(1001), Fraction(1, 1001))
        self._last_tick = -_LEAST_TICKS
        self._first_time = 0.0
        self._size = (0, 0)
        self._stack = ExitStack()
        self._container: OutputContainer
        self._stream: VideoStream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        (self.close if kind is None else self.discard)()

    def close(self) -> None:
        """Put the file in place."""
        import av

        if not self.frames:
            raise UsageError(f"There are no frames to write to {self.path}.")
        try:
            with self._stack:
                self._container.mux(self._stream.encode())
        except av.FFmpegError as error:
            raise self._failed(error) from error

    def discard(self) -> None:
        """Leave no file, unless it is closed already."""
        with suppress(CancelledError, StorageError), self._stack:
            raise CancelledError

    def write(self, pixels: Pixels, time: float | None = None) -> None:
        """Add a frame, one period after the last; or at `time`, in seconds on any clock."""
        import av

        try:
            if not self.frames:
                self._first_time = time or 0
                self._start(pixels.shape[1], pixels.shape[0])
            frame = av.VideoFrame.from_ndarray(self._fitted(pixels), "rgb24").reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            seconds = self.frames / self._rate if time is None else time - self._first_time
            tick = round(seconds / _TICK)
            frame.pts = self._last_tick = max(tick, self._last_tick + _LEAST_TICKS)
            frame.time_base = _TICK
            self._container.mux(self._stream.encode(frame))
        except av.FFmpegError as error:
            raise self._failed(error) from error
        self.frames += 1

    def _start(self, width: int, height: int) -> None:
        import av

        container, codec, options = _FORMATS[self.path.suffix.lower()]
        temporary = self._stack.enter_context(atomic_path(self.path))
        self._container = self._stack.enter_context(
            av.open(str(temporary.absolute()), "w", container)
        )
        self._stream = self._container.add_stream(codec, self._rate, options)  # type: ignore[assignment]
        self._size = width, height
        context = self._stream.codec_context
        context.width, context.height = width + width % 2, height + height % 2  # as 4:2:0 needs
        context.pix_fmt = "yuv420p"
        context.time_base = _TICK
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        context.color_range = _LIMITED_RANGE

    def _fitted(self, pixels: Pixels) -> Pixels:
        width, height = self._size
        if pixels.shape[:2] != (height, width):
            pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels), self._size))
        return np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")

    def _failed(self, error: Exception) -> StorageError:
        return StorageError(f"Cannot write {self.path}: {cause(error)}.")
