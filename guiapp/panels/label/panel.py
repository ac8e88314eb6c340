"""Corrects a model's results on the frame, or labels it from nothing."""

from __future__ import annotations

import bisect
from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QRectF, Qt
from PySide6.QtWidgets import QApplication, QLineEdit, QMenu, QStackedWidget

from guiapp import theme
from guiapp.live.runs import RunBar
from guiapp.panel import Panel
from guiapp.panels.label.accepting import Accepted, accept_frames
from guiapp.panels.label.canvas import LabelCanvas, mark_of
from guiapp.panels.label.classes import ClassBar
from guiapp.panels.label.editor import Editor
from guiapp.panels.label.keys import add_actions
from guiapp.panels.label.masking import Masker
from guiapp.panels.label.objects import LabelList, Row
from guiapp.panels.label.overview import Overview, footage_of
from guiapp.panels.label.proposals import Proposals
from guiapp.panels.label.spans import Spans
from guiapp.widgets.controls import (
    MARGIN,
    STRETCH,
    ElidedLabel,
    Grow,
    action_button,
    button,
    column,
    row,
    set_role,
    tip_with_keys,
    tool_button,
)
from guiapp.widgets.messages import Banner, EmptyState
from guiapp.workspace import Workspace
from workers.core.errors import UsageError
from workers.core.frames import FrameRef
from workers.core.specs import ModelSpec
from workers.core.text import counted
from workers.media.annotations.truth import Box
from workers.media.labels.finding import count

if TYPE_CHECKING:
    from guiapp.panels.label.export_dialog import ExportDialog

_CLASSES = "label classes"  # in the folder's memory


class LabelPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.banner = Banner()
        self.proposals = Proposals(self)
        self.editor = Editor(workspace, self.proposals, self)
        self.canvas = LabelCanvas(workspace, self.editor, self.add_box)
        self.spans = Spans(self, self.editor)
        self.masker = Masker(self, self.editor, self.banner)
        self.overview = Overview(self)
        self.classes = ClassBar()
        self.objects = LabelList()
        self.empty = EmptyState("vector-square-edit", "")
        self.summary = ElidedLabel(role="muted")
        self.export_dialog: ExportDialog | None = None
        self.keys = add_actions(self)
        self.runs = RunBar(workspace, self.keys["Ctrl+R"])
        self._pages = QStackedWidget()
        self._counter = self.make_worker("listing classes", newest_wins=True)
        self._lay_out()
        self._connect()
        workspace.labels.follow()
        self._folder_opened()

    def correct(
        self,
        ref: FrameRef | None = None,
        model: ModelSpec | None = None,
        *,
        threshold: float | None = None,
        prompt: str = "",
        box: Box | None = None,
    ) -> None:
        """Start from `model`'s results on `ref`, with the box at `box` selected."""
        self.workspace.grid_requested.emit("")
        self.workspace.player.pause()
        self.editor.set_hidden(False)
        if ref is not None:
            self.workspace.show(ref)
        if model is not None:
            self.proposals.use(model, threshold, prompt)
        if box is not None and (position := self.selection.position) is not None:
            self.editor.select_near(position, box)
        self.workspace.view.setFocus()

    def add_box(self, box: Box | None = None) -> None:
        if box is None:
            self.editor.add_in_view()
        else:
            self.editor.add(box)
        if not self.editor.name:
            self.classes.start_typing()

    def undo(self) -> None:
        if self.spans.cancel():
            self.workspace.say("Stopped the last edit before it changed anything")
        else:
            self.editor.undo()

    def review(self) -> None:
        self.editor.review()
        self.spans.go_on(self.runs.scopes.scope())

    def step(self, by: int) -> None:
        census, position = self.overview.census, self.selection.position
        frames = census.frames if census and position else []
        here = position.index if position else 0
        at = bisect.bisect_right(frames, here) if by > 0 else bisect.bisect_left(frames, here) - 1
        if not 0 <= at < len(frames):
            raise UsageError("No more labelled frames this way")
        self.workspace.player.seek(frames[at])

    def escape(self) -> None:
        if isinstance(QApplication.focusWidget(), QLineEdit):
            self.classes.field.clear()
            self.workspace.view.setFocus()
        elif not self.workspace.view.cancel_drag():
            self.editor.let_go()

    def zoom(self) -> None:
        if not (view := self.workspace.view).fitted:
            view.fit()
            return
        left, top, right, bottom = self.editor.chosen().box
        margin = max(right - left, bottom - top, 16) / 2
        area = QRectF(left, top, right - left, bottom - top)
        view.show_region(area.adjusted(-margin, -margin, margin, margin))

    def nudge_threshold(self, step: float) -> None:
        self.proposals.threshold.set_value(self.proposals.threshold.value + step)

    def accept_frames(self, *, tracked: bool = True) -> None:
        if (scope := self.runs.scopes.scope()) is None or not self.proposals.can_run:
            raise UsageError("Choose a model, and the frames for it, first")
        if self.runs.running:
            raise UsageError("Frames are being accepted already")
        request, threshold = self.proposals.request(scope), self.proposals.threshold.value

        def accepted(found: Accepted) -> None:
            assert self.runs.job is not None
            self.editor.apply(found.edit, found.first)
            frames, tracks = (
                counted(len(found.edit.frames), "frame"),
                counted(found.tracks, "track"),
            )
            said = (
                f"Accepted {counted(found.boxes, 'label')} on {frames}" + f", in {tracks}" * tracked
            )
            self.runs.job.summary = said if found.edit else "There was nothing new to accept"

        def work() -> object:
            return accept_frames(request(), threshold, tracked=tracked)

        start = partial(self.runs.start, f"Accept {scope.title}", work, accepted)
        self.workspace.labels.after_saving(start)

    def export(self) -> None:
        from guiapp.panels.label.export_dialog import ExportDialog

        self._require_footage()
        self.export_dialog = self.export_dialog or ExportDialog(self)
        self.workspace.labels.after_saving(self.export_dialog.ask)

    def finetune(self) -> None:
        def ask() -> None:
            footage, models = footage_of(self.selection)[0], self.proposals.models
            if footage and (training := self.workspace.show_panel("training")) is not None:
                training.finetune(models.model if models.model.name else models.usual, footage)

        self._require_footage()
        self.workspace.labels.after_saving(ask)

    def activated(self) -> None:
        self.proposals.follow()
        self.workspace.view.take_mouse(self.canvas)
        self.editor.set_hidden(False)
        self._list_classes()

    def deactivated(self) -> None:
        self.proposals.follow()
        self.canvas.put_away()
        self.overview.put_away()
        self.workspace.view.set_caption("")

    def shutdown(self) -> None:
        self.proposals.follower.close()
        self.masker.close()

    def save_state(self) -> dict[str, Any]:
        return self.proposals.state()

    def restore_state(self, state: dict[str, Any]) -> None:
        self.proposals.restore(state)

    def _lay_out(self) -> None:
        def press(keys: str, text: str, **looks: Any) -> Any:
            widget = button(text, self.keys[keys].trigger, **looks)
            widget.setToolTip(self.keys[keys].toolTip())
            return widget

        self.accept_button = press("A", "Accept")
        self.review_button = press("R", "Reviewed, next", primary=True)
        self.export_button = press("Ctrl+E", "Export a data set…")
        self.finetune_button = press("Ctrl+Shift+F", "Fine-tune…")
        self.runs.run_button.setText("Accept these frames as tracks")
        self.runs.run_button.setIcon(theme.icon("play"))  # not the primary button's white one
        set_role(self.runs.run_button, "")
        self.runs.export_button.hide()
        self.menu = QMenu(self)
        self.menu.addActions(self.menu_actions)
        more = tool_button("dots-horizontal", "Every action, with its key")
        more.setMenu(self.menu)
        groups = ("Ctrl+Z", "Ctrl+Shift+Z"), ("D", "M", "Del"), ("C", "P", "Shift+L", "Shift+Del")
        tools = [row(*(action_button(self.keys[key]) for key in keys), gap=0) for keys in groups]
        self._pages.addWidget(self.objects)
        self._pages.addWidget(self.empty)
        self.setLayout(
            column(
                self.proposals,
                self.classes,
                self.banner,
                row(*tools, STRETCH, more),
                Grow(self._pages),
                row(self.accept_button, self.review_button),
                ElidedLabel("Frames to work through", "muted"),
                self.runs,
                self.summary,
                row(self.export_button, self.finetune_button),
                margin=MARGIN,
                gap=6,
            )
        )

    def _connect(self) -> None:
        workspace, editor = self.workspace, self.editor
        for signal in (
            self.selection.frame_changed,
            workspace.labels.changed,
            self.proposals.changed,
        ):
            signal.connect(self._refresh)
        for signal in (editor.changed, self.classes.changed, theme.signals.changed):
            signal.connect(self._show)
        self.overview.changed.connect(self._counted)
        self.objects.chosen.connect(editor.select)
        self.objects.doubleClicked.connect(self.classes.start_typing)
        self.classes.chosen.connect(lambda name: editor.attempt(partial(self._set_class, name)))
        self.classes.field.entered.connect(self._typed)
        self.classes.changed.connect(self._keep_classes)
        workspace.memory.opened.connect(self._folder_opened)
        workspace.view.clicked.connect(self._clicked)
        self.selection.sources_changed.connect(self._list_classes)

    def _require_footage(self) -> None:
        if self.selection.scanning or not footage_of(self.selection)[1]:
            raise UsageError("Open a folder first, and let it be listed")

    def _folder_opened(self) -> None:
        self._counter.cancel_all()
        kept = self.workspace.memory.get(_CLASSES, list[Any]())
        self.classes.set_names(name for name in kept if isinstance(name, str))

    def _keep_classes(self) -> None:
        self.workspace.memory.set(_CLASSES, list(self.classes.names) or None)

    def _list_classes(self) -> None:
        if self.active and not self.selection.scanning and (sources := self.selection.sources):
            self._counter.submit(lambda: count(sources).classes, self.classes.meet)

    def _counted(self) -> None:
        if (census := self.overview.census) is not None:
            self.classes.meet(census.classes)
        self._show()

    def _set_class(self, name: str) -> None:
        self.classes.add([name])
        self.classes.show_current(name)
        self.editor.set_class(name)

    def _typed(self, text: str, whole_track: bool) -> None:
        def apply() -> None:
            name = self.classes.spelled(text)
            if whole_track:
                self.spans.relabel_track(name)
            else:
                self._set_class(name)

        self.classes.field.clear()
        self.workspace.view.setFocus()
        if text.strip():
            self.editor.attempt(apply)

    def _clicked(self, x: float, y: float, mouse_button: Qt.MouseButton) -> None:
        if self.active and mouse_button == Qt.MouseButton.RightButton:
            if found := self.canvas.under(x, y):
                self.editor.select(found[0])
            view = self.workspace.view
            self.menu.popup(view.viewport().mapToGlobal(view.to_widget(x, y).toPoint()))

    def _refresh(self) -> None:
        if self.active:
            self.editor.refresh()

    def _show(self) -> None:
        if not self.active:
            return
        editor, colour = self.editor, self.classes.colour
        self.classes.meet(label.name for label in editor.labels)
        self.classes.suggest(self.proposals.names)
        self.classes.show_current(editor.name)
        self.overview.refresh()
        offered, marks, rows = {label.id for label in editor.offered}, [], []
        for label in editor.objects:
            score = self.proposals.scores[label.id] if label.id in offered else None
            marks.append(mark_of(label, colour(label.name), score))
            track = self.overview.track(label.track)
            rows.append(Row(label, marks[-1].colour, score, str(track.number) if track else ""))
        self.canvas.show(marks, colour(editor.name))
        self.objects.show_rows(rows, editor.selected)
        self._pages.setCurrentWidget(self.objects if rows else self.empty)
        if not rows:
            self.empty.set_text(*self._advice())
        chosen = editor.selected
        name = chosen.name if chosen else ""
        self.overview.show_lanes(chosen.track if chosen else None, name, colour(name))
        caption = "Boxes hidden: H" if editor.hidden else "Reviewed" * editor.reviewed
        self.workspace.view.set_caption(caption)
        self._show_buttons()
        self._show_summary()

    def _show_buttons(self) -> None:
        editor, offered = self.editor, len(self.editor.offered)
        has_model = bool(self.proposals.models.model.name)
        self.accept_button.setText(f"Accept {offered}" if offered else "Accept")
        self.accept_button.setEnabled(bool(offered))
        self.accept_button.setVisible(has_model)
        review = "Accept, reviewed, next" if offered else "Reviewed, next"
        self.review_button.setText("Next to review" if editor.reviewed else review)
        self.review_button.setEnabled(editor.ref is not None)
        self.runs.run_button.setVisible(has_model)
        self.runs.set_ready(self.proposals.can_run)
        history = editor.history
        for keys, verb, title in (
            ("Ctrl+Z", "Undo", history.undo_title),
            ("Ctrl+Shift+Z", "Redo", history.redo_title),
        ):
            self.keys[keys].setToolTip(tip_with_keys(f"{verb} “{title}”" if title else verb, keys))

    def _show_summary(self) -> None:
        labels, census = self.workspace.labels, self.overview.census
        text, role, selection = "", "muted", self.selection
        if labels.unsaved is not None:
            role = "bad"
            text = f"Not saved: {counted(labels.waiting, 'edit')}. {labels.unsaved.message}"
        elif selection.folder and selection.source and not selection.holds(selection.source):
            text, role = "Outside the open folder, and so of its data set", "warning"
        elif census is not None:
            frames = f"{counted(len(census.frames), 'frame')}, {census.reviewed:,} reviewed"
            text = f"This source: {counted(census.classes.total(), 'label')} on {frames}"
        self.summary.setText(text)
        set_role(self.summary, role)

    def _advice(self) -> tuple[str, str]:
        editor, labels, proposals = self.editor, self.workspace.labels, self.proposals
        if editor.ref is None:
            return "No frame", "Open a folder, and choose a video or an image."
        if labels.shown is None:
            return (
                ("The labels cannot be read", str(labels.unread))
                if labels.unread
                else ("Reading…", "")
            )
        if editor.hidden:
            return "The boxes are hidden", "H shows them again."
        if editor.reviewed:
            return "Reviewed as empty", "U takes that back."
        if proposals.needs_prompt:
            return "Type a prompt", "This model finds only what you name. You can also draw."
        if proposals.awaited:
            return proposals.activity or "Waiting for the model…", "You can draw meanwhile."
        return "No boxes here", "Drag on the frame, or press D. R marks it as truly empty."
