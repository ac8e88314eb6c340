"""Who gets the keyboard: the order of Tab, and the keys that a control keeps for itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSlider,
    QLabel,
    QPlainTextEdit,
    QTabBar,
    QTextEdit,
    QWidget,
)


def keeps_key(focus: QWidget, event: QKeyEvent) -> bool:
    """Whether a key is for the control, although the window has a shortcut for it."""
    key, copying = event.key(), event.matches(QKeySequence.StandardKey.Copy)
    if isinstance(focus, QPlainTextEdit | QTextEdit):  # read-only ones do not claim these
        return copying or key in (Qt.Key.Key_Home, Qt.Key.Key_End)
    if isinstance(focus, QLabel):
        return copying and focus.hasSelectedText()
    if not focus.window().testAttribute(Qt.WidgetAttribute.WA_KeyboardFocusChange):
        return False  # after a click, Space and the arrows still drive the video
    if key in (Qt.Key.Key_Left, Qt.Key.Key_Right):
        return isinstance(focus, QAbstractSlider | QTabBar)
    return key == Qt.Key.Key_Space and isinstance(focus, QAbstractButton)


def focus_list(panel: QWidget) -> None:
    """Give the keys to a panel's list, if it shows one."""
    lists = (view for view in panel.findChildren(QAbstractItemView) if view.isVisible())
    next(lists, panel).setFocus()


def order_tabs(window: QWidget, parts: Sequence[QWidget]) -> None:
    """Make Tab visit `parts` in turn. Qt's own order is that in which they were built."""
    stops = [
        widget
        for widget in _focus_chain(window)
        if widget.focusPolicy() & Qt.FocusPolicy.TabFocus and widget.focusProxy() is None
    ]
    ordered = [stop for part in parts for stop in stops if part.isAncestorOf(stop)]
    for first, second in pairwise(ordered):
        QWidget.setTabOrder(first, second)


def _focus_chain(window: QWidget) -> Iterator[QWidget]:
    widget = window.nextInFocusChain()
    while widget is not None and widget is not window:
        yield widget
        widget = widget.nextInFocusChain()
