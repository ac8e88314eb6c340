"""Keeps a result for the frame on screen. Everything here belongs to the GUI thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from PySide6.QtCore import QObject, Signal

from guiapp.workspace import Workspace
from workers.core.errors import EngineError, FramescopeError, NonFiniteError, WeightsError
from workers.core.frames import Frame, FrameRef, FrameSet
from workers.core.progress import Progress
from workers.core.specs import ModelSpec
from workers.engine.calibration import calibrated
from workers.engine.client import Engine
from workers.engine.predict import ResultCache
from workers.engine.session import EngineInfo
from workers.thread import WorkerThread

FrameWork = Callable[[Engine, EngineInfo], Any]  # runs in the worker: it must touch no widget


class Subject(Protocol):
    """What the follower asks of its panel; `LivePanel` explains each."""

    task: ClassVar[str]
    recalls: ClassVar[bool]

    def make_worker(self, name: str, *, newest_wins: bool = False) -> WorkerThread: ...
    def settings(self) -> dict[str, Any]: ...
    def frame_work(self, frame: Frame) -> FrameWork | None: ...


@dataclass(frozen=True, eq=False)
class _Answer:
    ref: FrameRef
    result: Any


class Follower(QObject):
    """The newest frame wins. During playback, each frame waits until its result is there."""

    changed = Signal()  # `result` or the frame did
    loaded = Signal(object)  # the EngineInfo
    reported = Signal(object)  # a Progress or a Notice
    busy_changed = Signal(bool)
    failed = Signal(object)  # the FramescopeError

    def __init__(self, subject: Subject, workspace: Workspace, model: ModelSpec) -> None:
        worker = subject.make_worker(subject.task, newest_wins=True)
        super().__init__(worker.parent())
        self.engine = Engine(model, workspace.selection.engine)
        self.info: EngineInfo | None = None
        self.halted = False  # by a failure that the next frame would only repeat
        self.following = False
        self.proven = False  # this engine has given a result
        self._subject, self._worker = subject, worker
        self._recaller = subject.make_worker(f"{subject.task} cache", newest_wins=True)
        self._selection, self._player = workspace.selection, workspace.player
        self._started = self.engine  # the worker ends it once `engine` is another
        self._version = 0  # of the settings; answers to older ones are dropped
        self._shown: _Answer | None = None
        self._ahead: _Answer | None = None  # for the frame that playback is about to show
        self._selection.frame_changed.connect(self._follow)

    @property
    def result(self) -> Any:
        """For the frame on screen and the present settings; else None."""
        shown = self._shown
        return shown.result if shown is not None and self._is_on_screen(shown.ref) else None

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def set_following(self, following: bool) -> None:
        if following != self.following:
            self.following = following
            self._player.set_pacer(self._pace if following else None)
            if not following:
                self._worker.cancel_all()
            self.refresh()

    def restart(self, model: ModelSpec) -> None:
        """Start afresh, with this model on the toolbar's engine."""
        self._worker.cancel_all()
        self.engine = Engine(model, self._selection.engine)
        self.info, self.halted, self.proven = None, False, False
        self.refresh()

    def refresh(self) -> None:
        """The settings changed."""
        calibration = self.engine.calibration
        if calibration and calibration.settings != self._subject.settings() and not self.proven:
            # The settings that it was calibrated with may be the fault.
            self.engine = Engine(self.engine.model, self.engine.spec)
        self._version += 1
        self._ahead = self._shown = None
        self._follow()
        if not self.following:
            self.changed.emit()

    def close(self) -> None:
        """Call it once the worker has ended."""
        self.following = False
        self._started.close()

    def _follow(self) -> None:
        frame, ahead = self._selection.frame, self._ahead
        if not self.following or self.result is not None:
            return
        if ahead is not None and self._is_on_screen(ahead.ref):
            self._show(ahead)
            return
        if frame is not None and (self.busy or self.halted):
            self._recall(frame)
        if frame is not None and not self.halted:
            self._submit(frame)
        self._show(None)

    def _pace(self, frame: Frame, show: Callable[[], None]) -> None:
        self._ahead = None
        if self.proven and not self.halted:
            self._submit(frame, show)
        else:
            show()

    def _recall(self, frame: Frame) -> None:
        """A cached result need not wait for the engine."""
        info, settings, version = self.info, self._subject.settings(), self._version

        def found(result: object) -> None:
            if result is not None and version == self._version and self._is_on_screen(frame.ref):
                self._show(_Answer(frame.ref, result))

        if info is not None and self._subject.recalls:
            self._recaller.submit(lambda: ResultCache(info, settings).get(frame), found)

    def _submit(self, frame: Frame, then: Callable[[], None] | None = None) -> None:
        work, settings = self._subject.frame_work(frame), self._subject.settings()
        engine, version = self.engine, self._version
        sources = self._selection.sources or (frame.ref.source,)
        if work is None and self.info is not None:
            if then is not None:
                then()
            return

        def perform() -> Iterator[Progress | EngineInfo | _Answer]:
            if self._started is not engine:
                self._started.close()
                self._started = engine
            if engine.pid is None:
                yield Progress("Loading the model")
            yield engine.start()  # also with no work, so that a failure shows early
            if work is not None:
                whole = (FrameSet(source, np.arange(source.frames)) for source in sources)
                info = calibrated(engine, whole, settings)
                yield info
                yield _Answer(frame.ref, work(engine, info))

        def heard(event: object) -> None:
            if isinstance(event, EngineInfo):
                if event != self.info:
                    self.info = event
                    self.loaded.emit(event)
            elif not isinstance(event, _Answer):
                self.reported.emit(event)
            elif version == self._version:
                self.proven = True
                if self._is_on_screen(event.ref):
                    self._show(event)
                elif then is not None:
                    self._ahead = event

        def failed(error: FramescopeError) -> None:
            lasting = isinstance(error, EngineError | WeightsError) or self.info is None
            if lasting and not isinstance(error, NonFiniteError):
                self.halted = True
                self._worker.cancel_all()
            if self.halted or version == self._version:
                self.failed.emit(error)

        def ended() -> None:
            if work is None and self.info is not None:
                self._follow()  # the panel may have been waiting to learn what the model is
            self.busy_changed.emit(self.busy)
            if then is not None:
                then()

        self._worker.submit(perform, on_event=heard, on_error=failed, on_end=ended)
        self.busy_changed.emit(True)

    def _show(self, answer: _Answer | None) -> None:
        self._shown = answer
        self.changed.emit()

    def _is_on_screen(self, ref: FrameRef) -> bool:
        frame = self._selection.frame
        return frame is not None and frame.ref == ref
