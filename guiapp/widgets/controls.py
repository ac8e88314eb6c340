"""Small controls and layouts in the application's style. Text given to them stays text."""

from __future__ import annotations

import html
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction, QKeySequence, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from guiapp import theme
from guiapp.widgets.eliding import shortened

MARGIN = 10
SPACING = 8
STRETCH = None  # among the items of `row` or `column`: the gap that takes the spare room
Box = TypeVar("Box", bound=QBoxLayout)


class Grow(NamedTuple):
    """An item of `row` or `column` that takes so many shares of the spare room."""

    item: QWidget | QLayout
    shares: int = 1


Item = QWidget | QLayout | Grow | None


def plain_tip(text: str) -> str:
    """Any text as a tooltip, which Qt would otherwise read as HTML."""
    wrap = "pre-wrap" if max(map(len, text.splitlines()), default=0) > 70 else "pre"
    return f"<p style='white-space:{wrap}'>{html.escape(text)}</p>" if text else ""


def menu_text(text: str) -> str:
    """Any text for a menu or button, where `&` would mark a key and a tab a shortcut."""
    return text.replace("&", "&&").replace("\t", " ")


def tip_with_keys(tip: str, shortcut: str) -> str:
    keys = QKeySequence(shortcut).toString(QKeySequence.SequenceFormat.NativeText)
    return plain_tip(f"{tip}  ({keys})" if keys else tip)


def set_role(widget: QWidget, role: str) -> None:
    """Restyle a label ("muted", "heading", "good", "warning", "bad") or button ("primary")."""
    if (widget.property("role") or "") != role:
        widget.setProperty("role", role)
        if widget.testAttribute(Qt.WidgetAttribute.WA_WState_Polished):
            widget.style().unpolish(widget)
            widget.style().polish(widget)


def label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    widget = QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setText(text)
    if wrap:  # a long path must not widen the dock
        widget.setMinimumWidth(40)
    set_role(widget, role)
    return widget


class ElidedLabel(QLabel):
    """One line that shortens itself to fit, with the whole text as its tooltip."""

    def __init__(self, text: str = "", role: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        set_role(self, role)
        self.setText(text)

    def setText(self, text: str) -> None:
        super().setText(text.replace("\n", " "))
        self.setToolTip(plain_tip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        text = shortened(self.fontMetrics(), self.text(), area.width() + 1)
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), text)


def button(
    text: str,
    on_click: Callable[[], object] | None = None,
    *,
    icon: str = "",
    tip: str = "",
    primary: bool = False,
) -> QPushButton:
    """A push button. Use `primary` for the one main action of a panel."""
    widget = QPushButton(text)
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # after a click, Space still plays
    widget.setToolTip(plain_tip(tip))
    set_role(widget, "primary" if primary else "")
    if icon:
        widget.setIcon(theme.icon(icon, "white" if primary else "text"))
        widget.setIconSize(QSize(20 if text else 16, 16))  # the spare width parts it from the text
    if on_click is not None:
        widget.clicked.connect(lambda: on_click())
    return widget


def tool_button(icon: str, tip: str, on_click: Callable[[], object] | None = None) -> QToolButton:
    """A flat button that shows only an icon."""
    widget = QToolButton()
    widget.setIcon(theme.icon(icon))
    widget.setIconSize(QSize(18, 18))
    widget.setToolTip(plain_tip(tip))
    widget.setAccessibleName(tip)
    widget.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
    if on_click is not None:
        widget.clicked.connect(lambda: on_click())
    return widget


def action_button(action: QAction, *, with_text: bool = False) -> QToolButton:
    """A flat button that shares an action's icon, tooltip and state."""
    widget = QToolButton()
    widget.setDefaultAction(action)
    widget.setIconSize(QSize(22 if with_text else 18, 18))
    if with_text:
        widget.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
    return widget


def combo(*items: str, tip: str = "") -> QComboBox:
    """A combo box that long entries do not widen."""
    widget = QComboBox()
    widget.addItems(items)
    widget.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    widget.setMinimumContentsLength(6)
    widget.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    widget.setToolTip(plain_tip(tip))
    return widget


def _filled(box: Box, items: tuple[Item, ...], margin: int, gap: int) -> Box:
    box.setContentsMargins(margin, margin, margin, margin)
    box.setSpacing(gap)
    for item in items:
        part, shares = item if isinstance(item, Grow) else (item, 0)
        if part is None:
            box.addStretch(1)
        elif isinstance(part, QLayout):
            box.addLayout(part, shares)
        else:
            box.addWidget(part, shares)
    return box


def row(*items: Item, margin: int = 0, gap: int = 6) -> QHBoxLayout:
    return _filled(QHBoxLayout(), items, margin, gap)


def column(*items: Item, margin: int = 0, gap: int = SPACING) -> QVBoxLayout:
    """A panel's own layout is `self.setLayout(column(..., margin=MARGIN))`."""
    return _filled(QVBoxLayout(), items, margin, gap)


def holding(layout: QLayout) -> QWidget:
    """A layout as a widget, which can be hidden or be a page."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def form(*rows: tuple[str, QWidget | QLayout]) -> QFormLayout:
    layout = QFormLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setHorizontalSpacing(SPACING)
    layout.setVerticalSpacing(6)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for text, field in rows:
        name = label(text, "muted")
        name.setContentsMargins(0, 1, 0, 1)  # or Qt sets it above its field's text
        layout.addRow(name, field)
    return layout


class Section(QWidget):
    """A heading that folds its content away, for settings that are seldom changed."""

    def __init__(self, title: str, content: QLayout) -> None:
        super().__init__()
        self.body = holding(content)
        self.header = QToolButton()
        self.header.setText(title)
        self.header.setCheckable(True)
        self.header.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        set_role(self.header, "section")
        self.header.toggled.connect(self.set_expanded)
        self.setLayout(column(self.header, self.body, gap=4))
        self.set_expanded(False)

    def set_expanded(self, expanded: bool) -> None:
        self.header.setChecked(expanded)
        self.header.setIcon(theme.icon("chevron-down" if expanded else "chevron-right", "muted"))
        self.body.setVisible(expanded)
