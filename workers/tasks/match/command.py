"""`framescope match` and `framescope features`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import UsageError
from workers.core.text import counted
from workers.engine.predict import PredictRequest
from workers.media.inputs import frame_sets, parse_frame
from workers.models.catalog import model_spec
from workers.tasks.match.features import export_features
from workers.tasks.match.job import (
    FrameMatched,
    MatchRequest,
    MatchSummary,
    match_along,
    match_rows,
)
from workers.tasks.match.pair import Matched, Pairing
from workers.tasks.match.ransac import NAMES, GeometryKind, Ransac
from workers.tasks.match.settings import MatchSettings
from workers.tasks.match.views import View

app = typer.Typer()

Size = Annotated[
    int | None, typer.Option(help="The long side that the extractor sees; 0 for the frame's own.")
]
MaxKeypoints = Annotated[int, typer.Option(help="Keep this many keypoints a frame, at most.")]
KeypointThreshold = Annotated[float | None, typer.Option(help="Keep keypoints above this score.")]


@app.command()
def match(
    a: Annotated[str, typer.Argument(metavar="A", help="An image or SOURCE#INDEX.")],
    b: Annotated[str | None, typer.Argument(metavar="[B]", help="The other frame.")] = None,
    pin: Annotated[
        str | None, typer.Option(metavar="FRAME", help="Match this with every frame of A.")
    ] = None,
    gap: Annotated[
        int | None, typer.Option(help="Match every frame of A with the one this many on.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write every match to FILE.csv.")
    ] = None,
    overlay: Annotated[
        Path | None, typer.Option(help="Paint the matches into a picture, a video or a folder.")
    ] = None,
    view: Annotated[View, typer.Option(help="What --overlay shows.")] = "confidence",
    share: Annotated[float, typer.Option(help="Of A in a blend, from 0 to 1.")] = 0.5,
    size: Size = None,
    max_keypoints: MaxKeypoints = MatchSettings.max_keypoints,
    keypoint_threshold: KeypointThreshold = None,
    threshold: Annotated[float | None, typer.Option(help="Keep matches above this score.")] = None,
    ratio: Annotated[float, typer.Option(help="SIFT's ratio test.")] = MatchSettings.ratio,
    geometry: Annotated[GeometryKind, typer.Option(help="What RANSAC fits.")] = Ransac.kind,
    ransac_threshold: Annotated[float, typer.Option(help="In pixels.")] = Ransac.threshold,
    model: options.ModelName = None,
    weights: options.Weights = None,
    engine: options.EngineName = None,
    engine_options: options.EngineOptions = None,
    calibration: options.CalibrationInput = None,
    fps: options.Fps = None,
    every: options.Every = None,
    as_json: options.Json = False,
) -> None:
    """Match keypoints between two frames. With --pin or --gap, A is a video or a folder."""
    if sum(choice is not None for choice in (b, pin, gap)) != 1:
        raise UsageError("Give two frames; or a video or folder with either --pin or --gap.")
    if output is not None and output.suffix.lower() != ".csv":
        raise UsageError(f"-o writes a .csv file, not {output.name}.", "For JSON, use --json.")
    if not 0 <= share <= 1:
        raise UsageError(f"--share must be from 0 to 1, not {share}.")
    settings = MatchSettings(size, max_keypoints, keypoint_threshold, threshold, ratio).changed()
    ransac = Ransac(geometry, ransac_threshold)
    engine_spec = options.engine_spec(engine, None, engine_options)
    with Reporter() as reporter:
        if b is not None:
            pairing, sets = Pairing(parse_frame(a)), tuple(frame_sets([parse_frame(b)]))
        else:
            pairing = Pairing(None if pin is None else parse_frame(pin), gap or 0)
            sets = read_input(Path(a), fps, every, reporter)
        pinned = pairing.pinned.source.location if pairing.pinned else None
        protect_inputs([Path(a), sets[0].source.location, pinned], [output, overlay])
        spec = model_spec("match", model, weights)
        predict = PredictRequest(spec, engine_spec, sets, settings, calibration)
        request = MatchRequest(predict, pairing, ransac, output, overlay, view, share)
        curve = []
        for event in reporter.follow(match_along(request)):
            if isinstance(event, FrameMatched):
                last = event.found
                curve.append(_curve_point(event))
            elif isinstance(event, MatchSummary):
                summary = event
        say(f"Engine: {summary.actual}")
        if b is not None and last.geometry.warning:
            say(last.geometry.warning)
        elif unfit := sum(point["warning"] is not None for point in curve):
            say(f"No {NAMES[geometry]} was found for {unfit:,} of {counted(len(curve), 'pair')}.")
        if as_json:
            result = {"frames": curve} if b is None else _plain(last)
            print_json({**result, "requested": engine or "auto", "actual": asdict(summary.actual)})
        elif b is None:
            rows = (
                (p["file"] or p["source"], p["index"], p["matches"], p["inliers"]) for p in curve
            )
            print_table(("Source", "Frame", "Matches", "Inliers"), rows)
        else:
            _print(last)


@app.command()
def features(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, video or folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for the .npz files.")],
    size: Size = None,
    max_keypoints: MaxKeypoints = MatchSettings.max_keypoints,
    keypoint_threshold: KeypointThreshold = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    engine: options.EngineName = None,
    engine_options: options.EngineOptions = None,
    calibration: options.CalibrationInput = None,
    fps: options.Fps = None,
    every: options.Every = None,
    as_json: options.Json = False,
) -> None:
    """Write each frame's keypoints, scores and descriptors."""
    settings = MatchSettings(size, max_keypoints, keypoint_threshold).changed()
    engine_spec = options.engine_spec(engine, None, engine_options)
    with Reporter() as reporter:
        sets = read_input(source, fps, every, reporter)
        spec = model_spec("match", model, weights)
        request = PredictRequest(spec, engine_spec, sets, settings, calibration)
        (summary,) = reporter.follow(export_features(request, output))
        say(f"Frames: {summary.frames:,}\nKeypoints: {summary.keypoints:,}")
        say(f"Engine: {summary.actual}")
        if as_json:
            print_json({"requested": engine or "auto", **asdict(summary)})


def _curve_point(event: FrameMatched) -> dict[str, Any]:
    frame = event.frame
    return {
        "source": frame.ref.source.path,
        "index": frame.ref.index,
        "file": frame.file,
        "time": frame.time,
        "matches": len(event.found.matches),
        "inliers": event.found.geometry.count,
        "warning": event.found.geometry.warning or None,
    }


def _plain(found: Matched) -> dict[str, Any]:
    geometry = found.geometry
    return {
        "matches": match_rows(found),
        "inliers": geometry.count,
        "homography": None,
        geometry.kind: None if geometry.matrix is None else geometry.matrix.tolist(),
        "is_inlier": geometry.inliers.tolist(),
        "keypoints": found.keypoints,
        "warning": geometry.warning or None,
    }


def _print(found: Matched) -> None:
    geometry = found.geometry
    print(f"{found.keypoints[0]:,} and {found.keypoints[1]:,} keypoints")
    print(f"{len(found.matches):,} matches, {geometry.count:,} inliers")
    if geometry.matrix is not None:
        print(f"The {geometry.kind} matrix, from A to B:")
        for row in geometry.matrix:
            print("".join(f"{value:14.6g}" for value in row))
