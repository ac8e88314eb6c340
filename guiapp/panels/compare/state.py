"""What the parts of the Compare panel share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PySide6.QtCore import QObject, Signal

from workers.compare.plan import Contender, Plan
from workers.compare.saved import Comparison
from workers.compare.summary import LABELS_CHANGED, EngineSummary, worst_frames
from workers.core.frames import FrameRef
from workers.tasks import FIRST_SHOWN


@dataclass(frozen=True, eq=False)
class Results:
    comparison: Comparison
    engines: list[EngineSummary]
    warnings: list[str]  # what would fail any gate, and what else limits the figures

    @property
    def labels_changed(self) -> bool:
        return LABELS_CHANGED in self.warnings

    def engine(self, index: int) -> EngineSummary:
        """The last one stands in for an engine that was added after the sweep."""
        return self.engines[min(index, len(self.engines) - 1)]

    def number_of(self, ref: FrameRef) -> int | None:
        """The sample that starts at a frame."""
        for source, indices, numbers in self.comparison.plan.spans():
            row = int(np.searchsorted(indices, ref.index))
            if source == ref.source and row < len(indices) and indices[row] == ref.index:
                return numbers.start + row
        return None


class CompareState(QObject):
    """Read the attributes freely, and change them by `set_...`."""

    setup_changed = Signal()
    results_changed = Signal()
    inspected_changed = Signal()
    busy_changed = Signal()
    kept_changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.setup = Plan(FIRST_SHOWN, (), ())  # a plan with no frames yet
        self.calibration: Path | None = None
        self.results: Results | None = None
        self.inspected = 1  # the engine that is held against the reference
        self.kept: tuple[str, ...] = ()  # the nodes that the user wants in fp32
        self.busy = ""  # the job that is timing engines, while nothing else may run one

    @property
    def own_results(self) -> Results | None:
        """The results, if the engines that are set up now gave them."""
        plan = self.results.comparison.plan if self.results else None
        same = plan is not None and runs_alike(plan, self.setup)
        return self.results if same else None

    @property
    def live_plan(self) -> Plan:
        """The setup, calibrated as its sweep was, so that a bad frame looks as it did there."""
        swept = self.results.comparison.plan if self.results else None
        if swept is None or swept.task != self.setup.task:
            return self.setup
        return replace(self.setup, calibration=swept.calibration, held_out=swept.held_out)

    @property
    def contender(self) -> Contender:
        """The inspected one."""
        return self.setup.contenders[self.inspected]

    def worst_of_inspected(self, count: int) -> tuple[FrameRef, ...]:
        """Its worst samples' frames in the open comparison, if it took part."""
        found = self.results.comparison if self.results else None
        if found is None or self.contender not in found.plan.contenders[1:]:
            return ()
        numbers = worst_frames(found, found.plan.contenders.index(self.contender, 1))
        return tuple(ref for number in numbers[:count] for ref in found.plan.refs(number))

    def frames_at(self, ref: FrameRef) -> tuple[FrameRef, ...]:
        """The sample at a frame. A matcher pairs it as the sweep did, or with its neighbour."""
        if not self.setup.in_pairs:
            return (ref,)
        if (results := self.own_results) and (number := results.number_of(ref)) is not None:
            return results.comparison.plan.refs(number)
        following = ref.index + 1 < ref.source.frames
        return ref, FrameRef(ref.source, ref.index + 1 if following else max(ref.index - 1, 0))

    def set_setup(self, setup: Plan) -> None:
        self.setup = setup
        self.inspected = max(1, min(self.inspected, len(setup.contenders) - 1))
        self.setup_changed.emit()

    def set_results(self, results: Results | None) -> None:
        self.results = results
        self.results_changed.emit()

    def set_inspected(self, index: int) -> None:
        if index != self.inspected and 0 < index < len(self.setup.contenders):
            self.inspected = index
            self.inspected_changed.emit()

    def set_kept(self, nodes: tuple[str, ...]) -> None:
        if nodes != self.kept:
            self.kept = nodes
            self.kept_changed.emit()

    def set_busy(self, job: str) -> None:
        self.busy = job
        self.busy_changed.emit()


def runs_alike(a: Plan, b: Plan) -> bool:
    return (a.task, a.contenders, a.settings) == (b.task, b.contenders, b.settings)
