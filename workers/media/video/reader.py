"""The reader of videos."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import av
import numpy as np

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, Pixels, Source, UnreadableFrame
from workers.media.base import Reader, checked_index
from workers.media.files import SourceChangedError, Stamp, UnreadableError, cause, stamp
from workers.media.sources import video_fingerprint
from workers.media.video.decoder import Decoder, Wanted
from workers.media.video.pictures import Painter
from workers.media.video.table import frame_table

_STEP = 12  # frames: a move this short is a step, and more like it will follow


class VideoReader(Reader):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._stamp = self._verified_stamp()
        table = frame_table(source.location, source.fingerprint)
        if len(table) != source.frames:
            raise SourceChangedError(source.location)
        self.times = table.times
        self._decoder = Decoder(source.location, table)
        self._paint = Painter(table.geometry)
        self._previous = -1
        self._planned: np.ndarray | None = None

    def close(self) -> None:
        self._decoder.close()

    def frame(self, index: int) -> Frame:
        index = checked_index(self.source, index)
        assert self.times is not None
        time = float(self.times[index])
        return Frame(FrameRef(self.source, index), self._pixels(index), time, None)

    def frames(self, indices: Iterable[int]) -> Iterator[Frame | UnreadableFrame]:
        order = np.fromiter(indices, np.int64)
        planned = np.zeros(self.source.frames, bool)
        planned[order[(order >= 0) & (order < len(planned))]] = True
        self._planned = planned
        try:
            yield from super().frames(order)
        finally:
            self._planned = None

    def check(self, index: int) -> None:
        if stamp(self.source.location) != self._stamp:
            self._decoder.close()
            self._stamp = self._verified_stamp()

    def _verified_stamp(self) -> Stamp:
        before = stamp(self.source.location)
        if video_fingerprint(self.source.location) != self.source.fingerprint:
            raise SourceChangedError(self.source.location)
        return before

    def _pixels(self, index: int) -> Pixels:
        self.check(index)
        picture = self._decoder.picture(index, self._wanted(index))
        self._previous = index
        if picture is None:
            raise InputError(f"Frame {index} of {self.source.location} is damaged or missing.")
        try:
            return self._paint(picture)
        except av.FFmpegError as error:
            reason = f"its colours cannot be converted ({cause(error)})"
            raise UnreadableError(self.source.location, reason) from error

    def _wanted(self, index: int) -> Wanted:
        """A guess at the frames that will be asked for after this one."""
        if (planned := self._planned) is not None:
            return lambda other: other > index and planned[other]
        stepping = abs(index - self._previous) <= _STEP
        first = index - self._decoder.capacity if stepping else index
        return lambda other: other >= first
