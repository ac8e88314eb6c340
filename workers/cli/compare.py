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
from workers.compare.changes import by_verdict, detail_of, figures_text, headline, title_of
from workers.compare.gate import Gate
from workers.compare.over_time import Counters, OverTime, follow_all, has_video
from workers.compare.plan import Contender, Plan
from workers.compare.report import write_report
from workers.compare.summary import caveats, failures, summarise, summary_json
from workers.compare.sweep import Event, ResumeRequest, SweepRequest, rescore, resume, sweep
from workers.compare.wording import figure, letter, milliseconds
from workers.core.agreement import DEFAULT_THRESHOLD, describe_counts
from workers.core.errors import UsageError
from workers.core.progress import Notice
from workers.core.specs import EngineSpec, ModelSpec
from workers.tasks import get_task
from workers.tasks.changes import Changes

app = typer.Typer()

_OUTPUT = typer.Option("-o", "--output", help="The folder for report.html and summary.json.")
FailUnder = Annotated[
    float | None, typer.Option(metavar="X", help="Exit 1 if an engine's mean agreement is below X.")
]
FailUnderWorst = Annotated[
    float | None, typer.Option(metavar="X", help="Exit 1 if one frame's agreement is below X.")
]
FailOverEvents = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="Exit 1 if objects flicker, vanish or change more than N times."
    ),
]
FailOverCount = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="Exit 1 if a count of tracks or crossings is over N off."
    ),
]
FailOverWorse = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Exit 1 if more than N labelled objects get worse."),
]
Lines = Annotated[
    list[str] | None,
    typer.Option(
        "--line", metavar="[NAME=]X1,Y1,X2,Y2", help="Compare the crossings of this line."
    ),
]
Zones = Annotated[
    list[str] | None,
    typer.Option("--zone", metavar="[NAME=]X1,Y1,...", help="Compare the entries to this zone."),
]
_PRINTED = 10  # events and changes; the report and the JSON have more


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
        Path | None, typer.Option(help="Boxes, masks, a homography or @labels to score against.")
    ] = None,
    fail_under: FailUnder = None,
    fail_under_worst: FailUnderWorst = None,
    fail_over_events: FailOverEvents = None,
    fail_over_count: FailOverCount = None,
    fail_over_worse: FailOverWorse = None,
    lines: Lines = None,
    zones: Zones = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Do not continue an unfinished sweep.")
    ] = False,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Run engines on the same frames, and report where they disagree with the first."""
    gate = _gate(fail_under, fail_under_worst, fail_over_events, fail_over_count, fail_over_worse)
    _require_share("--threshold", threshold)
    chosen = [
        sample.model_and_settings(task, name or None, weights, threshold, **flags)
        for name in models or [""]
    ]
    specs, settings = [spec for spec, _ in chosen], chosen[0][1]
    _require_answerable(specs[0].task, gate, ground_truth, bool(lines or zones))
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
        counters = _counters(plan, lines, zones)
        folder = _follow(reporter, sweep(SweepRequest(plan, calibration, restart=restart)))
        _conclude(reporter, folder, output, gate, as_json, counters)


@app.command()
def comparisons(
    name: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: list them.")] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    go_on: Annotated[bool, typer.Option("--continue", help="Finish its sweep first.")] = False,
    score_again: Annotated[
        bool, typer.Option("--rescore", help="Score it on the ground truth as that is now.")
    ] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete it.")] = False,
    fail_under: FailUnder = None,
    fail_under_worst: FailUnderWorst = None,
    fail_over_events: FailOverEvents = None,
    fail_over_count: FailOverCount = None,
    fail_over_worse: FailOverWorse = None,
    lines: Lines = None,
    zones: Zones = None,
    as_json: options.Json = False,
) -> None:
    """List the saved comparisons; or show, continue, report on or delete one."""
    gate = _gate(fail_under, fail_under_worst, fail_over_events, fail_over_count, fail_over_worse)
    if name is None:
        if output or go_on or score_again or delete or gate.is_set or lines or zones:
            raise UsageError("Name a comparison.", "`framescope comparisons` lists their ids.")
        return _list(as_json)
    folder = saved.find_comparison(name)
    if delete:
        return saved.delete_comparison(folder)
    with Reporter() as reporter:
        plan = saved.open_entry(folder).plan
        _require_answerable(plan.task, gate, plan.truth, bool(lines or zones))
        counters = _counters(plan, lines, zones)
        if go_on or score_again:
            _follow(reporter, (resume if go_on else rescore)(ResumeRequest(folder)))
        return _conclude(reporter, folder, output, gate, as_json, counters)


def compare_models(
    models: Sequence[ModelSpec],
    footage: Path,
    truth: Path,
    engine: str | None,
    threshold: float,
    output: Path | None,
    gate: Gate,
    as_json: bool,
) -> None:
    """For `train compare`: the original, and then its checkpoint."""
    _require_share("--threshold", threshold)
    task = models[0].task
    settings = get_task(task).configure(models[0], {}, threshold)[1]
    contenders = tuple(_contenders(models, [engine] if engine else [], []))
    with Reporter() as reporter:
        if output is not None:
            _require_writable(output)
        sets, skipped = list_input(footage, None, None, reporter)
        plan = Plan(task, contenders, sets, settings, threshold, truth, skipped=skipped)
        _conclude(reporter, _follow(reporter, sweep(SweepRequest(plan))), output, gate, as_json)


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
    reporter: Reporter,
    folder: Path,
    output: Path | None,
    gate: Gate,
    as_json: bool,
    counters: Counters | None = None,
) -> None:
    comparison = saved.open_comparison(folder)
    over_time = follow_all(comparison, counters)
    page = output and write_report(comparison, output, gate, over_time)
    reporter.clear()
    engines = summarise(comparison, gate.worst)
    if as_json:
        print_json(summary_json(comparison, gate, over_time))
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
        for index, changes in comparison.changes.items():
            _print_changes(comparison, engines[index].label, changes)
        for found in over_time:
            if found.clips or has_video(comparison) or counters:
                _print_over_time(engines[found.engine].label, found)
    if page:
        say(f"Wrote {page}")
    for note in caveats(comparison, gate):
        say(note)
    for failure in failures(comparison, gate, over_time):
        reporter.show(Notice(f"FAIL: {failure}", failed=True))


def _print_changes(comparison: saved.Comparison, label: str, changes: Changes) -> None:
    print(f"\n{label}, before and after: {headline(changes)}. {figures_text(changes)}".strip(" "))
    for verdict, group in by_verdict(changes).items():
        rows = [] if verdict == "still wrong" else group
        _print_some([f"{title_of(c)}, {comparison.name(c.sample)}: {detail_of(c)}" for c in rows])


def _print_over_time(label: str, found: OverTime) -> None:
    print(f"\n{label}, over time: {found.headline if found.clips else ' '.join(found.doubts)}")
    _print_some(
        [f"{f.title}, {f.clip.source.name} {f.stretch}: {f.event.detail}" for f in found.events]
    )
    if marginal := len(found.findings) - len(found.events):
        print(f"  Not counted: {marginal:,} marginal, where a score hovers or a track just ends.")
    if found.counts:
        print_table(
            ("count", "A", letter(found.engine)),
            ((count.title, count.reference, count.other) for count in found.counts),
        )
    for note in [*found.doubts, *found.notes] if found.clips else ():
        print(note)


def _print_some(lines: Sequence[str]) -> None:
    for line in lines[:_PRINTED]:
        print(f"  {line}")
    if more := len(lines[_PRINTED:]):
        print(f"  and {more:,} more, which --json lists")


def _require_answerable(task: str, gate: Gate, truth: Path | None, counting: bool) -> None:
    definition = get_task(task)
    if gate.worse is not None and definition.find_changes is None:
        raise UsageError(f"Results of {task} have no objects for --fail-over-worse to count.")
    if gate.worse is not None and truth is None:
        raise UsageError("--fail-over-worse needs a sweep with --ground-truth.")
    if definition.tracking is None and (gate.is_over_time or counting):
        raise UsageError(f"Results of {task} have no objects to follow or count over time.")


def _counters(plan: Plan, lines: list[str] | None, zones: list[str] | None) -> Counters:
    if (tracking := plan.definition.tracking) is None or not (lines or zones):
        return {}
    counters = tracking.read_counters(lines or (), zones or (), plan.sources)
    return {source.location: counters for source in plan.sources}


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


def _gate(mean: float | None, worst: float | None, *most: int | None) -> Gate:
    _require_share("--fail-under", mean)
    _require_share("--fail-under-worst", worst)
    return Gate(mean, worst, *most)


def _require_share(flag: str, value: float | None) -> None:
    if value is not None and not (math.isfinite(value) and 0 <= value <= 1):
        raise UsageError(f"{flag} must be from 0 to 1, not {value}.")


def _require_writable(output: Path) -> None:
    """Find out before a long sweep, without making the folder."""
    nearest = next(path for path in (output, *output.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write into {output}: {nearest} is not a writable folder.")
