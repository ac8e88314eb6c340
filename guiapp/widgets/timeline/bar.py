"""The timeline as a whole: the track, and the transport under it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QFrame, QLineEdit

from guiapp import theme
from guiapp.state.bookmarks import Bookmarks
from guiapp.state.player import Player
from guiapp.state.selection import Selection
from guiapp.state.thumbnails import Thumbnails
from guiapp.widgets.controls import (
    ElidedLabel,
    Grow,
    action_button,
    column,
    combo,
    plain_tip,
    row,
)
from guiapp.widgets.timeline.curves import Curve
from guiapp.widgets.timeline.lanes import Lane, in_rows
from guiapp.widgets.timeline.track import Track
from workers.core.frames import Source
from workers.core.text import clock

SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0)
_PLACE_HELP = "Type a frame number, such as 412, or a time, such as 0:13.8 or 14s"
_TIME = re.compile(r"(?:(?:(\d{1,6}):)?(\d{1,9}):)?(\d{1,12}(?:[.,]\d*)?) ?s?", re.IGNORECASE)


def parse_place(text: str) -> int | float | None:
    """A frame number as an int, a time as a float of seconds, or None if it is neither."""
    text = text.strip().removeprefix("#")
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):  # as counts are shown
        text = text.replace(",", "")
    found = _TIME.fullmatch(text)
    if found is None:
        return None
    if text.isdecimal():
        return int(text)
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in found.groups("0"))
    return hours * 3600 + minutes * 60 + seconds


class Timeline(QFrame):
    """Panels plot on it with `set_curve` and `set_lanes`. It shows the current source's."""

    lane_clicked = Signal(str, object)  # the group and the Lane, just before the jump

    def __init__(
        self, selection: Selection, player: Player, thumbnails: Thumbnails, bookmarks: Bookmarks
    ) -> None:
        super().__init__()
        self.setObjectName("timeline")
        self._selection, self._player = selection, player
        self._curves: dict[str, dict[str, Curve]] = {}  # by name, then by source's fingerprint
        self._lanes: dict[str, dict[str, list[list[Lane]]]] = {}  # rows, by group and fingerprint
        self.track = Track(selection, player, thumbnails, bookmarks)
        self.track.lane_clicked.connect(self._lane_clicked)
        self.place = QLineEdit(alignment=Qt.AlignmentFlag.AlignRight)
        self.place.setFixedWidth(68)
        self.place.setAccessibleName("Frame or time")
        self.place.setToolTip(plain_tip(_PLACE_HELP))
        self.place.returnPressed.connect(self._jump)
        self._extent = ElidedLabel(role="muted")
        for widget in (self.place, self._extent):
            widget.setFont(theme.tabular(self.font()))
        self.speed = combo(*(f"{speed:g}×" for speed in SPEEDS), tip="Playback speed")
        self.speed.setAccessibleName("Playback speed")
        self.speed.setFixedWidth(72)
        self.speed.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.speed.setCurrentIndex(SPEEDS.index(1))
        self.speed.currentIndexChanged.connect(lambda at: player.set_speed(SPEEDS[at]))
        self._before, self._after = row(gap=0), row(gap=0)
        transport = row(self._before, self.place, Grow(self._extent), self.speed, self._after)
        self.setLayout(column(self.track, transport, margin=5, gap=5))
        selection.folder_changed.connect(self._forget_curves)
        selection.source_changed.connect(self._show_curves)
        selection.source_changed.connect(self._show_lanes)
        selection.position_changed.connect(self._show_position)
        selection.frame_changed.connect(self._show_position)

    def set_curve(
        self,
        name: str,
        source: Source,
        indices: ArrayLike,
        values: ArrayLike,
        *,
        limits: tuple[float, float] | None = None,
        series: int | None = None,
        level: float | None = None,
    ) -> None:
        """Plot `values` at the frames `indices` of `source`, under the legend `name`.

        NaN marks a failed frame. The curve fills the height unless it has `limits`. `series`
        picks its colour, as `theme.series` does. `level` is a dashed line, such as a cut-off.
        Curves are forgotten with the folder.
        """
        frames = np.asarray(indices, np.int64)
        order = np.argsort(frames, kind="stable")
        curve = Curve(frames[order], np.asarray(values, np.float64)[order], limits, series, level)
        self._curves.setdefault(name, {})[source.fingerprint] = curve
        self._show_curves()

    def clear_curve(self, name: str) -> None:
        """Remove it from every source."""
        if self._curves.pop(name, None) is not None:
            self._show_curves()

    @property
    def curves(self) -> dict[str, Curve]:
        """Those on screen."""
        return self.track.curves

    def set_lanes(self, group: str, source: Source, lanes: Sequence[Lane]) -> None:
        """Replace a group's lanes on `source`. A click on one jumps to the marked frame there.

        Lanes are forgotten with the folder.
        """
        self._lanes.setdefault(group, {})[source.fingerprint] = in_rows(lanes)
        self._show_lanes()

    def clear_lanes(self, group: str) -> None:
        """Remove them from every source."""
        if self._lanes.pop(group, None) is not None:
            self._show_lanes()

    @property
    def lanes(self) -> list[Lane]:
        """Those on screen."""
        return [lane for lanes in self.track.rows for lane in lanes]

    def set_buttons(self, before: list[QAction], after: list[QAction]) -> None:
        left, right = ([action_button(action) for action in part] for part in (before, after))
        for layout, buttons in ((self._before, left), (self._after, right)):
            for button in buttons:
                layout.addWidget(button)
        for first, second in pairwise([*left, self.place, self.speed, *right]):
            self.setTabOrder(first, second)

    def ask_place(self) -> None:
        self.place.setFocus()
        self.place.selectAll()

    def _forget_curves(self) -> None:
        self._curves.clear()
        self._lanes.clear()
        self._show_curves()
        self._show_lanes()

    def _show_lanes(self) -> None:
        key = self._selection.source.fingerprint if self._selection.source else ""
        rows = [lanes for group in self._lanes.values() for lanes in group.get(key, ())]
        room = sum(max(map(len, group.values())) for group in self._lanes.values())
        self.track.set_lanes(rows, room=room)

    def _lane_clicked(self, lane: Lane) -> None:
        for name, group in list(self._lanes.items()):
            if any(one is lane for rows in group.values() for lanes in rows for one in lanes):
                self.lane_clicked.emit(name, lane)

    def _show_curves(self) -> None:
        key = self._selection.source.fingerprint if self._selection.source else ""
        mine = {name: curves[key] for name, curves in self._curves.items() if key in curves}
        drawn = {name: curve for name, curve in mine.items() if len(curve.indices)}
        # The plot keeps its room from source to source, or the frame would jump with each hit.
        self.track.set_curves(drawn, room=bool(self._curves))

    def _show_position(self) -> None:
        position, times = self._selection.position, self._player.times
        if position is None:
            return
        if not (self.place.hasFocus() and self.place.isModified()):
            self.place.setText(str(position.index))
        text = f"of {position.source.frames:,}"
        if times is not None:
            text += f"     {clock(times[position.index])} / {clock(position.source.duration)}"
        self._extent.setText(text)

    def _jump(self) -> None:
        place = parse_place(self.place.text())
        index = self._player.index_at(place) if isinstance(place, float) else place
        if index is None:
            self._extent.setText(_PLACE_HELP if place is None else "Images have no times")
            self.place.selectAll()
            return
        self.place.setModified(False)
        self.place.clearFocus()
        self._player.seek(index)
