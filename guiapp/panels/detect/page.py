"""The base of the Detect panel's further pages."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from PySide6.QtWidgets import QWidget

from guiapp.state.selection import Scope

if TYPE_CHECKING:
    from guiapp.panels.detect.panel import DetectPanel


class DetectPage(QWidget):
    """It reads the model, the settings, `box_filter` and `result` from `panel`.

    Every page hears of every run, whichever is in front.
    """

    title: ClassVar[str]

    def __init__(self, panel: DetectPanel) -> None:
        super().__init__()
        self.panel, self.workspace, self.selection = panel, panel.workspace, panel.selection

    @property
    def in_front(self) -> bool:
        return self.panel.active and self.panel.page is self

    @property
    def own_overlay(self) -> bool:
        """If so, the panel draws no boxes while this page is in front."""
        return False

    def draw(self) -> None:
        """The frame, its result or `in_front` may have changed. It runs for every frame."""

    def filter_changed(self) -> None:
        """The threshold, the classes or the ground truth."""

    def outdated(self) -> None:
        """The model, engine or settings changed: drop what earlier runs found."""

    def run_began(self, scope: Scope) -> None:
        """Run, or an export of labels."""

    def heard(self, event: object) -> None:
        """Whatever the job yields: each `FrameDetected`, and last a `DetectSummary`."""

    def run_ended(self) -> None:
        """Also if it was cancelled or failed."""

    def save_state(self) -> dict[str, Any]:
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """As `Panel`'s."""
