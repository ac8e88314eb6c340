"""The page "Over time": objects that flicker, vanish or change on one engine alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QCheckBox

from guiapp import theme
from guiapp.panel import Panel
from guiapp.panels.compare.paired_page import PairedPage
from guiapp.panels.compare.state import CompareState
from guiapp.widgets.controls import Grow, column, holding, plain_tip
from guiapp.widgets.timeline.lanes import Lane
from guiapp.workspace import Workspace
from workers.compare.over_time import Counters, Finding, OverTime, follow, has_video
from workers.compare.plan import Plan
from workers.compare.wording import letter
from workers.core.frames import FrameRef
from workers.core.overlays import CHANGE_COLOURS, Overlay
from workers.core.text import clock

MARGIN_SECONDS = 1.0  # played before and after an event
_LANES = "compare"
_MARGINAL = (170, 176, 188)
_COLOURS = {
    "vanishes": CHANGE_COLOURS["lost"],
    "flickers": CHANGE_COLOURS["reshaped"],
    "changes identity": CHANGE_COLOURS["moved"],
    "changes class": CHANGE_COLOURS["relabelled"],
    "appears": CHANGE_COLOURS["new"],
}


class OverTimePage(PairedPage):
    changed = Signal()
    sweep_wanted = Signal()  # of every frame

    def __init__(self, panel: Panel, state: CompareState) -> None:
        super().__init__(panel, state, "Events over time", "motion-play-outline")
        self.found: OverTime | None = None
        self.listed: list[Finding] = []
        self.chosen: Finding | None = None
        self._asked: object = None  # what `found` is of, or is being worked out for
        self._loop: tuple[int, int] | None = None  # the range that this page has marked
        self._own_range: tuple[int, int] | None = None  # the user's, from before that
        self.worker = panel.make_worker("over time", newest_wins=True)
        self.marginal = QCheckBox()
        self.marginal.setToolTip(
            plain_tip("A score hovers at the threshold, or a track ends a frame or two apart")
        )
        self.listing = holding(column(Grow(self.rows), self.marginal, gap=4))
        self.rows.chosen.connect(lambda place: self.play(self.listed[place]))
        self.marginal.toggled.connect(self._list)
        for signal in (state.results_changed, state.inspected_changed, state.busy_changed):
            signal.connect(self.refresh)
        theme.signals.changed.connect(self._show)
        self.selection.source_changed.connect(self._show_lane)
        self._show()

    @property
    def applies(self) -> bool:
        """To a video; and to a folder of images, once they have turned out to be a sequence."""
        results = self.state.results
        if results is None:
            return False
        found = results.comparison
        sequence = has_video(found) or bool(self.found and self.found.clips) or self.isVisible()
        return found.plan.definition.tracking is not None and len(found.engines) > 1 and sequence

    def play(self, finding: Finding) -> None:
        """Round and round its stretch."""
        self.chosen, span = finding, finding.span(MARGIN_SECONDS)
        self._end_loop()
        self.workspace.show(FrameRef(finding.clip.source, span[0]))
        self._own_range, self._loop = self.selection.range, span
        self.selection.set_range(span)
        self.workspace.player.play()
        self.draw()

    def overlays(self) -> tuple[str, Sequence[Sequence[Overlay]]]:
        frame = self.selection.frame
        if not (frame and self.found and (drawn := self.found.draw(frame.ref, self.chosen))):
            return "not followed", ()
        return "" if drawn[0] == frame.ref.index else f"as on #{drawn[0]}", drawn[1]

    def refresh(self) -> None:
        results, work, asked = self.state.results, None, None
        if results and results.comparison.plan.definition.tracking and self.state.busy != "sweep":
            found, engine = results.comparison, results.engine(self.state.inspected).index
            drawn = drawn_counters(self.workspace, found.plan)
            asked = found.entry.folder, found.plan.sources, found.status.tobytes(), engine, drawn
            if engine and (self.isVisible() or not has_video(found)):  # a long video takes a while
                work = partial(follow, found, engine, drawn)
        if asked != self._asked:
            self.worker.cancel_all()
            self._asked = asked if work else None
            self._take(None)
            if work is not None:
                self.worker.submit(work, self._take, on_error=self.banner.show_error)
        elif self.found is None:
            self._show()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.refresh()
        self._show_lane()

    def hideEvent(self, event: QHideEvent) -> None:
        if not event.spontaneous():
            self._end_loop()
            self.workspace.timeline.clear_lanes(_LANES)

    def _end_loop(self) -> None:
        """Give the user their own range back, unless they have marked another."""
        if self._loop is not None and self._loop == self.selection.range:
            self.workspace.player.pause()
            self.selection.set_range(self._own_range)
        self._loop = None

    def _take(self, found: OverTime | None) -> None:
        self.found, self.chosen = found, None
        self.banner.clear()
        self._end_loop()
        self._show()
        self._list()
        self.changed.emit()

    def _show(self) -> None:
        found = self.found
        marginal = len(found.findings) - len(found.events) if found else 0
        self.marginal.setText(f"Also list {marginal:,} marginal")
        self.marginal.setVisible(bool(marginal))
        self.set_empty(not (found and found.clips))
        if found is None:
            waiting = "They are followed once the sweep has ended." * (self.state.busy == "sweep")
            self.empty.set_text("Following the objects…", waiting)
            return
        again = "Sweep every frame", self.sweep_wanted.emit
        self.empty.set_text(
            "Cannot tell", " ".join(found.doubts), *(again if found.too_few else ())
        )
        self.heading.setText(found.headline)
        self.table.set_headings(("Count", "A", letter(found.engine), "Difference"))
        items = self.table.set_rows(
            (c.title, f"{c.reference:,}", f"{c.other:,}", _signed(c.difference))
            for c in sorted(found.counts, key=lambda count: not count.difference)
        )
        for item in items:
            item.setForeground(3, theme.colour("bad"))
        hint = "Click an event to play it. Its object is yellow, or dashed where it is missing."
        calm = "Whatever comes and goes does so on both engines alike."
        lines = "To compare crossings, draw a line under Detect, Tracks."
        said = [*found.doubts, *found.notes, hint if found.findings else calm]
        self.notes.setText(" ".join(said + [lines] * (len({c.what for c in found.counts}) < 2)))
        self.draw()

    def _list(self) -> None:
        found = self.found
        self.listed = (
            (found.findings if self.marginal.isChecked() else found.events) if found else []
        )
        several = len({finding.clip.source for finding in self.listed}) > 1
        self.rows.set_rows([_row(finding, several) for finding in self.listed])
        self._show_lane()

    def _show_lane(self) -> None:
        timeline, source = self.workspace.timeline, self.selection.source
        timeline.clear_lanes(_LANES)
        spans = [(f.first.index, f.last.index) for f in self.listed if f.clip.source == source]
        if source is not None and spans and self.isVisible():
            timeline.set_lanes(_LANES, source, [Lane("Events", _COLOURS["flickers"], spans)])


def drawn_counters(workspace: Workspace, plan: Plan) -> Counters:
    """The lines and zones that were drawn on the plan's footage, in its task's own panel."""
    if (tracking := plan.definition.tracking) is None:
        return {}
    workspace.memory.collect()
    stored = workspace.memory.get(tracking.memory_key, dict[str, Any]())
    return {source.location: tracking.drawn_counters(stored, source) for source in plan.sources}


def _row(finding: Finding, with_source: bool) -> tuple[tuple[int, int, int], str, str]:
    event, seconds = finding.event, finding.seconds
    place = finding.clip.source.name if with_source else "" if seconds is None else clock(seconds)
    title = f"{finding.title}  ·  {place}" if place else finding.title
    colour = _MARGINAL if event.marginal else _COLOURS[event.kind]
    return colour, title, f"{finding.stretch}: {event.detail}"


def _signed(number: int) -> str:
    return f"{number:+,}" if number else ""
