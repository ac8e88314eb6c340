"""The Match panel's settings, and the choice of a frame's partner."""

from __future__ import annotations

from typing import Any

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QSpinBox, QWidget

from guiapp.live import LivePanel
from guiapp.live.sliders import percent_slider
from guiapp.widgets import files
from guiapp.widgets.controls import (
    ElidedLabel,
    Grow,
    Section,
    action_button,
    column,
    combo,
    form,
    label,
    row,
)
from workers.core.frames import FrameRef
from workers.media.inputs import open_source
from workers.tasks.match.pair import Pairing
from workers.tasks.match.ransac import GeometryKind, Ransac
from workers.tasks.match.settings import MAX_KEYPOINTS, NATIVE, MatchSettings
from workers.tasks.match.views import View

VIEWS: dict[View, str] = {
    "confidence": "Matches, by confidence",
    "ransac": "Inliers against outliers",
    "inliers": "Inliers only",
    "blend": "Warped blend",
}
_GEOMETRIES: dict[GeometryKind, str] = {"homography": "Homography", "fundamental": "Fundamental"}
_SIZES = {None: "The model's own", NATIVE: "The frame's own"} | {
    side: f"{side} px" for side in (320, 512, 640, 800, 1024, 1600, 2048)
}
_AUTOMATIC = -0.001  # the keypoint threshold's lowest step


def frame_name(ref: FrameRef) -> str:
    return ref.source.name if ref.source.kind == "image" else f"{ref.source.name} #{ref.index}"


def _spin(box: Any, low: float, high: float, value: float, step: float, tip: str) -> Any:
    box.setRange(low, high)
    box.setValue(value)
    box.setSingleStep(step)
    box.setToolTip(tip)
    box.setKeyboardTracking(False)
    return box


class PairingBar(QWidget):
    """A pinned frame, or else a gap."""

    changed = Signal()

    def __init__(self, panel: LivePanel) -> None:
        super().__init__()
        self.pinned: FrameRef | None = None
        self.wanted_gap = 10  # the box shows less while the source is shorter
        self._panel, self._selection = panel, panel.selection
        self._worker = panel.make_worker("pinning", newest_wins=True)
        tip = "Match each frame with the one this far on; below 0, with an earlier one"
        self.gap = _spin(QSpinBox(suffix=" frames on"), -1, 1, 1, 1, tip)
        tip = "Keep this frame, and match it with any frame that you go to, in any source"
        self.pin = panel.add_action(
            "Pin this frame", self._toggle, "Ctrl+P", icon="pin-outline", tip=tip, checkable=True
        )
        self.pin.setIconText("Pin")
        self.pin_file = panel.add_action(
            "Pin an image file…", self._ask_file, "Ctrl+Shift+P", icon="image-plus-outline"
        )
        self._name = ElidedLabel()
        buttons = action_button(self.pin, with_text=True), action_button(self.pin_file)
        self.setLayout(row(Grow(self._name), Grow(self.gap), *buttons))
        self.gap.valueChanged.connect(self._gap_typed)
        self._selection.source_changed.connect(self.fit_gap)
        self._selection.folder_changed.connect(lambda: self.set_pinned(None))
        self._selection.sources_changed.connect(self._follow_sources)
        self.fit_gap()
        self._name.hide()

    def pairing(self) -> Pairing:
        return Pairing(self.pinned, self.gap.value())

    def set_pinned(self, ref: FrameRef | None) -> None:
        before, self.pinned = self.pinned, ref
        self.pin.setChecked(ref is not None)
        self._name.setText(frame_name(ref) if ref else "")
        self._name.setVisible(ref is not None)
        self.gap.setVisible(ref is None)
        if ref != before:
            self.changed.emit()

    def fit_gap(self) -> None:
        source, before = self._selection.source, self.gap.value()
        most = max(1, source.frames - 1) if source else abs(self.wanted_gap)
        with QSignalBlocker(self.gap):
            self.gap.setRange(-most, most)
            self.gap.setValue(self.wanted_gap)
        if self.gap.value() != before and self.pinned is None:
            self.changed.emit()

    def _gap_typed(self, gap: int) -> None:
        self.wanted_gap = gap
        self.changed.emit()

    def _toggle(self) -> None:
        frame = self._selection.frame
        self.set_pinned(frame.ref if frame and self.pinned is None else None)

    def _ask_file(self) -> None:
        if path := files.ask_open_file(self, "Pin an image"):
            self._worker.submit(
                lambda: FrameRef(open_source(path), 0),
                self.set_pinned,
                on_error=self._panel.banner.show_error,
            )

    def _follow_sources(self) -> None:
        if self.pinned is not None and self._selection.has_lost(self.pinned.source):
            self.set_pinned(None)


class MatchControls(QWidget):
    changed = Signal()  # the matches or their geometry must be worked out again
    look_changed = Signal()

    def __init__(self, pairing: PairingBar) -> None:
        super().__init__()
        self._floor: float | None = None  # None until the user moves the slider
        self.views = combo(*VIEWS.values(), tip="What the frames show")
        self.share = percent_slider(50, "From B alone to the warped A alone")
        self.threshold = percent_slider(0, "Keep matches above this confidence")
        self._threshold_text = label("0.00")
        self.kinds = combo(
            *_GEOMETRIES.values(),
            tip="Homography: a plane, or a camera that only turns. Fundamental: any still scene.",
        )
        tip = "How far an inlier may lie from where the geometry puts it"
        self.pixels = _spin(QDoubleSpinBox(suffix=" px", decimals=1), 0.1, 99, 3, 0.5, tip)
        self.sizes = combo(*_SIZES.values(), tip="The long side that the extractor sees")
        tip = "The most keypoints to keep in a frame"
        self.limit = _spin(QSpinBox(), 1, MAX_KEYPOINTS, MatchSettings.max_keypoints, 256, tip)
        box = QDoubleSpinBox(decimals=4)
        box.setSpecialValueText("The model's own")
        tip = "Keep keypoints above this score"
        self.keypoint_threshold = _spin(box, _AUTOMATIC, 999, _AUTOMATIC, 0.001, tip)
        tip = "SIFT keeps a match whose distance is below this share of the next best"
        self.ratio = _spin(QDoubleSpinBox(), 0.05, 1, MatchSettings.ratio, 0.05, tip)
        self._main = form(
            ("Match with", pairing),
            ("Show", self.views),
            ("Blend", self.share),
            ("Confidence", row(self.threshold, self._threshold_text)),
            ("RANSAC", row(self.kinds, self.pixels)),
        )
        self._extraction = form(
            ("Size", self.sizes),
            ("Keypoints", self.limit),
            ("Threshold", self.keypoint_threshold),
            ("Ratio", self.ratio),
        )
        self.setLayout(column(self._main, Section("Extraction", self._extraction), gap=4))
        self._main.setRowVisible(self.share, False)
        self.views.currentIndexChanged.connect(self._view_chosen)
        self.share.valueChanged.connect(self.look_changed)
        self.threshold.valueChanged.connect(self._threshold_moved)
        self.kinds.currentIndexChanged.connect(self._kind_chosen)
        self.sizes.currentIndexChanged.connect(self.changed)
        for spin in (self.pixels, self.limit, self.keypoint_threshold, self.ratio):
            spin.valueChanged.connect(self.changed)

    @property
    def view(self) -> View:
        return list(VIEWS)[self.views.currentIndex()]

    def settings(self) -> MatchSettings:
        floor = self.keypoint_threshold.value()
        return MatchSettings(
            size=list(_SIZES)[self.sizes.currentIndex()],
            max_keypoints=self.limit.value(),
            keypoint_threshold=None if floor < 0 else floor,
            match_threshold=self._floor,
            ratio=round(self.ratio.value(), 2),
        )

    def ransac(self) -> Ransac:
        return Ransac(list(_GEOMETRIES)[self.kinds.currentIndex()], self.pixels.value())

    def adopt_model(self, details: dict[str, Any]) -> None:
        """Scores mean other things to another model, so its own threshold applies again."""
        self._floor = None
        self._extraction.setRowVisible(self.ratio, bool(details.get("takes_ratio")))
        with QSignalBlocker(self.threshold):
            self.threshold.setValue(round(100 * details.get("match_threshold", 0)))
        self._threshold_text.setText(f"{self.threshold.value() / 100:.2f}")

    def state(self) -> dict[str, Any]:
        return {
            "size": self.sizes.currentText(),
            "geometry": self.kinds.currentText(),
            "keypoints": self.limit.value(),
            "pixels": self.pixels.value(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.sizes.setCurrentText(state.get("size", ""))
        self.kinds.setCurrentText(state.get("geometry", ""))
        self.limit.setValue(state.get("keypoints", self.limit.value()))
        self.pixels.setValue(state.get("pixels", self.pixels.value()))

    def _threshold_moved(self, value: int) -> None:
        self._floor = value / 100
        self._threshold_text.setText(f"{self._floor:.2f}")
        self.changed.emit()

    def _view_chosen(self) -> None:
        self._main.setRowVisible(self.share, self.view == "blend")
        if self.view == "blend":
            self.kinds.setCurrentText(_GEOMETRIES["homography"])  # nothing else can warp
        self.look_changed.emit()

    def _kind_chosen(self) -> None:
        if self.view == "blend" and self.ransac().kind != "homography":
            self.views.setCurrentText(VIEWS["ransac"])
        self.changed.emit()
