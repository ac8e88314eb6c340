"""`ls`, `levels` and `frame`."""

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
from workers.media.levels import as_text
from workers.media.scan import refresh, scan_all
from workers.media.sources import levels_of, set_levels
from workers.search.export import save_frames

app = typer.Typer()


@app.command("ls")
def list_sources(folder: Path, as_json: Json = False) -> None:
    """List the videos and frame folders in FOLDER, and the files that cannot be read."""
    with Reporter():
        sources, skipped = ([open_source(folder)], []) if folder.is_file() else scan_all(folder)
    if as_json:
        rows = [{k: v for k, v in asdict(s).items() if k != "root"} for s in sources]
        print_json({"sources": rows, "skipped": [asdict(item) for item in skipped]})
        return
    if sources:
        print_table(("Source", "Kind", "Frames", "Size", "Length", "Note"), map(_row, sources))
    else:
        say(f"No videos or images in {folder}.")
    for item in skipped:
        say(f"Skipped {item.path}: {item.reason}.")


@app.command()
def levels(
    source: Annotated[Path, typer.Argument(help="A frame folder, or one image file.")],
    black: Annotated[float | None, typer.Option(help="The value to show as black.")] = None,
    white: Annotated[float | None, typer.Option(help="The value to show as white.")] = None,
    auto: Annotated[bool, typer.Option("--auto", help="Measure the images again.")] = False,
    as_json: Json = False,
) -> None:
    """Show or set the scale of SOURCE's 16-bit and floating-point grey images.

    Models see what is shown, so other levels give other results.
    """
    is_given = black is not None or white is not None
    if auto and is_given:
        raise UsageError("Give either --auto, or --black and --white.")
    with Reporter():
        opened = open_source(source)
        if auto or is_given:
            old = levels_of(opened)
            given = old[0] if black is None else black, old[1] if white is None else white
            set_levels(opened, None if auto else given)
            opened = refresh(opened)
        now = levels_of(opened)
    if as_json:
        print_json({"black": now[0], "white": now[1], "warning": opened.warning})
    else:
        print(f"{opened.name}: {_note(opened)}.")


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
    return source.path, source.kind, f"{source.frames:,}", size, length, _note(source)


def _note(source: Source) -> str:
    scale = source.levels and f"Levels {as_text(source.levels)}"
    return "; ".join(note for note in (scale, source.warning) if note)
