"""Names for sources and frames. `workers.media` turns them into pixels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError

Pixels = NDArray[np.uint8]  # (height, width, 3), RGB, as displayed
Levels = tuple[float, float]  # the values shown as black and as white
IMAGES_PER_SECOND = 8  # a frame folder plays at this rate


@dataclass(frozen=True)
class Source:
    """A video, a folder of images, or one image file that was named by itself."""

    root: Path  # the opened folder; absolute
    path: str  # relative to `root`, with "/"; the folder's own images are "."
    kind: Literal["video", "frames", "image"]
    frames: int
    width: int  # as displayed; of the first image in a folder
    height: int
    duration: float  # seconds; 0 for images
    fingerprint: str  # of the content: it survives a move, and changes with an edit
    warning: str = ""  # for example HDR, or damage
    levels: Levels | None = None  # if it has 16-bit or floating-point grey images

    def __post_init__(self) -> None:
        if isinstance(self.levels, list):  # as JSON gives it
            object.__setattr__(self, "levels", tuple(self.levels) or None)

    @property
    def location(self) -> Path:
        return self.root / self.path

    @property
    def name(self) -> str:
        return self.root.name if self.path == "." else self.path


@dataclass(frozen=True)
class Skipped:
    """A file or folder that looks like footage but cannot be read."""

    path: str
    reason: str


@dataclass(frozen=True)
class FrameRef:
    source: Source
    index: int

    def __str__(self) -> str:
        """The form that commands accept."""
        alone = self.source.kind == "image" and self.source.frames == 1
        return str(self.source.location) + ("" if alone else f"#{self.index}")


@dataclass(frozen=True)
class FrameRange:
    """Frames `start` to `end` of a source, both included."""

    source: Source
    start: int
    end: int
    details: Mapping[str, object] = field(default_factory=dict, compare=False)  # for its CSV row

    def __len__(self) -> int:
        return self.end - self.start + 1

    @property
    def span(self) -> str:
        if self.start == self.end:
            return f"frame {self.start}"
        return f"frames {self.start}–{self.end}"


@dataclass(frozen=True, eq=False)
class Frame:
    ref: FrameRef
    pixels: Pixels
    time: float | None  # seconds from the first frame; None for images
    file: str | None  # an image's path relative to the root, with `#PAGE` past its first page
    key: str = ""  # of an image's content; a video's frame is known by its source and index

    def without_pixels(self) -> Frame:
        """Black, and taking no memory. Labels still find it, and scale to it."""
        return replace(self, pixels=np.broadcast_to(np.uint8(0), self.pixels.shape))


@dataclass(frozen=True)
class UnreadableFrame:
    ref: FrameRef
    reason: str  # names the file


@dataclass(frozen=True, eq=False)
class FrameSet:
    """Some frames of one source. A job's input is a sequence of these."""

    source: Source
    indices: NDArray[np.int64]  # ascending

    def __len__(self) -> int:
        return len(self.indices)


def count_frames(sets: Iterable[FrameSet]) -> int:
    return sum(map(len, sets))


@dataclass(frozen=True)
class Sampling:
    """Which frames to take: all of them by default. `fps` leaves frame folders whole."""

    fps: float | None = None
    every: int | None = None

    def __post_init__(self) -> None:
        if self.fps is not None and self.every is not None:
            raise UsageError("Give --fps or --every, not both.")
        if self.fps is not None and not (math.isfinite(self.fps) and self.fps > 0):
            raise UsageError(f"--fps must be above 0, not {self.fps}.")
        if self.every is not None and self.every < 1:
            raise UsageError(f"--every must be 1 or more, not {self.every}.")
