"""A box is moved by its inside, and resized by an edge or a corner."""

from __future__ import annotations

from typing import NamedTuple

from workers.media.annotations.truth import Box

Size = tuple[int, int]  # the frame's width and height
LEAST_SIDE = 1.0


class Grip(NamedTuple):
    """Along each axis: -1 for the left or top edge, 1 for the other, 0 for neither."""

    x: int
    y: int

    def place(self, box: Box) -> tuple[float, float]:
        left, top, right, bottom = box
        return left + (right - left) * (self.x + 1) / 2, top + (bottom - top) * (self.y + 1) / 2


WHOLE = Grip(0, 0)
HANDLES = tuple(Grip(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y)


def grip_at(box: Box, x: float, y: float, reach: float) -> Grip | None:
    """None if the point is further than `reach` outside the box."""
    across, down = _edge(box[0], box[2], x, reach), _edge(box[1], box[3], y, reach)
    return None if across is None or down is None else Grip(across, down)


def pulled(box: Box, grip: Grip, dx: float, dy: float, size: Size) -> Box:
    """It never leaves the frame by more than it did, and an edge stops short of the opposite."""
    (left, right), (top, bottom) = (
        _slid(low, high, by, limit) if grip == WHOLE else _stretched(low, high, edge, by, limit)
        for low, high, edge, by, limit in zip(box[:2], box[2:], grip, (dx, dy), size, strict=True)
    )
    return left, top, right, bottom


def inside(box: Box, size: Size) -> Box | None:
    """Its part within the frame, if that is a box at all."""
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], size[0]), min(box[3], size[1])
    return (left, top, right, bottom) if min(right - left, bottom - top) >= LEAST_SIDE else None


def _edge(low: float, high: float, at: float, reach: float) -> int | None:
    if not low - reach <= at <= high + reach:
        return None
    inward = min(reach, (high - low) / 4)  # a small box keeps a middle to be moved by
    return -1 if at <= low + inward else 1 if at >= high - inward else 0


def _slid(low: float, high: float, by: float, limit: int) -> tuple[float, float]:
    by = min(max(by, min(-low, 0)), max(limit - high, 0))
    return low + by, high + by


def _stretched(low: float, high: float, edge: int, by: float, limit: int) -> tuple[float, float]:
    least = min(LEAST_SIDE, high - low)
    if edge < 0:
        return min(max(low + by, min(low, 0)), high - least), high
    if edge > 0:
        return low, max(min(high + by, max(high, limit)), low + least)
    return low, high
