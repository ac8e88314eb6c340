"""`ls` and `frame`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from workers.cli.footage import read_input
from workers.cli.options import Every, Fps, Json
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import UsageError
from workers.core.frames import FrameRef, Source, count_frames
from workers.core.text import clock
from workers.media.base import checked_index
from workers.media.inputs import frame_sets, open_source
from workers.media.scan import scan_all
from workers.search.export import save_frames

app = typer.Typer()

_KEYS = ("path", "kind", "frames", "width", "height", "duration", "fingerprint", "warning")


@app.command("ls")
def list_sources(folder: Path, as_json: Json = False) -> None:
    """List the videos and frame folders in FOLDER, and the files that cannot be read."""
    with Reporter():
        sources, skipped = ([open_source(folder)], []) if folder.is_file() else scan_all(folder)
    if as_json:
        rows = [{key: getattr(source, key) for key in _KEYS} for source in sources]
        print_json({"sources": rows, "skipped": [asdict(item) for item in skipped]})
        return
    if sources:
        print_table(("Source", "Kind", "Frames", "Size", "Length", "Note"), map(_row, sources))
    else:
        say(f"No videos or images in {folder}.")
    for item in skipped:
        say(f"Skipped {item.path}: {item.reason}.")


@app.command()
def frame(
    source: Annotated[Path, typer.Argument(help="A video or a frame folder; else any INPUT.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")],
    indices: Annotated[
        list[int] | None, typer.Argument(metavar="INDEX...", help="Counted from 0. Default: all.")
    ] = None,
    kind: Annotated[
        Literal["png", "jpg", "webp"], typer.Option("--format", help="PNG is exact.")
    ] = "png",
    fps: Fps = None,
    every: Every = None,
    as_json: Json = False,
) -> None:
    """Save frames exactly as they are displayed, as OUTPUT/<index>.png.

    With no INDEX, each is named after its source, as its labels and masks are.
    """
    if indices and not (fps is None and every is None):
        raise UsageError("Give either indices, or --fps or --every.")
    with Reporter() as reporter:
        if indices:
            opened = open_source(source)
            sets = tuple(frame_sets(FrameRef(opened, checked_index(opened, i)) for i in indices))
        else:
            sets = read_input(source, fps, every, reporter)
        saved = list(
            reporter.follow(save_frames(output, sets, by_index=bool(indices), suffix=f".{kind}"))
        )
        if as_json:
            print_json({"frames": [asdict(one) for one in saved]})
        elif saved:
            say(f"Saved {len(saved)} of {count_frames(sets)} frames in {output}.")


def _row(source: Source) -> tuple[object, ...]:
    length = clock(source.duration) if source.kind == "video" else ""
    size = f"{source.width}x{source.height}"
    return source.path, source.kind, f"{source.frames:,}", size, length, source.warning
