"""`framescope tensor`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from workers.cli import options, sample
from workers.cli.footage import protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.engine.predict import PredictRequest
from workers.tasks.tensor.job import Shown, TensorRequest, run_tensors

app = typer.Typer()


@app.command()
def tensor(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, video or folder.")],
    model: Annotated[str, typer.Option(help="An ONNX file, or a model card.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for each frame's .npz.")
    ] = None,
    overlay: Annotated[
        Path | None, typer.Option(help="Paint an output into a picture, a video or a folder.")
    ] = None,
    show: Annotated[str, typer.Option(metavar="NAME", help="The output to paint.")] = "",
    channel: Annotated[int | None, typer.Option(min=0, help="Paint this channel alone.")] = None,
    opacity: Annotated[float, typer.Option(min=0, max=1, help="Of the overlay.")] = 1,
    feed: Annotated[Path | None, typer.Option(help="An .npz with its other inputs.")] = None,
    engine: options.EngineName = None,
    engine_options: options.EngineOptions = None,
    calibration: options.CalibrationInput = None,
    fps: options.Fps = None,
    every: options.Every = None,
    as_json: options.Json = False,
) -> None:
    """Run any graph that takes an image. With no card, frames go in as RGB 0..1, stretched."""
    spec, settings = sample.model_and_settings("tensor", model, None, feed=feed)
    engine_spec = options.engine_spec(engine, None, engine_options)
    with Reporter() as reporter:
        sets = read_input(source, fps, every, reporter)
        protect_inputs([source, feed and feed.parent], [output])
        protect_inputs([source], [overlay])
        predict = PredictRequest(spec, engine_spec, sets, settings, calibration)
        request = TensorRequest(predict, Shown(show, channel, opacity), output, overlay)
        for event in reporter.follow(run_tensors(request)):
            summary = event
        say(f"Frames: {summary.frames:,}\nEngine: {summary.actual}")
        if as_json:
            print_json({"requested": engine or "auto", **asdict(summary)})
        else:
            rows = (
                (
                    o.name,
                    list(o.shape),
                    o.dtype,
                    "" if o.min is None else f"{o.min:.4g} to {o.max:.4g}",
                )
                for o in summary.outputs
            )
            print_table(("Output", "Shape", "Type", "Values"), rows)
