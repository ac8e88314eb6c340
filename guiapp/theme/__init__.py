"""Light and dark: palette, style sheet, icons and plot colours.

Ask for colours when painting, and repaint on `theme.signals.changed`. Icons, and plots given to
`style_plot`, follow a switch by themselves.
"""

from __future__ import annotations

import functools
import sys
from string import Template
from typing import Any

from PySide6.QtCore import QObject, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFont, QIcon, QPainter, QPalette
from PySide6.QtWidgets import QApplication

from guiapp.theme.colours import DARK, DARK_SERIES, LIGHT, LIGHT_SERIES
from guiapp.theme.icons import GlyphEngine
from workers.core.paths import RESOURCES

MODES = ("system", "light", "dark")
_ROLES = {
    "Window": "panel",
    "WindowText": "text",
    "Base": "field",
    "AlternateBase": "panel",
    "Text": "text",
    "PlaceholderText": "faint",
    "Button": "raised",
    "ButtonText": "text",
    "Highlight": "primary",
    "Accent": "primary",
    "Link": "accent",
    "ToolTipBase": "raised",
    "ToolTipText": "text",
    "Mid": "outline",
    "Dark": "border",
    "Light": "hover",
}


class _Signals(QObject):
    changed = Signal()


signals = _Signals()
# Icons hold these very objects, so changing them in place recolours every icon.
_colours = {name: QColor(value) for name, value in DARK.items()} | {"white": QColor("white")}
_mode = ""
_applied: dict[str, str] | None = None


def colour(name: str, alpha: int = 255) -> QColor:
    """A key of `colours.DARK`, such as "text", "muted", "accent", "good", "warning" or "bad"."""
    copy = QColor(_colours[name])
    copy.setAlpha(alpha)
    return copy


def series(number: int) -> QColor:
    """The colour of the n-th curve or engine."""
    choices = DARK_SERIES if is_dark() else LIGHT_SERIES
    return QColor(choices[number % len(choices)])


def is_dark() -> bool:
    return _applied is not LIGHT


def mode() -> str:
    return _mode


@functools.cache
def icon(name: str, tint: str = "text") -> QIcon:
    """A Material Design 6 icon, such as "play" or "folder-open-outline"."""
    return QIcon(GlyphEngine(name, _colours[tint], _colours["faint"]))


def logo() -> QIcon:
    return QIcon(str(RESOURCES / "icons" / "framescope.svg"))


def tabular(font: QFont) -> QFont:
    """The font with digits of one width, so that changing numbers stand still."""
    steady = QFont(font)
    steady.setFeature(QFont.Tag("tnum"), 1)
    return steady


def draw_tag(
    painter: QPainter, area: QRectF, text: str, fill: QColor, radius: float, ink: str = "white"
) -> None:
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(fill)
    painter.drawRoundedRect(area, radius, radius)
    painter.setPen(colour(ink))
    painter.drawText(area, Qt.AlignmentFlag.AlignCenter, text)


def style_plot(widget: Any) -> None:
    """Colour a `pyqtgraph.PlotWidget`'s background and axes, now and after each switch."""
    _PlotStyle(widget).restyle()


class _PlotStyle(QObject):
    def __init__(self, widget: Any) -> None:
        super().__init__(widget)
        signals.changed.connect(self.restyle)

    def restyle(self) -> None:
        widget: Any = self.parent()
        widget.setBackground(colour("field"))
        plot = widget.getPlotItem()
        for side in ("left", "bottom", "right", "top"):
            plot.getAxis(side).setPen(colour("faint"))
            plot.getAxis(side).setTextPen(colour("muted"))
        if plot.legend is not None:
            plot.legend.setLabelTextColor(colour("text"))


def apply(new_mode: str) -> None:
    """Switch the whole application to one of `MODES`."""
    global _mode, _applied
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    first = _applied is None
    _mode = new_mode if new_mode in MODES else "system"
    if first:
        app.setStyle("Fusion")
        app.setFont(_font(app.font()))
        app.styleHints().colorSchemeChanged.connect(lambda _: apply(_mode))
    system_is_light = app.styleHints().colorScheme() == Qt.ColorScheme.Light
    wanted = LIGHT if _mode == "light" or (_mode == "system" and system_is_light) else DARK
    if wanted is _applied:
        return
    _applied = wanted
    for name, value in wanted.items():
        _colours[name].setRgba(QColor(value).rgba())
    app.setPalette(_palette())
    sheet = Template((RESOURCES / "style.qss").read_text("utf-8"))
    app.setStyleSheet(sheet.substitute(wanted, icons=(RESOURCES / "icons").as_posix()))
    signals.changed.emit()


def _font(system: QFont) -> QFont:
    font = QFont(system)
    if sys.platform != "darwin":
        font.setFamilies(["Inter", system.family()])
        font.setPointSizeF(9)
    return font


def _palette() -> QPalette:
    palette = QPalette(colour("raised"), colour("panel"))
    for role, name in _ROLES.items():
        palette.setColor(QPalette.ColorRole[role], colour(name))
    palette.setColor(QPalette.ColorRole.HighlightedText, colour("white"))
    for role in ("WindowText", "Text", "ButtonText"):
        palette.setColor(QPalette.ColorGroup.Disabled, QPalette.ColorRole[role], colour("faint"))
    return palette
