"""`clip`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs
from workers.cli.output import Reporter, print_json, say
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.core.frames import Pixels
from workers.core.progress import Notice, Progress
from workers.core.specs import EngineSpec, ModelSpec
from workers.core.text import counted
from workers.media.clips import Clips, save_clips
from workers.media.inputs import resolve_ranges
from workers.media.ranges import checked_range, frames_in

app = typer.Typer()

_SOURCE = "A video or a frame folder; or ranges, such as FOLDER#bookmarks or FOLDER#LIST.csv."


@app.command()
def clip(
    source: Annotated[Path, typer.Argument(help=_SOURCE)],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="FILE.mp4, .mkv, .mov or .webm; or a folder.")
    ],
    start: Annotated[
        int | None, typer.Option("--from", metavar="INDEX", help="The first frame. Default: 0.")
    ] = None,
    end: Annotated[
        int | None, typer.Option("--to", metavar="INDEX", help="The last frame, which is included.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(help="List the starts and ends here. A folder gets clips.csv.")
    ] = None,
    kind: Annotated[
        Literal["mp4", "mkv", "mov", "webm"], typer.Option("--format", help="Of a folder's clips.")
    ] = "mp4",
    rate: Annotated[
        float | None, typer.Option(help="Frames a second. Default: a video's own times, or 8.")
    ] = None,
    overlay: Annotated[
        str | None, typer.Option(metavar="TASK", help="Paint this task's results on the frames.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(min=0, max=1, help="The score from which a box is painted.")
    ] = DEFAULT_THRESHOLD,
    prompt: options.Prompt = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    engine: options.EngineName = None,
    as_json: options.Json = False,
) -> None:
    """Save exactly these frames as a video, both ends included."""
    if overlay is None and (prompt or model or weights or engine):
        raise UsageError("--model, --weights, --engine and --prompt are for --overlay TASK.")
    with Reporter() as reporter:
        ranges = resolve_ranges(source)
        if start is not None or end is not None:
            if len(ranges) > 1 or len(ranges[0]) < (opened := ranges[0].source).frames:
                raise UsageError("--from and --to count in a whole source.", "Leave out the #.")
            ranges = [checked_range(opened, start or 0, opened.frames - 1 if end is None else end)]
        if not output.suffix or output.is_dir():
            clips = Clips.folder(output, ranges, f".{kind}")
        elif len(ranges) == 1:
            clips = Clips.one(output, ranges[0])
        else:
            message = f"{output.name} is one video, but there are {len(ranges):,} ranges."
            raise UsageError(message, "Name a folder.")
        clips = replace(clips, table=csv or clips.table, rate=rate)
        protect_inputs([source], [*clips.files, clips.table])
        if overlay is None:
            events = save_clips(clips)
        else:
            from workers.cli.sample import model_and_settings

            chosen = model_and_settings(overlay, model, weights, threshold, prompt=prompt)
            events = _painted(clips, *chosen, options.engine_spec(engine), threshold)
        list(reporter.follow(events))
        say(f"Saved {counted(len(clips.saved), 'clip')} to {output}.")
        if as_json:
            print_json({"clips": clips.saved})


def _painted(
    clips: Clips,
    model: ModelSpec,
    settings: dict[str, object],
    engine: EngineSpec | None,
    threshold: float,
) -> Iterator[Progress | Notice]:
    from workers.engine.painting import export_overlays
    from workers.engine.predict import Prediction, PredictRequest
    from workers.media.drawing import draw_overlay
    from workers.tasks import get_task
    from workers.tasks.base import Task

    task, engines = get_task(model.task), set()
    if task.in_pairs or task.draw is Task.draw:
        raise UsageError(f"The task {task.name} paints nothing on a single frame.")

    def paint(found: Prediction) -> Pixels:
        engines.add(str(found.actual))
        pixels = found.frame.pixels
        return draw_overlay(pixels, task.overlay(found.result, pixels, threshold))

    request = PredictRequest(model, engine, tuple(frames_in(clips.files.values())), settings)
    yield from export_overlays(request, clips, paint)
    yield Notice(f"Engine: {', '.join(engines)}")
