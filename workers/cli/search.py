"""`index` and `search`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from workers.cli import options
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import InputError, UsageError
from workers.core.frames import Pixels, Sampling, Skipped
from workers.core.specs import ModelSpec
from workers.core.text import clock, first_few, read_text
from workers.media.inputs import parse_frame, read_frame
from workers.media.scan import absolute, scan_all
from workers.models.catalog import model_spec
from workers.search.export import hit_fields, moment_fields, save_hit_images, write_hits_csv
from workers.search.hits import hits_for_moments
from workers.search.indexing.requests import DEFAULT_FPS, EmbedSetup, IndexRequest, IndexSummary
from workers.search.queries import Found, Query, Searcher
from workers.search.status import IndexStatus

app = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="FOLDER", help="Videos and frame folders.")]
Devices = Annotated[
    list[str] | None,
    typer.Option("--device", "--devices", help="cuda:0,cuda:1: a host each. Default: every GPU."),
]
Ray = Annotated[
    str, typer.Option("--ray", metavar="ADDRESS", help="Run on a Ray cluster, or start `local`.")
]
_PICTURE = "An image file or SOURCE#INDEX"


def device_names(given: list[str] | None) -> tuple[str, ...]:
    return tuple(name for text in given or () for name in text.split(","))


def named_model(name: str | None, weights: Path | None) -> ModelSpec | None:
    """None leaves the model to the index."""
    return model_spec("embed", name, weights) if name or weights else None


@app.command()
def index(
    folder: Folder,
    keep_duplicates: Annotated[
        bool, typer.Option("--keep-duplicates", help="Embed frames that barely differ too.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete the vectors of what has gone or changed.")
    ] = False,
    fps: options.Fps = None,
    every: options.Every = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    engine: options.EngineName = None,
    batch_size: options.BatchSize = None,
    engine_option: options.EngineOptions = None,
    devices: Devices = None,
    ray: Ray = "",
    json: options.Json = False,
) -> None:
    """Embed what is new or changed: 2 frames a second of video, and every image."""
    from workers.search.indexing.job import index_folder

    sampling = Sampling(DEFAULT_FPS if fps is None and every is None else fps, every)
    spec = options.engine_spec(engine, batch_size, engine_option)
    setup = EmbedSetup(model_spec("embed", model, weights), spec, device_names(devices), ray)
    request = IndexRequest(folder, setup, sampling, keep_duplicates, prune)
    with Reporter() as reporter:
        events = reporter.follow(index_folder(request))
        (summary,) = (event for event in events if isinstance(event, IndexSummary))
        if json:
            print_json(asdict(summary))
        if summary.pruned:
            say(f"Pruned {summary.pruned:,} vectors.")
        if summary.sampled:
            say(
                f"Embedded {summary.embedded:,} of {summary.sampled:,} sampled frames in "
                f"{summary.seconds:.1f} s{summary.engine and ', with '}{summary.engine}."
            )
        elif not reporter.failed:
            say("The index is up to date.")


@app.command()
def search(
    folder: Folder,
    text: Annotated[list[str] | None, typer.Option("--text", help="What to look for.")] = None,
    image: Annotated[list[str] | None, typer.Option("--image", help=f"{_PICTURE}.")] = None,
    region: Annotated[
        str | None, typer.Option("--region", metavar="X,Y,W,H", help="The part of --image to use.")
    ] = None,
    unwanted: Annotated[list[str] | None, typer.Option("--not", help="What to rule out.")] = None,
    not_image: Annotated[
        list[str] | None, typer.Option("--not-image", help=f"{_PICTURE} to rule out.")
    ] = None,
    queries: Annotated[
        Path | None, typer.Option("--queries", help="A file with one text a line.")
    ] = None,
    top: Annotated[int, typer.Option("--top", help="How many hits.")] = 20,
    moments: Annotated[
        bool, typer.Option("--moments", help="Give only the best of neighbouring hits.")
    ] = False,
    csv: Annotated[Path | None, typer.Option("--csv", help="Save the hits as CSV.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the hits' frames in this folder.")
    ] = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    engine: options.EngineName = None,
    json: options.Json = False,
) -> None:
    """Find frames by text or by image, best first."""
    if queries and (text or csv or output):
        raise UsageError("--queries goes with none of --text, --csv and --output.")
    if not (queries or text or image):
        raise UsageError("There is nothing to look for.", "Give --text, --image or --queries.")
    if region and not image:
        raise UsageError("--region is a part of --image, which is not given.")
    texts = [(line,) for line in _read_queries(queries)] if queries else [tuple(text or ())]
    root, spec = absolute(folder), named_model(model, weights)
    with Reporter() as reporter, Searcher(root, spec, options.engine_spec(engine)) as searcher:
        images = tuple(_crop(_picture(name), region) for name in image or ())
        not_images = tuple(map(_picture, not_image or ()))
        sources, skipped = scan_all(root)
        asked = top
        if moments:
            asked = hits_for_moments(top, searcher.index.refresh(sources).frames)
        for wanted in texts:
            query = Query(wanted, images, tuple(unwanted or ()), not_images)
            found = searcher.search(query, sources, asked)
            if moments:
                best = found.moments[:top]
                found = replace(found, hits=tuple(moment.best for moment in best), moments=best)
            reporter.clear()
            _print(found, wanted[0] if queries else None, json, moments)
        if csv:
            write_hits_csv(csv, found.hits)
        if output:
            list(reporter.follow(save_hit_images(output, found.hits)))
        say_left_out(searcher.index.refresh(sources), skipped)
        say(f"Searched {found.searched:,} frames, with {found.actual}.")


def say_left_out(status: IndexStatus, skipped: Sequence[Skipped]) -> None:
    if behind := [path for path, known in status.sources.items() if known.state != "indexed"]:
        count = f"{len(behind):,} of {len(status.sources):,} sources"
        say(f"{count} are new, changed or partly indexed: {first_few(behind)}.")
    if status.offline:
        say(f"Offline, and left out: {first_few(status.offline)}.")
    if skipped:
        say(f"Unreadable, and left out: {first_few([item.path for item in skipped])}.")


def _print(found: Found, query: str | None, json: bool, moments: bool) -> None:
    if json:
        named = {} if query is None else {"query": query}
        spans = {"moments": [*map(moment_fields, found.moments)]} if moments else {}
        print_json({**named, "hits": [hit_fields(hit) for hit in found.hits], **spans})
        return
    if query is not None:
        print(f"\n{query}")
    rows = [
        (f"{h.score:.4f}", h.ref.source.path, h.ref.index, h.file or clock(h.time or 0))
        for h in found.hits
    ]
    print_table(("score", "source", "frame", "time or file"), rows)


def _read_queries(path: Path) -> list[str]:
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise InputError(f"{path} holds no query.")
    return lines


def _picture(name: str) -> Pixels:
    return read_frame(parse_frame(name)).pixels


def _crop(pixels: Pixels, region: str | None) -> Pixels:
    if region is None:
        return pixels
    try:
        x, y, width, height = map(int, region.split(","))
    except ValueError:
        raise UsageError(f"--region takes X,Y,W,H in whole pixels, not {region!r}.") from None
    part = pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
    if not part.size:
        raise UsageError(f"{region} is outside the {pixels.shape[1]}x{pixels.shape[0]} picture.")
    return part
