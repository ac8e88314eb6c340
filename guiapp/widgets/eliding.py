"""Shortens text to fit. Of a path, the file's own name goes last."""

from __future__ import annotations

import re

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetrics

_SUFFIX = r"\.[A-Za-z]\w{1,5}(?![\w/\\.])"
_FIRST_FOLDER = re.compile(
    rf"(?<![^\s=])(?:…?[/\\])?[^\s=/\\…]+([/\\])(?=[^\s=]*{_SUFFIX})",
)
_LAST_SUFFIX = re.compile(rf"(?<=[^\s/\\]){_SUFFIX}(?= ?#\d+$|$)")
_LONGEST = 1000  # characters; more is no name, and would make the search slow


def shortened(metrics: QFontMetrics, text: str, width: float) -> str:
    """Folders give way first, then the suffix, and then a name's middle or a sentence's end."""
    mode = Qt.TextElideMode.ElideRight if text.endswith(".") else Qt.TextElideMode.ElideMiddle

    def fits() -> bool:
        return metrics.horizontalAdvance(text) <= width

    if len(text) <= _LONGEST:
        dropped = 1
        while dropped and not fits():
            text, dropped = _FIRST_FOLDER.subn(r"…\1", text)
        if not fits():
            text = re.sub(r"…[/\\]", "", text)
        if not fits():
            text = _LAST_SUFFIX.sub("", text)
    return text if fits() else metrics.elidedText(text, mode, int(width))
