"""Mistakes, and frames worth labelling, as a tab of the centre's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu

from guiapp.grid.collection import Rows
from guiapp.grid.frames import FrameTiles
from guiapp.widgets.picker import add_choice
from guiapp.widgets.thumbnail_grid import Tile
from workers.core.frames import Frame
from workers.core.overlays import BoxMark
from workers.core.text import counted
from workers.media.annotations.truth import Box
from workers.tasks.detect.accuracy import (
    FALSE_NEGATIVE,
    FALSE_POSITIVE,
    FATE_COLOURS,
    TRUE_POSITIVE,
)
from workers.tasks.detect.mistakes.doubts import Suggestion
from workers.tasks.detect.mistakes.matching import Outcome
from workers.tasks.detect.mistakes.review import Case

_CONTEXT = 1.6  # a crop is this many times its object
_LEAST_CROP = 64  # pixels
_MOST_TOLD = 8
_DOUBTED = (90, 180, 255)

Part = tuple[int, int, int, int]


class MistakeTiles(FrameTiles):
    correct_requested = Signal(int)  # a row
    export_requested = Signal(object)  # some rows

    def fill_menu(self, menu: QMenu, rows: Rows) -> None:
        super().fill_menu(menu, rows)
        add_choice(menu, "Export as CSV…", partial(self.export_requested.emit, rows))

    def add_keeping(self, menu: QMenu, rows: Rows) -> None:
        if len(rows) == 1:
            add_choice(menu, "Correct", partial(self.correct_requested.emit, rows[0]), aside="C")
        super().add_keeping(menu, rows)


def object_tile(cases: Sequence[Case]) -> Tile:
    ((frame, one),) = cases
    part = crop_around(one.place, _whole(frame), MistakeTiles.aspect)
    title = f"{one.true_label} → {one.label}" if one.kind == "confused" else ""
    return Tile(
        frame.ref,
        title or one.label or one.true_label or "",
        detail="" if one.score is None else f"{one.score:.2f}",
        badge=one.kind,
        tip=f"{one.describe()}\n{frame_name(frame)}",
        part=part,
        marks=_within(_marks(one), part),
    )


def frame_tile(cases: Sequence[Case]) -> Tile:
    frame, told = cases[0].frame, [case.outcome.describe() for case in cases[:_MOST_TOLD]]
    noun = "object" if cases[0].outcome.kind == "correct" else "mistake"
    return Tile(
        frame.ref,
        PurePosixPath(frame.file or frame.ref.source.name).name,
        detail="" if frame.file else f"#{frame.ref.index}",
        badge=counted(len(cases), noun),
        tip="\n".join([frame_name(frame), *told, *["…"] * (len(cases) > _MOST_TOLD)]),
        marks=_within([mark for case in cases for mark in _marks(case.outcome)], _whole(frame)),
    )


def suggestion_tile(suggestion: Suggestion) -> Tile:
    frame, doubts = suggestion.frame, suggestion.doubts
    return Tile(
        frame.ref,
        doubts[0].title,
        detail="" if frame.file else f"#{frame.ref.index}",
        tip="\n".join([frame_name(frame), *(doubt.text for doubt in doubts)]),
        marks=_within([BoxMark(d.box, _DOUBTED) for d in doubts if d.box], _whole(frame)),
    )


def frame_name(frame: Frame) -> str:
    return frame.file or f"{frame.ref.source.name}#{frame.ref.index}"


def crop_around(box: Box, whole: Part, aspect: float) -> Part:
    """Inside the frame, and of that shape where the frame has room."""
    left, top, right, bottom = box
    width = max((right - left) * _CONTEXT, (bottom - top) * _CONTEXT * aspect, _LEAST_CROP)
    spans = []
    for middle, length, limit in (
        ((left + right) / 2, width, whole[2]),
        ((top + bottom) / 2, width / aspect, whole[3]),
    ):
        size = round(min(length, limit))
        start = round(min(max(middle - size / 2, 0), limit - size))
        spans.append((start, start + size))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]


def _whole(frame: Frame) -> Part:
    return 0, 0, frame.pixels.shape[1], frame.pixels.shape[0]


def _marks(one: Outcome) -> list[BoxMark]:
    """As on the canvas: the model's box, and the label dashed if it went unfound."""
    colour = FATE_COLOURS[TRUE_POSITIVE if one.kind == "correct" else FALSE_POSITIVE]
    marks = [BoxMark(one.box, colour)] if one.box else []
    if one.true_box and one.is_false_negative:
        marks.insert(0, BoxMark(one.true_box, FATE_COLOURS[FALSE_NEGATIVE], dashed=True))
    elif one.true_box and one.kind == "duplicate":
        marks.append(BoxMark(one.true_box, FATE_COLOURS[TRUE_POSITIVE], dashed=True))
    return marks


def _within(marks: Sequence[BoxMark], part: Part) -> list[BoxMark]:
    x, y, width, height = part[0], part[1], part[2] - part[0], part[3] - part[1]

    def shares(box: Box) -> Box:
        left, top, right, bottom = box
        return (left - x) / width, (top - y) / height, (right - x) / width, (bottom - y) / height

    return [replace(mark, box=shares(mark.box)) for mark in marks]
