"""The pictures in a query, shown as chips."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QIcon, QPixmap
from PySide6.QtWidgets import QMenu, QPushButton, QWidget

from guiapp.state.memory import attachment_name
from guiapp.state.thumbnails import to_image
from guiapp.widgets.controls import button, row
from guiapp.widgets.picker import add_choice
from workers.core.frames import Pixels

MOST = 3
_ICON = QSize(40, 26)


@dataclass(frozen=True, eq=False)
class Example:
    name: str
    pixels: Pixels
    wanted: bool = True
    file: str = field(default_factory=lambda: attachment_name(".png"))  # in the folder's memory


class ExampleBar(QWidget):
    """Hidden while the query has no pictures."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.examples: tuple[Example, ...] = ()
        self.chips: list[QPushButton] = []
        self._row = row(gap=4)
        self._row.setAlignment(Qt.AlignmentFlag.AlignLeft)
        self.setLayout(self._row)
        self.hide()

    def set_examples(self, *examples: Example) -> None:
        self.examples = examples
        for chip in self.chips:
            chip.hide()
            chip.deleteLater()
        self.chips = [self._add_chip(example) for example in self.examples]
        self.setVisible(bool(examples))
        self.changed.emit()

    def _add_chip(self, example: Example) -> QPushButton:
        chip = button(" Like" if example.wanted else " Unlike", tip=example.name)
        step = max(min(example.pixels.shape[:2]) // 120, 1)
        small = to_image(example.pixels[::step, ::step]).scaled(
            _ICON * 2,
            Qt.AspectRatioMode.KeepAspectRatio,
            Qt.TransformationMode.SmoothTransformation,
        )
        chip.setIcon(QIcon(QPixmap.fromImage(small)))
        chip.setIconSize(_ICON)
        chip.setStyleSheet("QPushButton { padding: 3px 16px 3px 3px }")
        menu = QMenu(chip)
        opposite = replace(example, wanted=not example.wanted)
        text = "Rule out frames like this" if example.wanted else "Look for frames like this"
        add_choice(menu, text, partial(self._swap, example, opposite))
        add_choice(menu, "Remove from the search", partial(self._swap, example, None))
        chip.setMenu(menu)
        self._row.addWidget(chip)
        return chip

    def _swap(self, old: Example, new: Example | None) -> None:
        self.set_examples(*filter(None, (new if each is old else each for each in self.examples)))
