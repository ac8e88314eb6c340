"""Saves what the page lists as CSV."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from guiapp.grid.collection import Rows
from guiapp.widgets.files import ask_save_file
from workers.tasks.detect.mistakes.reports import write_errors, write_suggestions

if TYPE_CHECKING:
    from guiapp.panels.detect.mistakes.page import MistakesPage


def export_list(page: MistakesPage, rows: Rows | None = None) -> None:
    """Those tiles, or all of them."""
    banner, truth = page.panel.runs.banner, page.panel.truth.truth
    rows = range(len(page.tiles.tiles)) if rows is None else rows
    write: Callable[[Path], None]
    if page.listing is not None and not page.busy:
        cases = [case for row in rows for case in page.listing.tiles[row]]
        name, write = "mistakes.csv", partial(write_errors, cases=cases)
    elif page.suggested is not None and not page.busy:
        frames = [page.suggested.frames[row] for row in rows]
        name, write = "to-label.csv", partial(write_suggestions, suggestions=frames)
    else:
        page.workspace.show_panel(page.panel.task).show_page(page)
        banner.show_warning("The Mistakes page has no list yet.", "Export it once it has one.")
        return
    if (path := ask_save_file(page, "Export the list", name, "CSV (*.csv)")) is None:
        return
    if truth is not None and path.resolve() == truth.path.resolve():
        banner.show_warning(f"{path} is the ground truth.", "Name another file.")
    else:
        work, done = partial(write, path), f"Saved {path}"
        page.workspace.export(f"Export {path.name}", work, done, banner.show_error)
