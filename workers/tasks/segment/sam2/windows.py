"""The part of a frame that the network is shown, and the geometry of an object within it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from workers.models.preprocessing import Size
from workers.tasks.segment.sam2.prompts import Bitmap

# Room on each side of an object, as shares of its own length and of the frame's.
_ROOM = (0.25, 0.06)  # in a new window
_LEAST_ROOM = (0.08, 0.03)  # in a window that is kept
_MOST_SLACK = 1.3  # a window is kept until it is this much longer than a new one would be
_EDGE = 0.01  # of a length: this near to an end is at it
_SHALLOW = 0.15  # of the frame
_LEAST_REACH = 0.05  # of the frame


@dataclass(frozen=True)
class Rect:
    """Whole pixels. The right and the bottom are one past the last."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of_mask(cls, mask: Bitmap) -> Self:
        columns, rows = (np.flatnonzero(mask.any(axis=axis)) for axis in (0, 1))
        return cls(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)

    @classmethod
    def of_spans(cls, spans: Sequence[tuple[int, int]]) -> Self:
        (left, right), (top, bottom) = spans
        return cls(left, top, right, bottom)

    @property
    def spans(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.left, self.right), (self.top, self.bottom)

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def overlaps(self, other: Rect) -> bool:
        return all(
            a[0] < b[1] and b[0] < a[1] for a, b in zip(self.spans, other.spans, strict=True)
        )

    def __or__(self, other: Rect) -> Rect:
        pairs = zip(self.spans, other.spans, strict=True)
        return Rect.of_spans([(min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs])


@dataclass(frozen=True)
class Framing:
    """Windows on frames of one size. None is shorter than `least` of the frame's side."""

    size: Size
    least: float

    @property
    def whole(self) -> Rect:
        return Rect(0, 0, *self.size)

    def around(self, box: Rect) -> Rect:
        spans = []
        for (start, stop), frame in zip(box.spans, self.size, strict=True):
            length = min(max(self._needed(stop - start, frame), self._shortest(frame)), frame)
            first = min(max((start + stop - length) // 2, 0), frame - length)
            spans.append((first, first + length))
        return Rect.of_spans(spans)

    def suits(self, window: Rect, box: Rect) -> bool:
        """Whether the object has room in it, and is not shown smaller than it need be."""
        for (first, last), (start, stop), frame in zip(
            window.spans, box.spans, self.size, strict=True
        ):
            room = _LEAST_ROOM[0] * (stop - start) + _LEAST_ROOM[1] * frame
            if first > max(start - room, 0) or last < min(stop + room, frame):
                return False
        return not self.is_coarse(window, box)

    def is_coarse(self, window: Rect, box: Rect) -> bool:
        return any(
            length > max(self._needed(own, frame) * _MOST_SLACK, self._shortest(frame))
            for length, own, frame in zip(window.size, box.size, self.size, strict=True)
        )

    def cuts(self, window: Rect, box: Rect) -> bool:
        """Whether the object reaches an edge of the window that has more of the frame beyond."""
        for (first, last), (start, stop), frame in zip(
            window.spans, box.spans, self.size, strict=True
        ):
            edge = _EDGE * (last - first)
            if (first > 0 and start - first <= edge) or (last < frame and last - stop <= edge):
                return True
        return False

    def plan(self, boxes: dict[int, Rect], last: Sequence[Rect] = ()) -> dict[int, Rect]:
        """A window for each object: few of them, and one of `last` where that still suits."""
        chosen: dict[int, Rect] = {}
        while waiting := {key: box for key, box in boxes.items() if key not in chosen}:
            group, *others = ([box] for box in waiting.values())
            for (other,) in others:
                window = self.around(_union([*group, other]))
                if all(self.suits(window, box) for box in (*group, other)):
                    group.append(other)
            kept = (old for old in last if all(self.suits(old, box) for box in group))
            window = next(kept, self.around(_union(group)))
            chosen |= {key: window for key, box in waiting.items() if box in group}
        return chosen

    def ahead(self, path: Sequence[Rect]) -> Rect:
        """The last box, together with where it will be if it moves on as it did."""
        before, last = path[-min(len(path), 2)], path[-1]
        spans = []
        for old, (start, stop), frame in zip(before.spans, last.spans, self.size, strict=True):
            move = (start + stop - sum(old)) // 2
            spans.append((max(start + min(move, 0), 0), min(stop + max(move, 0), frame)))
        return Rect.of_spans(spans)

    def is_near(self, path: Sequence[Rect], box: Rect) -> bool:
        """Whether `box` is within the object's own width of where it was going."""
        expected = self.ahead(path)
        reach = max(min(path[-1].size), _LEAST_REACH * max(self.size))
        pairs = zip(expected.spans, box.spans, strict=True)
        return all(a[0] - reach < b[1] and b[0] < a[1] + reach for a, b in pairs)

    def is_leaving(self, path: Sequence[Rect]) -> bool:
        """Whether an object that now vanished would have gone out over an edge of the frame."""
        spans = zip(path[0].spans, path[-1].spans, self.ahead(path).spans, self.size, strict=True)
        for old, now, ahead, frame in spans:
            # For each edge: the gap to it, and how far in the object reached, first and last.
            edges = (ahead[0], old[1], now[1]), (frame - ahead[1], frame - old[0], frame - now[0])
            for gap, was, depth in edges:
                if gap <= _EDGE * frame and (depth < 0.9 * was or depth < _SHALLOW * frame):
                    return True
        return False

    def edges_at(self, box: Rect) -> set[int]:
        """Those of the frame that it touches, numbered from the left one, clockwise."""
        gaps = box.left, box.top, self.size[0] - box.right, self.size[1] - box.bottom
        return {edge for edge, gap in enumerate(gaps) if gap <= _EDGE * self.size[edge % 2]}

    def _needed(self, length: int, frame: int) -> int:
        return length + 2 * int(np.ceil(_ROOM[0] * length + _ROOM[1] * frame))

    def _shortest(self, frame: int) -> int:
        return int(self.least * frame)


def _union(boxes: Sequence[Rect]) -> Rect:
    return boxes[0] if len(boxes) == 1 else boxes[0] | _union(boxes[1:])
