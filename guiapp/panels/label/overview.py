"""A whole source's labels: their numbers, and their lanes on the timeline."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from guiapp import theme
from guiapp.panel import Panel
from guiapp.state.selection import Selection
from guiapp.widgets.timeline.lanes import Lane, Span, spans_of
from workers.core.frames import Source
from workers.core.overlays import Colour
from workers.media.labels.finding import SourceLabels
from workers.media.labels.values import FrameLabels

_GROUP = "labels"
_REST_MS = 120  # a run of edits is counted at this pace
_FINEST = 1000  # spans along a source; nearer ones would share their pixels


@dataclass(frozen=True)
class Track:
    number: int
    spans: list[Span]
    keyframes: list[int]


@dataclass(frozen=True)
class Census:
    source: Source
    frames: list[int]  # that have a label, or are reviewed
    reviewed: int
    spans: tuple[list[Span], list[Span]]  # of `frames`, and of the reviewed ones
    classes: Counter[str]
    tracks: dict[int, Track]


class Tally:
    """Counts only the frames that have changed since the last time. A track keeps its number."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._frames: dict[int, FrameLabels] = {}
        self._classes: Counter[str] = Counter()
        self._places: dict[int, dict[int, bool]] = {}  # by track and frame: is it a keyframe?
        self._tracks: dict[int, Track] = {}

    def census(self, labels: SourceLabels) -> Census:
        stored, step = labels.snapshot.frames, self.source.frames // _FINEST + 1
        if self.source.kind == "video":
            now = {key.index: frame for key, frame in stored.items()}
        else:
            now = {at: stored[key] for at, key in labels.keys.copy().items() if key in stored}
        old, touched = self._frames, dict[int, None]()
        for index in sorted(at for at in now.keys() | old.keys() if now.get(at) is not old.get(at)):
            for label in old[index].labels if index in old else ():
                self._classes[label.name] -= 1
                if label.track is not None:
                    self._places[label.track].pop(index, None)
                    touched[label.track] = None
            for label in now[index].labels if index in now else ():
                self._classes[label.name] += 1
                if label.track is not None:
                    is_key = label.keyframe or now[index].reviewed
                    self._places.setdefault(label.track, {})[index] = is_key
                    touched[label.track] = None
        for track in touched:
            known, places = self._tracks.get(track), self._places[track]
            keys = {index // step: index for index, is_key in places.items() if is_key}
            number = known.number if known else len(self._tracks) + 1
            self._tracks[track] = Track(number, spans_of([*places], step), sorted(keys.values()))
        self._frames = now
        frames = sorted(index for index, frame in now.items() if frame.labels or frame.reviewed)
        reviewed = [index for index in frames if now[index].reviewed]
        spans = spans_of(frames, step), spans_of(reviewed, step)
        return Census(self.source, frames, len(reviewed), spans, +self._classes, dict(self._tracks))


def footage_of(selection: Selection) -> tuple[Path | None, tuple[Source, ...]]:
    """What a data set is made of: the open folder, or else the one file on show."""
    if selection.folder is None and selection.source is not None:
        return selection.source.location, (selection.source,)
    return selection.folder, selection.sources


class Overview(QObject):
    changed = Signal()

    def __init__(self, panel: Panel) -> None:
        super().__init__(panel)
        self.census: Census | None = None  # a moment behind the edits
        self._panel, self._labels = panel, panel.workspace.labels
        self._counted: SourceLabels | None = None
        self._tally: Tally | None = None
        self._drawn: tuple[Census | None, object] = None, None
        self._worker = panel.make_worker("counting labels", newest_wins=True)
        self._timer = QTimer(self, singleShot=True, interval=_REST_MS)
        self._timer.timeout.connect(self._count)

    def refresh(self) -> None:
        if self.census is not None and self.census.source != self._panel.selection.source:
            self.census = self._counted = None
        if self._labels.shown is not self._counted and not self._timer.isActive():
            self._timer.start()

    def track(self, track: int | None) -> Track | None:
        return self.census.tracks.get(track) if self.census and track else None

    def show_lanes(self, track: int | None, name: str, colour: Colour) -> None:
        """With a lane for the selected box's track. It keeps its row, so the frame stays put."""
        census, looks = self.census, (track, name, colour, theme.is_dark())
        if census is None or (census is self._drawn[0] and looks == self._drawn[1]):
            return
        self._drawn = census, looks
        lanes = [
            Lane("Labelled", _rgb("accent"), census.spans[0]),
            Lane("Reviewed", _rgb("good"), census.spans[1]),
            Lane("Selected track", colour),
        ]
        if (own := self.track(track)) is not None:
            lanes[2] = Lane(f"{name} {own.number}", colour, own.spans, keys=own.keyframes)
        self._panel.workspace.timeline.set_lanes(_GROUP, census.source, lanes)

    def put_away(self) -> None:
        self._timer.stop()
        self._drawn = None, None
        self._panel.workspace.timeline.clear_lanes(_GROUP)

    def _count(self) -> None:
        self._counted = labels = self._labels.shown
        if labels is not None:
            if self._tally is None or self._tally.source != labels.source:
                self._tally = Tally(labels.source)
            self._worker.submit(partial(self._tally.census, labels), self._counted_up)

    def _counted_up(self, census: Census) -> None:
        if census.source == self._panel.selection.source:
            self.census = census
            self.changed.emit()


def _rgb(name: str) -> Colour:
    colour = theme.colour(name)
    return colour.red(), colour.green(), colour.blue()
