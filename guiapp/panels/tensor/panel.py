"""Any graph's outputs on the current frame, as pictures and heat maps."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QSpinBox, QTreeWidget, QTreeWidgetItem, QWidget

from guiapp.canvas.overlays import items_of
from guiapp.live import LivePanel
from guiapp.live.sliders import percent_slider
from guiapp.state.selection import Scope
from guiapp.widgets import files
from guiapp.widgets.controls import column, form, label, plain_tip
from workers.media.pictures import Destination
from workers.models.cards.tensors import show
from workers.tasks.tensor.drawing import shown_values, usual_output
from workers.tasks.tensor.job import FrameMean, Shown, TensorRequest, run_tensors
from workers.tasks.tensor.result import Tensors

if TYPE_CHECKING:
    from guiapp.workspace import Workspace


class TensorPanel(LivePanel):
    task = "tensor"
    curve_name = "Mean value"
    empty_icon = "grid"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.opacity = percent_slider(100, "How much of the frame the output covers")
        self.channel = QSpinBox(minimum=-1, maximum=-1, value=-1)
        self.channel.setSpecialValueText("All")
        self.channel.setToolTip(
            "All: colours if there are three, or else the highest at each place"
        )
        self.outputs = QTreeWidget()
        self.outputs.setRootIsDecorated(False)
        self.outputs.setAccessibleName("Outputs")
        self.outputs.setHeaderLabels(["Output", "Shape"])
        self.statistics = label(wrap=True)
        self.assumed = label(role="muted", wrap=True)
        self._chosen = ""
        self._values: Any = None  # those of the picture on screen
        self.add_export("Export the tensors as .npz…", self._export_arrays)
        self.add_export("Export the plain frames…", self.export_frames)
        self.opacity.valueChanged.connect(self.draw_result)
        self.channel.valueChanged.connect(self._shown_changed)
        self.outputs.currentItemChanged.connect(self._output_chosen)
        results = QWidget()
        results.setLayout(column(self.outputs, self.statistics, self.assumed))
        self.set_content(form(("Channel", self.channel), ("Opacity", self.opacity)), results)

    def model_changed(self) -> None:
        assumed = self.info.model.details.get("assumed", "") if self.info else ""
        self.assumed.setText(assumed)
        self.assumed.setVisible(bool(assumed))
        if self.banner.text() == assumed:
            self.banner.clear()  # it stays below the outputs
        if self.info is None:
            self._chosen = ""
            self.outputs.clear()
            self.channel.setValue(-1)

    def draw_result(self) -> None:
        self._values = None
        if self.result is None or not self.active:
            self.workspace.view.set_overlay(self.task, None, ())
            return
        frame, found = self.result.frame, self.result.result
        self._list(found)
        shown = self._shown()
        output = shown.output_of(found)
        values = shown_values(found, output, shown.channel)
        self._values = None if output.grid is None else values
        self.statistics.setText(
            f"{values.min():.4g} to {values.max():.4g}, mean {values.mean():.4g}"
            if values.size
            else ""
        )
        picture, *caption = items_of(shown.picture(found, frame.pixels))
        picture.setOpacity(shown.opacity)
        self.workspace.view.set_overlay(self.task, frame.ref, [picture, *caption])

    def run_over(self, scope: Scope) -> None:
        self.curve.clear()
        self._start(f"Run on {scope.title}", scope, f"Ran on {scope.title}")

    def export_overlays(self, scope: Scope, path: Destination) -> None:
        self._start(f"Export {path.name}", scope, f"Saved {path}", pictures=path)

    def activated(self) -> None:
        super().activated()
        self.workspace.cursor_note = self._value_at

    def deactivated(self) -> None:
        super().deactivated()
        if self.workspace.cursor_note == self._value_at:
            self.workspace.cursor_note = None

    def _shown(self) -> Shown:
        channel = self.channel.value()
        return Shown(self._chosen, None if channel < 0 else channel, self.opacity.value() / 100)

    def _list(self, found: Tensors) -> None:
        names = [output.name for output in found.outputs]
        place = names.index(self._chosen if self._chosen in names else usual_output(found).name)
        self._chosen = names[place]
        with QSignalBlocker(self.outputs), QSignalBlocker(self.channel):
            for row, output in enumerate(found.outputs):
                item = self.outputs.topLevelItem(row) or QTreeWidgetItem(self.outputs)
                item.setText(0, output.name)
                item.setText(1, show(output.array.shape))
                item.setToolTip(0, plain_tip(f"{output.name}, {output.array.dtype}"))
                if row == place:
                    self.outputs.setCurrentItem(item)
            self.channel.setMaximum(len(found.outputs[place].channels) - 1)
            self.channel.setEnabled(self.channel.maximum() > 0)

    def _output_chosen(self, item: QTreeWidgetItem | None) -> None:
        if item is not None:
            self._chosen = item.text(0)
            with QSignalBlocker(self.channel):
                self.channel.setValue(-1)
            self._shown_changed()

    def _shown_changed(self) -> None:
        self.curve.clear()
        self.draw_result()

    def _value_at(self, x: int, y: int) -> str:
        if self._values is None or self.result is None:
            return ""
        (height, width), (rows, columns) = (
            self.result.frame.pixels.shape[:2],
            self._values.shape[:2],
        )
        value = self._values[int((y + 0.5) * rows / height), int((x + 0.5) * columns / width)]
        return f"{self._chosen} {' '.join(f'{part:.4g}' for part in value.reshape(-1).tolist())}"

    def _export_arrays(self) -> None:
        scope = self.runs.scopes.scope()
        if scope and (path := files.ask_folder(self, f"Save the tensors of {scope.title} in")):
            self._start("Export tensors", scope, f"Saved tensors in {path}", folder=path)

    def _start(self, title: str, scope: Scope, done: str, **outputs: Any) -> None:
        predict, shown = self.request(scope), self._shown()

        def heard(event: object) -> None:
            if (
                isinstance(event, FrameMean)
                and replace(self._shown(), opacity=shown.opacity) == shown
            ):
                self.curve.add(event.ref, event.mean)

        self.start_job(
            title,
            lambda: run_tensors(TensorRequest(predict(), shown, **outputs)),
            None if outputs else heard,
            done=done,
        )
