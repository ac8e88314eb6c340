"""Keeps the boxes of each source's last run, and tracks them again off the GUI thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from PySide6.QtCore import QObject, QTimer, Signal

from workers.core.errors import FramescopeError, InputError
from workers.core.frames import Frame, Source
from workers.media.annotations.truth import GroundTruth
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking.counters import Counter
from workers.tasks.detect.tracking.crossings import Anchor
from workers.tasks.detect.tracking.scoring import Scored, score_tracks
from workers.tasks.detect.tracking.sources import Detected, SourceTracks, remarks_on, track_sources
from workers.tasks.detect.tracking.tracker import TrackerSettings
from workers.thread import WorkerThread

_SOON_MS = 40
_GROWING_MS = 1000  # at least, between two trackings of a run that is under way


@dataclass(frozen=True)
class Choices:
    settings: TrackerSettings
    folder_rate: float
    anchor: Anchor
    counters: Mapping[Source, tuple[Counter, ...]]
    truth: GroundTruth | None


@dataclass(frozen=True, eq=False)
class Outcome:
    choices: Choices
    frames: int
    results: dict[Source, SourceTracks]
    scored: Scored | None
    remarks: tuple[str, ...]
    seconds: float


@dataclass(eq=False)
class _Run:
    """Its sources are tracked together, so that their ids are those of an export."""

    detected: dict[Source, list[Detected]] = field(default_factory=dict)
    frames: int = 0
    outcome: Outcome | None = None


class TrackedRuns(QObject):
    """It works only on the run of the source that `follow` names."""

    changed = Signal()
    failed = Signal(object)  # a FramescopeError

    def __init__(
        self, worker: WorkerThread, choices: Callable[[list[Source]], Choices], parent: QObject
    ) -> None:
        super().__init__(parent)
        self._worker, self._choices = worker, choices
        self._runs: dict[Source, _Run] = {}
        self._growing: _Run | None = None
        self.source: Source | None = None
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._work)

    @property
    def outcome(self) -> Outcome | None:
        """It may lag behind the choices while `busy`."""
        run = self._run
        return run.outcome if run else None

    @property
    def busy(self) -> bool:
        return self._timer.isActive() or self._worker.busy

    def follow(self, source: Source | None) -> None:
        if source != self.source:
            self.source = source
            self.refresh()
            self.changed.emit()

    def refresh(self) -> None:
        """The choices may have changed."""
        self._worker.cancel_all()
        if self._run is not None:
            self._timer.start(_SOON_MS)

    def clear(self) -> None:
        self._runs, self._growing = {}, None
        self.refresh()
        self.changed.emit()

    def begin(self) -> None:
        self._growing = _Run()

    def add(self, frame: Frame, found: Detections) -> None:
        """A run takes a source over once it has more of its frames than the last had."""
        if (run := self._growing) is None:
            return
        frames = run.detected.setdefault(source := frame.ref.source, [])
        frames.append((frame, found))
        run.frames += 1
        if source not in self._runs or len(frames) > len(self._runs[source].detected[source]):
            self._runs[source] = run
        if run is self._run and not self.busy:
            spent = run.outcome.seconds if run.outcome else 0
            self._timer.start(max(_GROWING_MS, round(spent * 10_000)))

    def end(self, *, replace: bool = False) -> None:
        """With `replace`, it takes over all of its sources."""
        run, self._growing = self._growing, None
        if run is not None:
            self._runs |= dict.fromkeys(run.detected if replace else (), run)
            self.refresh()

    @property
    def _run(self) -> _Run | None:
        return self._runs.get(self.source) if self.source else None

    def _work(self) -> None:
        if (run := self._run) is None:
            return
        choices, before = self._choices(list(run.detected)), run.outcome
        if before is not None and (before.choices, before.frames) == (choices, run.frames):
            self.changed.emit()
            return
        detected = {source: frames[:] for source, frames in run.detected.items()}

        def done(outcome: Outcome) -> None:
            run.outcome = outcome
            self.changed.emit()

        def failed(error: FramescopeError) -> None:
            run.outcome = None
            self.failed.emit(error)
            self.changed.emit()

        self._worker.submit(lambda: _outcome(detected, choices, before), done, on_error=failed)


def _outcome(
    detected: dict[Source, list[Detected]], choices: Choices, before: Outcome | None
) -> Outcome:
    """A change of lines or of ground truth needs no new tracks."""
    began, frames = time.monotonic(), sum(map(len, detected.values()))
    settings, rate = choices.settings, choices.folder_rate
    old = before and (before.frames, before.choices.settings, before.choices.folder_rate)
    if before is not None and old == (frames, settings, rate):
        results, scored = list(before.results.values()), before.scored
        scored = scored if before.choices.truth is choices.truth else None
    else:
        results, scored = track_sources(detected, settings, rate), None
    results = [one.counted_at(choices.counters[one.source], choices.anchor) for one in results]
    remarks = remarks_on(results, settings)
    if choices.truth is not None:
        try:
            scored = scored or score_tracks(results, choices.truth, settings.classes)
            remarks += scored.notes
        except InputError as error:
            remarks.append(error.message)
    by_source = {result.source: result for result in results}
    return Outcome(choices, frames, by_source, scored, tuple(remarks), time.monotonic() - began)
