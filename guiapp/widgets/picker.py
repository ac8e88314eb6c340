"""A button that looks like a combo box and opens a menu."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction, QIcon, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QMenu,
    QPushButton,
    QSizePolicy,
    QStyle,
    QStyleOptionButton,
)

from guiapp import theme
from guiapp.widgets.controls import menu_text, plain_tip, set_role
from guiapp.widgets.eliding import shortened


class Picker(QPushButton):
    """Subclasses fill the menu in `fill`, each time that it opens."""

    def __init__(self) -> None:
        super().__init__()
        self.title = ""
        set_role(self, "picker")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.choices = QMenu(self, toolTipsVisible=True)
        self.choices.aboutToShow.connect(self.refill)
        self.setMenu(self.choices)

    def fill(self, menu: QMenu) -> None:
        raise NotImplementedError

    def refill(self) -> None:
        for submenu in self.choices.findChildren(QMenu):
            submenu.deleteLater()
        self.choices.clear()
        self.choices.setMinimumWidth(self.width())
        self.fill(self.choices)

    def set_title(self, title: str, tip: str = "") -> None:
        self.title = title
        self.setToolTip(plain_tip(tip or title))
        self.setText(menu_text(title))

    def sizeHint(self) -> QSize:
        return QSize(150, super().sizeHint().height())

    def minimumSizeHint(self) -> QSize:
        return QSize(70, super().sizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        option: Any = QStyleOptionButton()
        self.initStyleOption(option)
        option.text, option.icon = "", QIcon()
        area = self.rect().adjusted(9, 0, -24, 0)
        with QPainter(self) as painter:
            self.style().drawControl(QStyle.ControlElement.CE_PushButton, option, painter, self)
            if not self.icon().isNull():
                self.icon().paint(painter, area.left() - 2, area.center().y() - 7, 16, 16)
                area.setLeft(area.left() + 20)
            text = shortened(self.fontMetrics(), self.title, area.width())
            painter.setPen(theme.colour("text" if self.isEnabled() else "faint"))
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, text)


def add_choice(
    menu: QMenu,
    text: str,
    slot: Callable[[], object] | None,
    *,
    aside: str = "",
    tip: str = "",
    chosen: bool | None = None,
) -> QAction:
    """An entry, with `aside` in a second column. With no slot it is greyed out."""
    action = menu.addAction(menu_text(text) + (f"\t{menu_text(aside)}" if aside else ""))
    action.setToolTip(plain_tip(tip))
    action.setEnabled(slot is not None)
    action.setCheckable(chosen is not None)
    action.setChecked(bool(chosen))
    if slot is not None:
        action.triggered.connect(lambda: slot())
    return action
