"""A run's mistakes against the ground truth; or the frames that are worth labelling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QSpinBox, QStackedWidget

from guiapp.panels.detect.mistakes import tiles
from guiapp.panels.detect.mistakes.export import export_list
from guiapp.panels.detect.mistakes.figures import ClassFiguresView
from guiapp.panels.detect.mistakes.kinds import KINDS, SUGGESTED, KindPicker
from guiapp.panels.detect.mistakes.listing import Lister, Listing
from guiapp.panels.detect.mistakes.walk import Stop, Walk
from guiapp.panels.detect.page import DetectPage
from guiapp.state.lazy import Lazy
from guiapp.state.selection import Scope, grouped
from guiapp.widgets.confusion import ConfusionDialog, Matrix
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    Grow,
    button,
    column,
    combo,
    holding,
    label,
    menu_text,
    plain_tip,
    row,
)
from guiapp.widgets.messages import EmptyState
from workers.core.errors import FramescopeError
from workers.core.specs import ModelSpec
from workers.core.text import counted
from workers.tasks.detect.job import DetectionFilter, DetectSummary, FrameDetected
from workers.tasks.detect.mistakes.doubts import Seen, Suggestion
from workers.tasks.detect.mistakes.review import EVERY_MISTAKE, Case, Choice
from workers.tasks.detect.mistakes.suggestions import USUAL_COUNT, Suggested, suggest

if TYPE_CHECKING:
    from guiapp.panels.detect.panel import DetectPanel

_BACKGROUND = "(background)"
_MATRIX_KEY = (
    "Rows are the true classes, with the share that was found. Columns are the predictions. "
    "Click a cell to see its objects."
)


class MistakesPage(DetectPage):
    """It keeps the last run's boxes, and works only while it is in front."""

    title = "Mistakes"

    def __init__(self, panel: DetectPanel) -> None:
        super().__init__(panel)
        self.listing: Listing | None = None
        self.suggested: Suggested | None = None
        self.matrix: ConfusionDialog | None = None
        self._seen: Sequence[Seen] = ()
        self._arriving: list[Seen] | None = None  # during a run
        self._is_whole = self._wants_suggestions = self._stale = self._afresh = False
        self._choice = EVERY_MISTAKE
        self._lister: Lister | None = None
        self._worker = panel.make_worker("mistakes", newest_wins=True)
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self._work)
        self.tiles = tiles.MistakeTiles(self.workspace, self, "mistakes")
        self._build()
        self.kinds.chosen.connect(self._kind_chosen)
        self.figures.chosen.connect(self._class_chosen)
        self.units.activated.connect(lambda: self.choose(self._choice))
        self.count.valueChanged.connect(self._refresh)
        self.selection.folder_changed.connect(self.outdated)
        self.selection.sources_changed.connect(self._drop_lost)
        self.workspace.truth.changed.connect(self._offer_labels)
        for signal in (self.workspace.labels.saved, self.workspace.index.changed):
            signal.connect(self._knowledge_changed)
        self.tiles.export_requested.connect(partial(export_list, self))
        panel.add_export("Export the Mistakes page as CSV…", partial(export_list, self))
        self.outdated()

    @property
    def suggests(self) -> bool:
        return self._wants_suggestions or self.panel.truth.truth is None

    @property
    def busy(self) -> bool:
        return self._stale or self._worker.busy

    def choose(self, choice: Choice) -> None:
        self._choice, self._wants_suggestions, self._afresh = choice, False, True
        self._refresh()
        self.tiles.show()

    def show_confusion(self) -> None:
        if self.matrix is None:
            self.matrix = ConfusionDialog(self)
            self.matrix.chosen.connect(self._cell_chosen)
        self._fill_matrix()
        self.matrix.show()

    def label_suggested(self) -> None:
        """They become the picked frames, which the Label panel goes through."""
        if self.suggested and (frames := self.suggested.frames):
            self.selection.set_picked(grouped([one.frame.ref for one in frames]))
            self.panel.open_in_label(frames[0].frame.ref, frames[0].doubts[0].box)

    def draw(self) -> None:
        if not self.panel.active:
            self._stale |= self.suggested is not None  # a comparison may be made meanwhile
        elif self._stale:
            self._soon.start()
        self.walk.mark()

    def filter_changed(self) -> None:
        self._refresh()

    def outdated(self) -> None:
        self._seen, self._arriving, self._choice = (), None, EVERY_MISTAKE
        self._refresh()

    def run_began(self, scope: Scope) -> None:
        self._seen, self._arriving, self._is_whole = (), [], False
        self._refresh()

    def heard(self, event: object) -> None:
        if isinstance(event, FrameDetected) and self._arriving is not None:
            boxes = replace(event.found, masks=None, mask_size=None, keypoints=None)
            self._arriving.append((event.frame, boxes))
        self._is_whole |= isinstance(event, DetectSummary)

    def run_ended(self) -> None:
        self._seen, self._arriving = self._arriving or (), None
        self._refresh()

    def save_state(self) -> dict[str, Any]:
        frames, curve = bool(self.units.currentIndex()), self.curve_button.isChecked()
        return {"frames": frames, "curve": curve, "count": self.count.value()}

    def restore_state(self, state: dict[str, Any]) -> None:
        self.units.setCurrentIndex(int(bool(state.get("frames"))))
        self.curve_button.setChecked(bool(state.get("curve")))
        self.count.setValue(int(state.get("count", USUAL_COUNT)))

    def _build(self) -> None:
        self.kinds, self.figures, self.walk = (
            KindPicker(),
            ClassFiguresView(),
            Walk(self, self.tiles),
        )
        self.units = combo("Objects", "Frames", tip="What each tile of the grid shows")
        self.count = QSpinBox(minimum=1, maximum=500, value=USUAL_COUNT)
        self.count.setKeyboardTracking(False)
        self.count.setToolTip("How many frames to suggest")
        self.count.setAccessibleName("How many frames")
        for narrow in (self.units, self.count):
            narrow.setFixedWidth(92)
        self.headline, self.remarks = ElidedLabel(), ElidedLabel(role="muted")
        self.basis = label(role="muted", wrap=True)
        self.offer = button("", self._use_offer, icon="file-check-outline")
        tip = "Show them in the centre, worst first"
        self.grid_button = button("Grid", self.walk.show_grid, icon="view-grid-outline", tip=tip)
        self.matrix_button = button("Confusion…", self.show_confusion, tip="The confusion matrix")
        self.curve_button = button("PR curve", tip="Precision against recall, for the chosen class")
        self.curve_button.setCheckable(True)
        self.curve_button.toggled.connect(self.figures.plot.setVisible)
        self.figures.plot.hide()
        tip = "Open them in the Label panel, one after another"
        self.label_button = button(
            "Label them", self.label_suggested, icon="pencil-outline", tip=tip
        )
        buttons = self.grid_button, self.curve_button, self.matrix_button, self.label_button
        for one in buttons:  # or the hidden ones would widen the dock
            one.setMinimumWidth(60)
        self._without = holding(column(self.basis, STRETCH))
        self._results = holding(
            column(
                column(self.headline, self.remarks, gap=2),
                Grow(self.figures),
                Grow(self._without),
                self.walk,
                row(*buttons),
                gap=4,
            )
        )
        self.empty = EmptyState("alert-circle-check-outline", "")
        self._pages = QStackedWidget()
        for page in (self._results, self.empty):
            self._pages.addWidget(page)
        top = row(self.kinds, self.units, self.count)
        self.setLayout(column(top, self.offer, Grow(self._pages), gap=6))

    def _refresh(self) -> None:
        suggests, choice = self.suggests, self._choice
        cell = choice.cell and " → ".join(name or _BACKGROUND for name in choice.cell)
        kind = KINDS[choice.kind][0] + (f": {choice.label}" if choice.label else "")
        self.kinds.set_title(SUGGESTED if suggests else cell or kind)
        self.kinds.current = SUGGESTED if suggests else cell or choice.kind
        self.kinds.counts = None if self.panel.truth.truth is None else self.kinds.counts or {}
        for widget in (self.units, self.figures, self.curve_button, self.matrix_button):
            widget.setVisible(not suggests)
        for other in (self.count, self._without, self.label_button):
            other.setVisible(suggests)
        self._offer_labels()
        self._stale = bool(self._seen)
        if self._arriving is not None:
            self._say("Running…", "They are listed once the run ends.")
        elif not self._seen and suggests:
            hint = "With no ground truth, it suggests the frames that are worth labelling."
            self._say("Run the model over some frames", hint)
        elif not self._seen:
            self._say("Run the model over the labelled frames", "Its mistakes are listed here.")
        else:
            if (self.suggested if suggests else self.listing) is None:
                self._say("Working…")
            self._soon.start()

    def _knowledge_changed(self) -> None:
        if self.suggests:
            self._refresh()

    def _drop_lost(self) -> None:
        lost = {
            s for s in {frame.ref.source for frame, _ in self._seen} if self.selection.has_lost(s)
        }
        if lost:
            self._seen = [one for one in self._seen if one[0].ref.source not in lost]
            self._refresh()

    def _work(self) -> None:
        """A listing that is on screen in the grid is kept up to date from any page."""
        if not (self._stale and (self.in_front or (self.panel.active and self.tiles.tiles))):
            return
        self._stale, seen, box_filter = False, self._seen, self.panel.box_filter
        if self.suggests:
            self._worker.cancel_all()
            work = partial(_suggest, seen, box_filter, self.count.value(), self.panel.models.model)
            self._worker.submit(work, self._show_suggested, on_error=self._failed)
            return
        if self._lister is None or not self._lister.serves(seen, box_filter):
            self._worker.cancel_all()
            self._lister = Lister(seen, box_filter)
        frames = bool(self.units.currentIndex())
        self._worker.submit(
            partial(self._lister.listing, box_filter.threshold, self._choice, frames=frames),
            partial(self._show_listing, self._choice, frames),
            on_error=self._failed,
        )

    def _failed(self, error: FramescopeError) -> None:
        self._say(error.message, error.remedy)

    def _say(self, title: str, hint: str = "") -> None:
        """In place of any results."""
        self._worker.cancel_all()
        self.listing = self.suggested = self._lister = None
        self.empty.set_text(title, hint)
        self._pages.setCurrentWidget(self.empty)
        self.tiles.set_tiles((), (), "", title, hint)
        self.walk.set_stops((), afresh=True)
        if self.matrix is not None:
            self.matrix.deleteLater()
            self.matrix = None

    def _show_listing(self, choice: Choice, frames: bool, listing: Listing) -> None:
        self._afresh |= self.listing is None
        self.listing, self.suggested, self.kinds.counts = listing, None, listing.counts
        accuracy, groups, cases = listing.accuracy, listing.tiles, sum(map(len, listing.tiles))
        scored = counted(accuracy.frames, "frame")
        averages = (
            accuracy.map is not None and f"mAP {accuracy.map:.3f} · AP50 {accuracy.map50:.3f}"
        )
        self._show_results(f"{averages or 'No object is labelled'} · {scored}", listing.remarks)
        self.figures.show_figures(listing, choice.label)
        right = choice.kind == "correct" or (choice.cell and choice.cell[0] == choice.cell[1])
        summary = counted(cases, "object" if right else "mistake")
        summary += f" in {counted(len(groups), 'frame')}" if frames else ""
        self._list(
            Lazy(_case_stop, groups),
            [cases[0].frame.ref for cases in groups],
            Lazy(tiles.frame_tile if frames else tiles.object_tile, groups),
            f"{summary} of {choice.label}" if choice.label and not frames else summary,
            "None of this kind" if choice != EVERY_MISTAKE else "No mistakes",
            f"At a threshold of {listing.findings.threshold:.2f}, on {scored}.",
        )
        if self.matrix is not None and self.matrix.isVisible():
            self._fill_matrix()

    def _show_suggested(self, suggested: Suggested) -> None:
        self._afresh |= self.suggested is None
        self.listing, self.suggested, frames = None, suggested, suggested.frames
        headline = f"{len(frames):,} of {counted(suggested.ran, 'frame')} to label first"
        self._show_results(headline, [])
        self.basis.setText("\n\n".join(suggested.remarks))
        self.label_button.setEnabled(bool(frames))
        self._list(
            Lazy(_suggestion_stop, frames),
            [one.frame.ref for one in frames],
            Lazy(tiles.suggestion_tile, frames),
            f"{counted(len(frames), 'frame')} to label",
            "No frame stands out",
            "A model can be sure and still be wrong: label a few frames to find out.",
        )
        if self.matrix is not None:
            self.matrix.hide()

    def _show_results(self, headline: str, remarks: list[str]) -> None:
        remarks = ([] if self._is_whole else ["The run did not finish."]) + remarks
        self.headline.setText(headline)
        self.remarks.setText(" ".join(remarks))
        self.remarks.setToolTip(plain_tip("\n".join(remarks)))
        self.remarks.setVisible(bool(remarks))
        self._pages.setCurrentWidget(self._results)

    def _list(self, stops: Sequence[Stop], *listed: Any) -> None:
        self.tiles.set_tiles(*listed)
        self.walk.set_stops(stops, afresh=self._afresh)
        self._afresh = False

    def _fill_matrix(self) -> None:
        if (listing := self.listing) is not None and self.matrix is not None:
            names, counts = listing.matrix
            shown = [_BACKGROUND if name is None else name for name in names]
            heading = f"{self.headline.text()} · from a score of {listing.findings.threshold:.2f}"
            matrix = Matrix(shown, np.array(counts, np.int64), "object", background=True)
            self.matrix.set_matrix(matrix, heading, [_MATRIX_KEY, *listing.remarks])

    def _cell_chosen(self, true: int, predicted: int) -> None:
        if self.listing is not None:
            names = self.listing.matrix[0]
            self.workspace.show_panel(self.panel.task).show_page(self)
            self.choose(Choice(cell=(names[true], names[predicted])))

    def _kind_chosen(self, kind: Any) -> None:
        if kind == SUGGESTED:
            self._wants_suggestions = self.panel.truth.truth is not None
            self._refresh()
            self.tiles.show()
        else:
            self.choose(Choice(kind, self._choice.label))

    def _class_chosen(self, name: str | None) -> None:
        self.choose(Choice(self._choice.kind, name))
        self.figures.table.setFocus()  # the arrows go on to the next class

    def _offer_labels(self) -> None:
        offer = self.panel.truth.offer if self.panel.truth.truth is None else None
        self.offer.setVisible(offer is not None)
        if offer is not None:
            name = self.fontMetrics().elidedText(offer.name, Qt.TextElideMode.ElideMiddle, 140)
            self.offer.setText(menu_text(f"Use {name} as ground truth"))
            self.offer.setToolTip(plain_tip(f"{offer} lies beside the footage"))

    def _use_offer(self) -> None:
        if (offer := self.panel.truth.offer) is not None:
            self.panel.truth.load(offer)


def _suggest(
    seen: Sequence[Seen], box_filter: DetectionFilter, count: int, model: ModelSpec
) -> Suggested:
    from workers.search.known_frames import KnownFrames

    wanted = ((frame, box_filter.of_classes(found)) for frame, found in seen)
    return suggest(wanted, box_filter.threshold, count, KnownFrames(model))


def _case_stop(cases: Sequence[Case]) -> Stop:
    frame, worst = cases[0]
    more = f", and {len(cases) - 1:,} more" if cases[1:] else ""
    return Stop(frame.ref, worst.box or worst.true_box, worst.describe() + more)


def _suggestion_stop(suggestion: Suggestion) -> Stop:
    return Stop(suggestion.frame.ref, suggestion.doubts[0].box, suggestion.reason)
