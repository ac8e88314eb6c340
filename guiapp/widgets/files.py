"""File dialogs. Each returns None if the user cancels, and starts where the last one ended."""

from __future__ import annotations

import re
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

PICTURES = "Pictures (*.png *.jpg *.jpeg *.webp)"

_last_folder = Path.home()


def ask_open_file(parent: QWidget, title: str, filters: str = "") -> Path | None:
    """`filters` is as in Qt: "Model cards (*.toml);;All files (*)"."""
    return _ask(QFileDialog.getOpenFileName(parent, title, str(_last_folder), filters)[0])


def ask_save_file(parent: QWidget, title: str, name: str, filters: str) -> Path | None:
    """`name` is suggested. An answer with none of the suffixes in `filters` gets that of `name`."""
    path = _ask(QFileDialog.getSaveFileName(parent, title, str(_last_folder / name), filters)[0])
    if path is None or path.suffix.lower() in re.findall(r"\*(\.\w+)", filters):
        return path
    suffix = Path(name).suffix
    path = path.with_name(path.name + suffix)
    if path.exists():  # the dialog asked only about the name as it was typed
        question = f"A {suffix} file of that name exists. Replace it?"
        if not confirm(parent, title, question):
            return None
    return path


def ask_folder(parent: QWidget, title: str) -> Path | None:
    return _ask(QFileDialog.getExistingDirectory(parent, title, str(_last_folder)))


def confirm(parent: QWidget, title: str, question: str) -> bool:
    return QMessageBox.question(parent, title, question) == QMessageBox.StandardButton.Yes


def _ask(answer: str) -> Path | None:
    global _last_folder
    if not answer:
        return None
    _last_folder = Path(answer).parent
    return Path(answer)
