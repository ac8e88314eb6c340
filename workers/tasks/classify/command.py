"""`framescope classify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import UsageError
from workers.core.storage import write_json
from workers.core.text import counted
from workers.engine.predict import PredictRequest
from workers.models.catalog import model_spec
from workers.tasks.classify.accuracy import Accuracy
from workers.tasks.classify.job import ClassifyRequest, ClassifySummary
from workers.tasks.classify.job import classify as classify_job
from workers.tasks.classify.names import synonyms
from workers.tasks.classify.result import USUAL_TOP
from workers.tasks.classify.truth import read_class_truth

app = typer.Typer()

_MOST_LISTED = 20  # frames; more are counted by class


@app.command()
def classify(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, video or folder.")],
    outputs: Annotated[
        list[Path] | None, typer.Option("--output", "-o", help="FILE.csv or FILE.json.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="Classes for each frame.")] = USUAL_TOP,
    ground_truth: Annotated[
        Path | None,
        typer.Option(help="Score against class folders, a CSV of file and label, or @labels."),
    ] = None,
    confusion: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write the confusion matrix.")
    ] = None,
    overlay: Annotated[
        Path | None, typer.Option(help="Paint the top classes into a picture, a video or a folder.")
    ] = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    engine: options.EngineName = None,
    engine_options: options.EngineOptions = None,
    batch_size: options.BatchSize = None,
    calibration: options.CalibrationInput = None,
    fps: options.Fps = None,
    every: options.Every = None,
    as_json: options.Json = False,
) -> None:
    """Classify frames with a timm, transformers or ONNX classifier; by default, as ImageNet."""
    outputs = outputs or []
    for path in outputs:
        if path.suffix.lower() not in (".csv", ".json"):
            raise UsageError(f"Cannot tell the format of {path}.", "Name FILE.csv or FILE.json.")
    if confusion and not ground_truth:
        raise UsageError("--confusion needs --ground-truth.")
    if confusion and (confusion.suffix.lower() != ".csv" or confusion in outputs):
        raise UsageError("--confusion needs a .csv file of its own.")
    tables = tuple(path for path in outputs if path.suffix.lower() == ".csv")
    engine_spec = options.engine_spec(engine, batch_size, engine_options)
    with Reporter() as reporter:
        sets = read_input(source, fps, every, reporter)
        protect_inputs([source, ground_truth], [*outputs, overlay, confusion])
        request = ClassifyRequest(
            PredictRequest(
                model_spec("classify", model, weights), engine_spec, sets, {}, calibration
            ),
            top,
            read_class_truth(ground_truth, sets) if ground_truth else None,
            tables,
            overlay,
            confusion,
        )
        for event in reporter.follow(classify_job(request)):
            if isinstance(event, ClassifySummary):
                summary = event
        document = {"requested": engine or "auto", **summary.plain()}
        for path in set(outputs).difference(tables):
            write_json(path, document)
        say(f"Frames: {len(summary.predictions):,}\nEngine: {summary.actual}")
        for remark in summary.accuracy.remarks if summary.accuracy else ():
            say(remark)
        if as_json:
            print_json(document)
        elif summary.accuracy:
            _print_accuracy(summary.accuracy)
        else:
            _print_classes(summary)


def _print_classes(summary: ClassifySummary) -> None:
    if len(summary.predictions) > _MOST_LISTED:
        print_table(("Top class", "Frames"), summary.classes.items())
        return
    rows = [
        (
            found["file"] or f"{found['source']}#{found['index']}",
            ", ".join(
                f"{synonyms(label)[0]} {score:.2f}"
                for label, score in zip(found["labels"], found["scores"], strict=True)
            ),
        )
        for found in summary.predictions
    ]
    print_table(("Frame", "Classes"), rows)


def _print_accuracy(accuracy: Accuracy) -> None:
    rows = [(n, c.frames, f"{c.top1:.1%}", f"{c.top5:.1%}") for n, c in accuracy.by_class.items()]
    print_table(("Class", "Frames", "Top-1", "Top-5"), rows)
    frames = counted(accuracy.frames, "labelled frame")
    print(f"\nTop-1 {accuracy.top1:.1%}, top-5 {accuracy.top5:.1%}, on {frames}")
