"""Decodes the frames that the user asks for, and plays them in time."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QObject, Qt, QTimer, Signal

from guiapp.state.selection import Selection
from workers.core.errors import FramescopeError
from workers.core.frames import IMAGES_PER_SECOND, Frame, FrameRef, Source
from workers.thread import WorkerThread

Times = NDArray[np.float64]
Pacer = Callable[[Frame, Callable[[], None]], object]
_LONGEST_SKIP = 0.5  # seconds of video; a machine that is slower than this plays slower


class Decoder:
    """Keeps the last source open. One thread at a time may use it."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._source: Source | None = None
        self._reader: Any = None

    def read(self, ref: FrameRef) -> tuple[Frame, Times | None]:
        from workers.media.files import SourceChangedError
        from workers.media.readers import open_reader

        if ref.source != self._source:
            self.close()
            self._reader = self._stack.enter_context(open_reader(ref.source))
            self._source = ref.source
        try:
            return self._reader.frame(ref.index), self._reader.times
        except SourceChangedError:
            self.close()  # a file that was only touched opens again
            raise

    def close(self) -> None:
        self._source = self._reader = None
        self._stack.close()


class Player(QObject):
    """Moves `Selection.position`, and sets `Selection.frame` when the pixels are there."""

    playing_changed = Signal(bool)
    failed = Signal(object)  # the FramescopeError of a frame that cannot be shown

    def __init__(self, selection: Selection, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._selection = selection
        self._speed = 1.0
        self._pacer: Pacer | None = None
        self._decoder = Decoder()
        self._worker = WorkerThread("decoding", self, newest_wins=True)
        self._times: tuple[Source, Times | None] | None = None
        self._awaited: object | None = None  # stands for the frame that playback waits for
        self._anchor = (0.0, 0.0)  # the clock, and the time in the source at that moment
        self._timer = QTimer(self, interval=5, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._advance)

    @property
    def playing(self) -> bool:
        return self._timer.isActive()

    @property
    def times(self) -> Times | None:
        """The current video's timestamps, once one of its frames has been shown."""
        known = self._times
        return known[1] if known is not None and known[0] == self._selection.source else None

    def show(self, ref: FrameRef | None) -> None:
        """Stop playing, and go to a frame."""
        self.pause()
        if ref is None or ref.source != self._selection.source:
            self._worker.cancel_all()
        if ref is None:
            self._selection.set_position(None)
            self._selection.set_frame(None)
            if self._worker.isRunning():
                self._worker.submit(self._decoder.close)
            return
        wanted = FrameRef(ref.source, max(min(int(ref.index), ref.source.frames - 1), 0))
        self._decode(wanted, self._selection.set_frame, self._fail)
        self._selection.set_position(wanted)

    def seek(self, index: int) -> None:
        if (source := self._selection.source) is not None:
            self.show(FrameRef(source, index))

    def step(self, frames: int) -> None:
        if (position := self._selection.position) is not None:
            self.seek(position.index + frames)

    def index_at(self, seconds: float) -> int | None:
        """The frame on screen at that time, allowing for the clock's rounding. None for images."""
        times = self.times
        if times is None:
            return None
        return max(int(np.searchsorted(times, seconds + 0.005, "right")) - 1, 0)

    def play(self) -> None:
        """Play to the end of the source, or round and round the marked range."""
        position = self._selection.position
        if self.playing or position is None or position.source.frames < 2:
            return
        first, last = self._span(position.source)
        if not first <= position.index < last:
            self.seek(first)
        self._set_anchor()
        self._timer.start()
        self.playing_changed.emit(True)

    def pause(self) -> None:
        self._awaited = None
        if self.playing:
            self._timer.stop()
            self.playing_changed.emit(False)

    def toggle(self) -> None:
        (self.pause if self.playing else self.play)()

    def set_speed(self, speed: float) -> None:
        self._speed = speed
        self._set_anchor()

    def set_pacer(self, pacer: Pacer | None) -> None:
        """Let a live panel keep up with playback.

        Each frame that is due goes to `pacer(frame, show)` first, and appears only when the panel
        calls `show()`: once it has a result to draw at the next `frame_changed`, or has failed.
        """
        self._pacer, self._awaited = pacer, None

    def close(self) -> None:
        self.pause()
        self._worker.close()
        self._decoder.close()

    def _decode(
        self,
        ref: FrameRef,
        on_frame: Callable[[Frame], object],
        on_error: Callable[[FramescopeError], object],
    ) -> None:
        def done(decoded: tuple[Frame, Times | None]) -> None:
            self._times = ref.source, decoded[1]
            on_frame(decoded[0])

        self._worker.submit(lambda: self._decoder.read(ref), done, on_error=on_error)

    def _fail(self, error: FramescopeError) -> None:
        self._selection.set_frame(None)
        self.failed.emit(error)

    def _span(self, source: Source) -> tuple[int, int]:
        return self._selection.range or (0, source.frames - 1)

    def _set_anchor(self) -> None:
        if (position := self._selection.position) is not None:
            self._anchor = time.monotonic(), self._time_of(position.index)

    def _time_of(self, index: int) -> float:
        times = self.times
        return index / IMAGES_PER_SECOND if times is None else float(times[index])

    def _advance(self) -> None:
        position = self._selection.position
        if position is None or self._awaited is not None:
            return
        if self._worker.busy:
            self._set_anchor()
            return
        first, last = self._span(position.source)
        if position.index >= last:
            if self._selection.range is None or first == last:
                self.pause()
            else:
                self._anchor = time.monotonic(), self._time_of(first)
                self._play_frame(FrameRef(position.source, first))
            return
        now = self._anchor[1] + (time.monotonic() - self._anchor[0]) * self._speed
        following = self._time_of(position.index + 1)
        if now < following:
            return
        if now > (limit := following + _LONGEST_SKIP * self._speed):
            now = following if self.times is None else limit
            self._anchor = time.monotonic(), now
        due = max(self.index_at(now) or 0, position.index + 1)
        self._play_frame(FrameRef(position.source, min(due, last)))

    def _play_frame(self, ref: FrameRef) -> None:
        token = self._awaited = object()

        def arrive(outcome: Frame | FramescopeError) -> None:
            if self._awaited is token:
                self._awaited = None
                self._selection.set_position(ref)
                if isinstance(outcome, Frame):
                    self._selection.set_frame(outcome)
                else:
                    self._fail(outcome)

        def decoded(frame: Frame) -> None:
            if self._pacer is not None and self._awaited is token:
                self._pacer(frame, lambda: arrive(frame))
            else:
                arrive(frame)

        self._decode(ref, decoded, arrive)
