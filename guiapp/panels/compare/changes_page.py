"""The page "Before and after": what one model has fixed, and what it has made worse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker, Signal

from guiapp.panel import Panel
from guiapp.panels.compare.paired_page import PairedPage
from guiapp.panels.compare.state import CompareState
from guiapp.widgets.controls import Grow, button, column, combo, holding
from workers.compare import changes as words
from workers.compare.plan import Plan
from workers.compare.summary import LABELS_CHANGED
from workers.core.overlays import CHANGE_COLOURS, Overlay
from workers.core.text import counted
from workers.tasks.changes import Change, Changes

_LEGEND = (
    "A is before. Green is right, red is wrong, and a dashed box is a label that was not found."
)
_COLOURS = {
    "worse": words.WRONG,
    "fixed": words.RIGHT,
    "dropped class": CHANGE_COLOURS["relabelled"],
    "new class": CHANGE_COLOURS["moved"],
    "still wrong": words.ASIDE,
}


class ChangesPage(PairedPage):
    rescore_wanted = Signal()
    optimize_wanted = Signal(object)  # the ModelSpec

    def __init__(self, panel: Panel, state: CompareState) -> None:
        super().__init__(panel, state, "Objects that changed", "compare-horizontal")
        self.found: Changes | None = None
        self.listed: list[Change] = []
        self._chosen: Change | None = None
        self._groups: list[list[Change]] = []  # for each choice of `verdicts`
        self._by_sample: dict[int, list[Change]] = {}
        self.verdicts = combo(tip="Which objects to list")
        self.listing = holding(column(self.verdicts, Grow(self.rows), gap=4))
        tip = "Find the fastest file of the second model"
        self.optimize = button("Optimize…", self._optimize, icon="speedometer", tip=tip)
        self.top.addWidget(self.optimize)
        self.table.set_headings(("Class", "Objects", "AP before", "AP after"))
        self.rows.chosen.connect(self._choose)
        self.verdicts.currentIndexChanged.connect(self._list)
        for signal in (state.results_changed, state.inspected_changed, state.busy_changed):
            signal.connect(self._show)
        self._show()

    @property
    def applies(self) -> bool:
        results = self.state.results
        plan = results.comparison.plan if results else self.state.setup
        scored = plan.definition.find_changes is not None and plan.truth is not None
        return scored and (results is not None or has_two_models(plan))

    def overlays(self) -> tuple[str, Sequence[Sequence[Overlay]]]:
        results, frame = self.state.results, self.selection.frame
        if (number := results.number_of(frame.ref) if results and frame else None) is None:
            return "not compared", ()
        chosen = self._chosen if self._chosen and self._chosen.sample == number else None
        return "", [[boxes] for boxes in words.marks_of(self._by_sample.get(number, ()), chosen)]

    def _show(self) -> None:
        results, state = self.state.results, self.state
        engine = results.engine(state.inspected).index if results else 1
        found = results.comparison.changes.get(engine) if results else None
        self.set_empty(found is None)
        self.listing.setEnabled(found is not None)
        self.optimize.setEnabled(not state.busy)
        if results and results.labels_changed and not state.busy:
            self.banner.show_warning(LABELS_CHANGED, "", "Score again", self.rescore_wanted.emit)
        else:
            self.banner.clear()
        if found != self.found or not self._groups:
            self._take(found)
        if results is None or found is None:
            self._explain()
            return
        self.optimize.setVisible(has_two_models(results.comparison.plan))
        parts = words.headline(found), words.figures_text(found)
        self.heading.setText("  ·  ".join(filter(None, parts)))
        self.table.set_rows((c.name, f"{c.objects:,}", *words.precisions(c)) for c in found.classes)
        scope = f"On {counted(found.frames, 'labelled frame')}."
        self.notes.setText(" ".join([*words.class_notes(found, engine), scope, _LEGEND]))
        self.draw()

    def _explain(self) -> None:
        results = self.state.results
        if self.state.busy == "sweep":
            self.empty.set_text("Running both", "The list comes once every frame is scored.")
        elif results is None:
            self.empty.set_text("What got better?", "Sweep frames that the ground truth labels.")
        elif results.comparison.can_continue:
            self.empty.set_text("Not scored", " ".join(results.warnings[:2]))
        else:
            hint = "This comparison has no such list yet. No engine has to run for it."
            self.empty.set_text("What got better?", hint, "Score again", self.rescore_wanted.emit)

    def _take(self, found: Changes | None) -> None:
        self.found, self._by_sample = found, defaultdict(list)
        for change in found.objects if found else ():
            self._by_sample[change.sample].append(change)
        groups = words.by_verdict(found) if found else {}
        changed = [c for name, group in groups.items() if name != "still wrong" for c in group]
        self._groups = [changed, *groups.values()]
        with QSignalBlocker(self.verdicts):
            self.verdicts.clear()
            for name, group in zip(["all that changed", *groups], self._groups, strict=True):
                self.verdicts.addItem(f"{name.capitalize()} ({len(group):,})")
        self._list()

    def _list(self) -> None:
        self.listed, self._chosen = self._groups[self.verdicts.currentIndex()], None
        results = self.state.results
        self.rows.set_rows(
            [
                (_COLOURS[c.verdict], f"{words.title_of(c)}  ·  {name}", words.detail_of(c))
                for c in self.listed
                for name in [results.comparison.name(c.sample) if results else ""]
            ]
        )

    def _choose(self, place: int) -> None:
        if (results := self.state.results) is not None:
            self._chosen = self.listed[place]
            self.workspace.show(results.comparison.plan.refs(self._chosen.sample)[0])
            self.draw()

    def _optimize(self) -> None:
        if (results := self.state.results) is not None:
            contender = results.comparison.plan.contenders[
                results.engine(self.state.inspected).index
            ]
            self.optimize_wanted.emit(contender.model)


def has_two_models(plan: Plan) -> bool:
    return len({contender.model for contender in plan.contenders if contender.model}) > 1
