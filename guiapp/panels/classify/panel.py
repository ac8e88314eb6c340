"""The top classes of the current frame; a class's score and the accuracy over many."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from guiapp.canvas.overlays import items_of
from guiapp.grid.frames import FrameTiles
from guiapp.live import LivePanel
from guiapp.panels.classify.classes import ClassList
from guiapp.panels.classify.confusion import Scored, confusion_dialog
from guiapp.panels.classify.truth import ClassTruthPicker
from guiapp.state.selection import Scope
from guiapp.widgets.confusion import ConfusionDialog
from guiapp.widgets.controls import button, column, form, holding, label, row, set_role, tool_button
from guiapp.workspace import Workspace
from workers.core.errors import InputError
from workers.core.frames import Frame, Pixels
from workers.core.text import counted
from workers.engine.painting import export_overlays
from workers.engine.predict import Prediction
from workers.media.pictures import Destination
from workers.tasks.classify.accuracy import Accuracy
from workers.tasks.classify.drawing import top_scores
from workers.tasks.classify.job import ClassifyRequest, ClassifySummary, FrameClassified, classify
from workers.tasks.classify.names import short_names
from workers.tasks.classify.result import Classification
from workers.tasks.classify.true_classes import true_classes
from workers.tasks.classify.truth import ClassTruth


class ClassifyPanel(LivePanel):
    task = "classify"
    curve_name = "Top score"
    empty_icon = "tag-outline"
    recalls = True

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.truth = ClassTruthPicker(self.make_worker("ground truth"))
        self.classes = ClassList()
        self.verdict = label(wrap=True)
        self.plot_note = label(role="muted", wrap=True)
        self.unplot = tool_button("close", "Plot the top score again", lambda: self._choose(None))
        self.run_score = label(wrap=True)
        self.left_out = label(role="warning", wrap=True)
        self.matrix_button = button("Confusion matrix…", self.show_confusion, icon="grid")
        self.accuracy: Accuracy | None = None
        self.matrix: ConfusionDialog | None = None
        self.cell_frames = FrameTiles(workspace, self, "classified")
        self._scored: list[Scored] = []
        self._labels: tuple[str, ...] = ()
        self._plotted: int | None = None  # None: whichever class is top in each frame
        self._has_run = False
        self.curve.limits = (0, 1)
        self.add_export("Export CSV…", self._export_table)
        self.add_export("Export the confusion matrix…", self._export_confusion)
        self.add_export("Export the plain frames…", self.export_frames)
        self.add_action("Load ground truth…", self.truth.ask_file, "Ctrl+Shift+G")
        self.add_action("Find a class", self.classes.search.setFocus, "Ctrl+Shift+F")
        self.classes.chosen.connect(self._choose)
        self.truth.changed.connect(self._truth_changed)
        self.truth.failed.connect(self.runs.banner.show_error)
        self.truth.join(workspace, self.task)
        self.selection.folder_changed.connect(self.outdated)
        results = holding(
            column(self.verdict, self.classes, row(self.plot_note, self.unplot), gap=6)
        )
        settings = form(("Ground truth", self.truth))
        self._plot(None)
        self.set_content(
            column(settings, self.run_score, self.left_out, self.matrix_button, gap=6), results
        )

    def draw_result(self) -> None:
        prediction: Prediction | None = self.result
        if prediction is None:
            self.classes.rows.setEnabled(False)
            self.workspace.view.set_overlay(self.task, None, ())
            return
        result = prediction.result
        assert isinstance(result, Classification)
        self._use_labels(result.labels)
        self.classes.rows.setEnabled(True)
        self.classes.show_classes(result, self._plotted)
        overlay = top_scores(result, true=self._judge(prediction.frame, result))
        items = items_of(overlay) if self.active else ()
        self.workspace.view.set_overlay(self.task, prediction.frame.ref, items)

    def model_changed(self) -> None:
        self.classes.show_classes(None, None)
        self.verdict.hide()

    def outdated(self) -> None:
        self._has_run = False
        self._explain_plot()
        self._show_accuracy(None)

    def run_over(self, scope: Scope) -> None:
        self._start(f"Classify {scope.title}", scope, truth=self.truth.truth)

    def export_overlays(self, scope: Scope, path: Destination) -> None:
        from workers.media.drawing import draw_overlay

        request, truth = self.request(scope), self.truth.truth

        def paint(found: Prediction) -> Pixels:
            assert isinstance(found.result, Classification)
            true = truth and true_classes(truth, found.result.labels).of_frame(found.frame)[1]
            return draw_overlay(found.frame.pixels, top_scores(found.result, true=true))

        self.start_job(
            f"Export {path.name}",
            lambda: export_overlays(request(), path, paint),
            done=f"Saved {path}",
        )

    def show_confusion(self) -> None:
        if self.accuracy is not None:
            self.matrix = self.matrix or confusion_dialog(
                self.accuracy, self.run_score.text(), self._scored, self.cell_frames, self
            )
            self.matrix.show()

    def _judge(self, frame: Frame, result: Classification) -> int | None:
        """Say whether the top class is right, and return the true one."""
        true, role, text = None, "muted", ""
        if self.truth.truth is not None:
            try:
                name, true = true_classes(self.truth.truth, result.labels).of_frame(frame)
            except InputError as error:
                role, text = "bad", str(error)
            else:
                text = f"The model lacks this frame's class, {name}."
                text = text if name else "This frame has no label."
        if true == result.best:
            role, text = "good", f"Right: {result.name(result.best)}"
        elif true is not None:
            rank = result.top(len(result.labels)).index(true) + 1
            role, text = "bad", f"Wrong: the true class, {result.name(true)}, ranks {rank:,}"
        set_role(self.verdict, role)
        self.verdict.setText(text)
        self.verdict.setVisible(bool(text))
        return true

    def _use_labels(self, labels: tuple[str, ...]) -> None:
        if labels != self._labels:
            self._labels = labels
            self._plot(None)

    def _choose(self, class_id: int | None) -> None:
        self._plot(class_id)
        self.show_result()

    def _plot(self, class_id: int | None) -> None:
        self._plotted = class_id
        self.curve.measure = lambda s: float(s.max() if class_id is None else s[class_id])
        self.curve.rename(
            self.curve_name if class_id is None else short_names(self._labels)[class_id]
        )
        self._explain_plot()

    def _explain_plot(self) -> None:
        if self._plotted is None:
            text = "Click a class to plot its score on the timeline."
        elif self._has_run:
            text = f"The timeline shows the score of {self.curve.name}."
        else:
            text = f"Run, to plot {self.curve.name} on the timeline."
        self.plot_note.setText(text)
        self.unplot.setVisible(self._plotted is not None)

    def _truth_changed(self) -> None:
        self.runs.banner.clear()
        self._show_accuracy(None)
        self.show_result()

    def _show_accuracy(self, accuracy: Accuracy | None) -> None:
        self.accuracy = accuracy
        self._close_matrix()
        self.cell_frames.set_tiles((), (), "", "No frames", "Click a cell of the confusion matrix.")
        if accuracy is not None:
            frames = counted(accuracy.frames, "frame")
            text = f"Top-1 {accuracy.top1:.1%} · top-5 {accuracy.top5:.1%} · {frames}"
        else:
            text = "Run, to see the accuracy." if self.truth.truth else ""
        remarks = "\n".join(accuracy.remarks) if accuracy else ""
        set_role(self.run_score, "" if accuracy else "muted")
        for line, said in ((self.run_score, text), (self.left_out, remarks)):
            line.setText(said)
            line.setVisible(bool(said))
        self.matrix_button.setVisible(accuracy is not None)

    def _close_matrix(self) -> None:
        if self.matrix is not None:
            self.matrix.deleteLater()
            self.matrix = None

    def _export_table(self) -> None:
        if (scope := self.runs.scopes.scope()) and (path := self._ask_table(scope)):
            self._start(f"Export {path.name}", scope, f"Saved {path}", tables=(path,))

    def _export_confusion(self) -> None:
        if (truth := self.truth.truth) is None:
            self.runs.banner.show_warning("A confusion matrix needs ground truth.")
        elif (scope := self.runs.scopes.scope()) and (path := self._ask_table(scope)):
            self._start(f"Export {path.name}", scope, f"Saved {path}", truth, confusion=path)

    def _ask_table(self, scope: Scope) -> Path | None:
        path, truth = self.ask_export_file(scope, ".csv", "CSV (*.csv)"), self.truth.truth
        if path and truth and path.resolve() == truth.path.resolve():
            self.runs.banner.show_warning(f"{path} is the ground truth.", "Name another file.")
            return None
        return path

    def _start(
        self, title: str, scope: Scope, done: str = "", truth: ClassTruth | None = None, **to: Any
    ) -> None:
        predict, scored = self.request(scope), list[Scored]()

        def heard(event: object) -> None:
            if isinstance(event, FrameClassified):
                self._use_labels(event.result.labels)
                # Every class's score is kept, so that any can be plotted with no second run.
                self.curve.add(event.ref, event.result.scores.astype(np.float16))
                if event.true is not None:
                    best, scores = event.result.best, event.result.scores
                    scored.append(Scored(event.ref, event.file, event.true, best, scores[best]))
                self._has_run = True
                self._explain_plot()
            elif isinstance(event, ClassifySummary):
                if (job := self.runs.job) is not None:
                    job.summary = f"Classified {counted(len(event.predictions), 'frame')}"
                if truth is self.truth.truth:
                    self._scored = scored
                    self._show_accuracy(event.accuracy)

        self.start_job(
            title, lambda: classify(ClassifyRequest(predict(), truth=truth, **to)), heard, done=done
        )
