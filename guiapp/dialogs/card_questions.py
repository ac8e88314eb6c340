"""A field for each thing that a draft card could not infer."""

from __future__ import annotations

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QSpinBox, QWidget

from guiapp.widgets.controls import STRETCH, ElidedLabel, column, combo, label, plain_tip, row
from guiapp.widgets.files import ask_open_file
from workers.models.cards.draft import Question, Values

_LARGEST_SIDE = 8192


class ChoiceField(QWidget):
    """The question's choices, and for a `file` question an entry that asks for one."""

    changed = Signal()

    def __init__(self, question: Question) -> None:
        super().__init__()
        self._question = question
        self._answers = [choice.values for choice in question.choices]
        self.box = combo(*(choice.title for choice in question.choices), tip=question.hint)
        self.box.setAccessibleName(question.title)
        self._chosen = self.box.currentIndex()
        if question.kind == "file":
            self.box.setPlaceholderText(question.hint)
            self.box.addItem("From a file…")
            self.box.setCurrentIndex(self._chosen)
        self.box.activated.connect(self.choose)
        self.setLayout(column(self.box, _basis(question), gap=2))

    def answer(self) -> Values | None:
        return self._answers[self._chosen] if self._chosen >= 0 else None

    def choose(self, index: int) -> None:
        question = self._question
        if index < len(self._answers):
            self._chosen = index
        elif path := ask_open_file(self, question.title, f"{question.file_filter};;All files (*)"):
            self._add_file(path)
        self.box.setCurrentIndex(self._chosen)
        self.changed.emit()

    def _add_file(self, path: Path) -> None:
        self._chosen = len(self._answers)
        self._answers.append({self._question.key: str(path)})
        self.box.insertItem(self._chosen, path.name)


class SizeField(QWidget):
    changed = Signal()

    def __init__(self, question: Question) -> None:
        super().__init__()
        height, width = question.choices[0].values["size"]
        self.width_box, self.height_box = QSpinBox(), QSpinBox()
        for box, name, side in (
            (self.width_box, "Width", width),
            (self.height_box, "Height", height),
        ):
            box.setRange(1, _LARGEST_SIDE)
            box.setValue(side)
            box.setAccessibleName(name)
            box.setToolTip(plain_tip(f"{name}. {question.hint}"))
            box.valueChanged.connect(self.changed)
        note = label("width × height", "muted")
        sides = row(self.width_box, label("×", "muted"), self.height_box, note, STRETCH)
        self.setLayout(column(sides, _basis(question), gap=2))

    def answer(self) -> Values | None:
        return {"size": [self.height_box.value(), self.width_box.value()]}


def _basis(question: Question) -> QWidget:
    note = ElidedLabel(f"A guess: {question.basis}", "muted")
    if not question.basis:
        note.hide()
    return note


def field_for(question: Question) -> ChoiceField | SizeField:
    return SizeField(question) if question.kind == "size" else ChoiceField(question)
