"""The classes of a folder's labels: nine on the number keys, and any by typing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from PySide6.QtCore import QEvent, QSize, QStringListModel, Qt, Signal
from PySide6.QtGui import QColor, QIcon, QKeyEvent, QPixmap
from PySide6.QtWidgets import (
    QCompleter,
    QGridLayout,
    QInputDialog,
    QLineEdit,
    QSizePolicy,
    QToolButton,
    QWidget,
)

from guiapp.panels.label.editor import UNNAMED
from guiapp.widgets.controls import column, menu_text, plain_tip, row, tip_with_keys, tool_button
from guiapp.widgets.eliding import shortened
from workers.core.errors import UsageError
from workers.core.labels import class_key, is_background
from workers.core.overlays import Colour
from workers.core.palette import class_colour
from workers.media.bookmarks.values import MAX_NAME_CHARACTERS
from workers.media.labels.values import checked_class

KEYS = 9
_COLUMNS = 3
_CHIP_TEXT_WIDTH = 76
_UNLISTED = (255, 255, 255)
_FIELD_TIP = (
    "The class of the selected box, and of new ones. A new name makes a new class.\n"
    "Enter applies it; Shift+Enter, to the whole track."
)


class _NameField(QLineEdit):
    entered = Signal(str, bool)  # the text, and whether Shift was held

    def event(self, event: QEvent) -> bool:
        pressed = isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress
        if (
            pressed
            and isinstance(event, QKeyEvent)
            and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        ):
            self.entered.emit(
                self.text(), bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            )
            return True
        return super().event(event)


class ClassBar(QWidget):
    """A class keeps its key and its colour: new ones go to the end of `names`."""

    chosen = Signal(str)
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.field = _NameField(placeholderText="Type a class…    L", maxLength=MAX_NAME_CHARACTERS)
        self.field.setAccessibleName("Class")
        self.field.setToolTip(plain_tip(_FIELD_TIP))
        self._numbers: dict[str, int] = {}
        self._suggested: Sequence[str] = ()
        self._completions = QStringListModel(self)
        completer = QCompleter(self._completions, self)
        completer.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        completer.setCompletionMode(QCompleter.CompletionMode.InlineCompletion)
        self.field.setCompleter(completer)
        self.chips = [QToolButton() for _ in range(KEYS)]
        grid = QGridLayout()
        grid.setSpacing(0)
        for at, chip in enumerate(self.chips):
            chip.setCheckable(True)
            chip.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
            chip.setIconSize(QSize(10, 10))
            chip.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            chip.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the number keys reach them
            chip.clicked.connect(partial(self.choose_key, at))
            grid.addWidget(chip, *divmod(at, _COLUMNS))
            grid.setColumnStretch(at % _COLUMNS, 1)
        order = tool_button("format-list-numbered", "Edit the classes on the keys", self.ask_order)
        self.setLayout(column(row(self.field, order, gap=2), grid, gap=4))
        self.set_names(())

    def colour(self, name: str) -> Colour:
        number = self._numbers.get(class_key(name))
        return _UNLISTED if number is None else class_colour(number)

    def spelled(self, typed: str) -> str:
        """As the class is known, if it is. Raises UsageError for no name."""
        name = checked_class(typed)
        known = (
            one for one in (*self.names, *self._suggested) if class_key(one) == class_key(name)
        )
        return next(known, name)

    def add(self, names: Iterable[str]) -> None:
        if new := [name for name in names if class_key(name) not in self._numbers]:
            self.set_names([*self.names, *new])

    def meet(self, names: Iterable[str]) -> None:
        """Those that labels have. The stand-in for no class gets no key."""
        self.add(name for name in names if name != UNNAMED)

    def set_names(self, names: Iterable[str]) -> None:
        self.names, self._numbers = [], {}
        for name in names:
            with suppress(UsageError):  # an empty line
                if class_key(name := checked_class(name)) not in self._numbers:
                    self._numbers[class_key(name)] = len(self.names)
                    self.names.append(name)
        for at, chip in enumerate(self.chips):
            chip.setVisible(at < len(self.names))
            if at < len(self.names):
                (swatch := QPixmap(20, 20)).fill(QColor(*class_colour(at)))
                chip.setIcon(QIcon(swatch))
                name = shortened(self.fontMetrics(), self.names[at], _CHIP_TEXT_WIDTH)
                chip.setText(menu_text(f"{at + 1}  {name}"))
                chip.setToolTip(tip_with_keys(self.names[at], str(at + 1)))
        self._complete()
        self.changed.emit()

    def suggest(self, names: Sequence[str]) -> None:
        """A model's classes, for the type-ahead."""
        if names != self._suggested:
            self._suggested = names
            self._complete()

    def show_current(self, name: str) -> None:
        for at, chip in enumerate(self.chips):
            chip.setChecked(at == self._numbers.get(class_key(name)))

    def choose_key(self, at: int, *_: object) -> None:
        if at < len(self.names):
            self.chosen.emit(self.names[at])
        else:
            self.start_typing()

    def start_typing(self) -> None:
        self.field.clear()
        self.field.activateWindow()
        self.field.setFocus()

    def ask_order(self) -> None:
        dialog = QInputDialog(self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setOption(QInputDialog.InputDialogOption.UsePlainTextEditForTextInput)
        dialog.setWindowTitle("Classes")
        dialog.setLabelText("One on each line. The first nine are on the keys.\nNo label changes.")
        dialog.setTextValue("\n".join(self.names))
        dialog.textValueSelected.connect(lambda text: self.set_names(text.splitlines()))
        dialog.open()

    def _complete(self) -> None:
        """The first match is taken, so "car" must come before "carrot"."""
        others = (name for name in self._suggested if not is_background(name))
        names = dict.fromkeys([*sorted(self.names, key=len), *sorted(others, key=len)])
        self._completions.setStringList(list(names))
