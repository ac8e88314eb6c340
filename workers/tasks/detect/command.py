"""`framescope detect`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.cli.sample import model_and_settings
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.engine.predict import PredictRequest
from workers.tasks.detect.decoding import require_phrases
from workers.tasks.detect.drawing import Look
from workers.tasks.detect.job import DetectionFilter, DetectRequest, DetectSummary
from workers.tasks.detect.job import detect as detect_job
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.mistakes.reports import findings_json, write_errors
from workers.tasks.detect.mistakes.review import Findings
from workers.tasks.detect.writers import Format, format_of

app = typer.Typer()


@app.command()
def detect(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, video or folder.")],
    outputs: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="FILE.json (COCO), FILE.csv, or a folder (YOLO)."),
    ] = None,
    threshold: Annotated[
        float, typer.Option(help="Keep boxes from this score up; 0 keeps every box.")
    ] = DEFAULT_THRESHOLD,
    prompt: options.Prompt = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="Keep only this class; repeat for more.")
    ] = None,
    ground_truth: Annotated[
        Path | None, typer.Option(help="Score against COCO, YOLO, VOC, CVAT, MOT or @labels.")
    ] = None,
    errors: Annotated[
        Path | None, typer.Option(help="With ground truth: save the mistakes as CSV, worst first.")
    ] = None,
    overlay: Annotated[
        Path | None, typer.Option(help="Paint the boxes into a picture, a video or a folder.")
    ] = None,
    labels: Annotated[bool, typer.Option(help="Name the overlay's boxes.")] = True,
    boxes_only: Annotated[
        bool, typer.Option("--boxes-only", help="Drop masks, poses and the boxes' rotation.")
    ] = False,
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
    """Detect objects: DETR's fixed classes, or with --prompt, Grounding DINO's free text."""
    if not 0 <= threshold <= 1:
        raise UsageError(f"--threshold must be from 0 to 1, not {threshold}.")
    if errors and not ground_truth:
        raise UsageError("--errors needs --ground-truth.", "With no labels, try `suggest`.")
    if errors and any(path.resolve() == errors.resolve() for path in outputs or ()):
        raise UsageError(f"--errors and --output both name {errors}.")
    if prompt is not None:
        require_phrases(prompt)
    engine_spec = options.engine_spec(engine, batch_size, engine_options)
    spec, settings = model_and_settings("detect", model, weights, threshold, prompt=prompt)
    with Reporter() as reporter:
        sets = read_input(source, fps, every, reporter)
        protect_inputs([source, ground_truth], [*(outputs or ()), overlay, errors])
        request = DetectRequest(
            PredictRequest(spec, engine_spec, sets, settings, calibration),
            DetectionFilter(
                threshold,
                tuple(classes) if classes else None,
                read_ground_truth(ground_truth, sets) if ground_truth else None,
            ),
            tuple((path, _format(path)) for path in outputs or ()),
            overlay,
            Look(labels=labels),
            boxes_only,
            mistakes=True,
        )
        findings = None
        for event in reporter.follow(detect_job(request)):
            if isinstance(event, DetectSummary):
                summary = event
            elif isinstance(event, Findings):
                findings = event
        if errors and findings:
            write_errors(errors, findings.chosen())
        say(f"{sum(summary.objects.values()):,} objects in {summary.frames:,} frames")
        say(f"Engine: {summary.actual}")
        accuracy = summary.accuracy
        for note in (*accuracy.notes, *accuracy.remarks) if accuracy else ():
            say(note)
        if as_json:
            mistakes = findings and findings_json(findings)
            print_json({"requested": engine or "auto", **asdict(summary), "mistakes": mistakes})
        else:
            _print(summary)
            if findings and findings.chosen():
                _print_mistakes(findings)


def _format(path: Path) -> Format:
    if format_of(path) == "yolo" and path.suffix and not path.is_dir():
        raise UsageError(
            f"Cannot tell the format of {path.name}.",
            "Name FILE.json for COCO, FILE.csv for CSV, or a folder with no suffix for YOLO.",
        )
    return format_of(path)


def _print(summary: DetectSummary) -> None:
    accuracy = summary.accuracy
    if accuracy is None:
        if summary.objects:
            print_table(("Class", "Objects"), summary.objects.items())
        return
    shapes = accuracy.of_shapes()
    tables = {"AP": accuracy.by_class} | {f"{t} AP": ap.by_class for t, ap in shapes.items()}
    rows: list[tuple[Any, ...]] = [
        (name, summary.objects.get(name, 0), *(_figure(ap.get(name)) for ap in tables.values()))
        for name in {**summary.objects, **accuracy.by_class}
    ]
    print_table(("Class", "Objects", *tables), rows)
    print(
        f"\nmAP {_figure(accuracy.map)}, at IoU 0.5 {_figure(accuracy.map50)}, at IoU 0.75 "
        f"{_figure(accuracy.map75)}, on {accuracy.frames:,} labelled frames\n"
        f"From a score of {accuracy.threshold:g}: {accuracy.hits:,} true positives, "
        f"{accuracy.false_alarms:,} false positives, {accuracy.misses:,} false negatives"
    )
    for title, ap in shapes.items():
        by = "OKS" if ap is accuracy.keypoints else "IoU"
        print(f"{title} mAP {ap.map:.3f}, at {by} 0.5 {ap.map50:.3f}, at {by} 0.75 {ap.map75:.3f}")


def _print_mistakes(findings: Findings) -> None:
    counts = ", ".join(f"{n:,} {kind}" for kind, n in findings.counts().items() if n)
    print(f"\nMistakes by kind: {counts}\n")
    rows = [
        (frame.file or f"{frame.ref.source.path}#{frame.ref.index}", outcome.describe())
        for frame, outcome in findings.chosen()[:5]
    ]
    print_table(("Frame", "Worst mistakes"), rows)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
