"""Detections as marks to draw."""

from __future__ import annotations

from dataclasses import replace

from workers.core.overlays import CHANGE_COLOURS, BoxMark
from workers.core.palette import class_colour
from workers.tasks.detect.agreement import pair_boxes
from workers.tasks.detect.result import Detections


def box_marks(found: Detections) -> list[BoxMark]:
    """A mark for each row, with its label and score, in its class's colour."""
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
    return [
        BoxMark(tuple(box), class_colour(k), f"{found.labels[k]} {score:.2f}")
        for box, score, k in rows
    ]


def paired_marks(
    reference: Detections, other: Detections, threshold: float
) -> tuple[list[BoxMark], list[BoxMark], list[BoxMark]]:
    """Boxes in their fates' colours: the reference's, the other's, and the difference."""
    ours, theirs = box_marks(reference), box_marks(other)
    first, second, difference = [], [], []
    pairs = pair_boxes(reference, other, threshold)
    for pair in sorted(pairs, key=lambda pair: pair.agrees):  # the first marks are drawn on top
        colour = CHANGE_COLOURS[pair.fate]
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
