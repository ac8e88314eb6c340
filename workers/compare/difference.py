"""How two results differ, as marks to draw. The window and the report show the same ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import changed_pixels, shared_matches
from workers.core.marks import BoxMark, Colour, box_marks
from workers.core.palette import Colours
from workers.core.results import Detections, Matches, Segmentation
from workers.core.specs import Task
from workers.tasks.detect.agreement import FATES, pair_boxes

COLOURS: dict[str, Colour] = {
    "kept": (64, 214, 130),
    "shared": (64, 214, 130),
    "moved": (90, 180, 255),
    "relabelled": (200, 140, 255),
    "lost": (255, 86, 104),
    "new": (255, 196, 60),
    "changed": (255, 56, 140),
}
_KINDS = {"detect": FATES, "match": ("shared", "lost", "new"), "segment": ("changed",)}


def legend(task: Task) -> list[tuple[str, Colour]]:
    return [(name, COLOURS[name]) for name in _KINDS.get(task, ())]


def paired_marks(
    reference: Detections, other: Detections, threshold: float
) -> tuple[list[BoxMark], list[BoxMark], list[BoxMark]]:
    """Boxes in their fates' colours: the reference's, the other's, and the difference."""
    ours, theirs = box_marks(reference), box_marks(other)
    first, second, difference = [], [], []
    pairs = pair_boxes(reference, other, threshold)
    for pair in sorted(pairs, key=lambda pair: pair.agrees):  # the first marks are drawn on top
        colour = COLOURS[pair.fate]
        before = None if pair.reference is None else replace(ours[pair.reference], colour=colour)
        after = None if pair.other is None else replace(theirs[pair.other], colour=colour)
        first += [before] if before else []
        second += [after] if after else []
        if after:
            text = "" if pair.agrees else after.text
            if before and pair.fate == "relabelled":
                text = f"{before.text.rpartition(' ')[0]} → {after.text.rpartition(' ')[0]}"
            difference.append(replace(after, text=text))
        if before and pair.fate in ("lost", "moved"):
            difference.append(replace(before, text="" if after else before.text, dashed=True))
    return first, second, difference


def changed_mask(reference: Segmentation, other: Segmentation) -> Segmentation:
    """Class 1 where the two differ."""
    palette = np.array([(0, 0, 0), COLOURS["changed"]], np.uint8)
    changed = changed_pixels(reference, other).view(np.uint8)
    return Segmentation(changed, ("same", "changed"), palette=palette)


def paired_matches(reference: Matches, other: Matches) -> list[tuple[Matches, Colours]]:
    """Matches with their fates' colours: the reference's, the other's, and the difference."""

    def colours(found: Matches, shared: NDArray[np.intp], otherwise: str) -> Colours:
        painted = np.tile(np.array(COLOURS[otherwise], np.uint8), (len(found), 1))
        painted[shared] = COLOURS["shared"]
        return painted

    ours, theirs = shared_matches(reference, other)
    first, second = colours(reference, ours, "lost"), colours(other, theirs, "new")

    def unshared(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([np.delete(a, ours, axis=0), np.delete(b, theirs, axis=0)])

    columns = ("points_a", "points_b", "scores")
    rest = Matches(*(unshared(getattr(reference, name), getattr(other, name)) for name in columns))
    return [(reference, first), (other, second), (rest, unshared(first, second))]
