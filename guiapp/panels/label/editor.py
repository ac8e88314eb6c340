"""What is on the frame on screen, which of it is selected, and the edits of one frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from PySide6.QtCore import QObject, Signal

from guiapp.panels.label.accepting import after
from guiapp.panels.label.grips import WHOLE, Grip, Size, inside, pulled
from guiapp.panels.label.proposals import Proposals
from guiapp.workspace import Workspace
from workers.core.errors import FramescopeError, UsageError
from workers.core.frames import FrameRef
from workers.core.geometry import box_iou
from workers.core.text import counted
from workers.media.annotations.truth import Box
from workers.media.labels import edits
from workers.media.labels.edits import Edit, History
from workers.media.labels.finding import SourceLabels
from workers.media.labels.values import FrameKey, FrameLabels, Label, new_label, new_track

UNNAMED = "object"  # the class of a box that is drawn before any class is chosen
KEY_GRIPS = {
    WHOLE: "the whole box",
    Grip(1, 1): "the bottom right corner",
    Grip(-1, -1): "the top left corner",
}


class Editor(QObject):
    """An edit that makes no sense now raises UsageError, which `attempt` turns into a remark."""

    changed = Signal()

    def __init__(self, workspace: Workspace, proposals: Proposals, parent: QObject) -> None:
        super().__init__(parent)
        self.history = History()
        self.ref: FrameRef | None = None
        self.labels: tuple[Label, ...] = ()
        self.offered: list[Label] = []  # the proposals that are not labels yet
        self.reviewed = False
        self.selected: Label | None = None
        self.grip = WHOLE  # what the keys move
        self.name = ""  # the class of new boxes
        self.hidden = False
        self._workspace, self._proposals = workspace, proposals
        self._left: tuple[FrameRef, Label] | None = None  # selected on the last frame that had one
        self._wanted: tuple[FrameRef, Box] | None = None  # to select, once it is there
        self._places: dict[FrameKey, FrameRef] = {}  # of each edit's first frame
        self._nudged: tuple[str, Edit] | None = None  # a label's id, if that was the last edit
        workspace.selection.folder_changed.connect(self._forget)

    @property
    def objects(self) -> list[Label]:
        return [] if self.hidden else [*self.labels, *self.offered]

    @property
    def size(self) -> Size:
        frame = self._workspace.selection.frame
        return (frame.pixels.shape[1], frame.pixels.shape[0]) if frame else (0, 0)

    def refresh(self) -> None:
        """The frame, its labels or its proposals changed."""
        frame, shown = self._workspace.selection.frame, self._workspace.labels.shown
        ref, old = frame.ref if frame else None, self.selected
        if ref != self.ref and self.ref is not None and old is not None and old in self.labels:
            self._left = self.ref, old
        moved, self.ref = ref != self.ref, ref
        self.labels, self.offered, self.reviewed = (), [], False
        if ref is not None and shown is not None and shown.source == ref.source:
            stored = shown.get(ref.index) or FrameLabels(FrameKey("", 0))
            self.labels, self.reviewed = stored.labels, stored.reviewed
            self.offered = edits.proposals_left(stored, self._proposals.labels)
        if not moved:
            self.selected = old and next((one for one in self.objects if one.id == old.id), None)
        else:
            track = self._left[1].track if self._left else None
            self.selected = next((x for x in self.objects if track and x.track == track), None)
        self._select_wanted()
        self.changed.emit()

    def attempt(self, work: Callable[[], object]) -> None:
        try:
            work()
        except UsageError as error:
            self._workspace.say(" ".join(str(error).split()))
        except FramescopeError as error:
            self._workspace.report(error)

    def source_labels(self) -> tuple[SourceLabels, FrameRef]:
        """Only for a frame that the user can see, with its labels."""
        ref, labels = self.ref, self._workspace.labels
        if ref is None or not self._workspace.view.isVisible():
            raise UsageError("There is no frame on screen to label")
        if self.hidden:
            raise UsageError("The boxes are hidden. H shows them")
        if labels.shown is None or labels.shown.source != ref.source:
            raise labels.unread or UsageError("This source's labels are still being read")
        return labels.shown, ref

    def frame(self) -> FrameLabels:
        labels, ref = self.source_labels()
        return labels.at(ref.index)

    def chosen(self) -> Label:
        if self.selected is None:
            raise UsageError("Select a box first: click it, or press J")
        return self.selected

    def select(self, label: Label | None) -> None:
        self.selected, self._wanted = label, None
        self.changed.emit()

    def let_go(self) -> None:
        self._left, self.grip = None, WHOLE
        self.select(None)

    def select_next(self, by: int) -> None:
        if objects := self.objects:
            at = objects.index(self.selected) + by if self.selected in objects else min(by, 0)
            self.select(objects[at % len(objects)])
            self._workspace.view.setFocus()  # or Del might go to a list of bookmarks

    def select_near(self, ref: FrameRef, box: Box) -> None:
        self._wanted = ref, box
        self.refresh()

    def set_hidden(self, hidden: bool) -> None:
        self.hidden = hidden
        self.refresh()

    def next_grip(self) -> None:
        self.chosen()
        grips = list(KEY_GRIPS)
        self.grip = grips[(grips.index(self.grip) + 1) % len(grips)]
        self._workspace.say(f"Alt and the arrows move {KEY_GRIPS[self.grip]}")
        self.changed.emit()

    def apply(self, edit: Edit, first: FrameRef | None = None, select: Label | None = None) -> None:
        """`first` is the first frame that it changes, if that is not the one on screen."""
        if edit and (place := first or self.ref) is not None:
            self._places[edit.frames[0][0].key] = place
            self.history.add(edit)
            self.selected = select or self.selected
            self._send(edit)

    def change(self, make: Callable[[FrameLabels, Label], Edit]) -> None:
        """Edit what is selected. A proposal is accepted in the same step."""
        self.apply(self._changed(make))

    def undo(self) -> None:
        self._retrace(self.history.undo(), "Undid", "Nothing to undo")

    def redo(self) -> None:
        self._retrace(self.history.redo(), "Redid", "Nothing to redo")

    def accept_all(self) -> None:
        frame, count = self.frame(), len(self.offered)
        if not count:
            raise UsageError("There are no proposals on this frame")
        self.apply(edits.accept([(frame, self.offered)]))
        self._workspace.say(f"Accepted {counted(count, 'proposal')}")

    def accept_selected(self) -> None:
        if (label := self.chosen()) not in self.offered:
            raise UsageError("That box is a label already")
        self.apply(edits.accept([(self.frame(), [label])], chosen=True))

    def add(self, box: Box) -> None:
        label = new_label(self.name or UNNAMED, box)
        self.apply(edits.add(self.frame(), label), select=label)

    def add_in_view(self) -> None:
        """For the keyboard: in the middle of what is in sight, and a fifth of its size."""
        left, top, right, bottom = self._workspace.view.box.viewRect().getCoords()
        left, top, right, bottom = inside((left, top, right, bottom), self.size) or (
            0,
            0,
            *self.size,
        )
        x, y = (left + right) // 2, (top + bottom) // 2
        half = max(min(right - left, bottom - top) // 10, 1)
        self.grip = WHOLE
        self._workspace.view.setFocus()
        self.add((x - half, y - half, x + half, y + half))

    def move(self, box: Box) -> None:
        if box != self.chosen().box:
            self.change(lambda frame, label: edits.move(frame, label.id, box))

    def nudge(self, dx: int, dy: int) -> None:
        """A run of nudges is undone as one."""
        old = self.chosen()
        if (box := pulled(old.box, self.grip, dx, dy, self.size)) == old.box:
            return
        edit = self._changed(lambda frame, label: edits.move(frame, label.id, box))
        number, last = self._nudged or ("", Edit(""))
        if edit and last and number == old.id and last.frames[0][1] == edit.frames[0][0]:
            self.history.undo()
            self.history.add(whole := Edit.joined(edit.title, [last, edit]))
            self._send(edit)
        else:
            self.apply(whole := edit)
        self._nudged = old.id, whole

    def set_class(self, name: str) -> None:
        """Of new boxes, and of the selected one."""
        self.name = name
        if self.selected is not None:
            self.change(lambda frame, label: edits.relabel(frame, label.id, name))
        self.changed.emit()

    def delete(self) -> None:
        self.change(lambda frame, label: edits.delete(frame, label.id))

    def review(self) -> None:
        """What the user sees is what they vouch for, so the proposals on show are accepted."""
        frame = self.frame()
        if self._proposals.awaited and not (frame.reviewed or frame.labels):
            raise UsageError("The model's proposals for this frame are still to come")
        accepted = edits.accept([(frame, self.offered)])
        self.apply(_in_turn(accepted, edits.review([after(accepted, frame)])))

    def unreview(self) -> None:
        if not (frame := self.frame()).reviewed:
            raise UsageError("This frame is not marked as reviewed")
        self.apply(edits.review([frame], reviewed=False))

    def continue_track(self) -> None:
        """Put the box that was selected on another frame here, or join the selected one to it."""
        (labels, ref), here = self.source_labels(), self.frame()
        there, old = None, None
        if self._left is not None and self._left[0].source == ref.source and self._left[0] != ref:
            there, number = labels.at(self._left[0].index), self._left[1].id
            old = next((label for label in there.labels if label.id == number), None)
        if self._left is None or there is None or old is None or there.key == here.key:
            raise UsageError("Select a box, go to another frame, and then press C")
        track = old.track or new_track()
        own = next((label for label in here.labels if label.track == track), self.selected)
        if own is None and (box := inside(old.box, self.size)) is not None:
            own = new_label(old.name, box)
        if own is None:
            raise UsageError("That box lies outside this frame")
        accepted = edits.accept([(here, [own] if own in self.offered else [])], chosen=True)
        ends = ((after(accepted, here), own), (there, old))
        pairs = [(f, _with(f, replace(label, track=track, keyframe=True))) for f, label in ends]
        edit = _in_turn(accepted, Edit.of("Continue a track", pairs))
        first = ref if edit and edit.frames[0][0].key == here.key else self._left[0]
        self._left = self._left[0], replace(old, track=track)
        self.apply(edit, first, select=own)
        self._workspace.say("Move it into place. P then fills the frames between")

    def _changed(self, make: Callable[[FrameLabels, Label], Edit]) -> Edit:
        frame, label = self.frame(), self.chosen()
        accepted = edits.accept([(frame, [label] if label in self.offered else [])], chosen=True)
        return _in_turn(accepted, make(after(accepted, frame), label))

    def _send(self, edit: Edit) -> None:
        self._nudged = self._wanted = None
        self._workspace.player.pause()
        self._workspace.view.cancel_drag()
        self._workspace.labels.apply(edit)

    def _retrace(self, edit: Edit | None, did: str, nothing: str) -> None:
        """It goes to the frame, unless the edit changes the one on screen."""
        if edit is None:
            raise UsageError(nothing)
        place, shown = self._places[edit.frames[0][0].key], self._workspace.labels.shown
        was = shown.get(self.ref.index) if shown and self.ref else None
        self._send(edit)
        shown = self._workspace.labels.shown
        is_here = place == self.ref or was != (
            shown.get(self.ref.index) if shown and self.ref else None
        )
        where = f"frame {place.index} of {place.source.name}"
        if len(edit.frames) > 1:
            where = counted(len(edit.frames), "frame")
        self._workspace.grid_requested.emit("")
        if not is_here:
            self._workspace.show(place)
        self._workspace.say(f"{did} “{edit.title}” on {where}")

    def _select_wanted(self) -> None:
        if self._wanted is None:
            return
        ref, box = self._wanted
        if ref == self.ref and (objects := self.objects):
            iou = box_iou(np.array([box], float), np.array([label.box for label in objects]))[0]
            if iou.max() > 0:
                self.selected = objects[int(iou.argmax())]
        settled = ref == self.ref and self._workspace.labels.shown and not self._proposals.awaited
        if settled or ref != self._workspace.selection.position:
            self._wanted = None

    def _forget(self) -> None:
        self.history.clear()
        self._places.clear()
        self._left = self._nudged = None
        self.name = ""


def _in_turn(*steps: Edit) -> Edit:
    """One edit, under the title of the last step that does anything."""
    done: Iterable[Edit] = filter(None, reversed(steps))
    return Edit.joined(next((step.title for step in done), ""), steps)


def _with(frame: FrameLabels, label: Label) -> FrameLabels:
    return edits.with_labels(frame, [*frame.labels, label])
