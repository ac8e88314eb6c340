"""Chooses which kind of mistake is listed."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu

from guiapp.widgets.picker import Picker, add_choice
from workers.tasks.detect.mistakes.matching import Kind

SUGGESTED = "Frames worth labelling"
KINDS: dict[Kind | None, tuple[str, str]] = {
    None: ("All mistakes", ""),
    "confused": ("Confused classes", "The box fits an object of another class"),
    "false positive": ("False positives", "A box where nothing is labelled"),
    "false negative": ("False negatives", "A labelled object with no box on it"),
    "poor box": ("Poor boxes", "The class is right, but the IoU is under 0.5"),
    "duplicate": ("Duplicates", "A second box on an object"),
    "correct": ("True positives", "What it got right, the least sure first"),
}


class KindPicker(Picker):
    chosen = Signal(object)  # a key of `KINDS`, or `SUGGESTED`

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Kind of mistake")
        self.counts: dict[Kind, int] | None = None  # None: there is no ground truth
        self.current: str | None = None

    def fill(self, menu: QMenu) -> None:
        counts: dict[str | None, int] = dict((self.counts or {}).items())
        counts |= {None: sum(counts.values())} if counts else {}
        for kind, (title, tip) in KINDS.items():
            choose = None if self.counts is None else partial(self.chosen.emit, kind)
            aside = f"{counts[kind]:,}" if kind in counts else ""
            add_choice(menu, title, choose, aside=aside, tip=tip, chosen=kind == self.current)
        menu.addSeparator()
        choose = partial(self.chosen.emit, SUGGESTED)
        tip = "Where the model seems to be wrong, among the frames that you have not reviewed"
        add_choice(menu, SUGGESTED, choose, tip=tip, chosen=self.current == SUGGESTED)
