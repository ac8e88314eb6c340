"""Reads a plan's samples: single frames, or pairs of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workers.compare.plan import Plan
from workers.core.frames import Frame, FrameRef, FrameSet, Skipped, UnreadableFrame
from workers.media.inputs import frame_sets, read_frames


@dataclass(frozen=True, eq=False)
class Sample:
    number: int
    frames: tuple[Frame | UnreadableFrame, ...]


def read_samples(plan: Plan, wanted: NDArray[np.bool_]) -> Iterator[Sample]:
    """Each frame is decoded once, even if it is in two pairs."""
    width = 1 + plan.in_pairs
    for frames, start, end in zip(plan.sets, plan.starts, plan.starts[1:], strict=False):
        todo = wanted[start:end]
        rows = np.unique(np.flatnonzero(todo)[:, None] + np.arange(width))
        recent: tuple[Frame | UnreadableFrame, ...] = ()
        needed = [FrameSet(frames.source, frames.indices[rows])] if len(rows) else []
        for frame, row in zip(read_frames(needed), rows - width + 1, strict=True):
            recent = (*recent, frame)[-width:]
            if row >= 0 and todo[row]:
                yield Sample(int(start + row), recent)


def unreadable(refs: Iterable[FrameRef]) -> list[Skipped]:
    return [
        Skipped(f"{frame.ref.source.name}#{frame.ref.index}", frame.reason)
        for frame in read_frames(frame_sets(refs))
        if isinstance(frame, UnreadableFrame)
    ]
