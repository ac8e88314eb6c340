"""The sliders of opacities and thresholds."""

from __future__ import annotations

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QAbstractSpinBox, QDoubleSpinBox, QSlider, QWidget

from guiapp.widgets.controls import plain_tip, row


def percent_slider(value: int, tip: str) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setRange(0, 100)
    slider.setValue(value)
    slider.setToolTip(tip)
    slider.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # after a drag, the arrows still step frames
    return slider


class ThresholdSlider(QWidget):
    changed = Signal()

    def __init__(self, value: float) -> None:
        super().__init__()
        self.slider = percent_slider(0, "")
        self.slider.setMinimum(1)
        self.slider.setPageStep(5)
        self.slider.setAccessibleName("Threshold")
        self._number = QDoubleSpinBox(minimum=0.01, maximum=1, singleStep=0.05, decimals=2)
        self._number.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
        self._number.setKeyboardTracking(False)
        self._number.setFixedWidth(52)
        self.setToolTip(plain_tip("Show boxes from this score up. The model does not run again"))
        self.setLayout(row(self.slider, self._number, gap=8))
        self.slider.valueChanged.connect(self._moved)
        self._number.valueChanged.connect(self.set_value)
        self.set_value(value)

    @property
    def value(self) -> float:
        return self.slider.value() / 100

    def set_value(self, value: float) -> None:
        self.slider.setValue(round(value * 100))

    def _moved(self) -> None:
        self._number.setValue(self.value)
        self.changed.emit()
