"""What menus, lists and keys do with bookmarks and saved searches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtWidgets import QApplication, QInputDialog, QMenu

from guiapp.clip_export import export_clips
from guiapp.dialogs.bookmark import BookmarkDialog
from guiapp.widgets.files import ask_save_file, confirm
from guiapp.widgets.picker import add_choice
from guiapp.workspace import Workspace
from workers.core.frames import FrameRange, FrameRef, Source
from workers.core.text import counted
from workers.media.bookmarks import searches
from workers.media.bookmarks.values import Bookmark, SavedSearch
from workers.media.ranges import range_fields, save_ranges


def bookmark_frame(workspace: Workspace) -> None:
    if (at := workspace.selection.position) is not None:
        bookmark(workspace, [FrameRange(at.source, at.index, at.index)])


def bookmark_range(workspace: Workspace) -> None:
    selection = workspace.selection
    if selection.source is None or selection.range is None:
        workspace.say("Mark a range first, with I and O")
    else:
        bookmark(workspace, [FrameRange(selection.source, *selection.range)])


def bookmark(workspace: Workspace, ranges: Sequence[FrameRange]) -> None:
    what = ranges[0].span if len(ranges) == 1 else counted(len(ranges), "item")
    if len(ranges) == 1 and ranges[0] in workspace.bookmarks.marked(ranges[0].source):
        workspace.say(f"There is a bookmark on {what}. T edits it")
    elif ranges:
        said = f"Bookmarked {what}" + ". T adds tags and a note" * (len(ranges) == 1)
        workspace.bookmarks.add(ranges, on_done=lambda _: workspace.say(said))


def edit_here(workspace: Workspace) -> None:
    """The shortest bookmark that holds this frame; or a new one on it."""
    if (at := workspace.selection.position) is not None:
        around = (r for r in workspace.bookmarks.marked(at.source) if r.start <= at.index <= r.end)
        edit(workspace, [min(around, key=len, default=FrameRange(at.source, at.index, at.index))])


def edit(workspace: Workspace, chosen: Sequence[Bookmark | FrameRange]) -> None:
    """Ask for tags and a note. A range or a moment that has no bookmark gets one."""
    ranges = (one.frames if isinstance(one, Bookmark) and one.search else one for one in chosen)
    at = workspace.bookmarks.at
    if known := [one if isinstance(one, Bookmark) else at(one) or one for one in ranges]:
        BookmarkDialog(workspace, known).open()


def show(workspace: Workspace, frames: FrameRange) -> None:
    """Go to its first frame. A range is marked too, so that Space plays it."""
    workspace.show(FrameRef(frames.source, frames.start))
    workspace.selection.set_range((frames.start, frames.end) if len(frames) > 1 else None)


def step(workspace: Workspace, by: int) -> None:
    """To the start of the next (1) or the previous (-1) bookmark, through the whole folder."""
    selection, bookmarks = workspace.selection, workspace.bookmarks
    if (here := selection.position) is None:
        return
    sources = selection.sources if selection.holds(here.source) else (here.source,)
    places = [
        ((at, one.frames.start), one)
        for at, source in enumerate(sources)
        for one in bookmarks.on(source)
        if not one.search
    ]
    now = sources.index(here.source), here.index
    ahead = (one for place, one in places[::by] if (place > now if by > 0 else place < now))
    if (found := next(ahead, None)) is None:
        workspace.say("No more bookmarks this way" if places else "No bookmarks yet. B makes one")
    else:
        workspace.show(FrameRef(found.frames.source, found.frames.start))
        workspace.say(found.label[:200] or f"Bookmark on {found.frames.span}")


def export_list(workspace: Workspace, chosen: Sequence[Bookmark]) -> None:
    filters, ranges = "CSV (*.csv);;JSON (*.json)", [one.detailed() for one in chosen]
    if path := ask_save_file(workspace.window, "Export bookmarks", "bookmarks.csv", filters):
        what = f"{counted(len(ranges), 'bookmark')} to {path.name}"
        workspace.export(
            f"Export {what}",
            lambda: save_ranges(path, "bookmarks", range_fields(ranges)),
            f"Exported {what}",
            workspace.report,
        )


def add_exports(workspace: Workspace, menu: QMenu, chosen: Sequence[Bookmark]) -> None:
    ranges, count = [one.detailed() for one in chosen], len(chosen)
    clips, table = partial(export_clips, workspace, ranges), partial(export_list, workspace, chosen)
    add_choice(menu, f"Export {counted(count, 'clip')}…", clips if chosen else None)
    add_choice(menu, "Export as CSV or JSON…", table if chosen else None)


def fill_menu(workspace: Workspace, menu: QMenu, chosen: Sequence[Bookmark]) -> None:
    """A context menu's entries for some bookmarks."""
    if chosen:
        add_choice(menu, "Tags and note…", partial(edit, workspace, chosen), aside="F2")
        add_exports(workspace, menu, chosen)
    if len(chosen) == 1:
        frames = chosen[0].frames
        text = f"{frames.source.location}#{frames.start}" + f"-{frames.end}" * (len(frames) > 1)
        add_choice(menu, "Copy reference", partial(QApplication.clipboard().setText, text))


def save_search(
    workspace: Workspace,
    search: SavedSearch,
    moments: Sequence[FrameRange],
    sources: Sequence[Source],
) -> None:
    """Ask for its name. `sources` are those that were searched."""
    title, bookmarks = "Save the search", workspace.bookmarks
    suggested = search.name or search.typed[:60]
    name, given = QInputDialog.getText(workspace.window, title, "Name", text=suggested)
    if not (given and name.strip()):
        return
    save = partial(searches.save_search, replace(search, name=name), moments, sources)

    def attempt() -> bool:
        try:
            save()
        except searches.NameTakenError:
            return False
        return True

    def done(saved: bool | None) -> None:
        if saved is not False:
            workspace.say(f"Saved the search and its {counted(len(moments), 'moment')}")
        elif confirm(workspace.window, title, "Another search has that name. Replace it?"):
            bookmarks.change(partial(save, replace=True), done)

    bookmarks.change(attempt, done)
