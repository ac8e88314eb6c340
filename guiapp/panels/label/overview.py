"""A whole source's labels: their numbers, and their lanes on the timeline."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from guiapp import theme
from guiapp.panel import Panel
from guiapp.state.selection import Selection
from guiapp.widgets.timeline.lanes import Lane, spans_of
from workers.core.frames import Source
from workers.core.overlays import Colour
from workers.media.labels.finding import SourceLabels

_GROUP = "labels"
_REST_MS = 120  # a run of edits is counted at this pace
_FINEST = 1000  # spans along a source; nearer ones would share their pixels


@dataclass
class Track:
    number: int
    frames: list[int] = field(default_factory=list)
    keyframes: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Census:
    source: Source
    frames: list[int]  # that have a label, or are reviewed
    reviewed: list[int]
    classes: Counter[str]
    tracks: dict[int, Track]


def footage_of(selection: Selection) -> tuple[Path | None, tuple[Source, ...]]:
    """What a data set is made of: the open folder, or else the one file on show."""
    if selection.folder is None and selection.source is not None:
        return selection.source.location, (selection.source,)
    return selection.folder, selection.sources


def census_of(labels: SourceLabels) -> Census:
    census = Census(labels.source, labels.indices, labels.reviewed, Counter(), {})
    for index in labels.indices:
        frame = labels.at(index)
        for label in frame.labels:
            census.classes[label.name] += 1
            if label.track is not None:
                if (track := census.tracks.get(label.track)) is None:
                    track = census.tracks[label.track] = Track(len(census.tracks) + 1)
                track.frames.append(index)
                if label.keyframe or frame.reviewed:
                    track.keyframes.append(index)
    return census


class Overview(QObject):
    changed = Signal()

    def __init__(self, panel: Panel) -> None:
        super().__init__(panel)
        self.census: Census | None = None  # a moment behind the edits
        self._panel, self._labels = panel, panel.workspace.labels
        self._counted: SourceLabels | None = None
        self._drawn: tuple[Census | None, object] = None, None
        self._worker = panel.make_worker("counting labels", newest_wins=True)
        self._timer = QTimer(self, singleShot=True, interval=_REST_MS)
        self._timer.timeout.connect(self._count)

    def refresh(self) -> None:
        if self.census is not None and self.census.source != self._panel.selection.source:
            self.census = None
        if self._labels.shown is not self._counted and not self._timer.isActive():
            self._timer.start()

    def track(self, track: int | None) -> Track | None:
        return self.census.tracks.get(track) if self.census and track else None

    def show_lanes(self, track: int | None, name: str, colour: Colour) -> None:
        """With a lane for the selected box's track. It keeps its row, so the frame stays put."""
        census, looks = self.census, (track, name, colour, theme.is_dark())
        if census is None or (census is self._drawn[0] and looks == self._drawn[1]):
            return
        self._drawn, step = (census, looks), census.source.frames // _FINEST + 1
        lanes = [
            Lane("Labelled", _rgb("accent"), spans_of(census.frames, step)),
            Lane("Reviewed", _rgb("good"), spans_of(census.reviewed, step)),
            Lane("Selected track", colour),
        ]
        if (own := self.track(track)) is not None:
            keys = list({index // step: index for index in own.keyframes}.values())
            lanes[2] = Lane(f"{name} {own.number}", colour, spans_of(own.frames, step), keys=keys)
        self._panel.workspace.timeline.set_lanes(_GROUP, census.source, lanes)

    def put_away(self) -> None:
        self._timer.stop()
        self._drawn = None, None
        self._panel.workspace.timeline.clear_lanes(_GROUP)

    def _count(self) -> None:
        self._counted = labels = self._labels.shown
        if labels is not None:
            self._worker.submit(lambda: census_of(labels), self._counted_up)

    def _counted_up(self, census: Census) -> None:
        if census.source == self._panel.selection.source:
            self.census = census
            self.changed.emit()


def _rgb(name: str) -> Colour:
    colour = theme.colour(name)
    return colour.red(), colour.green(), colour.blue()
