"""Two detectors against the same labels: what the second has fixed, and what it has made worse."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workers.core.frames import Frame
from workers.core.geometry import box_iou
from workers.core.labels import class_ids, class_key, find_class, is_background
from workers.media.annotations.truth import GroundTruth
from workers.tasks.changes import Answer, Box, Change, Changes, ClassChange, Verdict
from workers.tasks.detect.accuracy import MATCH_IOU, DetectionScore, take_best
from workers.tasks.detect.average_precision import AveragePrecision, average_precision
from workers.tasks.detect.mistakes.matching import Outcome, match_frame
from workers.tasks.detect.result import Detections
from workers.tasks.detect.truth import frame_truth

_NOTHING = Answer(True, "nothing")
_VERDICTS: dict[tuple[bool, bool], Verdict] = {
    (True, True): "still right",
    (True, False): "worse",
    (False, True): "fixed",
    (False, False): "still wrong",
}


@dataclass(frozen=True, eq=False)
class DetectionTruth:
    """Makes each engine's metric, and the finder of changes, from labels that were read once."""

    labels: GroundTruth

    def __call__(self) -> DetectionScore:
        return DetectionScore(self.labels)


class DetectionChanges:
    def __init__(self, truth: DetectionTruth, threshold: float) -> None:
        self._truth, self._threshold = truth.labels, threshold
        self._frames: list[tuple[Frame, Detections, Detections]] = []
        self._changes: list[Change] = []
        self._objects: Counter[str] = Counter()
        self._known_to = functools.cache(self._truth.only)  # by a model's classes

    def add(self, sample: int, frame: Frame, before: Detections, after: Detections) -> None:
        if (image := self._truth.find(frame)) is None:
            return
        sides = [replace(s, masks=None, mask_size=None, keypoints=None) for s in (before, after)]
        self._frames.append((frame.without_pixels(), sides[0], sides[1]))
        names = [self._truth.categories[a.category_id] for a in image.annotations]
        boxes = [(a, b, c, d) for a, b, c, d in self._truth.boxes(image, frame).tolist()]
        wanted = [at for at, a in enumerate(image.annotations) if not (a.crowd or a.ignored)]
        (old, old_extra), (new, new_extra) = (
            self._answers(frame, found, names, boxes, wanted) for found in sides
        )
        self._objects.update(names[at] for at in wanted)
        rows = [(names[at], boxes[at], old[at], new[at]) for at in wanted]
        for name, box, first, second in [*rows, *_false_positives(old_extra, new_extra)]:
            known = _knows(before, name), _knows(after, name)
            if any(known):  # else neither can be held to it, as the accuracy's notes say
                verdict = _VERDICTS[first.right, second.right]
                if not all(known) and (box is not None or first.right != second.right):
                    verdict = "dropped class" if known[0] else "new class"
                self._changes.append(Change(sample, verdict, name, box, first, second))

    def changes(self) -> Changes:
        if not self._frames:
            return Changes(0, (), (), {}, {}, (), ())
        sides = self._frames[0][1:]
        known = {name: (_knows(sides[0], name), _knows(sides[1], name)) for name in self._objects}
        own = [self._precision(self._known_to(sides[side].labels), side) for side in (0, 1)]
        shared = own
        if any(first != second for first, second in known.values()):
            both = self._truth.only(name for name in known if all(known[name]))
            shared = [self._precision(both, side) for side in (0, 1)]
        before, after = ({"mAP": ap.map, "mAP50": ap.map50} if ap else {} for ap in shared)

        def precision(name: str, side: int) -> float | None:
            labels, found = sides[side].labels, own[side]
            number = find_class(name, class_ids(labels))
            return None if found is None or number is None else found.by_class.get(labels[number])

        classes = tuple(
            ClassChange(name, count, known[name], precision(name, 0), precision(name, 1))
            for name, count in self._objects.most_common()
        )
        only = _only(*sides), _only(*sides[::-1])
        return Changes(len(self._frames), tuple(self._changes), classes, before, after, *only)

    def _precision(self, truth: GroundTruth, side: int) -> AveragePrecision | None:
        found = ((frame, sides[side].boxes_only()) for frame, *sides in self._frames)
        pairs = [
            (boxes, own) for frame, boxes in found if (own := frame_truth(truth, frame, boxes))
        ]
        return average_precision(pairs, "boxes")

    def _answers(
        self,
        frame: Frame,
        found: Detections,
        names: Sequence[str],
        boxes: Sequence[Box],
        wanted: Sequence[int],
    ) -> tuple[dict[int, Answer], list[Outcome]]:
        """One model's, for each wanted label; and its boxes that lie on none."""
        truth = frame_truth(self._known_to(found.labels), frame, found)
        assert truth is not None
        places = [at for at, name in enumerate(names) if _knows(found, name)]
        answers, extra, used = {}, [], set()
        for outcome in match_frame(found, truth, self._threshold):
            if outcome.kind in ("false positive", "duplicate") or outcome.true_row is None:
                extra.append(outcome)
            else:
                answers[places[outcome.true_row]] = _answer(outcome)
                used.add(outcome.row)
        # What it calls an object whose class it lacks is no mistake that the other could fix.
        strange = [at for at in wanted if at not in answers]
        answers |= dict.fromkeys(strange, Answer(False, "no such class"))
        rows = np.flatnonzero(found.scores >= self._threshold)
        rows = rows[[row not in used for row in rows.tolist()]]
        if len(rows) and strange:
            iou = box_iou(found.boxes[rows], np.array([boxes[at] for at in strange]))
            partners = take_best(found.scores[rows], iou, MATCH_IOU)
            for row, at in zip(rows[partners >= 0], partners[partners >= 0], strict=True):
                score, (a, b, c, d) = float(found.scores[row]), found.boxes[row].tolist()
                said = f"{found.labels[found.class_ids[row]]} {score:.2f}"
                answers[strange[at]] = Answer(False, said, (a, b, c, d), score)
            on_strange = set(rows[(iou >= MATCH_IOU).any(axis=1)].tolist())
            extra = [outcome for outcome in extra if outcome.row not in on_strange]
        return answers, extra


def _answer(outcome: Outcome) -> Answer:
    said = f"{outcome.label} {outcome.score or 0:.2f}"
    low = math.floor((outcome.score or 0) * 100 + 1e-4) / 100  # never up to the threshold
    texts = {
        "poor box": f"{said}, IoU {outcome.iou or 0:.2f}",
        "duplicate": f"{said}, a second box",
        "false negative": "missed" + ("" if outcome.score is None else f" ({low:.2f})"),
    }
    right = outcome.kind == "correct"
    return Answer(right, texts.get(outcome.kind, said), outcome.box, outcome.score)


def _false_positives(
    old: Sequence[Outcome], new: Sequence[Outcome]
) -> Iterator[tuple[str, None, Answer, Answer]]:
    """Two in one place are the same mistake, whatever their classes."""
    partners = [-1] * len(old)
    if old and new:
        iou = box_iou(*(np.array([outcome.box for outcome in side]) for side in (old, new)))
        partners = take_best(np.array([o.score for o in old]), iou, MATCH_IOU).tolist()
    for outcome, at in zip(old, partners, strict=True):
        yield str(outcome.label), None, _answer(outcome), _answer(new[at]) if at >= 0 else _NOTHING
    for at in sorted(set(range(len(new))) - set(partners)):
        yield str(new[at].label), None, _NOTHING, _answer(new[at])


def _knows(found: Detections, name: str) -> bool:
    return find_class(name, class_ids(found.labels)) is not None


def _only(ours: Detections, theirs: Detections) -> tuple[str, ...]:
    others = class_ids(theirs.labels)
    names = (name for name in ours.labels if class_key(name) not in others)
    return tuple(dict.fromkeys(name for name in names if not is_background(name)))
