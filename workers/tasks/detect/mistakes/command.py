"""`suggest`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from workers.cli import options
from workers.cli.footage import known_frames, protect_inputs, read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.cli.sample import Threshold, model_and_settings
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.core.specs import RuntimeInfo
from workers.core.text import counted
from workers.engine.predict import PredictRequest
from workers.tasks.detect.agreement import agreement
from workers.tasks.detect.decoding import require_phrases
from workers.tasks.detect.job import DetectionFilter, DetectRequest, FrameDetected, detect
from workers.tasks.detect.mistakes.doubts import Seen
from workers.tasks.detect.mistakes.reports import suggestion_json, write_suggestions
from workers.tasks.detect.mistakes.suggestions import USUAL_COUNT
from workers.tasks.detect.mistakes.suggestions import suggest as suggest_frames

app = typer.Typer()


@app.command()
def suggest(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A video or folder.")],
    top: Annotated[int, typer.Option(min=1, max=5000, help="How many frames.")] = USUAL_COUNT,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the list as FILE.csv.")
    ] = None,
    threshold: Threshold = DEFAULT_THRESHOLD,
    prompt: options.Prompt = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="Look only at this class; repeat for more.")
    ] = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    engines: options.EngineNames = None,
    batch_size: options.BatchSize = None,
    calibration: options.CalibrationInput = None,
    fps: options.Fps = None,
    every: options.Every = None,
    as_json: options.Json = False,
) -> None:
    """List the frames that are worth labelling. A second --engine adds their disagreement."""
    if engines and engines[2:]:
        raise UsageError("Give --engine once, or twice to use the two engines' disagreement.")
    if output and output.suffix.lower() != ".csv":
        raise UsageError(f"The list is a table, so {output.name} must end in .csv.")
    if prompt is not None:
        require_phrases(prompt)
    specs = [options.engine_spec(text, batch_size) for text in engines or ()]
    first, *others = specs or [options.engine_spec(None, batch_size)]
    spec, settings = model_and_settings("detect", model, weights, threshold, prompt=prompt)
    box_filter = DetectionFilter(threshold, tuple(classes) if classes else None)
    with Reporter() as reporter:
        sets, ran = read_input(source, fps, every, reporter), list[RuntimeInfo]()
        protect_inputs([source], [output])
        request = PredictRequest(spec, first, sets, settings, calibration)

        def run(request: PredictRequest) -> Iterator[Seen]:
            for event in reporter.follow(detect(DetectRequest(request, box_filter))):
                if isinstance(event, FrameDetected):
                    yield event.frame, box_filter.of_classes(event.found).boxes_only()
                else:
                    ran.append(event.actual)

        seen, agreed = [*run(request)], None
        if others:
            ours = {frame.ref: found for frame, found in seen}
            agreed = {
                frame.ref: agreement(ours[frame.ref], theirs, threshold).value
                for frame, theirs in run(replace(request, engine=others[0]))
                if frame.ref in ours
            }
        found = suggest_frames(seen, threshold, top, known_frames(spec), agreed)
        if output:
            write_suggestions(output, found.frames)
        say(f"Suggested {len(found.frames):,} of {counted(found.ran, 'frame')}")
        for line in (*(f"Engine: {actual}" for actual in ran), *found.remarks):
            say(line)
        rows = [*map(suggestion_json, found.frames)]
        if as_json:
            counts = {name: getattr(found, name) for name in ("doubtful", "reviewed", "embedded")}
            basis = {"signals": found.signals, **counts, "remarks": found.remarks}
            engines_ran = [*map(asdict, ran)]
            print_json({"suggestions": rows, "frames": found.ran, **basis, "engines": engines_ran})
        elif rows:
            names = (row["file"] or f"{row['source']}#{row['index']}" for row in rows)
            print_table(("Frame", "Why"), zip(names, (row["reason"] for row in rows), strict=True))
