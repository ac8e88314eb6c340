"""`optimize` and `mend`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options, sample
from workers.cli.footage import list_input, protect_inputs
from workers.cli.output import Reporter, plain, print_json, print_table, say
from workers.compare.optimize import delivery, wording
from workers.compare.optimize.request import (
    CHECKING_SAMPLES,
    MEND_JOB,
    OPTIMIZE_JOB,
    TUNING_SAMPLES,
    Candidate,
    Mended,
    MendRequest,
    OptimizeRequest,
    Standing,
)
from workers.compare.wording import figure, milliseconds
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import CancelledError, EngineCrashedError, FramescopeError, UsageError
from workers.core.frames import Skipped
from workers.core.specs import EngineSpec, ModelSpec
from workers.core.text import counted
from workers.engine.calibration import calibration_from
from workers.engine.export import export_onnx, files_of, refuse_to_overwrite
from workers.engine.session import Calibration
from workers.graph.variants.saved import check_name
from workers.media.inputs import parse_frame
from workers.rpc.job import run_in_child
from workers.tasks import get_task

app = typer.Typer()

Footage = Annotated[Path, typer.Argument(metavar="INPUT", help="A video or a folder.")]
Budget = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Then take the best so far, and check it.")
]
_TUNE_ON, _CHECK_ON = "Frames that judge each candidate.", "Other frames that judge the result."


@app.command()
@sample.with_task_flags
def optimize(
    task: sample.TaskName,
    footage: Footage,
    target: Annotated[float, typer.Option(help="The least mean agreement with fp32.")],
    engines: Annotated[
        list[str] | None,
        typer.Option(
            "--engine",
            metavar="BACKEND[:VARIANT][@DEVICE][=FILE]",
            help="Search only these. Default: every engine here.",
        ),
    ] = None,
    hosts: Annotated[
        list[str] | None, typer.Option("--host", help="Search every engine of this host.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the best as an .onnx file.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="For its variant. Default: a new one.")] = None,
    save_all: Annotated[
        bool, typer.Option("--save-all", help="Save every candidate as a variant, to pick later.")
    ] = False,
    budget: Budget = None,
    tune_on: Annotated[int | None, typer.Option(min=1, help=_TUNE_ON)] = None,
    check_on: Annotated[int | None, typer.Option(min=1, help=_CHECK_ON)] = None,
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
    """Find the fastest file that meets a target. Exits 1 if held-out frames do not show that."""
    spec, settings = sample.model_and_settings(task, model, weights, threshold, **flags)
    named = [EngineSpec.parse(text) for text in engines or ()]
    if last := options.engine_spec(engines[-1] if engines else None, None, engine_options):
        named[-1] = last
    if name is not None:
        check_name(name)
    if output is not None:  # now, rather than after the search
        refuse_to_overwrite(output, [*files_of(spec, named), *filter(None, [weights])])
        protect_inputs((footage, calibration), [output])
    with Reporter() as reporter:
        sets, skipped = list_input(footage, fps, every, reporter)
        given, left_out = _calibration(spec, calibration, settings, reporter)
        request = OptimizeRequest(
            *(spec, sets, target),
            *(tuple(named), tuple(hosts or ())),
            calibration=given,
            settings=settings,
            threshold=threshold,
            tuning_samples=tune_on,
            checking_samples=check_on,
            budget=budget,
            needs_file=output is not None,
            skipped=(*skipped, *left_out),
        )
        heard = _follow(run_in_child(OPTIMIZE_JOB, request), reporter)
        standing, best = heard.best_so_far()
        name = name if name and standing.finished else delivery.unused_name(name or "optimized")
        kept = {best: delivery.keep(standing, best, name)}
        for place in range(len(standing.candidates) if save_all else 0):
            if place != best:
                kept[place] = delivery.keep(standing, place, delivery.unused_name(name))
        files: dict[str, Path] = {}
        if not as_json:
            _show_optimized(standing, kept)
        if output is not None:
            wish = delivery.export_request(standing, best, spec, kept[best], output, settings)
            (exported,) = reporter.follow(export_onnx(replace(wish, output=output.absolute())))
            files = exported.files
            for text in (*(f"Wrote {path}" for path in files.values()), *exported.notes):
                say(text)
        for text in wording.remarks(standing):
            say(text)
        if as_json:
            print_json(plain(_optimized_facts(standing, kept) | {"files": files}))
        heard.raise_if_stopped()
        reporter.failed |= not standing.met


@app.command()
@sample.with_task_flags
def mend(
    task: sample.TaskName,
    footage: Footage,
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
    integer_only: Annotated[
        bool, typer.Option("--integer-only", help="Repair a file with no node left in float.")
    ] = False,
    budget: Budget = None,
    tune_on: Annotated[int, typer.Option(min=1, help=_TUNE_ON)] = TUNING_SAMPLES,
    check_on: Annotated[int, typer.Option(min=1, help=_CHECK_ON)] = CHECKING_SAMPLES,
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
    """Mend the last engine's variant, or its int8 file. Exits 1 if it misses on other frames."""
    spec, settings = sample.model_and_settings(task, model, weights, threshold, **flags)
    reference, engine = options.two_engines(engines, engine_options)
    with Reporter() as reporter:
        sets, skipped = list_input(footage, fps, every, reporter)
        given, left_out = _calibration(spec, calibration, settings, reporter)
        request = MendRequest(
            *(spec, engine, name, sets, target),
            keep_fp32=tuple(keep or ()),
            add_frames=tuple(parse_frame(frame) for frame in add_frame or ()),
            add_worst=add_worst,
            calibration=given,
            reference=reference,
            settings=settings,
            threshold=threshold,
            tuning_samples=tune_on,
            checking_samples=check_on,
            budget=budget,
            integer_only=integer_only,
            skipped=(*skipped, *left_out),
        )
        heard = _follow(run_in_child(MEND_JOB, request), reporter)
        if (mended := heard.mended) is None:
            standing, best = heard.best_so_far()
            saved = delivery.keep(standing, best, delivery.unused_name(name))
            say(f"Saved the best so far as {saved}. {wording.summary(standing)}")
            heard.raise_if_stopped()
            return
        if as_json:
            print_json(plain(_mended_facts(mended, heard.standing)))
        else:
            _show_mended(mended)
        for text in filter(None, (mended.limit, *mended.notes)):
            say(text)
        reporter.failed |= not mended.met


def _calibration(
    model: ModelSpec, path: Path | None, settings: dict[str, Any], reporter: Reporter
) -> tuple[Calibration | None, tuple[Skipped, ...]]:
    """With what it skips, which fails the gate as it does a comparison's."""
    if path is None:
        return None, ()
    sets, skipped = list_input(path, None, None, reporter)
    return calibration_from(sets, settings, pairs=get_task(model.task).in_pairs), skipped


@dataclass
class _Heard:
    standing: Standing = field(default_factory=lambda: Standing(None, ()))
    mended: Mended | None = None
    stopped_by: FramescopeError | None = None

    def best_so_far(self) -> tuple[Standing, int]:
        if self.standing.best is None:
            raise self.stopped_by or UsageError("The search found no candidate.")
        if self.standing.finished:
            return self.standing, self.standing.best
        limit = "The search was stopped before its check, so this is only the best so far."
        return replace(self.standing, limit=limit), self.standing.best

    def raise_if_stopped(self) -> None:
        if self.stopped_by is not None:
            raise self.stopped_by


def _follow(events: Iterable[Any], reporter: Reporter) -> _Heard:
    """After Ctrl+C, or the crash of a runtime, what was found until then still stands."""
    heard, told = _Heard(), 0
    try:
        for event in reporter.follow(events):
            if isinstance(event, Mended):
                heard.mended = event
                continue
            heard.standing = event
            for candidate in event.candidates[told:] if event.target else ():
                speed = f" at {wording.times(candidate.speedup)}" if candidate.speedup else ""
                enough = ", enough" * candidate.enough
                say(f"{candidate.title}: agreement {figure(candidate.agreement)}{speed}{enough}")
            told = len(event.candidates)
    except KeyboardInterrupt:
        heard.stopped_by = CancelledError()
    except EngineCrashedError as error:
        heard.stopped_by = error
    finally:
        getattr(events, "close", lambda: None)()
        reporter.clear()
    return heard


def _candidate_facts(candidate: Candidate, engine: EngineSpec | None = None) -> dict[str, Any]:
    """A mix has an `engine` once it is saved. Until then, it names the variant that it is of."""
    keys = "title", "precision", "agreement", "standard_error", "frames", "enough", "ms", "speedup"
    facts = {key: getattr(candidate, key) for key in (*keys, "kept", "kept_work", "has_file")}
    variant, runs = candidate.variant, engine or candidate.engine
    return {
        "engine": runs and str(runs),
        **facts,
        "saved": variant is not None and engine is not None,
        "keep_fp32": variant.keep_fp32 if variant else (),
        "methods": variant.methods if variant else (),
    }


def _optimized_facts(standing: Standing, kept: dict[int, EngineSpec]) -> dict[str, Any]:
    assert standing.best is not None
    best, score = standing.candidates[standing.best], standing.score
    listed = [_candidate_facts(c, kept.get(place)) for place, c in enumerate(standing.candidates)]
    return {
        "engine": str(kept[standing.best]),
        "agreement": (score or best).agreement,
        "speedup": best.speedup,
        "met": standing.met,
        "candidates": [facts | {"best": n == standing.best} for n, facts in enumerate(listed)],
        "target": standing.target,
        "standard_error": (score or best).standard_error,
        "interval": score and score.interval,
        "checked": score.frames if score else 0,
        "baseline": None if standing.baseline is None else listed[standing.baseline]["engine"],
        "beside": None if standing.beside is None else listed[standing.beside]["engine"],
        "changes": best.changes,
        "limit": standing.limit,
        "notes": standing.notes,
        "skipped": [asdict(item) for item in standing.skipped],
        "seconds": standing.seconds,
    }


def _mended_facts(mended: Mended, standing: Standing) -> dict[str, Any]:
    keys = "keep_fp32", "met", "checked", "apart", "notes", "changes", "limit"
    facts = {key: getattr(mended, key) for key in keys}
    facts |= {"name": mended.engine.variant, "engine": str(mended.engine)}
    facts |= {key: asdict(getattr(mended, key)) for key in ("reference", "before", "after")}
    facts["skipped"] = [asdict(item) for item in mended.skipped]
    mixes = [
        c for n, c in enumerate(standing.candidates) if n != standing.baseline and c.agreement >= 0
    ]
    return facts | {"trials": [_candidate_facts(candidate) for candidate in mixes]}


def _show_optimized(standing: Standing, kept: dict[int, EngineSpec]) -> None:
    assert standing.best is not None
    ranked = sorted(enumerate(standing.candidates), key=lambda item: -(item[1].speedup or 0))
    print_table(
        ("Candidate", "Agreement", "Frames", "Time", "Speed", "", "Saved as"),
        (
            (
                *(c.title, wording.rough_agreement(c), c.frames),
                *(milliseconds(c.ms), wording.times(c.speedup), wording.role(standing, place)),
                kept[place].variant if place in kept and c.variant else "",
            )
            for place, c in ranked
        ),
    )
    print(f"\nBest: --engine {kept[standing.best]}\n{wording.summary(standing)}")
    for sentence in standing.candidates[standing.best].changes:
        print(f"  {sentence}")


def _show_mended(mended: Mended) -> None:
    which = " that played no part" if mended.apart else ""
    print(f"Saved {mended.engine}. On {counted(mended.checked, 'sample')}{which}:\n")
    scores = (("reference", mended.reference), ("before", mended.before), ("after", mended.after))
    print_table(
        ("", "Ran", "Agreement", "Worst", "Failed", "Median"),
        (
            (
                role,
                s.actual,
                *map(figure, (s.agreement, s.worst)),
                s.failed,
                milliseconds(s.median_ms),
            )
            for role, s in scores
        ),
    )
    if mended.after.frames:
        print(f"\nIt agrees at {wording.agreement(mended.after, apart=mended.apart)}.")
    for sentence in mended.changes:
        print(f"  {sentence}")
