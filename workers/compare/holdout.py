"""Splits footage into frames to calibrate or mend on, and other frames to judge on.

Neighbouring frames are near copies, so whole sources or blocks of time are held out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import FrameRef, FrameSet, Source, count_frames
from workers.core.text import counted, first_few

GUARD_SECONDS = 0.5  # frames of a block this near to a judged one are used by neither side
SPARE_SECONDS = 2.0  # unasked-for frames this far from every judged one are footage of their own
SPARE_IMAGES = 10  # the same, in a folder of images
ENOUGH_SPARE = 8
MANY_SOURCES = 5
MAX_BLOCKS = 8


@dataclass(frozen=True, eq=False)
class Holdout:
    held: tuple[FrameSet, ...]  # to calibrate or mend on
    judged: tuple[FrameSet, ...]
    description: str  # a sentence for the report
    apart: bool = True  # False: too few frames to split, so both sides are the same


def hold_out(
    sets: Sequence[FrameSet], share: float = 0.2, *, most: int = 512, least: int = 1
) -> Holdout:
    """Hold out about `share` of the frames, and no more than about `most`.

    Each side gets `least` frames in a row: pass 2 for a matcher.
    """
    sets = tuple(frames for frames in sets if len(frames))
    total = count_frames(sets)
    if total < 2 * least:
        text = f"Nothing was held out: {counted(total, 'frame')} cannot be split."
        return Holdout(sets, sets, text, apart=False)
    wanted = max(least, min(round(total * share), most, total - least))
    return _whole_sources(sets, wanted, least) or _blocks(sets, wanted, least)


def apart_from(
    judged: Sequence[FrameSet], others: Sequence[Source] = (), *, least: int = 1
) -> Holdout:
    """Frames to calibrate on, and what is left of `judged`.

    Footage like the judged makes the fairest calibration. So it prefers far-off parts of the
    judged sources, then a split of `judged`, and `others` only if that would be too small.
    """
    spare = []
    for frames in judged:
        rate = _rate(frames.source)
        every = np.arange(frames.source.frames)
        gap = math.ceil(SPARE_SECONDS * rate) if rate else SPARE_IMAGES
        far = every[_distance(every, frames.indices) > gap]
        if len(far):
            spare.append(FrameSet(frames.source, far))
    split = hold_out(judged, least=least)
    enough = ENOUGH_SPARE if split.apart else least
    if count_frames(spare) >= enough:
        text = (
            f"Held out the parts of {_names(spare)} that lie more than {SPARE_SECONDS:g} s "
            f"(or {SPARE_IMAGES} images) from every judged frame."
        )
        return Holdout(tuple(spare), tuple(judged), text)
    taken = {frames.source.fingerprint for frames in judged}
    spare = [FrameSet(s, np.arange(s.frames)) for s in others if s.fingerprint not in taken]
    if count_frames(split.held) < ENOUGH_SPARE and count_frames(spare) >= enough:
        text = f"Held out {_names(spare)}: whole sources, of which no frame is judged."
        return Holdout(tuple(spare), tuple(judged), text)
    return split


def without(sets: Sequence[FrameSet], used: Sequence[FrameRef]) -> tuple[FrameSet, ...]:
    """What is left of `sets` once the `used` frames and their near copies are taken out."""
    left = []
    for frames in sets:
        source = frames.source
        taken = sorted(ref.index for ref in used if ref.source.fingerprint == source.fingerprint)
        clear = _distance(frames.indices, np.array(taken, np.int64)) > GUARD_SECONDS * _rate(source)
        if clear.any():
            left.append(FrameSet(source, frames.indices[clear]))
    return tuple(left)


def _whole_sources(sets: tuple[FrameSet, ...], wanted: int, least: int) -> Holdout | None:
    if len(sets) < MANY_SOURCES:
        return None
    count = min(max(1, round(len(sets) * wanted / count_frames(sets))), len(sets) - 1)
    chosen = {int((part + 0.5) * len(sets) / count) for part in range(count)}
    held = tuple(frames for place, frames in enumerate(sets) if place in chosen)
    judged = tuple(frames for place, frames in enumerate(sets) if place not in chosen)
    fair = wanted / 2 <= count_frames(held) <= wanted * 1.5
    if not fair or any(max(map(len, side)) < least for side in (held, judged)):
        return None
    text = f"Held out {_names(held)}: whole sources, of which no frame is judged."
    return Holdout(held, judged, text)


def _blocks(sets: tuple[FrameSet, ...], wanted: int, least: int) -> Holdout:
    total = count_frames(sets)
    # The share of frames that was sampled tells how many of them a guard swallows.
    guard = max(GUARD_SECONDS * _rate(f.source) * len(f) / (np.ptp(f.indices) + 1) for f in sets)
    count = int(np.clip(wanted // (4 + 4 * int(guard)), 1, MAX_BLOCKS))
    length = wanted // count
    in_block = np.zeros(total, bool)
    for part in range(count):
        # A lone block goes at the end, where it has only one border with the judged frames.
        start = total - length if count == 1 else int((part + 0.5) * total / count - length / 2)
        in_block[start : start + length] = True

    held, judged = [], []
    borders = np.cumsum([len(frames) for frames in sets])[:-1]
    for frames, inside in zip(sets, np.split(in_block, borders), strict=True):
        block, rest = frames.indices[inside], frames.indices[~inside]
        if len(block):
            distance = _distance(block, rest)
            farthest = np.sort(distance)[-min(least, len(block))]
            clear = (distance > GUARD_SECONDS * _rate(frames.source)) | (distance >= farthest)
            held.append(FrameSet(frames.source, block[clear]))
        if len(rest):
            judged.append(FrameSet(frames.source, rest))
    text = (
        f"Held out {counted(count, 'block')} of consecutive frames from {_names(held)}: "
        f"{int(in_block.sum()):,} of {total:,} frames, which are not judged."
    )
    if (unused := total - count_frames(held) - count_frames(judged)) > 0:
        text += f" Of those, {unused:,} lie within {GUARD_SECONDS:g} s of a judged one, unused."
    return Holdout(tuple(held), tuple(judged), text)


def _distance(indices: NDArray[np.int64], ascending: NDArray[np.int64]) -> NDArray[np.float64]:
    """How far each index is from the nearest of `ascending`."""
    fenced = np.concatenate([[-np.inf], ascending, [np.inf]])
    after = np.searchsorted(fenced, indices)
    return np.asarray(np.minimum(fenced[after] - indices, indices - fenced[after - 1]))


def _rate(source: Source) -> float:
    return source.frames / source.duration if source.duration > 0 else 0.0


def _names(sets: Sequence[FrameSet]) -> str:
    return first_few([frames.source.name for frames in sets])
