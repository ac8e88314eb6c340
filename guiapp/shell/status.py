"""The status bar: the frame, the pixel under the cursor, and what really ran."""

from __future__ import annotations

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QStatusBar

from guiapp import theme
from guiapp.state.selection import Selection
from guiapp.widgets.controls import ElidedLabel, Grow, holding, plain_tip, row
from workers.core.specs import RuntimeInfo, Timing
from workers.core.text import clock

_MESSAGE_MS = 6000


class StatusBar(QStatusBar):
    def __init__(self, selection: Selection) -> None:
        super().__init__(sizeGripEnabled=False)
        self._selection = selection
        self.frame = ElidedLabel()
        self.pixel = ElidedLabel(role="muted")
        self.message = ElidedLabel()
        self.engine = ElidedLabel(role="muted")
        self.message.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        layout = row(self.frame, self.pixel, Grow(self.message), self.engine, gap=22)
        layout.setContentsMargins(8, 1, 8, 1)
        parts = holding(layout)
        parts.setFont(theme.tabular(self.font()))
        self.addPermanentWidget(parts, 1)
        self._expiry = QTimer(self, singleShot=True, interval=_MESSAGE_MS)
        self._expiry.timeout.connect(self.message.clear)
        selection.frame_changed.connect(self._show_frame)

    def say(self, text: str) -> None:
        self.message.setText(text)
        self._expiry.start()

    def show_run(self, actual: RuntimeInfo, timing: Timing | float | None) -> None:
        ms = timing.total_ms if isinstance(timing, Timing) else timing
        took = "cached" if ms is None else f"{ms:,.{int(ms < 10)}f} ms"
        self.engine.setText(f"{actual}   {took}")
        lines = [f"{actual}", f"Version {actual.version}", f"Weights {actual.weights[:16]}"]
        if isinstance(timing, Timing):
            lines.append(
                f"Pre-processing {timing.pre_ms:.1f} ms, inference {timing.inference_ms:.1f} ms, "
                f"post-processing {timing.post_ms:.1f} ms"
                + (f", transfer {timing.transfer_ms:.1f} ms" if timing.transfer_ms else "")
            )
        self.engine.setToolTip(plain_tip("\n".join(lines)))

    def clear_run(self) -> None:
        self.engine.setText("")

    def _show_frame(self) -> None:
        frame = self._selection.frame
        if frame is None:
            self.frame.setText("")
            return
        height, width = frame.pixels.shape[:2]
        parts = [frame.file or frame.ref.source.name, f"frame {frame.ref.index}"]
        if frame.time is not None:
            parts.append(clock(frame.time))
        self.frame.setText("    ".join([*parts, f"{width} × {height}"]))
