"""Goes through the listed tiles by key, and leads from one to the Label panel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtWidgets import QWidget

from guiapp.panels.detect.mistakes.tiles import MistakeTiles
from guiapp.widgets.controls import Grow, action_button, label, plain_tip, row
from workers.core.frames import FrameRef
from workers.media.annotations.truth import Box

if TYPE_CHECKING:
    from guiapp.panels.detect.page import DetectPage

_ROOM = 72  # characters, on two lines
_REACH = 500  # rows, within which a stop is looked for in a new list


class Stop(NamedTuple):
    ref: FrameRef
    box: Box | None
    text: str


class Walk(QWidget):
    def __init__(self, page: DetectPage, tiles: MistakeTiles) -> None:
        super().__init__()
        self._page, self._panel, self._tiles = page, page.panel, tiles
        self._stops: Sequence[Stop] = ()
        self.stop: Stop | None = None
        self._next = 0  # the row
        self._marked: object = None  # the result in which the stop's box was selected
        self.text = label(wrap=True)
        self.text.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 2)
        add = page.panel.add_action
        back = add("Previous mistake", lambda: self.step(-1), "Shift+E", icon="chevron-left")
        on = add("Next mistake", lambda: self.step(1), "E", icon="chevron-right")
        add("Correct this mistake", self.correct, "C")
        self.setLayout(row(action_button(back), action_button(on), Grow(self.text), gap=2))
        tiles.visited.connect(self._arrive)
        tiles.correct_requested.connect(self._correct_row)

    def set_stops(self, stops: Sequence[Stop], *, afresh: bool) -> None:
        """If the one that it is on has gone, as once it is corrected, the next takes its row."""
        self._stops, was, row = stops, self.stop, self._next - 1
        if afresh:
            self.stop, self._next = None, 0
        elif was is not None:
            found = (n for n in _around(row, len(stops)) if stops[n][:2] == was[:2])
            if (now := next(found, None)) is not None:
                self._tiles.visited.emit(now)
                return
            self.stop, self._next = None, row
        self._say("E goes to the next, and C corrects it" if stops else "")
        self.setEnabled(bool(stops))

    def step(self, by: int) -> None:
        self._panel.show_page(self._page)
        row = self._next if by > 0 else min(self._next, len(self._stops)) - 1 - bool(self.stop)
        if 0 <= row < len(self._stops):
            self._page.workspace.player.pause()
            self._page.workspace.show(self._stops[row].ref)
            self._tiles.visited.emit(row)
        elif self._stops:
            self._page.workspace.say(f"There is none {'after' if by > 0 else 'before'} this one")

    def show_grid(self) -> None:
        self._tiles.show()
        if self.stop is not None:  # of the tiles of its frame, the grid would take the first
            self._tiles.visited.emit(self._next - 1)

    def correct(self) -> None:
        """On any other frame than the stop's, that frame is corrected."""
        stop, position = self.stop, self._page.selection.position
        if position is not None:
            self._panel.open_in_label(position, stop.box if stop and stop.ref == position else None)

    def mark(self) -> None:
        """Select the stop's box, once its frame has its result."""
        stop, result = self.stop, self._panel.result
        if stop and result not in (None, self._marked) and result.frame.ref == stop.ref:
            self._marked, marks = result, enumerate(self._panel.boxes.marks)
            self._panel.objects.select_row(next((n for n, m in marks if m.box == stop.box), None))

    def _arrive(self, row: int) -> None:
        self.stop, self._next, self._marked = self._stops[row], row + 1, None
        self._say(f"{row + 1:,} of {len(self._stops):,}: {self.stop.text}")
        self.mark()

    def _say(self, text: str) -> None:
        self.text.setText(text if len(text) <= _ROOM else f"{text[:_ROOM]}…")
        self.text.setToolTip(plain_tip(text))

    def _correct_row(self, row: int) -> None:
        self._arrive(row)
        self._panel.open_in_label(self._stops[row].ref, self._stops[row].box)


def _around(row: int, count: int) -> range:
    return range(max(row - _REACH, 0), min(row + _REACH, count))
