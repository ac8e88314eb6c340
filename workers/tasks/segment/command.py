"""`framescope segment`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import UsageError
from workers.core.frames import FrameRef, FrameSet, count_frames
from workers.core.labels import class_name
from workers.core.progress import Notice, report
from workers.engine.predict import PredictRequest
from workers.media.inputs import frame_sets
from workers.models.catalog import model_spec, preset_of
from workers.tasks.segment.clicks import CLICK_PRESET, Click
from workers.tasks.segment.following.command import described, print_objects
from workers.tasks.segment.following.masks import ObjectMasks, Placed
from workers.tasks.segment.following.objects import takes_prompts
from workers.tasks.segment.following.pointing import Pointer, kept, objects_from, read_pointer
from workers.tasks.segment.job import Clicks, Look, SegmentRequest, SegmentSummary
from workers.tasks.segment.job import segment as segment_job
from workers.tasks.segment.mask_truth import read_mask_truth
from workers.tasks.segment.sam2.prompts import SAM_PRESET

app = typer.Typer()

_POINT = "[N:]X,Y[@FRAME]"


@app.command()
def segment(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, video or folder.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for palette PNGs of ids.")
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
    box: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[N:]X1,Y1,X2,Y2[@FRAME]",
            help="Around an object; repeat for more objects. With N, it corrects object N.",
        ),
    ] = None,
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
    follow: Annotated[
        bool, typer.Option("--follow", help="Follow the objects forwards and backwards.")
    ] = False,
    name: Annotated[
        list[str] | None,
        typer.Option(help="One for each object. It keeps them for the window and for `objects`."),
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
    """Segment frames: DeepLabV3's VOC classes, or with --box or --click, any object."""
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
        boxes = [read_pointer(text, "X1,Y1,X2,Y2", sets) for text in box or ()]
        points = [read_pointer(text, "X,Y", sets) for text in click or ()]
        points += [read_pointer(text, "X,Y", sets, on_object=False) for text in background or ()]
        by_hand = bool(boxes or follow or name)
        default = SAM_PRESET if by_hand else CLICK_PRESET if points else None
        spec = model_spec("segment", model or default, weights)
        objects: list[Placed] = []
        if by_hand or (points and takes_prompts(preset_of(spec))):
            objects = objects_from(boxes, points, sets)
            if not takes_prompts(preset_of(spec)):
                message = f"{spec.name} cannot mask one object, or follow it."
                raise UsageError(message, f"Use --model {SAM_PRESET}.")
        request = SegmentRequest(
            PredictRequest(spec, engine_spec, sets, {}, calibration),
            () if objects else _clicks(points),
            read_mask_truth(ground_truth, sets) if ground_truth else None,
            folder=output,
            colour=colour,
            coco=coco,
            pictures=overlay,
            look=Look(opacity, outlines, tuple(hide) if hide else None, errors),
        )
        made = None
        if objects:
            objects = kept(objects, name or (), spec, engine_spec)
            predict = replace(request.predict, sets=_frames_of(objects, sets, follow=follow))
            request = replace(request, predict=predict)
            made = partial(ObjectMasks(objects, request.truth).made, predict, follow=follow)
        for event in reporter.follow(segment_job(request, made)):
            if isinstance(event, SegmentSummary):
                summary = event
        say(f"Frames: {summary.frames:,}\nEngine: {summary.actual}")
        for remark in summary.left_out.remarks if summary.left_out else ():
            say(remark)
        listed = [described(*placed, n) for n, placed in enumerate(objects, 1)]
        if as_json:
            more = {"objects": listed} if listed else {}
            print_json({"requested": engine or "auto", **_plain(summary), **more})
        elif listed and not summary.labelled:
            print_objects(listed)
        else:
            _print(summary)


def _clicks(points: Sequence[Pointer]) -> Clicks:
    if numbered := next((point for point in points if point.number), None):
        message = f"{numbered.text!r} names an object, but this model does not tell objects apart."
        raise UsageError(message, f"Use --model {SAM_PRESET}.")
    return tuple((p.ref, Click(p.values[0], p.values[1], p.on_object)) for p in points)


def _frames_of(
    objects: Sequence[Placed], sets: Sequence[FrameSet], *, follow: bool
) -> tuple[FrameSet, ...]:
    """The sampled frames of the objects' sources; without following, the prompted ones."""
    if follow:
        own = [part for part in sets if any(part.source == source for source, _ in objects)]
        why = "Nothing was pointed at in the other sources."
    else:
        own = frame_sets(FrameRef(source, i) for source, one in objects for i in one.prompts)
        why = "Only the prompted frames are masked; --follow takes the objects to the others."
    if count_frames(own) < count_frames(sets):
        report(Notice(why))
    return tuple(own)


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
