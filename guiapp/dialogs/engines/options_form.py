"""An engine's batch size and its runtime's own options."""

from __future__ import annotations

from dataclasses import replace

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QLineEdit, QSpinBox, QWidget

from guiapp.widgets.controls import STRETCH, button, column, form, label, plain_tip, row
from workers.backends import load_backend
from workers.core.specs import EngineSpec

_MAX_BATCH = 1024


class OptionsForm(QDialog):
    chosen = Signal(object)  # the EngineSpec

    def __init__(self, parent: QWidget, engine: EngineSpec) -> None:
        super().__init__(parent)
        self.setWindowTitle("Engine options")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._engine = engine
        self.batch_size = QSpinBox(maximum=_MAX_BATCH)
        self.batch_size.setSpecialValueText("The model's own")
        self.batch_size.setValue(engine.batch_size or 0)
        self.batch_size.selectAll()  # or digits are refused after the words
        self.batch_size.setToolTip(plain_tip("Frames per run, as --batch-size"))
        self.fields: dict[str, QLineEdit] = {}
        fields = form(("Batch size", self.batch_size))
        for key, meaning in load_backend(engine.backend).option_help.items():
            field = self.fields[key] = QLineEdit(engine.options.get(key, ""))
            field.setPlaceholderText(meaning)
            field.setToolTip(plain_tip(f"--engine-option {key}=…\n{meaning}"))
            fields.addRow(label(key, "muted"), field)
        cancel = button("Cancel", self.reject)
        cancel.setAutoDefault(False)
        self.use_button = button("Use this engine", self._use, primary=True)
        self.use_button.setDefault(True)
        heading = label(str(engine), "heading", wrap=True)
        note = label("An empty field keeps the runtime's default.", "muted")
        buttons = row(STRETCH, cancel, self.use_button)
        self.setLayout(column(heading, fields, note, buttons, margin=18, gap=14))
        self.resize(600, self.heightForWidth(600))

    def _use(self) -> None:
        options = {
            key: text for key, field in self.fields.items() if (text := field.text().strip())
        }
        batch_size = self.batch_size.value() or None
        self.chosen.emit(replace(self._engine, batch_size=batch_size, options=options))
        self.accept()
