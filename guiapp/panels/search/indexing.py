"""The top of the Search panel: the model, the Index button, its options and its progress."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QLineEdit, QWidget

from guiapp.state.jobs import Job
from guiapp.widgets.controls import (
    ElidedLabel,
    button,
    column,
    form,
    holding,
    plain_tip,
    row,
    set_role,
    tool_button,
)
from guiapp.widgets.files import confirm
from guiapp.widgets.job_progress import JobProgress
from guiapp.widgets.model_picker import ModelPicker
from guiapp.workspace import Workspace
from workers.core.frames import Sampling, Source
from workers.core.settings import like
from workers.core.specs import ModelSpec
from workers.core.text import counted
from workers.search.default_models import FIRST_MODEL
from workers.search.indexing.requests import (
    DEFAULT_FPS,
    FOLDERS_MODEL,
    EmbedSetup,
    Indexed,
    IndexRequest,
    IndexSummary,
    Previewed,
)


def _index(request: IndexRequest) -> object:
    from workers.rpc.job import run_in_child

    return run_in_child("workers.search.indexing.job:index_folder", request)


class IndexControls(QWidget):
    changed = Signal()  # the job began or ended
    failed = Signal(object)  # a FramescopeError

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._selection = workspace, workspace.selection
        self._following = False
        self._chosen: ModelSpec | None = None  # by the user: it also serves for new folders
        self.job: Job | None = None
        self.model = ModelPicker("embed")
        self.start = button("Index", self.index, tip="Embed what is new or changed  (Ctrl+R)")
        self.show_options = tool_button("tune-variant", "Index options")
        self.show_options.setCheckable(True)
        self.options = self._make_options()
        self.options.hide()
        self.state = ElidedLabel(role="muted")
        self.progress = JobProgress()
        top = row(self.model, self.start, self.show_options, gap=4)
        self.setLayout(column(top, self.options, self.state, self.progress, gap=6))
        self.show_options.toggled.connect(self.options.setVisible)
        self.model.changed.connect(self._model_chosen)
        workspace.index.changed.connect(self._refresh)
        self._refresh()

    @property
    def running(self) -> bool:
        return self.job is not None and self.job.running

    def index(
        self, *, prune: bool = False, only: Sequence[Source] = (), try_engines: bool = False
    ) -> None:
        """Without `only`, the whole folder."""
        root = self._selection.folder
        if root is None or (self.job is not None and self.job.state == "running"):
            return
        devices = tuple(self.devices.text().replace(",", " ").split())
        is_settled = self._workspace.index.status or self._workspace.index.model
        model = self.model.model if is_settled else self._chosen or FOLDERS_MODEL
        engine = None if try_engines else self._selection.engine
        setup = EmbedSetup(model, engine, devices, self.ray.text().strip(), try_engines)
        sampling = Sampling(fps=self.fps.value())
        keep, paths = self.keep_duplicates.isChecked(), tuple(source.path for source in only)
        request = IndexRequest(root, setup, sampling, keep, prune, paths)
        job = self.job = self._workspace.jobs.start(
            f"Index {only[0].name if len(only) == 1 else root.name}",
            partial(_index, request),
            on_event=lambda event: self._heard(job, event),
            on_error=self.failed.emit,
            on_end=self._ended,
        )
        self.progress.follow(job)
        self._refresh()
        self.changed.emit()

    def prune(self) -> None:
        status = self._workspace.index.status
        what = counted(len(status.offline) if status else 0, "offline source")
        question = f"Delete the vectors of {what}? If they come back, they must be indexed again."
        if confirm(self, "Prune the index", question):
            self.index(prune=True)

    def save_state(self) -> dict[str, Any]:
        chosen = self._chosen
        return {
            "model": chosen
            and {"name": chosen.name, "weights": chosen.weights and str(chosen.weights)},
            "model_chosen": chosen is not None,
            "fps": self.fps.value(),
            "keep_duplicates": self.keep_duplicates.isChecked(),
            "devices": self.devices.text(),
            "ray": self.ray.text(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        self._following = True
        self.model.restore(saved := state.get("model"))
        self._following = False
        # The first release saved its default too, whether or not anyone had chosen it.
        was_default = self.model.model == FIRST_MODEL and not state.get("model_chosen")
        self._chosen = self.model.model if saved == self.model.state() and not was_default else None
        self.fps.setValue(like(state.get("fps"), DEFAULT_FPS))
        self.keep_duplicates.setChecked(like(state.get("keep_duplicates"), False))
        self.devices.setText(like(state.get("devices"), ""))
        self.ray.setText(like(state.get("ray"), ""))
        self._refresh()

    def _make_options(self) -> QWidget:
        self.fps = QDoubleSpinBox(minimum=0.01, maximum=240, value=DEFAULT_FPS, singleStep=0.5)
        self.fps.setSuffix(" frames a second")
        self.keep_duplicates = QCheckBox("Keep near-duplicate frames")
        self.devices = QLineEdit(placeholderText="Every GPU, or else the CPU")
        self.ray = QLineEdit(placeholderText="None; or local, or HOST:PORT")
        for widget, tip in (
            (self.fps, "Of video. Every image of a frame folder is taken"),
            (self.keep_duplicates, "Also embed frames that barely differ from the one before"),
            (self.devices, "Separated by commas, such as cuda:0, cuda:1"),
            (self.ray, "The Ray cluster to index on"),
        ):
            widget.setToolTip(plain_tip(tip))
        self.prune_button = button("Prune offline sources…", self.prune, tip="Delete their vectors")
        self.try_button = button(
            "Find the fastest engine",
            lambda: self.index(try_engines=True),
            tip="Time every engine for a minute or two, then index. “Automatic” keeps the winner",
        )
        fields = form(
            ("Sample", self.fps),
            ("", self.keep_duplicates),
            ("Devices", self.devices),
            ("Ray", self.ray),
            ("", self.try_button),
            ("", self.prune_button),
        )
        return holding(fields)

    def _heard(self, job: Job, event: object) -> None:
        if isinstance(event, Indexed | Previewed):
            self._workspace.index.refresh_soon()
        elif isinstance(event, IndexSummary):
            work = f"{event.embedded:,} of {event.sampled:,} frames embedded"
            if event.embedded < event.sampled and not any(n.failed for n in job.notices):
                work += ", the rest near-duplicates"
            parts = [work if event.sampled else "Nothing new to index", event.engine]
            parts.append(f"{counted(event.pruned, 'vector')} pruned" if event.pruned else "")
            job.summary = " · ".join(filter(None, parts))

    def _ended(self) -> None:
        self._workspace.index.refresh()
        self._refresh()
        self.changed.emit()

    def _model_chosen(self) -> None:
        if not self._following:
            self._chosen = self.model.model
            self._workspace.index.set_model(self.model.model)

    def _refresh(self) -> None:
        index, total = self._workspace.index, len(self._selection.sources)
        status = index.status
        known = None
        if status is not None and index.model is None:
            known = status.model if status.frames else self._chosen or status.default_model
        if known is not None and known != self.model.model:
            self._following = True  # the picker shows the model that the folder has, or will get
            self.model.set_model(known)
            self._following = False
        done = sum(s.state == "indexed" for s in status.sources.values()) if status else 0
        text = ""
        if status is not None and status.frames:
            text = f"{counted(status.frames, 'frame')} indexed"
            text += "" if done == total else f" · {counted(total - done, 'source')} to do"
        self.state.setText(text)
        if status is not None:
            self.state.setToolTip(plain_tip("\n".join(["Embedded by", *status.engines])))
        self.state.setVisible(bool(text) and not self.running)
        self.start.setEnabled(self._selection.folder is not None and not self.running)
        self.try_button.setEnabled(self.start.isEnabled())
        set_role(self.start, "primary" if text and done < total else "")
        self.model.setEnabled(not self.running)
        self.prune_button.setEnabled(bool(status and status.offline) and not self.running)
