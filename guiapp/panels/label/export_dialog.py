"""Asks how to export the labels as a data set, and shows what would go into it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QDialog, QLineEdit, QSpinBox

from guiapp.panel import Panel
from guiapp.panels.label.overview import footage_of
from guiapp.state.jobs import Job
from guiapp.widgets.controls import STRETCH, button, column, combo, form, label, row, tool_button
from guiapp.widgets.files import ask_folder
from guiapp.widgets.job_progress import JobProgress
from guiapp.widgets.messages import Banner
from workers.core.errors import FramescopeError, UsageError
from workers.core.text import counted, first_few
from workers.tasks.detect.dataset.export import (
    ExportPlan,
    ExportRequest,
    ExportSummary,
    SplitOptions,
    export_dataset,
    plan_export,
)
from workers.tasks.detect.dataset.plan import Format
from workers.tasks.detect.dataset.split import SplitBy

_FORMATS: dict[str, tuple[Format, ...]] = {
    "YOLO, with data.yaml": ("yolo",),
    "COCO": ("coco",),
    "YOLO and COCO": ("yolo", "coco"),
}
_SPLITS: dict[str, SplitBy] = {
    "by source, or else by time": "auto",
    "by source": "source",
    "by blocks of time": "time",
}
_BY = {"source": ", split by source", "time": ", split by blocks of time"}


class ExportDialog(QDialog):
    """Closing it leaves a running export to the Jobs panel."""

    def __init__(self, panel: Panel) -> None:
        super().__init__(panel.workspace.window)
        self.setWindowTitle("Export a data set")
        self.job: Job | None = None
        self._workspace, self._selection = panel.workspace, panel.selection
        self._worker = panel.make_worker("planning an export", newest_wins=True)
        self._planned = False
        self._suggested = ""
        self.folder = QLineEdit(placeholderText="A new or empty folder")
        self.folder.setAccessibleName("Folder")
        self.formats = combo(*_FORMATS)
        self.share = QSpinBox(minimum=0, maximum=50, singleStep=5, suffix="%")
        self.share.setValue(round(SplitOptions().val * 100))
        self.split = combo(*_SPLITS, tip="Near copies never land on both sides")
        self.unreviewed = QCheckBox("Also frames that have labels and are not reviewed")
        self.boxes_only = QCheckBox("Boxes only, without masks")
        self.lossless = QCheckBox("Frames of videos as PNG, not JPEG")
        self.preview = label(wrap=True)
        self.preview.setContentsMargins(0, 6, 0, 0)
        self.banner, self.progress = Banner(), JobProgress()
        self.start = button("Export", self._export, primary=True)
        self.start.setDefault(True)
        browse = tool_button("folder-open-outline", "Choose the folder", self._browse)
        fields = form(
            ("Folder", row(self.folder, browse, gap=2)),
            ("Format", self.formats),
            ("Validation", row(self.share, self.split)),
            ("", column(self.unreviewed, self.boxes_only, self.lossless, gap=4)),
        )
        end = row(STRETCH, button("Close", self.reject), self.start)
        self.setLayout(
            column(fields, self.preview, self.banner, STRETCH, self.progress, end, margin=14)
        )
        self.resize(520, 340)
        for signal in (
            self.share.valueChanged,
            self.split.currentIndexChanged,
            self.unreviewed.toggled,
        ):
            signal.connect(self._plan)
        self._workspace.labels.saved.connect(self._plan)
        self._selection.folder_changed.connect(self.reject)

    def ask(self) -> None:
        if (root := self._request().root) is not None and self.folder.text() == self._suggested:
            self._suggested = str(root.parent / f"{root.stem}-dataset")
            self.folder.setText(self._suggested)
        self.preview.setText("Counting…")
        self.banner.clear()
        self.open()
        self._plan()

    def _request(self) -> ExportRequest:
        root, sources = footage_of(self._selection)
        return ExportRequest(
            sources,
            Path(self.folder.text().strip()),
            _FORMATS[self.formats.currentText()],
            SplitOptions(_SPLITS[self.split.currentText()], self.share.value() / 100),
            self.unreviewed.isChecked(),
            self.boxes_only.isChecked(),
            self.lossless.isChecked(),
            root,
        )

    def _browse(self) -> None:
        if folder := ask_folder(self, "Choose an empty folder for the data set"):
            self.folder.setText(str(folder))

    def _plan(self) -> None:
        def planned(text: str, possible: bool = True) -> None:
            self.preview.setText(text)
            self._planned = possible
            self._enable()

        if self.isVisible():
            request = self._request()
            self._worker.cancel_all()
            self._worker.submit(
                lambda: _described(plan_export(request)),
                planned,
                on_error=lambda error: planned(error.message, possible=False),
            )
            self._enable()

    def _enable(self) -> None:
        self.start.setEnabled(self._planned and not (self.job and self.job.running))

    def _export(self) -> None:
        request = self._request()
        try:
            folder = request.folder.expanduser()
        except RuntimeError:  # no such user
            folder = request.folder
        if not folder.is_absolute():
            self.banner.show_error(UsageError("Give the folder's whole path."))
            return
        self.banner.clear()
        self.job = self._workspace.jobs.start(
            f"Export {folder.name}",
            lambda: export_dataset(replace(request, folder=folder)),
            on_event=self._exported,
            on_error=self._failed,
            on_end=self._enable,
        )
        self.progress.follow(self.job)
        self._enable()

    def _exported(self, summary: ExportSummary) -> None:
        assert self.job is not None
        frames = sum(len(part.frames) for part in (summary.train, summary.val) if part)
        self.job.summary = f"Exported {counted(frames, 'frame')} to {summary.folder}"
        self._workspace.say(self.job.summary)
        notes = [n.text for n in self.job.notices if n.text not in self.preview.text()]
        show = self.banner.show_warning if notes else self.banner.show_info
        show(self.job.summary, first_few(notes))

    def _failed(self, error: FramescopeError) -> None:
        (self.banner.show_error if self.isVisible() else self._workspace.report)(error)


def _described(plan: ExportPlan) -> str:
    sides = f"{counted(len(plan.train), 'frame')} for training and {len(plan.val):,} for validation"
    gaps = [f"Left out: {counted(len(plan.left_out), 'frame')} too near the other side."]
    classes = f"Classes: {first_few(plan.classes, 8)}."
    return "\n".join(
        [f"{sides}{_BY.get(plan.split_by, '')}.", classes, *gaps * bool(plan.left_out), *plan.notes]
    )
