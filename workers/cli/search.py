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
from workers.core.text import clock, counted, first_few, read_text
from workers.media.bookmarks import searches
from workers.media.bookmarks.values import SavedSearch, checked_name
from workers.media.inputs import parse_frame, read_frame
from workers.media.scan import absolute, scan_all
from workers.models.catalog import model_spec
from workers.search.export import (
    hit_fields,
    moment_fields,
    save_hit_images,
    write_hits_csv,
    write_moments_csv,
)
from workers.search.hits import Hit
from workers.search.indexing.requests import (
    DEFAULT_FPS,
    FOLDERS_MODEL,
    EmbedSetup,
    IndexRequest,
    IndexSummary,
)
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
    try_engines: Annotated[
        bool, typer.Option("--try-engines", help="Time every engine first, and keep the best.")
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
    if try_engines and engine not in (None, "auto"):
        raise UsageError("A trial chooses the engine.", "Give --try-engines or --engine, not both.")
    named = named_model(model, weights) or FOLDERS_MODEL
    setup = EmbedSetup(named, spec, device_names(devices), ray, try_engines)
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
                f"{summary.seconds:.1f} s, with {summary.model}"
                f"{summary.engine and ' on '}{summary.engine}."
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
        bool, typer.Option("--moments", help="Give stretches that match, with start and end.")
    ] = False,
    cutoff: Annotated[
        float | None,
        typer.Option("--cutoff", help="Give the moments whose best score is at least this."),
    ] = None,
    clips: Annotated[
        Path | None, typer.Option("--clips", metavar="DIR", help="Save the moments as videos.")
    ] = None,
    save: Annotated[
        str | None, typer.Option("--save", metavar="NAME", help="Keep the search and its moments.")
    ] = None,
    saved: Annotated[
        str | None, typer.Option("--saved", metavar="NAME", help="Give a saved search's moments.")
    ] = None,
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
    if queries and (text or csv or output or clips or save is not None):
        raise UsageError("--queries goes with none of --text, --csv, --output, --clips and --save.")
    if saved is not None and (queries or text or image or unwanted or not_image):
        raise UsageError("--saved is the whole query, so it takes no other terms.")
    if not (queries or text or image or saved is not None):
        raise UsageError("There is nothing to look for.", "Give --text, --image or --queries.")
    if region and not image:
        raise UsageError("--region is a part of --image, which is not given.")
    if save is not None:
        checked_name(save, "A search's name")
    moments = moments or any(given is not None for given in (cutoff, clips, save, saved))
    lines = _read_queries(queries) if queries else [None]
    root, spec = absolute(folder), named_model(model, weights)
    with Reporter() as reporter, Searcher(root, spec, options.engine_spec(engine)) as searcher:
        if saved is None:
            images = tuple(_crop(_picture(name), region) for name in image or ())
            not_images = tuple(map(_picture, not_image or ()))
            query = Query(tuple(text or ()), images, tuple(unwanted or ()), not_images, cutoff)
        else:
            kept = searches.load_search(saved)
            cutoff = kept.cutoff if cutoff is None else cutoff
            query = Query(kept.texts, kept.images, kept.not_texts, kept.not_images, cutoff)
        sources, skipped = scan_all(root)
        for line in lines:
            asked = query if line is None else replace(query, texts=(line,))
            found = searcher.search(asked, sources, top, moments=moments)
            reporter.clear()
            _print(found, line, json)
        ranges = [moment.frames for moment in found.moments]
        if csv and moments:
            write_moments_csv(csv, found.moments)
        elif csv:
            write_hits_csv(csv, found.hits)
        if output:
            list(reporter.follow(save_hit_images(output, _shown(found))))
        if save is not None:
            terms = query.texts, query.images, query.not_texts, query.not_images
            searches.save_search(SavedSearch(save, *terms, cutoff), ranges, sources)
            say(f"Saved the search and its {counted(len(ranges), 'moment')} as {save!r}.")
        if clips and ranges:
            from workers.media.clips import Clips, save_clips

            list(reporter.follow(save_clips(written := Clips.folder(clips, ranges))))
            say(f"Saved {counted(len(written.saved), 'clip')} to {clips}.")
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


def _shown(found: Found) -> Sequence[Hit]:
    return found.hits if found.cutoff is None else [moment.best for moment in found.moments]


def _print(found: Found, query: str | None, json: bool) -> None:
    if json:
        named = {} if query is None else {"query": query}
        spans = {"moments": [*map(moment_fields, found.moments)], "cutoff": found.cutoff}
        hits = [hit_fields(hit) for hit in _shown(found)]
        print_json({**named, "hits": hits, **({} if found.cutoff is None else spans)})
    else:
        if query is not None:
            print(f"\n{query}")
        _print_table(found)
    if found.cutoff is not None and not found.moments:
        about = "" if query is None else f" for {query!r}"
        say(f"No match{about}. {found.no_match()} --cutoff sets another.")
    elif found.cutoff is not None and not json:
        say(f"The cut-off is {found.cutoff:.3f}. --cutoff sets another.")


def _print_table(found: Found) -> None:
    headings = "score", "source", "frame", "time or file"
    rows = [
        (f"{h.score:.4f}", h.ref.source.path, h.ref.index, h.file or clock(h.time or 0))
        for h in _shown(found)
    ]
    if found.cutoff is None:
        print_table(headings, rows)
    elif rows:
        spans = [(*row, m.start, m.end) for row, m in zip(rows, found.moments, strict=True)]
        print_table((*headings, "start", "end"), spans)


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
