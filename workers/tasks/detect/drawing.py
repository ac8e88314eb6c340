"""Detections as marks to draw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from workers.core.overlays import CHANGE_COLOURS, BoxMark
from workers.core.palette import class_colour
from workers.tasks.detect.agreement import BoxPair, compared_shapes, pair_boxes
from workers.tasks.detect.poses import SEEN, limbs
from workers.tasks.detect.result import Detections

_MEASURES = {"masks": "mask IoU", "keypoints": "OKS"}


@dataclass(frozen=True, kw_only=True)
class Look:
    """What is drawn of each object."""

    labels: bool = True
    boxes: bool = True
    masks: bool = True
    poses: bool = True

    def apply(self, mark: BoxMark) -> BoxMark:
        if self.labels and self.boxes and self.masks and self.poses:
            return mark
        mark = mark if self.poses else replace(mark, points=(), limbs=())
        text, mask = mark.text if self.labels else "", mark.mask if self.masks else None
        return replace(mark, text=text, mask=mask, boxed=self.boxes)


def box_marks(found: Detections) -> list[BoxMark]:
    """A mark for each row, with its label, score and shapes, in its class's colour."""
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
    marks, masks = [], found.run_lengths()
    for row, (box, score, k) in enumerate(rows):
        shapes = {} if found.keypoints is None else _pose(found.keypoints[row])
        if found.quads is not None:
            shapes["corners"] = tuple(map(tuple, found.quads[row].tolist()))
        text, mask = f"{found.labels[k]} {score:.2f}", masks[row] if masks else None
        marks.append(BoxMark(tuple(box), class_colour(k), text, mask=mask, **shapes))
    return marks


def _pose(keypoints: NDArray[Any]) -> dict[str, Any]:
    """The points that are seen, and the limbs between them."""
    seen = {k: (x, y) for k, (x, y, sure) in enumerate(keypoints.tolist()) if sure >= SEEN}
    place = {k: number for number, k in enumerate(seen)}
    joined = ((place[a], place[b]) for a, b in limbs(len(keypoints)) if a in seen and b in seen)
    return {"points": tuple(seen.values()), "limbs": tuple(joined)}


def paired_marks(
    reference: Detections, other: Detections, threshold: float
) -> tuple[list[BoxMark], list[BoxMark], list[BoxMark]]:
    """Boxes in their fates' colours: the reference's, the other's, and the difference."""
    ours, theirs = box_marks(reference), box_marks(other)
    first, second, difference = [], [], []
    pairs = pair_boxes(reference, other, threshold)
    measure = " or ".join(_MEASURES[name] for name in compared_shapes(reference, other))
    for pair in sorted(pairs, key=lambda pair: pair.agrees):  # the first marks are drawn on top
        colour = CHANGE_COLOURS[pair.fate]
        before = None if pair.reference is None else replace(ours[pair.reference], colour=colour)
        after = None if pair.other is None else replace(theirs[pair.other], colour=colour)
        first += [before] if before else []
        second += [after] if after else []
        if before and after:
            difference += _changes(pair, before, after, measure)
        elif alone := before or after:
            difference.append(replace(alone, dashed=alone is before))
    return first, second, difference


def _changes(pair: BoxPair, before: BoxMark, after: BoxMark, measure: str) -> list[BoxMark]:
    """Of two masks, the pixels that only one has. What the reference had elsewhere is dashed."""
    old, new = (mark.text.rpartition(" ")[0] for mark in (before, after))
    texts = {"relabelled": f"{old} → {new}", "reshaped": f"{new}, {measure} {pair.likeness:.2f}"}
    mask = before.mask ^ after.mask if before.mask and after.mask else None
    marks = [replace(after, text=texts.get(pair.fate, ""), mask=mask)]
    if pair.fate in ("moved", "reshaped"):
        marks.append(replace(before, text="", dashed=True, mask=None))
    return marks
