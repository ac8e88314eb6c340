"""`map`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from workers.cli import options
from workers.cli.output import Reporter, print_json, print_table
from workers.cli.search import Folder, named_model, say_left_out
from workers.core.frames import FrameRef
from workers.media.readers import open_reader
from workers.media.scan import absolute, scan_all
from workers.search.embedding_map import EmbeddingMap
from workers.search.mapping import MapRequest, map_collection
from workers.search.status import FolderIndex

app = typer.Typer()


@app.command("map")
def map_folder(
    folder: Folder,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save each frame's place as CSV.")
    ] = None,
    top: Annotated[int, typer.Option("--top", min=1, max=5000, help="The lists' length.")] = 20,
    model: options.ModelName = None,
    weights: options.Weights = None,
    json: options.Json = False,
) -> None:
    """Project an index to 2-D, and list its near-duplicates and outliers."""
    root = absolute(folder)
    with Reporter() as reporter:
        sources, skipped = scan_all(root)
        request = MapRequest(root, tuple(sources), named_model(model, weights), top)
        (frame_map,) = reporter.follow(map_collection(request))
        say_left_out(FolderIndex(root, request.model).refresh(sources), skipped)
        if output:
            frame_map.write_csv(output)
        if json:
            print_json(_fields(frame_map))
            return
        print(f"{len(frame_map):,} frames in {frame_map.clusters.max() + 1} clusters.\n")
        pairs = [
            (f"{d.cosine:.4f}" if d.cosine else "skipped", _name(d.first), _name(d.second))
            for d in frame_map.duplicates
        ]
        print_table(("cosine", "frame", "near-duplicate"), pairs)
        print()
        outliers = [(f"{o.distance:.4f}", _name(o.ref)) for o in frame_map.outliers]
        print_table(("distance", "outlier"), outliers)


def _fields(frame_map: EmbeddingMap) -> dict[str, Any]:
    return {
        "frames": len(frame_map),
        "clusters": np.bincount(frame_map.clusters).tolist(),
        "duplicates": [
            {"first": _frame(d.first), "second": _frame(d.second), "cosine": d.cosine}
            for d in frame_map.duplicates
        ],
        "outliers": [_frame(o.ref) | {"distance": o.distance} for o in frame_map.outliers],
    }


def _frame(ref: FrameRef) -> dict[str, Any]:
    return {"source": ref.source.path, "index": ref.index, "file": _file(ref)}


def _name(ref: FrameRef) -> str:
    return _file(ref) or f"{ref.source.path}#{ref.index}"


def _file(ref: FrameRef) -> str | None:
    if ref.source.kind == "video":
        return None
    with open_reader(ref.source) as reader:
        return reader.file(ref.index)
