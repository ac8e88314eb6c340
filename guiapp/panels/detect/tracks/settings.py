"""The tracker's settings."""

from __future__ import annotations

from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDoubleSpinBox, QWidget

from guiapp.widgets.controls import MARGIN, column, combo, form, plain_tip
from workers.core.frames import IMAGES_PER_SECOND
from workers.core.settings import like
from workers.tasks.detect.job import DetectionFilter
from workers.tasks.detect.tracking.crossings import Anchor
from workers.tasks.detect.tracking.tracker import TrackerSettings

_ANCHORS: tuple[Anchor, ...] = ("centre", "bottom")


class TrackerForm(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        usual = TrackerSettings()
        tip = "For how long an object may be hidden, and keep its id"
        self.max_gap = _number(usual.max_gap, 0, 3600, 0.5, " s", tip)
        tip = "For how long an object must be seen at the threshold, to be a track"
        self.min_duration = _number(usual.min_duration, 0, 3600, 0.1, " s", tip)
        tip = "How much a box must overlap the place where its object was expected"
        self.min_iou = _number(usual.min_iou, 0, 1, 0.05, "", tip)
        tip = "The frames a second at which folders of images were filmed"
        self.frame_rate = _number(IMAGES_PER_SECOND, 0.01, 10_000, 1, " a second", tip)
        self.anchors = combo("Centre", "Bottom", tip="The point of a box that has to cross")
        self._numbers = {
            name: getattr(self, name)
            for name in ("max_gap", "min_duration", "min_iou", "frame_rate")
        }
        rows = form(
            ("Longest gap", self.max_gap),
            ("Shortest track", self.min_duration),
            ("Least IoU", self.min_iou),
            ("Count by", self.anchors),
            ("Image folders", self.frame_rate),
        )
        self.setLayout(column(rows, margin=MARGIN))
        self.anchors.currentIndexChanged.connect(self.changed)
        for number in self._numbers.values():
            number.valueChanged.connect(self.changed)

    @property
    def anchor(self) -> Anchor:
        return _ANCHORS[self.anchors.currentIndex()]

    def settings(self, box_filter: DetectionFilter) -> TrackerSettings:
        numbers = self.max_gap.value(), self.min_duration.value(), self.min_iou.value()
        return TrackerSettings(box_filter.threshold, *numbers, box_filter.classes)

    def offer_frame_rate(self, offered: bool) -> None:
        self.frame_rate.setEnabled(offered)

    def state(self) -> dict[str, Any]:
        return {name: box.value() for name, box in self._numbers.items()} | {"anchor": self.anchor}

    def restore(self, state: dict[str, Any]) -> None:
        for name, number in self._numbers.items():
            number.setValue(like(state.get(name), number.value()))
        self.anchors.setCurrentIndex(int(state.get("anchor") == "bottom"))


def _number(
    value: float, least: float, most: float, step: float, suffix: str, tip: str
) -> QDoubleSpinBox:
    box = QDoubleSpinBox(minimum=least, maximum=most, singleStep=step, decimals=2, suffix=suffix)
    box.setValue(value)
    box.setKeyboardTracking(False)
    box.setToolTip(plain_tip(tip))
    return box
