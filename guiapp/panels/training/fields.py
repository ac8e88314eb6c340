"""A form made from settings. Each field says, under itself, what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QWidget

from guiapp import theme
from guiapp.panels.training.wording import label_of
from guiapp.widgets.controls import ElidedLabel, column, combo, form, label, plain_tip, row
from guiapp.widgets.files import ask_folder, ask_open_file
from workers.core.errors import UsageError
from workers.training.settings import MAX_TEXT_CHARACTERS, Setting, Value

_SHORT_WIDTH = 110


class Field(QWidget):
    changed = Signal()

    def __init__(self, setting: Setting, value: Value) -> None:
        super().__init__()
        self.setting = setting
        self.editor = self._make_editor(value)
        self.editor.setAccessibleName(label_of(setting.key))
        self.editor.setToolTip(plain_tip(f"{setting.help}\nSetting: {setting.key}"))
        self.problem = label(role="bad", wrap=True)
        line = row(self.editor, gap=10)
        if not isinstance(value, bool) and (setting.choices or not isinstance(value, str)):
            # It is never empty, so a placeholder could not say what it means.
            self.editor.setFixedWidth(_SHORT_WIDTH)
            line.addWidget(ElidedLabel(setting.help, "muted"), 1)
        self.setLayout(column(line, self.problem, gap=2))
        self.show_problem("")

    def value(self) -> Value:
        """Raises UsageError."""
        if isinstance(self.editor, QCheckBox):
            return self.editor.isChecked()
        if isinstance(self.editor, QComboBox):
            return self.editor.currentText()
        return self.setting.read(self.editor.text())

    def show_problem(self, text: str) -> None:
        key = self.setting.key
        self.problem.setText(re.sub(rf"^{key}\b", label_of(key), text))
        self.problem.setVisible(bool(text))

    def _make_editor(self, value: Value) -> QCheckBox | QComboBox | QLineEdit:
        setting = self.setting
        if isinstance(value, bool):
            box = QCheckBox(setting.help.rstrip(".").replace("&", "&&"))
            box.setChecked(value)
            box.toggled.connect(self.changed)
            return box
        if setting.choices:
            choice = combo(*setting.choices)
            choice.setCurrentText(str(value))
            choice.currentIndexChanged.connect(self.changed)
            return choice
        line = QLineEdit(maxLength=MAX_TEXT_CHARACTERS, placeholderText=setting.help)
        line.setText(str(value))
        line.setCursorPosition(0)
        line.textChanged.connect(self.changed)
        if setting.path:
            icon = theme.icon("folder-open-outline", "muted")
            browse = line.addAction(icon, QLineEdit.ActionPosition.TrailingPosition)
            browse.setToolTip("Browse this machine")
            browse.triggered.connect(lambda: self._browse(line))
        return line

    def _browse(self, line: QLineEdit) -> None:
        ask = ask_folder if self.setting.path == "folder" else ask_open_file
        if path := ask(self, label_of(self.setting.key)):
            line.setText(str(path))


class Form(QWidget):
    changed = Signal()

    def __init__(self, settings: Sequence[Setting], values: Mapping[str, Value]) -> None:
        super().__init__()
        self.fields = {s.key: Field(s, values.get(s.key, s.default)) for s in settings}
        layout = form(*((label_of(key), field) for key, field in self.fields.items()))
        layout.setLabelAlignment(Qt.AlignmentFlag.AlignLeft)
        for field in self.fields.values():
            field.changed.connect(self.changed)
            name = layout.labelForField(field)
            name.setToolTip(field.editor.toolTip())
            name.setFixedHeight(max(w.sizeHint().height() for w in (name, field.editor)))
        self.setLayout(layout)

    def read(self) -> tuple[dict[str, Value], dict[str, str]]:
        """The values that are good, and the problems with the others."""
        values, problems = {}, {}
        for key, field in self.fields.items():
            try:
                values[key] = field.value()
            except UsageError as error:
                problems[key] = error.message
        return values, problems

    def show_problems(self, problems: Mapping[str, str]) -> None:
        for key, field in self.fields.items():
            field.show_problem(problems.get(key, ""))
