"""Runs queries in a worker, on an engine that stays warm between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Signal

from guiapp.panel import Panel
from workers.core.frames import Source
from workers.models.catalog import needs_download
from workers.thread import Submission, WorkerThread

if TYPE_CHECKING:
    from workers.search.queries import Found, Query, Searcher

CURVE = "Search score"


class SearchSession(QObject):
    """One query runs at a time, and only the newest waits.

    A running query is not cancelled for a newer one, since it may be loading the model.
    """

    changed = Signal()  # `found` or `busy`
    failed = Signal(object)  # a FramescopeError
    reported = Signal(object)  # a Progress or a Notice

    def __init__(self, panel: Panel, worker: WorkerThread) -> None:
        super().__init__(panel)
        self._panel, self._worker = panel, worker
        self._workspace, self._selection = panel.workspace, panel.selection
        self.found: Found | None = None
        self.busy = False
        self._waiting: tuple[Callable[[], Query], int, Sequence[Source]] | None = None
        self._era = 0  # an answer from before the last `clear` is dropped
        self._curve_submission: Submission | None = None
        self._searcher: Searcher | None = None  # these two belong to the worker
        self._searcher_key: object = None
        self._selection.folder_changed.connect(self._let_go)
        self._selection.source_changed.connect(self.plot)
        self._workspace.index.changed.connect(self._warm_up_early)

    def search(
        self, make_query: Callable[[], Query], top: int, only: Sequence[Source] = ()
    ) -> None:
        """`make_query` is called in the worker. Without `only`, all sources are searched."""
        self._waiting = make_query, top, only
        if not self.busy:
            self._next()

    def warm_up(self) -> None:
        if self._searcher is None and not self._worker.busy and self._selection.folder is not None:
            searcher, sources = self._opener(), self._selection.sources
            self._worker.submit(lambda: searcher().warm_up(sources), on_event=self.reported.emit)

    def _warm_up_early(self) -> None:
        """With the folder's first frames, so that nobody who types waits for the text tower."""
        status = self._workspace.index.status
        model = status.model if status and status.frames else None
        if self._panel.active and model is not None and not needs_download(model):
            self.warm_up()

    def clear(self) -> None:
        self._era += 1
        self._waiting = self.found = None
        self._workspace.timeline.clear_curve(CURVE)
        self._panel.forget_run()
        self.changed.emit()

    def close(self) -> None:
        """In the worker, or once the worker is closed."""
        searcher, self._searcher = self._searcher, None
        if searcher is not None:
            searcher.close()

    def _opener(self) -> Callable[[], Searcher]:
        """A function for the worker, which gives the searcher of what is chosen now."""
        root, model, engine = (
            self._selection.folder,
            self._workspace.index.model,
            self._selection.engine,
        )
        assert root is not None

        def opened() -> Searcher:
            from workers.search.queries import Searcher

            if self._searcher is None or self._searcher_key != (root, model, engine):
                self.close()
                self._searcher_key = root, model, engine
                self._searcher = Searcher(root, model, engine)
            return self._searcher

        return opened

    def _next(self) -> None:
        waiting, self._waiting = self._waiting, None
        self.busy = waiting is not None
        if waiting is not None:
            (make_query, top, only), era = waiting, self._era
            searcher, sources = self._opener(), only or self._selection.sources
            self._worker.submit(
                lambda: searcher().search(make_query(), sources, top),
                lambda found: self._accept(found) if era == self._era else None,
                on_event=self.reported.emit,
                on_error=lambda error: self.failed.emit(error) if era == self._era else None,
                on_end=self._next,
            )
        self.changed.emit()

    def _accept(self, found: Found) -> None:
        self.found = found
        self._panel.show_run(found.actual, found.ms)
        self.plot()

    def plot(self) -> None:
        """The scores of the current source on the timeline, while the panel is in front."""
        found, source, timeline = self.found, self._selection.source, self._workspace.timeline
        if self._curve_submission is not None:
            self._curve_submission.cancel()
        timeline.clear_curve(CURVE)
        if found is None or source is None or not self._panel.active:
            return
        timeline.set_curve(CURVE, source, (), ())  # takes its room at once

        def draw(curve: Any) -> None:
            if curve is not None and found is self.found:
                frames, scores = curve
                # The top is the folder's best hit, so a video with no match shows no peak.
                best = max([*(hit.score for hit in found.hits[:1]), scores.max(initial=-1)])
                best = max(best, -1 if found.cutoff is None else found.cutoff)
                limits = float(scores.min(initial=best)), float(best)
                timeline.set_curve(
                    CURVE, source, frames, scores, limits=limits, series=4, level=found.cutoff
                )

        self._curve_submission = self._worker.submit(
            lambda: self._searcher.curve(found.vector, source) if self._searcher else None, draw
        )

    def _let_go(self) -> None:
        self._worker.cancel_all()
        self.clear()
        if self._worker.isRunning():
            self._worker.submit(self.close)
