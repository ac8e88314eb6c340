"""`framescope track`."""

from __future__ import annotations

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.cli.sample import model_and_settings
from workers.core.errors import UsageError
from workers.core.frames import IMAGES_PER_SECOND
from workers.core.text import counted
from workers.engine.predict import PredictRequest
from workers.tasks.detect.decoding import require_phrases
from workers.tasks.detect.drawing import Look
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.tracking.counters import Counter, parse_counters
from workers.tasks.detect.tracking.crossings import Anchor, count
from workers.tasks.detect.tracking.job import TrackRequest, TrackSummary, track_job
from workers.tasks.detect.tracking.tracker import TrackerSettings
from workers.tasks.detect.tracking.writers import Format, format_of

app = typer.Typer()
_USUAL = TrackerSettings()


@app.command()
def track(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A video or folder.")],
    outputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--output", "-o", help="FILE.txt (MOT), FILE.json (COCO), FILE.csv, or a folder (MOT)."
        ),
    ] = None,
    lines: Annotated[
        list[str] | None,
        typer.Option("--line", metavar="[NAME=]X1,Y1,X2,Y2", help="Count crossings; repeatable."),
    ] = None,
    zones: Annotated[
        list[str] | None,
        typer.Option(
            "--zone",
            metavar="[NAME=]X1,Y1,X2,Y2,...",
            help="Count entries and exits of a polygon, or of a rectangle by two corners.",
        ),
    ] = None,
    anchor: Annotated[Anchor, typer.Option(help="The point of a box that crosses.")] = "centre",
    crossings: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Save a row for each crossing.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(help="A box from this score up may start a track.")
    ] = _USUAL.threshold,
    max_gap: Annotated[
        float, typer.Option(help="Seconds for which an object may be hidden, and keep its id.")
    ] = _USUAL.max_gap,
    min_duration: Annotated[
        float, typer.Option(help="Seconds for which an object must be seen at the threshold.")
    ] = _USUAL.min_duration,
    min_iou: Annotated[
        float, typer.Option(help="The least overlap of a box with where its object was expected.")
    ] = _USUAL.min_iou,
    frame_rate: Annotated[
        float | None,
        typer.Option(help=f"Frames a second in a folder of images. Default: {IMAGES_PER_SECOND}."),
    ] = None,
    prompt: options.Prompt = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="Keep only tracks of this class; repeat for more."),
    ] = None,
    ground_truth: Annotated[
        Path | None, typer.Option(help="Score against MOT, CVAT or COCO tracks, or @labels.")
    ] = None,
    overlay: Annotated[
        Path | None, typer.Option(help="Paint ids, trails and counts into a video or a folder.")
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
    """Track a detector's boxes, and count those that cross a line or enter a zone."""
    tracker = TrackerSettings(
        threshold, max_gap, min_duration, min_iou, tuple(classes or ()) or None
    )
    counters = parse_counters(lines or (), zones or ())
    files: list[tuple[Path, Format]] = [(path, format_of(path)) for path in outputs or ()]
    if crossings is not None:
        if not counters:
            raise UsageError("--crossings needs a --line or a --zone.")
        if crossings.suffix.lower() != ".csv":
            raise UsageError(f"Cannot save crossings as {crossings.name}.", "End it in .csv.")
        files.append((crossings, "crossings"))
    written = [path.resolve() for path, kind in files if kind != "mot folder"]
    if len(set(written)) < len(written) or (overlay and overlay.resolve() in written):
        raise UsageError("Two outputs have the same name.")
    if frame_rate is not None and not (math.isfinite(frame_rate) and frame_rate > 0):
        raise UsageError(f"--frame-rate must be above 0, not {frame_rate:g}.")
    if prompt is not None:
        require_phrases(prompt)
    engine_spec = options.engine_spec(engine, batch_size, engine_options)
    spec, settings = model_and_settings("detect", model, weights, threshold, prompt=prompt)
    with Reporter() as reporter:
        sets = read_input(source, fps, every, reporter)
        protect_inputs([source, ground_truth], [*(path for path, _ in files), overlay])
        has_folders = any(frames.source.kind == "frames" for frames in sets)
        if frame_rate is not None and all(frames.source.kind == "video" for frames in sets):
            raise UsageError("--frame-rate is for folders of images.", "--fps samples a video.")
        if has_folders and frame_rate is None:
            say(f"Images are taken as {IMAGES_PER_SECOND} frames a second; see --frame-rate.")
        request = TrackRequest(
            PredictRequest(spec, engine_spec, sets, settings, calibration),
            tracker,
            {frames.source: counters for frames in sets},
            anchor,
            frame_rate,
            read_ground_truth(ground_truth, sets) if ground_truth else None,
            tuple(files),
            overlay,
            Look(labels=labels),
            boxes_only,
        )
        for event in reporter.follow(track_job(request)):
            if isinstance(event, TrackSummary):
                summary = event
        told = _as_json(summary, counters)
        say(f"{counted(len(told['tracks']), 'track')} in {counted(told['frames'], 'frame')}")
        say(f"Engine: {summary.actual}")
        for note in summary.scored.notes if summary.scored else ():
            say(note)
        if as_json:
            print_json({"requested": engine or "auto", **told})
        else:
            _print(told, summary)


def _as_json(summary: TrackSummary, counters: tuple[Counter, ...]) -> dict[str, Any]:
    results, scored = summary.results, summary.scored
    return {
        "frames": sum(len(result.frames) for result in results),
        "tracks": [
            {
                "id": one.id,
                "label": one.label,
                "first": one.first,
                "last": one.last,
                "source": result.source.path,
                "boxes": len(one.indices),
                "score": round(float(one.scores.mean()), 4),
                "votes": {label: round(share, 4) for label, share in one.votes.items()},
            }
            for result in results
            for one in result.tracks.tracks
        ],
        "crossings": [
            asdict(one) | {"time": round(one.time, 6), "source": result.source.path}
            for result in results
            for one in result.crossings
        ],
        "counts": count((one for result in results for one in result.crossings), counters),
        "accuracy": scored and asdict(scored.scores) | {"notes": scored.notes},
        "actual": asdict(summary.actual),
    }


def _print(told: dict[str, Any], summary: TrackSummary) -> None:
    keys = ("id", "label", "first", "last", "boxes", *["source"] * (len(summary.results) > 1))
    if told["tracks"]:
        rows = ([one[key] for key in keys] for one in told["tracks"])
        print_table(("Track", "Class", *map(str.title, keys[2:])), rows)
    if told["counts"]:
        print()
        print_table(
            ("At", "Direction", "Count", "Classes"),
            (
                (name, way, sum(by.values()), ", ".join(f"{n} {label}" for label, n in by.items()))
                for name, ways in told["counts"].items()
                for way, by in ways.items()
            ),
        )
    if (scored := summary.scored) is not None:
        print(f"\n{scored.headline}\n{scored.switches}; {scored.errors}")
