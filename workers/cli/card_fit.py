"""`card fit`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.compare.fit.request import USUAL_FRAMES, FitRequest
from workers.core.errors import InputError


def fit(
    card: Annotated[Path, typer.Argument(metavar="CARD")],
    footage: Annotated[
        Path, typer.Option("--on", metavar="INPUT", help="The frames that your pipeline ran on.")
    ],
    reference: Annotated[
        Path | None, typer.Option(help="Its outputs: COCO, masks, classes or raw tensors.")
    ] = None,
    input_tensor: Annotated[
        Path | None, typer.Option(help="What it fed the graph: an .npy, or a folder of them.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the fitted card here.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the output if it exists.")
    ] = False,
    frames: Annotated[int, typer.Option(min=1, help="The most frames to use.")] = USUAL_FRAMES,
    prompt: options.Prompt = None,
    fps: options.Fps = None,
    every: options.Every = None,
    as_json: options.Json = False,
) -> None:
    """Name what your own pipeline does otherwise than the card, from what it saved."""
    from workers.compare.fit import job, wording

    protect_inputs([footage, reference, input_tensor], [output])
    if output is not None and output.suffix.lower() != ".toml":
        raise InputError(f"{output} is no name for a model card.", "Name FILE.toml.")
    if output is not None and output.exists() and not force:
        raise InputError(f"{output} exists already.", "Give --force to replace it.")
    with Reporter() as reporter:
        sets = read_input(footage, fps, every, reporter)
        settings = {"prompt": prompt} if prompt else {}
        request = FitRequest(card.absolute(), sets, reference, input_tensor, settings, frames)
        (found,) = reporter.follow(job.fit(request))
        if as_json:
            print_json(wording.fit_json(found))
            say(wording.headline(found))
        else:
            print(wording.headline(found))
            if found.differences:
                print_table(wording.headings(found), wording.rows(found))
            print(*filter(None, (wording.advice(found), *wording.remarks(found))), sep="\n")
        if output is not None and found.settled:
            found.card.save(output)
            say(f"Saved the fitted card as {output}.")
        elif output is not None:
            say(f"{output} was not written.")
        reporter.failed |= not found.settled
