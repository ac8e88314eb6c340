"""A scope that is made of ranges, such as bookmarks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np

from guiapp.state.selection import Scope, ScopeKind
from workers.core.frames import FrameRange, FrameSet, Sampling, Skipped, Source, count_frames
from workers.core.text import counted


class RangeScope(Scope):
    """Its ranges are sampled. They may overlap, and each gives at least one frame."""

    @classmethod
    def of(
        cls,
        kind: ScopeKind,
        title: str,
        ranges: Sequence[FrameRange],
        sampling: Sampling | None = None,
        skipped: Sequence[Skipped] = (),
    ) -> Self:
        sampling = sampling or Sampling()
        return cls(kind, title, sampling=sampling, skipped=tuple(skipped), ranges=tuple(ranges))

    def frame_sets(self) -> list[FrameSet]:
        from workers.media.inputs import sample
        from workers.media.ranges import frames_in

        return frames_in(self.ranges, partial(sample, sampling=self.sampling))

    def size(self) -> str:
        from workers.media.ranges import frames_in

        timed = any(one.source.kind == "video" and len(one) > 1 for one in self.ranges)
        count = counted(count_frames(frames_in(self.ranges, self._evenly)), "frame")
        return "About " * (timed and self.sampling.fps is not None) + count

    def _evenly(self, source: Source) -> FrameSet:
        step: float = self.sampling.every or 1
        if self.sampling.fps is not None and source.duration > 0:
            step = max(source.frames / source.duration / self.sampling.fps, 1)
        return FrameSet(source, np.ceil(np.arange(0, source.frames, step) - 1e-6).astype(np.int64))
