"""`framescope rankings`."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options
from workers.cli.contenders import open_engines
from workers.cli.footage import read_input
from workers.cli.output import Reporter, print_json, print_table
from workers.core.errors import InputError, UsageError
from workers.core.specs import EngineSpec
from workers.core.text import check_prompt
from workers.media.inputs import parse_frame, read_frame
from workers.models.catalog import model_spec
from workers.tasks.embed.rankings import TOP_HITS, Ranker, Rankings

app = typer.Typer()


@app.command()
def rankings(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A video or a folder.")],
    text: Annotated[str, typer.Option(help="What to look for.")] = "",
    image: Annotated[str, typer.Option(metavar="FRAME", help="An image or SOURCE#INDEX.")] = "",
    engines: options.EngineNames = None,
    top: Annotated[int, typer.Option(min=1, help="Hits; half of the frames at most.")] = TOP_HITS,
    model: options.ModelName = None,
    weights: options.Weights = None,
    calibration: options.CalibrationInput = None,
    fps: options.Fps = None,
    every: options.Every = None,
    as_json: options.Json = False,
) -> None:
    """Rank the same frames for one query on each engine, and count the top hits that stay."""
    text = check_prompt(text).strip()
    if bool(text) == bool(image):
        raise UsageError("Give one query: either --text or --image.")
    if engines is None or len(engines) < 2:
        raise UsageError("There is nothing to compare with.", "Give --engine twice or more.")
    spec, specs = model_spec("embed", model, weights), [*map(EngineSpec.parse, engines)]
    with Reporter() as reporter:
        query = text or read_frame(parse_frame(image))
        sets = read_input(source, fps, every, reporter)
        with open_engines(spec, specs, sets, calibration) as (ready, plan):
            found = replace(Ranker().rank(ready, query, plan.sets), most=top)
        if len(found.refs) < 2:
            raise InputError(f"{source} gives only one frame to rank.", "Give more footage.")
        if found.scores[0].min() == found.scores[0].max():
            raise InputError("The first engine scores every frame alike, so it ranks nothing.")
        reporter.clear()
        if as_json:
            used = [{"source": ref.source.path, "index": ref.index} for ref in plan.calibration]
            print_json(
                {
                    "frames": len(found.refs),
                    "top": found.top,
                    "calibration": {"held_out": plan.held_out, "frames": used},
                    "engines": [_plain(found, *named) for named in enumerate(engines)],
                }
            )
        else:
            _print(found, engines)


def _plain(found: Rankings, engine: int, requested: str) -> dict[str, Any]:
    return {
        "requested": requested,
        "actual": asdict(found.actual[engine]),
        "overlap": found.overlap(engine),
        "hits": _hits(found, engine),
    }


def _hits(found: Rankings, engine: int) -> list[dict[str, Any]]:
    reference = found.order(0)
    return [
        {
            "source": found.refs[row].source.path,
            "index": found.refs[row].index,
            "file": found.places[row][0],
            "time": found.places[row][1],
            "score": round(float(found.scores[engine, row]), 6),
            "reference_rank": reference.index(row) + 1,
        }
        for row in found.order(engine)[: found.top]
    ]


def _print(found: Rankings, names: list[str]) -> None:
    def cell(hit: dict[str, Any]) -> str:
        return f"{hit['score']:.4f}  " + (hit["file"] or f"{hit['source']}#{hit['index']}")

    columns = [map(cell, _hits(found, engine)) for engine in range(len(names))]
    headings = "Rank", *map(str, found.actual)
    print_table(headings, zip(range(1, found.top + 1), *columns, strict=True))
    print()
    for engine, name in enumerate(names[1:], 1):
        shared = round(found.overlap(engine) * found.top)
        print(f"{name}: {shared} of the top {found.top} stay, among {len(found.refs):,} frames.")
