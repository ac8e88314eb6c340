"""The objects of the source on screen, kept in step with the disk. For the GUI thread."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, QTimer, Signal

from guiapp.panel import Panel
from workers.core.errors import FramescopeError
from workers.core.frames import Source
from workers.core.progress import Notice, listening
from workers.tasks.segment.following import store
from workers.tasks.segment.following.database import DATABASE, adopt
from workers.tasks.segment.following.objects import (
    History,
    Maker,
    NamedObject,
    StoredMask,
    mask_of,
)

_LOOK_MS = 400  # between looks for changes by a job, a command or another window
_REACH = 120  # frames on either side whose masks are at hand, so that playback never waits
_NO_ROWS = np.zeros(0, store.ROW)


@dataclass(frozen=True)
class _Edit:
    source: Source
    before: NamedObject | None
    after: NamedObject | None
    place: int  # in the list

    def inverse(self) -> _Edit:
        return _Edit(self.source, self.after, self.before, self.place)


@dataclass(frozen=True, eq=False)
class _Read:
    objects: list[NamedObject]
    rows: dict[str, store.Rows]
    masks: dict[int, list[StoredMask]]
    makers: dict[int, Maker]
    caption: str


class ObjectBook(QObject):
    """An edit shows at once, and is written in the background, in order."""

    changed = Signal()
    noticed = Signal(object)  # a Notice
    failed = Signal(object, object)  # a FramescopeError, and a function that tries again or None

    def __init__(self, panel: Panel) -> None:
        super().__init__(panel)
        self.source: Source | None = None
        self.loaded = False
        self.objects: list[NamedObject] = []
        self.makers: dict[int, Maker] = {}
        self.caption = ""
        self._selection = panel.selection
        self._worker = panel.make_worker("objects")
        self._rows: dict[str, store.Rows] = {}
        self._masks: dict[int, list[StoredMask]] = {}
        self._centre: int | None = None  # of the masks that are at hand
        self._done: dict[Source, list[_Edit]] = {}
        self._undone: dict[Source, list[_Edit]] = {}
        self._unsaved: deque[Callable[[], object]] = deque()
        self._saving = threading.Lock()
        self._writes = 0
        self._reading = False
        self._stamp: object = None
        self._timer = QTimer(self, interval=_LOOK_MS)
        self._timer.timeout.connect(self.look)
        self._selection.position_changed.connect(self.look)

    def watch(self, on: bool) -> None:
        (self._timer.start if on else self._timer.stop)()
        self.look()

    def history(self, one: NamedObject) -> History:
        return History.of(one, self._rows.get(one.id, _NO_ROWS))

    def knows(self, index: int) -> bool:
        """Whether that frame's masks have been read."""
        return self._centre is not None and abs(index - self._centre) <= _REACH

    def masks_at(self, index: int) -> list[StoredMask]:
        return self._masks.get(index, [])

    def mask(self, one: NamedObject, index: int) -> StoredMask | None:
        return mask_of(one, self.masks_at(index))

    def edit(self, before: NamedObject | None, after: NamedObject | None) -> None:
        """With no `before` it adds, and with no `after` it removes."""
        if self.source is not None and before != after:
            place = self.objects.index(before) if before else len(self.objects)
            self._undone.pop(self.source, None)
            self._apply(_Edit(self.source, before, after, place), self._done)

    def can_step(self, *, back: bool) -> bool:
        steps = self._done if back else self._undone
        return self.loaded and self.source is not None and bool(steps.get(self.source))

    def step(self, *, back: bool) -> tuple[str, list[int]]:
        """Undo or redo. Returns the object's id, and the frames whose prompts changed."""
        assert self.source is not None
        taken, given = (self._done, self._undone) if back else (self._undone, self._done)
        edit = taken[self.source].pop().inverse()
        one = edit.after or edit.before
        assert one is not None
        old, new = (side.prompts if side else {} for side in (edit.before, edit.after))
        self._apply(edit, given)
        return one.id, sorted(i for i in old.keys() | new.keys() if old.get(i) != new.get(i))

    def add_masks(self, masks: Sequence[StoredMask]) -> None:
        """Those of prompted frames."""
        if self.source is not None and masks:
            for new in masks:
                kept = (
                    m
                    for m in self.masks_at(new.index)
                    if (m.object, m.seed) != (new.object, new.seed)
                )
                self._masks[new.index] = [new, *kept]
            self._write(partial(store.add_masks, self.source, masks))

    def set_caption(self, caption: str) -> None:
        if self.source is not None and caption != self.caption:
            self.caption = caption
            self._write(partial(store.set_caption, self.source, caption))

    def after_saving(self, then: Callable[[], object]) -> None:
        """It is not called if an edit cannot be saved."""
        self._worker.submit(self._flush, lambda _: then(), on_error=self._not_saved)

    def flush(self) -> FramescopeError | None:
        """Save what waits before returning, as the window is about to close. Or say why not."""
        try:
            self._flush()
        except FramescopeError as error:
            return _loud(error)
        return None

    def _apply(self, edit: _Edit, steps: dict[Source, list[_Edit]]) -> None:
        steps.setdefault(edit.source, []).append(edit)
        others = [one for one in self.objects if not edit.before or one.id != edit.before.id]
        self.objects = [*others[: edit.place], *filter(None, [edit.after]), *others[edit.place :]]
        self._write(partial(store.save, edit.source, edit.before, edit.after))
        self.changed.emit()

    def _write(self, work: Callable[[], object]) -> None:
        self._writes += 1
        self._unsaved.append(work)
        self.after_saving(self.look)

    def _flush(self) -> None:
        """Nothing cancels it. What fails stays first in line."""
        with self._saving, listening(lambda _: None, threading.Event()):
            while self._unsaved:
                self._unsaved[0]()
                self._unsaved.popleft()

    def _not_saved(self, error: FramescopeError) -> None:
        self.failed.emit(_loud(error), partial(self.after_saving, self.look))

    def look(self) -> None:
        position = self._selection.position
        if not self._timer.isActive():
            return
        if self._selection.source != self.source:
            self.source, self.loaded, self._centre = self._selection.source, False, None
            self.objects, self._rows, self._masks, self.caption = [], {}, {}, ""
            self._stamp = None
            self.changed.emit()
        if position is None or self._reading or self._unsaved:
            return
        far = self._centre is not None and abs(position.index - self._centre) > _REACH // 2
        if (stamp := (_stamp(), self._writes)) == self._stamp and not far:
            return
        self._stamp, self._reading = stamp, True
        source, index, writes = position.source, position.index, self._writes

        def show(read: _Read) -> None:
            if source == self.source and writes == self._writes:
                self.objects, self._rows, self._masks = read.objects, read.rows, read.masks
                self.makers, self.caption = read.makers, read.caption
                self.loaded, self._centre = True, index
                self.changed.emit()

        def failed(error: FramescopeError) -> None:
            self._centre = None
            self.failed.emit(error, None)

        def ended() -> None:
            self._reading = False
            if self._selection.position != position:
                self.look()

        work = partial(_read, source, index, first=not self.loaded)
        self._worker.submit(work, show, on_event=self._heard, on_error=failed, on_end=ended)

    def _heard(self, event: object) -> None:
        if isinstance(event, Notice):
            self.noticed.emit(event)


def _loud(error: FramescopeError) -> FramescopeError:
    return type(error)(f"Your last changes to objects are not saved. {error.message}", error.remedy)


def _read(source: Source, index: int, *, first: bool) -> _Read:
    if first:
        adopt(source)
    objects = store.objects_on(source)
    rows = {one.id: store.rows_of(one.id) for one in objects}
    masks = store.masks_in(rows, index - _REACH, index + _REACH)
    return _Read(objects, rows, masks, store.makers(), store.caption_of(source))


def _stamp() -> object:
    with suppress(OSError):
        status = os.stat(DATABASE.path())
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None
