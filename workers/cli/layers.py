"""`mend`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options, sample
from workers.cli.footage import read_input
from workers.cli.output import Reporter, plain, print_json, print_table, say
from workers.compare.mixed_precision.request import MEND_JOB, Mended, MendRequest, Trial
from workers.compare.wording import figure, milliseconds
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.media.inputs import parse_frame
from workers.rpc.job import run_in_child

app = typer.Typer()


@app.command()
@sample.with_task_flags
def mend(
    task: sample.TaskName,
    footage: Annotated[Path, typer.Argument(metavar="INPUT", help="A video or a folder.")],
    name: Annotated[str, typer.Option(help="The new variant's name.")],
    engines: options.EngineNames = None,
    target: Annotated[float | None, typer.Option(help="The mean agreement to search for.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Keep it in fp32; * matches anything.")
    ] = None,
    add_frame: Annotated[
        list[str] | None, typer.Option(metavar="FRAME", help="Calibrate on this frame too.")
    ] = None,
    add_worst: Annotated[int, typer.Option(min=0, help="Calibrate on the N worst too.")] = 0,
    tune_on: Annotated[int, typer.Option(min=1, help="Frames that judge each mix.")] = 16,
    check_on: Annotated[int, typer.Option(min=1, help="Other frames that judge the result.")] = 24,
    model: options.ModelName = None,
    weights: options.Weights = None,
    threshold: sample.Threshold = DEFAULT_THRESHOLD,
    fps: options.Fps = None,
    every: options.Every = None,
    calibration: options.CalibrationInput = None,
    engine_options: options.LastEngineOptions = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Save a mended variant of the last engine. Exits 1 if it misses the target on other frames."""
    spec, settings = sample.model_and_settings(task, model, weights, threshold, **flags)
    reference, engine = options.two_engines(engines, engine_options)
    with Reporter() as reporter:
        request = MendRequest(
            *(spec, engine, name, read_input(footage, fps, every, reporter), target),
            keep_fp32=tuple(keep or ()),
            add_frames=tuple(parse_frame(frame) for frame in add_frame or ()),
            add_worst=add_worst,
            calibration=sample.given_calibration(spec, calibration, settings),
            reference=reference,
            settings=settings,
            threshold=threshold,
            tuning_samples=tune_on,
            checking_samples=check_on,
        )
        trials: list[Trial] = []
        for event in reporter.follow(run_in_child(MEND_JOB, request)):
            if isinstance(event, Trial):
                trials.append(event)
                kept = f"{event.kept} nodes ({event.kept_work:.0%} of the work) in fp32"
                say(f"{kept}: agreement {figure(event.agreement)}{', enough' * event.enough}")
            else:
                mended: Mended = event
        if as_json:
            scores = {key: asdict(getattr(mended, key)) for key in ("reference", "before", "after")}
            keys = "keep_fp32", "met", "checked", "apart", "notes"
            facts = {key: getattr(mended, key) for key in keys}
            facts |= {"name": name, "engine": str(mended.engine)}
            print_json(plain({**facts, **scores, "trials": [asdict(t) for t in trials]}))
        else:
            _show_mend(mended)
        reporter.failed |= not mended.met


def _show_mend(mended: Mended) -> None:
    which = " that played no part" if mended.apart else ""
    print(f"Saved {mended.engine}. On {mended.checked} samples{which}:\n")
    scores = (("reference", mended.reference), ("before", mended.before), ("after", mended.after))
    print_table(
        ("", "Ran", "Agreement", "Worst", "Failed", "Median"),
        (
            (
                role,
                s.actual,
                figure(s.agreement),
                figure(s.worst),
                s.failed,
                milliseconds(s.median_ms),
            )
            for role, s in scores
        ),
    )
    for note in (*mended.notes, *(() if mended.met else ("The variant misses its target.",))):
        say(note)
