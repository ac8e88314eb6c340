"""`bookmarks`: add, list, edit and remove them, and the saved searches."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli.options import Json
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import UsageError
from workers.core.text import counted
from workers.media.bookmarks import searches, store
from workers.media.bookmarks.finding import locate
from workers.media.bookmarks.store import Record
from workers.media.bookmarks.values import Group
from workers.media.inputs import resolve_ranges, sources_at
from workers.media.ranges import range_fields, save_ranges
from workers.media.scan import absolute

app = typer.Typer()
bookmarks = typer.Typer(help="Keep frames and ranges, with tags and notes.", no_args_is_help=True)
app.add_typer(bookmarks, name="bookmarks")

Tags = Annotated[list[str] | None, typer.Option("--tag", help="For more, repeat it or use commas.")]
_FRAMES = "An image, SOURCE#INDEX, SOURCE#FIRST-LAST, a whole source, or FOLDER#LIST.csv."


@bookmarks.command()
def add(
    frames: Annotated[list[Path], typer.Argument(metavar="FRAMES...", help=_FRAMES)],
    tags: Tags = None,
    note: Annotated[str, typer.Option(help="Any text.")] = "",
    as_json: Json = False,
) -> None:
    """Bookmark frames or ranges. One that exists gains the tags and the note."""
    with Reporter():
        ids = store.add([one for path in frames for one in resolve_ranges(path)], tags or (), note)
    if as_json:
        print_json({"ids": ids})
    say(f"Saved bookmark {ids[0]}." if len(ids) == 1 else f"Saved {len(ids):,} bookmarks.")


@bookmarks.command("list")
def list_bookmarks(
    footage: Annotated[
        Path | None, typer.Argument(help="A folder or a file. Default: all, as last seen.")
    ] = None,
    tag: Annotated[str | None, typer.Option(help="Only those with this tag.")] = None,
    search: Annotated[str | None, typer.Option(help="The moments of this saved search.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Export to FILE.csv or FILE.json.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List or export the bookmarks of some footage."""
    if tag and search:
        raise UsageError("Give --tag or --search, not both.")
    with Reporter():
        group = Group("tag", tag) if tag else Group()
        if search:
            group = Group("search", searches.load_search(search).name)
        if footage is None:
            rows, missing = _stored(store.records(), group), []
        else:
            found = locate(sources_at(footage), absolute(footage))
            rows = range_fields([one.detailed() for one in group.of(found.bookmarks)])
            missing = _stored(list(found.missing), group)
    if output is not None:
        save_ranges(output, "bookmarks", rows)
        say(f"Exported {counted(len(rows), 'bookmark')} to {output}.")
    if as_json:
        print_json({"bookmarks": rows, "missing": missing})
    elif output is None and (rows or missing):
        lines = [*map(_line, rows), *(_line(row, " (missing)") for row in missing)]
        print_table(("Id", "Source", "Frames", "Tags", "Note"), lines)
    elif output is None:
        say("No bookmarks.")
    if missing:
        say(f"The frames of {counted(len(missing), 'bookmark')} are gone, or have changed.")


@bookmarks.command()
def edit(
    number: Annotated[int, typer.Argument(metavar="ID")],
    tags: Tags = None,
    untag: Annotated[list[str] | None, typer.Option(help="A tag to take off.")] = None,
    note: Annotated[str | None, typer.Option(help="It replaces the note.")] = None,
) -> None:
    """Change a bookmark's tags or its note."""
    if not (tags or untag) and note is None:
        raise UsageError("There is nothing to change.", "Give --tag, --untag or --note.")
    with Reporter():
        store.edit(number, tags or (), untag or (), note)
    say(f"Saved bookmark {number}.")


@bookmarks.command()
def remove(numbers: Annotated[list[int], typer.Argument(metavar="ID...")]) -> None:
    """Remove bookmarks. If an id is unknown, none is removed."""
    with Reporter():
        say(f"Removed {counted(len(store.remove(numbers)), 'bookmark')}.")


@bookmarks.command("searches")
def list_searches(
    name: Annotated[
        str | None, typer.Option("--remove", metavar="NAME", help="Remove it, and its moments.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the searches that `search --save` and the window have saved."""
    with Reporter():
        if name is not None:
            searches.remove_search(name)
            say(f"Removed the search {name!r}.")
        saved, records = [*map(searches.load_search, searches.search_names())], store.records()
    rows: list[dict[str, Any]] = [
        {
            "name": one.name,
            "texts": one.texts,
            "not_texts": one.not_texts,
            "pictures": len(one.images) + len(one.not_images),
            "cutoff": one.cutoff,
            "moments": sum(record.search == one.name for record in records),
        }
        for one in saved
    ]
    if as_json:
        print_json({"searches": rows})
    elif rows:
        pairs = zip(saved, rows, strict=True)
        lines = [(one.name, one.typed, row["pictures"], row["moments"]) for one, row in pairs]
        print_table(("Name", "Text", "Pictures", "Moments"), lines)
    elif name is None:
        say("No saved searches.")


def _stored(records: list[Record], group: Group) -> list[dict[str, Any]]:
    """With no footage to look at: the source's whole path, and the frames as they were counted."""
    return [
        {"source": str(at.location), "start": at.start, "end": at.end, "id": one.id}
        | {"tags": one.tags, "note": one.note, "search": one.search}
        for one in records
        for at in [one.anchor]
        if group.holds(one.tags, one.search)
    ]


def _line(row: dict[str, Any], remark: str = "") -> tuple[object, ...]:
    frames = row["start"] if row["start"] == row["end"] else f"{row['start']}-{row['end']}"
    source = row.get("start_file") if row["start"] == row["end"] else None
    return (
        row["id"],
        (source or row["source"]) + remark,
        frames,
        ", ".join(row["tags"]),
        row["note"],
    )
