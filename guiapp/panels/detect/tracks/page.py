"""Ids and trails on the frame, the list of tracks, and the counts at lines and zones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu, QWidgetAction

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.masks import InstanceMasks
from guiapp.canvas.paths import PathsItem
from guiapp.panels.detect.page import DetectPage
from guiapp.panels.detect.tracks.lines import LineEditor
from guiapp.panels.detect.tracks.runs import Choices, TrackedRuns
from guiapp.panels.detect.tracks.settings import TrackerForm
from guiapp.panels.detect.tracks.tables import TrackList
from guiapp.state.selection import Scope
from guiapp.widgets.controls import (
    ElidedLabel,
    Grow,
    column,
    label,
    plain_tip,
    row,
    tool_button,
)
from guiapp.widgets.files import ask_folder
from guiapp.widgets.messages import EmptyState
from guiapp.widgets.timeline.lanes import Lane
from workers.core.frames import FrameRef, Source
from workers.core.text import counted
from workers.media.pictures import Destination
from workers.tasks.detect.drawing import Look
from workers.tasks.detect.job import DetectSummary, FrameDetected
from workers.tasks.detect.tracking.drawing import TrackMarks, track_colour, track_marks
from workers.tasks.detect.tracking.job import TrackRequest, TrackSummary, export_painted, track_job
from workers.tasks.detect.tracking.sources import SourceTracks
from workers.tasks.detect.tracking.tracker import frame_rate
from workers.tasks.detect.tracking.writers import Format

if TYPE_CHECKING:
    from guiapp.panels.detect.panel import DetectPanel

_NAME = "tracks"  # of its overlay and its lanes
_MOST_LANES = 1000
_EXPORTS: dict[Format, tuple[str, str, str]] = {  # what it is, its file's ending, and the filter
    "mot": ("tracks as MOT", "-tracks.txt", "MOT (*.txt)"),
    "coco": ("tracks as COCO", "-tracks.json", "COCO (*.json)"),
    "csv": ("tracks as CSV", "-tracks.csv", "CSV (*.csv)"),
    "crossings": ("crossings as CSV", "-crossings.csv", "CSV (*.csv)"),
}


class TracksPage(DetectPage):
    title = "Tracks"

    def __init__(self, panel: DetectPanel) -> None:
        super().__init__(panel)
        self.form = TrackerForm()
        self.lines = lines = LineEditor(self.workspace, self, panel.runs.banner)
        self.runs = TrackedRuns(panel.make_worker("tracks"), self._choices, self)
        self.result: SourceTracks | None = None  # of the source on screen, while in front
        self.boxes, self.masks, self.trails = BoxesItem(), InstanceMasks(), PathsItem()
        self.list = TrackList()
        self.summary = ElidedLabel(role="muted")
        self.scores = label(wrap=True)
        self.remarks = label(role="warning", wrap=True)
        self.empty = EmptyState("vector-polyline", "")
        self.settings_button = tool_button("tune-variant", "The tracker's settings")
        self.settings_button.setMenu(menu := QMenu(self))
        (entry := QWidgetAction(menu)).setDefaultWidget(self.form)
        menu.addAction(entry)
        self._ids: list[int] = []  # of `boxes`
        self._was_in_front = self._asked_here = self._sampling_here = False
        self._other_sampling = 0  # tracking wants every frame, so it has a choice of its own
        drawing = lines.line_button, lines.zone_button, lines.delete_button
        above = lines.hint, lines.table, self.scores, self.remarks
        tools = row(*drawing, Grow(self.summary), self.settings_button)
        self.setLayout(column(tools, *above, Grow(self.list), Grow(self.empty), gap=6))
        self.summary.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self._connect()
        self._show_outcome()

    @property
    def own_overlay(self) -> bool:
        frame, result = self.selection.frame, self.result
        return bool(frame and result and result.indices[0] <= frame.ref.index <= result.indices[-1])

    def draw(self) -> None:
        frame, view = self.selection.frame, self.workspace.view
        ref = frame.ref if frame and self.in_front else None
        if self.in_front != self._was_in_front:
            self._was_in_front = self.in_front
            self.lines.tool.begin(None)
            (view.take_mouse if self.in_front else view.give_back_mouse)(self.lines.tool)
        self.lines.set_source(ref.source if ref else None)
        self.runs.follow(ref.source if ref else None)
        marks = TrackMarks([], [], [])
        if ref is not None and self.result is not None:
            marks = track_marks(self.result, ref.index, self.panel.shapes.look)
        self._ids, self.boxes.show_labels = marks.ids, self.panel.boxes.show_labels
        self.boxes.set_marks(marks.boxes)
        self.masks.set_marks(marks.boxes)
        self.trails.set_marks(marks.trails)
        self.lines.set_frame(ref.index if ref else 0, marks.trails)
        self._highlight()
        items = [self.masks, self.trails, self.boxes, self.lines.item]
        view.set_overlay(_NAME, ref, items if ref else ())

    def filter_changed(self) -> None:
        self.runs.refresh()

    def outdated(self) -> None:
        self.runs.clear()

    def run_began(self, scope: Scope) -> None:
        self._asked_here = self.in_front
        if scope.kind != "frame":
            self.runs.begin()

    def heard(self, event: object) -> None:
        if isinstance(event, FrameDetected):
            # Masks are bulky, and a run from another page may never be tracked.
            self.runs.add(
                event.frame, event.found if self._asked_here else event.found.boxes_only()
            )
        elif isinstance(event, DetectSummary):
            self.runs.end(replace=self._asked_here)
        elif isinstance(event, TrackSummary) and (job := self.panel.runs.job) is not None:
            job.summary = counted(sum(len(one.tracks.tracks) for one in event.results), "track")

    def run_ended(self) -> None:
        self.runs.end()

    def save_state(self) -> dict[str, Any]:
        return self.form.state()

    def restore_state(self, state: dict[str, Any]) -> None:
        self.form.restore(state)

    def export_overlays(self, scope: Scope, path: Destination, look: Look) -> None:
        """A video is tracked afresh. A picture and clips show the tracks that are on screen."""
        title, done, outcome = f"Export {path.name}", f"Saved {path}", self.runs.outcome
        excerpt = scope.kind == "frame" or not isinstance(path, Path)
        if excerpt and outcome is not None and outcome.results.keys() >= set(_sources(scope)):
            results = list(outcome.results.values())
            self.panel.start_job(
                title, lambda: export_painted(results, scope.frame_sets(), path, look), done=done
            )
        else:
            self.panel.start_run(scope, title, self._job(scope, pictures=path, look=look), done)

    def _connect(self) -> None:
        panel = self.panel
        for kind, (what, _, _) in _EXPORTS.items():
            panel.add_export(f"Export {what}…", partial(self._export, kind))
        panel.add_action("Copy the lines and zones, for the command", self._copy_lines)
        panel.tabs.currentChanged.connect(self._swap_sampling)
        self.form.changed.connect(self.runs.refresh)
        self.lines.changed.connect(self.runs.refresh)
        self.runs.changed.connect(self._show_outcome)
        self.runs.failed.connect(panel.runs.banner.show_error)
        self.list.chosen.connect(self._go)
        self.selection.folder_changed.connect(self.runs.clear)
        self.workspace.view.clicked.connect(self._clicked)
        self.workspace.timeline.lane_clicked.connect(self._lane_clicked)

    def _choices(self, sources: list[Source]) -> Choices:
        box_filter, form = self.panel.box_filter, self.form
        counters = {source: self.lines.of(source) for source in sources}
        settings, rate = form.settings(box_filter), form.frame_rate.value()
        return Choices(settings, rate, form.anchor, counters, box_filter.truth)

    def _job(self, scope: Scope, **outputs: Any) -> Callable[[], Any]:
        predict, c = self.panel.request(scope), self._choices(_sources(scope))
        return lambda: track_job(
            TrackRequest(predict(), c.settings, c.counters, c.anchor, c.folder_rate, **outputs)
        )

    def _export(self, kind: Format) -> None:
        panel = self.panel
        panel.show_page(self)
        if (scope := panel.runs.scopes.scope()) is None:
            return
        sources = _sources(scope)
        if kind == "crossings" and not any(map(self.lines.of, sources)):
            panel.runs.banner.show_warning("There is nothing to cross.", "Draw a line or a zone.")
            return
        if kind == "mot" and sources[1:]:
            kind, path = "mot folder", ask_folder(self, "Choose a folder for a MOT file each")
        else:
            path = panel.ask_export_file(scope, *_EXPORTS[kind][1:])
        if path is None:
            return
        truth = panel.box_filter.truth
        job = self._job(scope, outputs=((path, kind),), truth=truth, scoring=False)
        panel.start_run(scope, f"Export {path.name}", job, f"Saved {path}")

    def _copy_lines(self) -> None:
        self.panel.show_page(self)
        self.lines.copy_options()

    def _swap_sampling(self) -> None:
        here, samplings = self.panel.page is self, self.panel.runs.scopes.samplings
        if here != self._sampling_here:
            self._sampling_here, other = here, self._other_sampling
            self._other_sampling = samplings.currentIndex()
            samplings.setCurrentIndex(other)

    def _show_outcome(self) -> None:
        outcome, source, before = self.runs.outcome, self.runs.source, self.result
        self.result = result = outcome.results.get(source) if outcome and source else None
        tracks, crossings = (result.tracks.tracks, result.crossings) if result else ((), ())
        current = result is not None and result.counters == self.lines.counters
        self.lines.set_crossings(crossings if current else None)
        if result is not before:
            self.list.set_tracks(tracks, crossings)
        self.form.offer_frame_rate(source is not None and source.kind != "video")
        scored = outcome.scored if outcome else None
        self.scores.setText(f"{scored.headline}\n{scored.switches}" if scored else "")
        self.scores.setToolTip(plain_tip(scored.errors if scored else ""))
        remarks = (_part_of(result), *outcome.remarks) if outcome and result else ()
        self.remarks.setText("\n".join(filter(None, remarks)))
        frames = counted(len(result.frames), "frame") if result else ""
        self.summary.setText(counted(len(tracks), "track") if tracks else "")
        self.summary.setToolTip(plain_tip(frames and f"In the {frames} that were run"))
        for text in (self.scores, self.remarks):
            text.setVisible(bool(text.text()))
        if result is None:
            self.empty.set_text(
                "No tracks yet", "Press Run, to follow each object over the frames."
            )
        else:
            self.empty.set_text(f"No tracks in {frames}", "Try a lower threshold, or more classes.")
        self.list.setVisible(bool(tracks))
        self.empty.setVisible(not tracks)
        self._show_lanes()
        if result is not before:
            self.panel.show_result()

    def _show_lanes(self) -> None:
        timeline, result = self.workspace.timeline, self.result
        if result is None:
            timeline.clear_lanes(_NAME)
            return
        chosen, lanes = self.list.track_id, []
        for one in result.tracks.tracks[:_MOST_LANES]:
            name, span = f"#{one.id} {one.label}", [(one.first, one.last)]
            lanes.append(
                Lane(name, track_colour(one.id), span, chosen=one.id == chosen, tag=one.id)
            )
        timeline.set_lanes(_NAME, result.source, lanes)

    def _highlight(self) -> None:
        chosen = self.list.track_id
        self.boxes.set_selected(self._ids.index(chosen) if chosen in self._ids else None)

    def _select(self, track_id: int | None) -> None:
        self.list.select(track_id)
        self._highlight()
        self._show_lanes()

    def _go(self, index: int) -> None:
        if self.result is not None:
            self._highlight()
            self._show_lanes()
            self.workspace.player.pause()
            self.workspace.show(FrameRef(self.result.source, index))

    def _clicked(self, x: float, y: float, button: Qt.MouseButton) -> None:
        if self.in_front and button == Qt.MouseButton.LeftButton and not self.lines.click((x, y)):
            at = self.boxes.row_at(x, y)
            self._select(None if at is None else self._ids[at])

    def _lane_clicked(self, group: str, lane: Lane) -> None:
        if group == _NAME and isinstance(lane.tag, int):
            self._select(lane.tag)


def _part_of(result: SourceTracks) -> str:
    """After a range or a cancelled run, the counts are not those of the whole source."""
    first, last = result.indices[[0, -1]].tolist()
    longest = int(np.diff(result.indices).max(initial=1))
    if longest / frame_rate(result.source) > max(3 * result.tracks.step, 1):
        return f"Only parts of frames {first:,}–{last:,} are tracked and counted."
    if first < longest and last + longest + 1 >= result.source.frames:
        return ""
    return f"Only frames {first:,}–{last:,} are tracked and counted."


def _sources(scope: Scope) -> list[Source]:
    return list(dict.fromkeys([*scope.sources, *(frames.source for frames in scope.exact)]))
