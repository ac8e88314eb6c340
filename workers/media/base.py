"""What every reader offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, Pixels, Source, UnreadableFrame
from workers.core.storage import Closing

TIME_TOLERANCE = 1e-3  # seconds: many containers round times to milliseconds


class Reader(Closing, ABC):
    """The frames of one source, in any order. One thread at a time may use it."""

    times: NDArray[np.float64] | None = None  # seconds from the first frame; None for images

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def frame(self, index: int) -> Frame:
        """Raises InputError if there is no such frame, or it cannot be read."""

    def frames(self, indices: Iterable[int]) -> Iterator[Frame | UnreadableFrame]:
        """One item for each index. Ascending indices are the quickest."""
        for index in indices:
            try:
                yield self.frame(index)
            except InputError as error:
                yield UnreadableFrame(FrameRef(self.source, int(index)), error.message)

    def file(self, index: int) -> str | None:
        """`Frame.file`, without decoding."""
        return None

    def preview(self, index: int, at_least: int) -> Pixels:
        """The frame, perhaps reduced if that is quicker, with sides of `at_least` or more."""
        return self.frame(index).pixels

    @abstractmethod
    def check(self, index: int) -> None:
        """Raise InputError if that frame's file is gone or has changed."""


def checked_index(source: Source, index: int) -> int:
    if not 0 <= index < source.frames:
        raise InputError(
            f"{source.location} has no frame {index}: its frames are 0 to {source.frames - 1}."
        )
    return int(index)
