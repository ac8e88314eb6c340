"""Runs the model for the objects page: masks for prompts, the follow job, and the exports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PySide6.QtCore import QObject, QTimer

from guiapp.live import FrameWork
from guiapp.panels.segment.objects import ObjectsPage
from guiapp.panels.segment.training_data import TrainingDataDialog, export_training_data
from guiapp.state.selection import Scope
from guiapp.widgets.controls import button, holding, row
from workers.core.errors import UsageError
from workers.core.frames import Frame, FrameRef, FrameSet, Source
from workers.core.progress import Progress
from workers.core.text import counted
from workers.engine.predict import open_engine
from workers.tasks.segment.following import store
from workers.tasks.segment.following.database import adopt
from workers.tasks.segment.following.job import (
    Following,
    Prompted,
    lacking,
    mask_prompts,
    on_whole_sources,
)
from workers.tasks.segment.following.masks import export_stored
from workers.tasks.segment.following.objects import NamedObject
from workers.tasks.segment.following.plan import Again

if TYPE_CHECKING:
    from guiapp.panels.segment.panel import SegmentPanel

_REST_MS = 350  # on one frame, before it is encoded for a click


class ObjectRuns(QObject):
    def __init__(self, panel: SegmentPanel, page: ObjectsPage) -> None:
        super().__init__(panel)
        self._panel, self._page, self._book = panel, page, page.book
        self._selection, self._workspace = panel.selection, panel.workspace
        self._rested_on: FrameRef | None = None
        self._asked: object = None  # the prompts that the model was last given
        self._taken: Prompted | None = None
        self._rest = QTimer(self, singleShot=True, interval=_REST_MS)
        self.back, self.forwards = (
            panel.add_action(f"Follow {way}", partial(self._from_here, backwards), keys, tip=tip)
            for way, backwards, keys, tip in (
                (
                    "back",
                    True,
                    "Shift+F",
                    "Follow back from this frame, or again from a correction",
                ),
                ("forwards", False, "F", "Follow on from this frame, or again from a correction"),
            )
        )
        self.back_button = button("Follow back", self.back.trigger, icon="rewind")
        self.forwards_button = button("Follow forwards", self.forwards.trigger, icon="fast-forward")
        self.back_button.setToolTip(self.back.toolTip())
        self.forwards_button.setToolTip(self.forwards.toolTip())
        self.buttons = holding(row(self.back_button, self.forwards_button))
        self._rest.timeout.connect(self._rested)
        self._selection.frame_changed.connect(self._moved)
        self._workspace.player.playing_changed.connect(self._moved)
        page.changed.connect(self.ask_for_masks)
        panel.runs.run_action.enabledChanged.connect(self.enable)

    def enable(self) -> None:
        runs = self._panel.runs
        possible = self._page.armed and runs.run_action.isEnabled()
        for control in (self.back, self.forwards, self.buttons):
            control.setEnabled(possible)
        self.buttons.setVisible(self._panel.takes_prompts and not runs.running)

    def frame_work(self, frame: Frame) -> FrameWork | None:
        """Playing and scrubbing run nothing: the stored masks show by themselves."""
        if frame.ref != self._rested_on or self._page.frame is None:
            return None
        if self._panel.runs.running and not self._due(frame):  # encoding ahead would slow the job
            return None
        index = frame.ref.index
        known = self._book.objects if self._book.knows(index) else ()
        due = partial(lacking, known, index, self._book.masks_at(index))
        return lambda engine, info: mask_prompts(engine, info, frame, due(info.key))

    def take(self, result: object) -> None:
        if isinstance(result, Prompted) and result is not self._taken:
            self._taken = result
            if result.ref.source == self._book.source:
                self._book.add_masks(result.masks)
                self._page.redraw()

    def ask_for_masks(self) -> None:
        """After an edit, the model runs at once."""
        if (frame := self._page.frame) is None:
            return
        due = [(one.id, one.prompts[frame.ref.index]) for one in self._due(frame)]
        asked, self._asked = self._asked, (frame.ref, due)
        if due and asked != self._asked and not self._workspace.player.playing:
            self._rested_on = frame.ref
            self._panel.follower.refresh()
        elif self._rested_on != frame.ref and not self._rest.isActive():
            self._rest.start()

    def follow(
        self, scope: Scope, start: FrameRef | None = None, again: Again | None = None
    ) -> None:
        """With `start`, only its source, and only on the side of it that `again` says."""
        request, unticked = self._panel.request(scope), set(self._page.unticked)
        first, last = 0, np.inf
        if start is not None and again is not None:
            # From the prompt behind, so that the frames on the way are followed as densely.
            keys = [key for one in self._page.ticked for key in one.prompts]
            if again.backwards:
                last = min((key for key in keys if key >= start.index), default=start.index)
            else:
                first = max((key for key in keys if key <= start.index), default=start.index)

        def work() -> Iterator[object]:
            predict, todo = request(), []
            for frames in predict.sets:
                indices = frames.indices[(frames.indices >= first) & (frames.indices <= last)]
                if len(indices) and (start is None or frames.source == start.source):
                    objects = [one for _, one in _placed([frames]) if one.id not in unticked]
                    if any(one.prompts for one in objects):
                        todo.append((FrameSet(frames.source, indices), objects))
            if not todo:
                raise UsageError(f"There is nothing to follow that way in {scope.title}.")
            yield Progress("Loading the model")
            with open_engine(on_whole_sources(predict)) as engine:
                for frames, objects in todo:
                    yield from Following(engine, frames.source, objects).over(frames, again)

        title = f"objects in {scope.title}"
        self._start(f"Follow {title}", work, done=f"Followed the {title}")

    def export(self, title: str, scope: Scope, done: str, **outputs: Any) -> None:
        unticked = set(self._page.unticked)

        def work() -> Iterator[object]:
            sets = scope.frame_sets()
            yield from export_stored(_placed(sets), sets, unticked, **outputs)

        self._start(title, work, done=done)

    def ask_training_data(self) -> None:
        objects, source = [one for one in self._page.ticked if one.prompts], self._book.source
        if source is None or not objects:
            return
        span = self._selection.range if self._panel.runs.scopes.kind == "range" else None
        first, last = span or (0, source.frames - 1)

        def save(folder: Path, phrases: list[str], caption: str, length: int | None) -> None:
            named = [replace(one, phrase=text) for one, text in zip(objects, phrases, strict=True)]
            for old, new in zip(objects, named, strict=True):
                if old.words != new.words and old in self._book.objects:
                    self._book.edit(old, new)
            self._book.set_caption(caption)
            frames = FrameSet(source, np.arange(first, last + 1))
            work = partial(export_training_data, folder, frames, named, caption, length)
            self._start("Export training data", work, self._exported, done=f"Saved {folder}")

        TrainingDataDialog(self._panel, objects, self._book.caption, save).open()

    def _exported(self, data: Any) -> None:
        def train() -> None:
            if (training := self._workspace.show_panel("training")) is not None:
                training.new_run_with("instancev", data.settings)

        saved = f"Saved {counted(data.clips, 'clip')}. {data.folder.name} now has {data.rows:,}."
        self._panel.banner.show_info(saved, "", "Train on it…", train)

    def _start(self, title: str, work: Any, on_event: Any = None, *, done: str) -> None:
        """A job reads the objects from the disk, so it waits for the last edit."""

        def start() -> None:
            if job := self._panel.runs.start(title, work, on_event, done):
                job.ended.connect(self.enable)
                job.ended.connect(self._book.look)
                self.enable()

        self._book.after_saving(start)

    def _from_here(self, backwards: bool) -> None:
        frame, scope, one = self._page.frame, self._panel.runs.scopes.scope(), self._page.chosen
        if frame is not None and scope is not None:
            self.follow(scope, frame.ref, Again(one.id if one else "", frame.ref.index, backwards))

    def _due(self, frame: Frame) -> list[NamedObject]:
        index = frame.ref.index
        if not self._book.knows(index):
            return []
        return lacking(self._book.objects, index, self._book.masks_at(index))

    def _moved(self) -> None:
        self._rested_on = self._asked = None
        if self._page.armed:
            self._rest.start()

    def _rested(self) -> None:
        frame = self._page.frame
        if frame and frame.ref != self._rested_on and not self._workspace.player.playing:
            self._rested_on = frame.ref
            self._panel.follower.refresh()


def _placed(sets: Sequence[FrameSet]) -> list[tuple[Source, NamedObject]]:
    sources = dict.fromkeys(frames.source for frames in sets)
    for source in sources:
        adopt(source)
    return [(source, one) for source in sources for one in store.objects_on(source)]
