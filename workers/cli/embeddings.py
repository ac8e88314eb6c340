"""`embed` and `import-embeddings`: the per-video `.pt` files of existing pipelines."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from workers.cli import options
from workers.cli.output import Reporter, print_json, say
from workers.cli.search import Devices, Folder, Ray, device_names, named_model
from workers.models.catalog import model_spec
from workers.search.indexing.embed_files import EmbedRequest, embed_folders
from workers.search.indexing.import_files import ImportRequest, import_embeddings
from workers.search.indexing.requests import EmbedSetup

app = typer.Typer()

SCRIPT_MODEL = "siglip-so400m"


@app.command()
def embed(
    frames: Annotated[Path, typer.Option("--frames-path", "-fp", help="Holds the frame folders.")],
    output: Annotated[Path, typer.Option("--output-dir", "-o", help="Gets <frame folder>.pt.")],
    model: options.ModelName = SCRIPT_MODEL,
    weights: options.Weights = None,
    engine: options.EngineName = None,
    batch_size: options.BatchSize = None,
    engine_option: options.EngineOptions = None,
    devices: Devices = None,
    ray: Ray = "",
    json: options.Json = False,
) -> None:
    """Embed every frame of each frame folder, in fp32. Finished files are skipped."""
    spec = options.engine_spec(engine, batch_size, engine_option)
    setup = EmbedSetup(model_spec("embed", model, weights), spec, device_names(devices), ray)
    with Reporter() as reporter:
        (summary,) = reporter.follow(embed_folders(EmbedRequest(frames, output, setup)))
        if json:
            paths = {name: [*map(str, getattr(summary, name))] for name in ("written", "kept")}
            print_json(asdict(summary) | paths)
        engines = summary.engine and f", with {summary.engine}"
        say(
            f"Wrote {len(summary.written):,} files of {summary.frames:,} frames{engines}; "
            f"{len(summary.kept):,} were finished already."
        )


@app.command("import-embeddings")
def import_files(
    folder: Folder,
    files: Annotated[Path, typer.Argument(metavar="OUT", help="Holds <frame folder>.pt.")],
    model: options.ModelName = None,
    weights: options.Weights = None,
    engine: options.EngineName = None,
    json: options.Json = False,
) -> None:
    """Make .pt files searchable. A few frames are embedded again, to confirm their model."""
    request = ImportRequest(folder, files, named_model(model, weights), options.engine_spec(engine))
    with Reporter() as reporter:
        (summary,) = reporter.follow(import_embeddings(request))
        if json:
            print_json(asdict(summary))
        models = f", made by {' and '.join(summary.models)}" if summary.models else ""
        say(f"Imported {summary.frames:,} frames from {len(summary.sources):,} files{models}.")
        if not summary.sources:
            raise typer.Exit(2)
