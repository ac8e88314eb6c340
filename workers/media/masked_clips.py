"""A clip with a phrase and masks for each thing in it: what following gives, and training takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workers.core.frames import FrameRange
from workers.core.run_lengths import RunLengths


@dataclass(frozen=True, eq=False)
class MaskedClip:
    frames: FrameRange
    caption: str
    phrases: tuple[str, ...]
    read_masks: Callable[[], Sequence[dict[int, RunLengths]]]  # each phrase's, by source frame
