"""`framescope segment`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import UsageError
from workers.core.frames import FrameRef, FrameSet
from workers.core.labels import class_name
from workers.engine.predict import PredictRequest
from workers.media.inputs import parse_frame
from workers.models.catalog import model_spec
from workers.tasks.segment.clicks import CLICK_PRESET, Click
from workers.tasks.segment.job import Clicks, Look, SegmentRequest, SegmentSummary
from workers.tasks.segment.job import segment as segment_job
from workers.tasks.segment.mask_truth import read_mask_truth

app = typer.Typer()

_NUMBER = r"\s*(-?[0-9]{1,9}(?:\.[0-9]*)?)\s*"
_POINT = "X,Y[@FRAME]"


@app.command()
def segment(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, video or folder.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for palette PNGs of class ids.")
    ] = None,
    colour: Annotated[
        bool, typer.Option("--colour", "--color", help="Also write each mask as an RGB picture.")
    ] = False,
    coco: Annotated[Path | None, typer.Option(help="Write the masks as one COCO file.")] = None,
    ground_truth: Annotated[
        Path | None, typer.Option(help="Score against PNG masks, or COCO, CVAT or YOLO outlines.")
    ] = None,
    overlay: Annotated[
        Path | None, typer.Option(help="Paint the masks into a picture, a video or a folder.")
    ] = None,
    opacity: Annotated[float, typer.Option(help="Of the overlay, from 0 to 1.")] = 0.5,
    outlines: Annotated[bool, typer.Option(help="Outline the overlay's classes.")] = True,
    hide: Annotated[
        list[int] | None,
        typer.Option(metavar="ID", min=0, max=255, help="Not to paint. Default: the background."),
    ] = None,
    errors: Annotated[bool, typer.Option("--errors", help="Overlay the error map.")] = False,
    click: Annotated[
        list[str] | None,
        typer.Option(
            metavar=_POINT,
            help="A point on the object; repeat for more. FRAME is an index, an image or "
            "SOURCE#INDEX, and defaults to the first frame.",
        ),
    ] = None,
    background: Annotated[
        list[str] | None, typer.Option(metavar=_POINT, help="A point off the object.")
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
    """Segment frames: DeepLabV3's VOC classes, or with --click, any object."""
    if not 0 <= opacity <= 1:
        raise UsageError(f"--opacity must be from 0 to 1, not {opacity}.")
    if colour and output is None:
        raise UsageError("--colour writes beside the masks.", "Give -o DIR.")
    if errors and not (ground_truth and overlay):
        raise UsageError("--errors needs --ground-truth and --overlay.")
    engine_spec = options.engine_spec(engine, batch_size, engine_options)
    with Reporter() as reporter:
        sets = read_input(source, fps, every, reporter)
        protect_inputs([source, ground_truth], [output, coco, overlay])
        clicks = _clicks(click or (), True, sets) + _clicks(background or (), False, sets)
        spec = model_spec("segment", model or (CLICK_PRESET if clicks else None), weights)
        request = SegmentRequest(
            PredictRequest(spec, engine_spec, sets, {}, calibration),
            clicks,
            read_mask_truth(ground_truth, sets) if ground_truth else None,
            folder=output,
            colour=colour,
            coco=coco,
            pictures=overlay,
            look=Look(opacity, outlines, tuple(hide) if hide else None, errors),
        )
        for event in reporter.follow(segment_job(request)):
            if isinstance(event, SegmentSummary):
                summary = event
        say(f"Frames: {summary.frames:,}\nEngine: {summary.actual}")
        for remark in summary.left_out.remarks if summary.left_out else ():
            say(remark)
        if as_json:
            print_json({"requested": engine or "auto", **_plain(summary)})
        else:
            _print(summary)


def _clicks(texts: Sequence[str], on_object: bool, sets: Sequence[FrameSet]) -> Clicks:
    first = FrameRef(sets[0].source, int(sets[0].indices[0]))
    clicks = []
    for text in texts:
        found = re.fullmatch(f"{_NUMBER},{_NUMBER}(?:@(.+))?", text, re.DOTALL)
        if found is None:
            raise UsageError(f"Cannot read the point {text!r}.", "Write X,Y or X,Y@FRAME.")
        x, y, frame = found.groups()
        if frame and frame.isdecimal():
            frame = f"{first.source.location}#{frame}"
        ref = parse_frame(frame) if frame else first
        clicks.append((ref, Click(float(x), float(y), on_object)))
    return tuple(clicks)


def _plain(summary: SegmentSummary) -> dict[str, Any]:
    accuracy = {"frames": summary.labelled, **summary.overlap.summary(summary.labels)}
    accuracy |= asdict(summary.left_out) if summary.left_out else {}
    return {
        "frames": summary.frames,
        "labels": summary.labels,
        "areas": {class_name(summary.labels, c): share for c, share in summary.shares.items()},
        "actual": asdict(summary.actual),
        "accuracy": accuracy if summary.labelled else None,
    }


def _print(summary: SegmentSummary) -> None:
    iou, overlap = summary.overlap.iou, summary.overlap
    headings = ("Id", "Class", "Area", "IoU") if iou else ("Id", "Class", "Area")
    rows = [
        (
            class_id,
            class_name(summary.labels, class_id),
            f"{summary.shares.get(class_id, 0):.1%}",
            f"{iou[class_id]:.3f}" if class_id in iou else "-",
        )[: len(headings)]
        for class_id in {**summary.shares, **iou}
    ]
    print_table(headings, rows)
    if iou:
        print(
            f"\nMean IoU {overlap.mean_iou:.3f}, pixel accuracy {overlap.pixel_accuracy:.1%}, "
            f"labelled frames {summary.labelled:,}"
        )
