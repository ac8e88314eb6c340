"""Cuts the followed frames into clips in which every object's mask is known throughout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from workers.core.errors import InputError, UsageError
from workers.core.frames import FrameRange, FrameSet
from workers.core.progress import Notice, report
from workers.core.run_lengths import RunLengths
from workers.core.text import counted, first_few
from workers.media.masked_clips import MaskedClip
from workers.tasks.segment.following import store
from workers.tasks.segment.following.objects import Flags, NamedObject, clean_text, mask_of

LONGEST, SHORTEST = 81, 5  # frames; Wan2.1 takes 4n+1, and was trained on 81


def training_clips(
    work: Sequence[tuple[FrameSet, Sequence[NamedObject]]], frames: int | None, caption: str = ""
) -> list[MaskedClip]:
    """Within these frames. With no `frames`, the longest clips that leave no object out."""
    if frames is not None and (frames < 1 or frames % 4 != 1):
        raise UsageError(f"A clip must have 4n+1 frames, such as 17, 49 or 81, not {frames}.")
    everyone = [one for _, objects in work for one in objects if one.prompts]
    if not everyone:
        raise InputError("There is no object to export.", "Point at one, and follow it.")
    if nameless := [one.name for one in everyone if not one.words]:
        raise InputError(
            f"Training needs a phrase for each object. There is none for {first_few(nameless)}.",
            "Type it in the Segment panel, or give it with `framescope objects edit`.",
        )
    sources = [_Followed(part, objects) for part, objects in work if objects]
    lengths = [frames] if frames else range(LONGEST, SHORTEST - 1, -4)
    length = max(lengths, key=lambda n: sum(one.objects_in_clips(n) for one in sources))
    clips = [clip for one in sources for clip in one.clips(length, clean_text(caption))]
    if not clips:
        raise InputError(
            f"No object is followed on {frames or SHORTEST} frames in a row.",
            "Follow on all frames, and again after a correction; or ask for shorter clips.",
        )
    return clips


def clip_starts(known: Flags, present: Flags, length: int) -> list[int]:
    """Both are (objects, frames). Clips begin where an object appears, and overlap only at need."""
    if length > known.shape[1]:
        return []
    whole = (_in_windows(known, length) == length) | (_in_windows(present, length) == 0)
    usable, seen = np.flatnonzero(whole.all(axis=0)), np.flatnonzero(present.any(axis=0))
    starts, at = list[int](), 0
    while at < len(seen):
        latest = int(usable.searchsorted(seen[at], "right")) - 1
        if latest < 0 or usable[latest] + length <= seen[at]:
            at += 1
            continue
        start, end = int(usable[latest]), int(seen.searchsorted(usable[latest] + length))
        overlaps = bool(starts) and start < starts[-1] + length
        if not overlaps or end - at > length // 4:  # else it would be nearly the last clip again
            starts.append(start)
        at = end
    return starts


def _in_windows(flags: Flags, length: int) -> np.ndarray:
    sums = np.pad(flags.cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
    return np.asarray(sums[:, length:] - sums[:, :-length])


class _Followed:
    def __init__(self, frames: FrameSet, objects: Sequence[NamedObject]) -> None:
        self._source, self._objects = frames.source, objects
        self._known, self._present = np.zeros((2, len(objects), frames.source.frames), bool)
        for row, history in enumerate(map(store.history_of, objects)):
            self._known[row, history.frames[history.current]] = True
            self._present[row, history.seen] = True
        outside = np.setdiff1d(np.arange(frames.source.frames), frames.indices)
        self._known[:, outside] = self._present[:, outside] = False

    def objects_in_clips(self, length: int) -> int:
        return int(self._present[:, self._covered(length)].any(axis=1).sum())

    def clips(self, length: int, caption: str) -> Iterator[MaskedClip]:
        caption = caption or store.caption_of(self._source)
        left = self._present[:, ~self._covered(length)].sum(axis=1)
        for one, count, seen in zip(self._objects, left, self._present.sum(axis=1), strict=True):
            if seen and count == seen:
                text = f"{one.name} is left out: it is not followed on {length} frames in a row."
                report(Notice(text, failed=True))
            elif count:
                report(Notice(f"No clip has {counted(int(count), 'frame')} of {one.name}."))
        for start in clip_starts(self._known, self._present, length):
            frames = FrameRange(self._source, start, start + length - 1)
            rows = np.flatnonzero(self._present[:, start : start + length].any(axis=1))
            objects = [self._objects[row] for row in rows.tolist()]
            phrases = tuple(one.words for one in objects)
            masks = partial(_masks, objects, frames)
            yield MaskedClip(frames, caption or ", ".join(phrases), phrases, masks)

    def _covered(self, length: int) -> Flags:
        covered = np.zeros(self._source.frames, bool)
        for start in clip_starts(self._known, self._present, length):
            covered[start : start + length] = True
        return covered


def _masks(objects: Sequence[NamedObject], frames: FrameRange) -> list[dict[int, RunLengths]]:
    found = store.masks_in((one.id for one in objects), frames.start, frames.end)
    return [
        {i: mask.runs for i, here in found.items() if (mask := mask_of(one, here)) and mask.runs}
        for one in objects
    ]
