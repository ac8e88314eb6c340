"""Asks for the phrases and the caption, and saves followed objects as InstanceV training data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLineEdit, QScrollArea, QWidget

from guiapp.widgets import files
from guiapp.widgets.controls import STRETCH, button, column, combo, form, holding, label, row
from workers.core.frames import FrameSet
from workers.core.text import MAX_PROMPT_CHARACTERS
from workers.tasks.segment.following.objects import NamedObject, clean_text

_LENGTHS = (81, 49, 33, 17, 9)
_ABOUT = (
    "It saves clips on which the objects are followed, with a mask for each of them. "
    "Export other footage to the same folder to add to it."
)


class TrainingDataDialog(QDialog):
    """`save` gets the folder, the phrases, the caption, and the frames in a clip or None."""

    def __init__(
        self,
        parent: QWidget,
        objects: Sequence[NamedObject],
        caption: str,
        save: Callable[[Path, list[str], str, int | None], object],
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export InstanceV training data")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._save = save
        self.caption = self._field("Caption", caption, "A red car drives across a car park")
        self.phrases = [self._field(one.name, one.words, "a red car") for one in objects]
        lengths = (f"{frames} frames" for frames in _LENGTHS)
        self.length = combo("The longest that fit, up to 81 frames", *lengths)
        self.length.setAccessibleName("Clips")
        self.go = button("Export…", self._accept, primary=True)
        self.go.setDefault(True)
        named = zip((one.name[:24] for one in objects), self.phrases, strict=True)
        fields = form(("Caption", self.caption), *named, ("Clips", self.length))
        scroller = QScrollArea(widgetResizable=True)
        scroller.setWidget(holding(column(fields, STRETCH)))
        scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroller.setMinimumHeight(min(fields.sizeHint().height() + 8, 360))
        buttons = row(STRETCH, button("Cancel", self.reject), self.go)
        self.setLayout(column(label(_ABOUT, "muted", wrap=True), scroller, buttons, margin=14))
        self.setMinimumWidth(480)
        self._check()

    def _field(self, name: str, text: str, example: str) -> QLineEdit:
        field = QLineEdit(text, placeholderText=f"Such as: {example}")
        field.setMaxLength(MAX_PROMPT_CHARACTERS)
        field.setAccessibleName(name)
        field.textChanged.connect(self._check)
        return field

    def _texts(self) -> list[str]:
        return [clean_text(field.text()) for field in (self.caption, *self.phrases)]

    def _check(self) -> None:
        self.go.setEnabled(all(self._texts()))

    def _accept(self) -> None:
        if folder := files.ask_folder(self, "Choose the folder of the data set"):
            caption, *phrases = self._texts()
            self._save(folder, phrases, caption, (None, *_LENGTHS)[self.length.currentIndex()])
            self.accept()


def export_training_data(
    folder: Path, frames: FrameSet, objects: Sequence[NamedObject], caption: str, length: int | None
) -> Iterator[object]:
    from workers.tasks.segment.following.training_clips import training_clips
    from workers.training.instancev.dataset import write_data_set

    yield from write_data_set(folder, training_clips([(frames, objects)], length, caption))
