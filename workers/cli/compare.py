"""`compare` and `comparisons`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options, sample
from workers.cli.footage import list_input, protect_inputs
from workers.cli.output import Reporter, print_json, print_table, say
from workers.compare import saved
from workers.compare.gate import Gate
from workers.compare.plan import Contender, Plan
from workers.compare.report import write_report
from workers.compare.summary import caveats, failures, summarise, summary_json
from workers.compare.sweep import Event, ResumeRequest, SweepRequest, resume, sweep
from workers.compare.wording import figure, milliseconds
from workers.core.agreement import DEFAULT_THRESHOLD, describe_counts
from workers.core.errors import UsageError
from workers.core.progress import Notice
from workers.core.specs import EngineSpec, ModelSpec

app = typer.Typer()

_OUTPUT = typer.Option("-o", "--output", help="The folder for report.html and summary.json.")
FailUnder = Annotated[
    float | None, typer.Option(metavar="X", help="Exit 1 if an engine's mean agreement is below X.")
]
FailUnderWorst = Annotated[
    float | None, typer.Option(metavar="X", help="Exit 1 if one frame's agreement is below X.")
]


@app.command()
@sample.with_task_flags
def compare(
    task: sample.TaskName,
    footage: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, video or folder.")],
    output: Annotated[Path, _OUTPUT],
    engines: options.EngineNames = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help="One model for all engines, or one for each in turn."),
    ] = None,
    weights: options.Weights = None,
    threshold: Annotated[
        float, typer.Option(help="The score from which a box counts.")
    ] = DEFAULT_THRESHOLD,
    fps: options.Fps = None,
    every: options.Every = None,
    calibration: options.CalibrationInput = None,
    engine_options: Annotated[
        list[str] | None,
        typer.Option(
            "--engine-option", metavar="[N:]KEY=VALUE", help="For the N-th engine, or for all."
        ),
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(help="Saved outputs to take as the reference.")
    ] = None,
    save_outputs: Annotated[
        Path | None, typer.Option(help="Save the first engine's results in this folder.")
    ] = None,
    ground_truth: Annotated[
        Path | None, typer.Option(help="Boxes, masks or a homography to score against.")
    ] = None,
    fail_under: FailUnder = None,
    fail_under_worst: FailUnderWorst = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Do not continue an unfinished sweep.")
    ] = False,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Run engines on the same frames, and report where they disagree with the first."""
    gate = _gate(fail_under, fail_under_worst)
    _require_share("--threshold", threshold)
    chosen = [
        sample.model_and_settings(task, name or None, weights, threshold, **flags)
        for name in models or [""]
    ]
    specs, settings = [spec for spec, _ in chosen], chosen[0][1]
    contenders = _contenders(specs, engines or [], engine_options or [])
    if reference is not None:
        contenders.insert(0, Contender(outputs=reference.absolute(), typed=str(reference)))
    if len(contenders) < 2 and (save_outputs is None or gate.is_set):
        raise UsageError(
            "There is nothing to compare with.",
            "Give a second --engine, a second --model, or saved outputs with --reference.",
        )
    with Reporter() as reporter:
        protect_inputs([reference], [save_outputs])
        _require_writable(output)
        sets, skipped = list_input(footage, fps, every, reporter)
        plan = Plan(
            specs[0].task,
            tuple(contenders),
            sets,
            settings,
            threshold,
            ground_truth and ground_truth.absolute(),
            save_outputs and save_outputs.absolute(),
            skipped=skipped,
        )
        folder = _follow(reporter, sweep(SweepRequest(plan, calibration, restart=restart)))
        _conclude(reporter, folder, output, gate, as_json)


@app.command()
def comparisons(
    name: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: list them.")] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    go_on: Annotated[bool, typer.Option("--continue", help="Finish its sweep first.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete it.")] = False,
    fail_under: FailUnder = None,
    fail_under_worst: FailUnderWorst = None,
    as_json: options.Json = False,
) -> None:
    """List the saved comparisons; or show, continue, report on or delete one."""
    gate = _gate(fail_under, fail_under_worst)
    if name is None:
        if output or go_on or delete or gate.is_set:
            raise UsageError("Name a comparison.", "`framescope comparisons` lists their ids.")
        return _list(as_json)
    folder = saved.find_comparison(name)
    if delete:
        return saved.delete_comparison(folder)
    with Reporter() as reporter:
        if go_on:
            _follow(reporter, resume(ResumeRequest(folder)))
        return _conclude(reporter, folder, output, gate, as_json)


def _list(as_json: bool) -> None:
    rows = [
        {
            "id": entry.folder.name,
            "task": entry.plan.task,
            "frames": len(entry.plan),
            "finished": entry.finished,
            "engines": list(entry.labels),
        }
        for entry in saved.list_entries()
    ]
    if as_json:
        print_json(rows)
    elif rows:
        cells = ([", ".join(v) if isinstance(v, list) else v for v in row.values()] for row in rows)
        print_table(list(rows[0]), cells)
    else:
        say("No comparison is saved yet. Make one with `framescope compare`.")


def _follow(reporter: Reporter, events: Iterable[Event]) -> Path:
    folder = None
    try:
        for event in reporter.follow(events):
            folder = event.folder
    except KeyboardInterrupt:
        if folder is not None:
            say("The finished frames are saved. Run the same command to continue.")
        raise
    assert folder is not None
    return folder


def _conclude(
    reporter: Reporter, folder: Path, output: Path | None, gate: Gate, as_json: bool
) -> None:
    comparison = saved.open_comparison(folder)
    page = output and write_report(comparison, output, gate)
    reporter.clear()
    engines = summarise(comparison, gate.worst)
    if as_json:
        print_json(summary_json(comparison, gate))
    else:
        print_table(
            ("engine", "agreement", "worst", "median", "p95", "frames", "what ran"),
            (
                (
                    engine.label,
                    figure(engine.mean) if engine.index else "reference",
                    figure(engine.worst) if engine.index else "",
                    milliseconds(engine.median_ms),
                    milliseconds(engine.p95_ms),
                    describe_counts(engine.frames),
                    engine.state.actual or "nothing",
                )
                for engine in engines
            ),
        )
        for engine in engines:
            if engine.stretch:
                print(f"{engine.label}: longest bad stretch: {engine.stretch.text}")
            for measure, value in engine.state.accuracy.items():
                print(f"{engine.label}: {measure} {value:.3f}")
    if page:
        say(f"Wrote {page}")
    for note in caveats(comparison, gate):
        say(note)
    for failure in failures(comparison, gate):
        reporter.show(Notice(f"FAIL: {failure}", failed=True))


def _contenders(
    models: Sequence[ModelSpec], engines: Sequence[str], settings: Sequence[str]
) -> list[Contender]:
    if not engines:
        from workers.engine.choice import choose_for_all

        engines = [str(spec) for spec in choose_for_all(models)]
    count = max(len(models), len(engines))
    if {len(models), len(engines)} - {1, count}:
        raise UsageError(
            f"{len(models)} models do not pair up with {len(engines)} engines.",
            "Give one model, one engine, or as many of each.",
        )
    chosen: list[dict[str, str]] = [{} for _ in range(count)]
    for key, value in options.key_values("--engine-option", settings).items():
        place, _, rest = key.partition(":")
        numbered = bool(rest) and place.isdecimal()
        if numbered and not 1 <= int(place) <= count:
            raise UsageError(f"--engine-option {key}: the engines are 1 to {count}.")
        for own in [chosen[int(place) - 1]] if numbered else chosen:
            own[rest if numbered else key] = value
    texts = [engines[place % len(engines)] for place in range(count)]
    return [
        Contender(models[place % len(models)], replace(spec, options=chosen[place]), typed=text)
        for place, (text, spec) in enumerate(zip(texts, map(EngineSpec.parse, texts), strict=True))
    ]


def _gate(mean: float | None, worst: float | None) -> Gate:
    _require_share("--fail-under", mean)
    _require_share("--fail-under-worst", worst)
    return Gate(mean, worst)


def _require_share(flag: str, value: float | None) -> None:
    if value is not None and not (math.isfinite(value) and 0 <= value <= 1):
        raise UsageError(f"{flag} must be from 0 to 1, not {value}.")


def _require_writable(output: Path) -> None:
    """Find out before a long sweep, without making the folder."""
    nearest = next(path for path in (output, *output.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write into {output}: {nearest} is not a writable folder.")
