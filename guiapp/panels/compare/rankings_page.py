"""The Rankings page: one search, as the reference and another engine rank it."""

from __future__ import annotations

from PySide6.QtWidgets import QLineEdit, QWidget

from guiapp.panel import Panel
from guiapp.panels.compare.frame_page import FramePage
from guiapp.panels.compare.state import CompareState
from guiapp.state.selection import Scope
from guiapp.widgets.controls import ElidedLabel, Grow, button, column, row
from guiapp.widgets.messages import Banner
from guiapp.widgets.thumbnail_grid import ThumbnailGrid, Tile
from workers.compare.wording import letter
from workers.core.progress import Notice, Progress
from workers.core.text import MAX_PROMPT_CHARACTERS
from workers.engine.calibration import spread
from workers.media.inputs import frame_sets
from workers.tasks.embed.rankings import Ranker, Rankings

POOL = 40  # frames to rank
_HINT = f"Ranks the best {POOL} search hits, or else {POOL} frames spread over the folder."


class RankingsPage(QWidget):
    def __init__(self, panel: Panel, state: CompareState, live: FramePage) -> None:
        super().__init__()
        self._selection, self._state, self._live = panel.selection, state, live
        self.rankings: Rankings | None = None
        self._ranker = Ranker()
        self.query = QLineEdit(
            placeholderText="Describe a frame; or leave empty for frames like this one"
        )
        self.query.setMaxLength(MAX_PROMPT_CHARACTERS)
        self.query.returnPressed.connect(self.rank)
        self.run = button("Rank", self.rank, tip=_HINT, primary=True)
        self.note = ElidedLabel(_HINT, "muted")
        self.banner = Banner()
        self._titles = [ElidedLabel(role="heading") for _ in range(2)]
        self.grids = [ThumbnailGrid(panel.workspace.thumbnails, 104) for _ in range(2)]
        for grid in self.grids:
            grid.chosen.connect(panel.workspace.show)
        pairs = zip(self._titles, self.grids, strict=True)
        sides = row(*(Grow(column(title, grid, gap=4)) for title, grid in pairs), gap=12)
        self.setLayout(column(row(self.query, self.run), self.note, self.banner, sides, margin=10))
        state.setup_changed.connect(self._forget)
        panel.selection.folder_changed.connect(self._forget)
        state.inspected_changed.connect(self._show)
        state.busy_changed.connect(lambda: self.run.setEnabled(not state.busy))

    def rank(self) -> None:
        selection, plan, setup = self._selection, self._state.live_plan, self._state.setup
        query, hits = self.query.text().strip() or selection.frame, selection.hits[:POOL]
        scope: Scope | None = selection.scope("folder") or selection.scope("source")
        if query is None or scope is None or self._state.busy:
            return
        spare = selection.sources

        def work() -> Rankings:
            sets = frame_sets(hits or spread(scope.frame_sets(), POOL))
            return self._ranker.rank(self._live.engines.engines(plan, sets, spare), query, sets)

        def done(rankings: Rankings) -> None:
            self.rankings = rankings if setup is self._state.setup else None

        self.banner.clear()
        self.note.setText("Ranking…")
        self._live.worker.submit(
            work, done, on_event=self._noted, on_error=self.banner.show_error, on_end=self._show
        )

    def _noted(self, event: Progress | Notice) -> None:
        if isinstance(event, Progress):
            self.note.setText(
                event.stage + (f" {event.done / event.total:.0%}" if event.total else "…")
            )

    def _forget(self) -> None:
        self.rankings = None
        self._show()

    def _show(self) -> None:
        found, engines = self.rankings, (0, self._state.inspected)
        labels = self._state.setup.labels
        for title, grid, engine in zip(self._titles, self.grids, engines, strict=True):
            title.setText(f"{letter(engine)}: {labels[engine]}" if found else "")
            grid.set_tiles(_tiles(found, engine) if found else [])
        if found is None:
            self.note.setText(_HINT)
        else:
            shared = round(found.overlap(engines[1]) * found.top)
            self.note.setText(
                f"{shared} of the top {found.top} are the same, among {len(found.refs)} frames."
            )


def _tiles(rankings: Rankings, engine: int) -> list[Tile]:
    before = {row: place for place, row in enumerate(rankings.order(0))}
    tiles = []
    for place, row_ in enumerate(rankings.order(engine)):
        ref, rise = rankings.refs[row_], before[row_] - place
        note = f"▲ {rise}" if rise > 0 else f"▼ {-rise}" if rise else ""
        score = f"{rankings.scores[engine, row_]:.3f}"
        tiles.append(Tile(ref, f"{ref.source.name}#{ref.index}", score, str(place + 1), note))
    return tiles
