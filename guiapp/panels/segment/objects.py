"""The Segment panel's page for objects that are pointed at: their list, edits and lanes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction, QColor, QIcon, QPixmap
from PySide6.QtWidgets import QMenu, QWidget

from guiapp.actions import make_action
from guiapp.panel import Panel
from guiapp.panels.segment import object_view
from guiapp.panels.segment.book import ObjectBook
from guiapp.panels.segment.object_list import NAME, PHRASE, ObjectList
from guiapp.panels.segment.pointing import BoxTool, overlap, with_click
from guiapp.widgets.controls import (
    STRETCH,
    Grow,
    action_button,
    column,
    holding,
    label,
    plain_tip,
    row,
    set_role,
)
from guiapp.widgets.messages import EmptyState
from guiapp.widgets.timeline.lanes import Lane
from workers.core.errors import UsageError
from workers.core.frames import Frame
from workers.core.overlays import Colour
from workers.core.palette import class_colour
from workers.tasks.segment.following.objects import GONE, NamedObject
from workers.tasks.segment.following.plan import longest_step
from workers.tasks.segment.sam2.prompts import Box, Prompt

GROUP = "objects"  # names the overlay and the lanes
_COLOURS = ("Blue", "Rose", "Green", "Indigo", "Orange", "Mint", "Magenta", "Lime")
_FIRST = "Click an object, or drag a box around it"


class ObjectsPage(QWidget):
    """While it is armed, the view's clicks and drags make prompts for the chosen object."""

    changed = Signal()

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self.book = ObjectBook(panel)
        self.armed = False
        self.unticked: set[str] = set()
        self.layers = object_view.ObjectLayers()
        self._chosen = ""  # an id; with none, the next prompt makes a new object
        self._style = 0.5, True
        self._panel, self._workspace, self._selection = panel, panel.workspace, panel.selection
        self._tool = BoxTool(panel.workspace, self._boxed)
        self.hint = label(role="muted", wrap=True)
        self.list = ObjectList()
        self.summary = label(role="muted", wrap=True)
        self.empty = EmptyState("selection-drag", _FIRST, "Then follow it through the video.")
        self._add_actions()
        tools = [self.undo, self.clear, self.gone, self.remove]
        buttons = row(
            action_button(self.new, with_text=True), STRETCH, *map(action_button, tools), gap=0
        )
        self.next_unsure.setIconText("Least sure")
        below = row(Grow(self.summary), action_button(self.next_unsure, with_text=True))
        self._listed = holding(column(buttons, Grow(self.list), self.hint, below, gap=6))
        self.setLayout(column(self._listed, self.empty))
        self.book.changed.connect(self._book_changed)
        self.list.chosen.connect(self.choose)
        self.list.edited.connect(self._edit, Qt.ConnectionType.QueuedConnection)
        self.list.ticked.connect(self._tick, Qt.ConnectionType.QueuedConnection)
        self._workspace.view.clicked.connect(self._clicked)
        self._workspace.timeline.lane_clicked.connect(self._lane_clicked)
        self._selection.frame_changed.connect(self.redraw)
        self._loaded = False
        self.redraw()

    @property
    def chosen(self) -> NamedObject | None:
        return next((one for one in self.book.objects if one.id == self._chosen), None)

    @property
    def ticked(self) -> list[NamedObject]:
        return [one for one in self.book.objects if one.id not in self.unticked]

    @property
    def frame(self) -> Frame | None:
        """The one on screen, once its objects are known."""
        frame, book = self._selection.frame, self.book
        is_ready = frame and book.loaded and frame.ref.source == book.source
        return frame if self.armed and is_ready else None

    def set_armed(self, armed: bool) -> None:
        if armed != self.armed:
            self.armed, view = armed, self._workspace.view
            (view.take_mouse if armed else view.give_back_mouse)(self._tool)
            self.book.watch(armed)
            self._show()

    def set_style(self, opacity: float, outlines: bool) -> None:
        self._style = opacity, outlines
        self.redraw()

    def choose(self, chosen: str) -> None:
        self._chosen = chosen
        self._show()
        self.changed.emit()

    def name_at(self, x: int, y: int) -> str:
        if (frame := self.frame) is None:
            return ""
        place = np.array([x]), np.array([y])
        for one in self.ticked:
            mask = self.book.mask(one, frame.ref.index)
            if mask and mask.runs and one.is_current(mask) and mask.runs.sample(*place).all():
                return f"{one.name} {mask.confidence:.0%}"
        return ""

    def _add_actions(self) -> None:
        add = self._panel.add_action
        tip = "The next click or box makes another object"
        self.new = add("New object", partial(self.choose, ""), "A", icon="plus", tip=tip)
        self.undo = make_action(self, "Undo", partial(self._step, True), "Ctrl+Z", icon="undo")
        self.redo = add("Redo", partial(self._step, False), "Ctrl+Shift+Z", icon="redo")
        text, forget = "Clear its prompt on this frame", partial(self._set_prompt, None)
        self.clear = make_action(self, text, forget, "Ctrl+Backspace", icon="eraser")
        tip = "It is not in this frame: it has no mask from here to its next prompt"
        absent = partial(self._set_prompt, GONE)
        self.gone = add(
            "Mark the object as not here", absent, "Shift+X", icon="eye-off-outline", tip=tip
        )
        self.remove = add("Remove the object", self._remove, icon="delete-outline")
        self.next_unsure, self.last_unsure = (
            add(f"{text} least sure frame", partial(self._go_to_unsure, step), keys, icon=icon)
            for text, step, keys, icon in (
                ("Next", 1, "U", "alert-outline"),
                ("Previous", -1, "Shift+U", ""),
            )
        )
        self.rename = make_action(self, "Rename", partial(self.list.edit_chosen, NAME))
        self.describe = make_action(self, "Describe", partial(self.list.edit_chosen, PHRASE))
        self.colours = QMenu("Colour", self)
        for number, name in enumerate(_COLOURS):
            colour = class_colour(number)
            self.colours.addAction(_swatch(colour), name, partial(self._recolour, colour))
        self.list.addActions([self.rename, self.describe, self.colours.menuAction(), self.remove])

    def _clicked(self, x: float, y: float, button: Qt.MouseButton, modifiers: Any) -> None:
        if (frame := self.frame) is None or button == Qt.MouseButton.MiddleButton:
            return
        index, one = frame.ref.index, self.chosen
        mask = self.book.mask(one, index) if one else None
        on_object = button == Qt.MouseButton.LeftButton and not modifiers
        old = one.prompts.get(index) if one else None
        point = round(x - 0.5, 1), round(y - 0.5, 1), on_object
        if prompt := with_click(old, mask.runs if mask else None, *point):
            self._set_prompt(prompt)
        else:
            self._workspace.say("A right-click takes a part away. Click the object first")

    def _boxed(self, box: Box) -> None:
        """A box away from what was just marked on this frame is another object."""
        if (frame := self.frame) is None:
            return
        index, one = frame.ref.index, self.chosen
        if one and (old := one.prompts.get(index)):
            mask = self.book.mask(one, index)
            places = [old.box, mask and mask.runs and mask.runs.bounds]
            places += [(x, y, x + 1, y + 1) for x, y, on_object in old.points if on_object]
            if old != GONE and not any(place and overlap(place, box) for place in places):
                self._chosen = ""
        self._set_prompt(Prompt(box=box))

    def _set_prompt(self, prompt: Prompt | None) -> None:
        if (frame := self.frame) is None:
            return
        before = self.chosen
        try:
            one = before or NamedObject.after(self.book.objects)
        except UsageError as error:
            self._workspace.report(error)
            return
        self._workspace.player.pause()
        self._chosen = one.id
        self.unticked.discard(one.id)
        self.book.edit(before, one.with_prompt(frame.ref.index, prompt))

    def _edit(self, before: NamedObject, after: NamedObject) -> None:
        if before in self.book.objects:
            self.book.edit(before, after)
        self.redraw()

    def _recolour(self, colour: Colour) -> None:
        if one := self.chosen:
            self.book.edit(one, replace(one, colour=colour))

    def _remove(self) -> None:
        if one := self.chosen:
            self.book.edit(one, None)
            self._workspace.say(f"Removed {one.name}. Ctrl+Z brings it back")

    def _step(self, back: bool) -> None:
        """It goes to the frame that changes, so that nothing is undone out of sight."""
        chosen, frames = self.book.step(back=back)
        self.choose(chosen)
        if (frame := self.frame) and len(frames) == 1 and frames != [frame.ref.index]:
            self._workspace.player.seek(frames[0])

    def _tick(self, one: str, ticked: bool) -> None:
        (self.unticked.discard if ticked else self.unticked.add)(one)
        self._book_changed()

    def _unsure(self) -> list[int]:
        return self.book.history(one).least_sure() if (one := self.chosen) else []

    def _go_to_unsure(self, step: int) -> None:
        if (position := self._selection.position) and (frames := self._unsure()[::step]):
            ahead = (index for index in frames if (index - position.index) * step > 0)
            self._workspace.player.seek(next(ahead, frames[0]))

    def _lane_clicked(self, group: str, lane: Lane) -> None:
        if group == GROUP:
            self.choose(str(lane.tag))

    def _book_changed(self) -> None:
        if self.book.loaded and not self._loaded and self.chosen is None:
            self._chosen = self.book.objects[0].id if self.book.objects else ""
        self._loaded = self.book.loaded
        self._show()
        self.changed.emit()

    def _show(self) -> None:
        book, timeline, one = self.book, self._workspace.timeline, self.chosen
        if self.armed and book.source and book.loaded:
            step = longest_step(book.source)
            lanes = [
                object_view.lane_of(x, book.history(x), step, chosen=x is one) for x in self.ticked
            ]
            timeline.set_lanes(GROUP, book.source, lanes)
        elif not self.armed:
            timeline.clear_lanes(GROUP)
        text = tip = ""
        if one and book.source:
            frames = book.source.frames
            text, tip = object_view.summary_of(one, book.history(one), book.makers, frames)
        self.summary.setText(text)
        self.summary.setToolTip(plain_tip(tip))
        set_role(self.summary, "warning" if "stale" in text else "muted")
        for action in (self.next_unsure, self.last_unsure):
            action.setEnabled(self.armed and bool(self._unsure()))
        self.redraw()

    def redraw(self) -> None:
        frame, book, one = self.frame, self.book, self.chosen
        index = frame.ref.index if frame else -1
        states = [object_view.state_of(x, index, book.mask(x, index)) for x in book.objects]
        self.list.fill(book.objects, states, self._chosen, self.unticked)
        self._listed.setVisible(bool(book.objects))
        self.empty.setVisible(not book.objects)
        if one is None:
            self.hint.setText("Click the new object, or drag a box around it.")
        elif one.prompts.get(index, GONE) != GONE and book.mask(one, index) is None:
            self.hint.setText("Its mask appears once the model is ready.")
        else:
            self.hint.setText(f"Click to add to {one.name[:30]}; right-click to take away.")
        shown = [(x, book.mask(x, index)) for x in self.ticked]
        items = self.layers.items(frame, shown, self._chosen, *self._style) if frame else []
        self._workspace.view.set_overlay(GROUP, frame.ref if frame else None, items)
        usable: dict[QAction, object] = {
            self.undo: book.can_step(back=True),
            self.redo: book.can_step(back=False),
            self.clear: one and index in one.prompts,
            self.gone: one and one.prompts and one.prompts.get(index) != GONE,
        }
        for action in (
            self.new,
            self.remove,
            self.rename,
            self.describe,
            self.colours.menuAction(),
        ):
            usable[action] = one
        for action, is_usable in usable.items():
            action.setEnabled(bool(frame and is_usable))


def _swatch(colour: Colour) -> QIcon:
    pixmap = QPixmap(14, 14)
    pixmap.fill(QColor(*colour))
    return QIcon(pixmap)
