"""`trace` and `mend`."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options, sample
from workers.cli.footage import read_input
from workers.cli.output import Reporter, print_json, print_table, say
from workers.compare.mixed_precision.request import MEND_JOB, Mended, MendRequest, Trial
from workers.compare.tracing.job import NODE_JOB, TRACE_JOB, NodeRequest, TraceRequest
from workers.compare.tracing.results import NodeDetail, Trace
from workers.compare.wording import figure, milliseconds
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.core.specs import EngineSpec
from workers.core.storage import write_json
from workers.engine.choice import AUTOMATIC
from workers.media.inputs import parse_frame
from workers.models.files import ready
from workers.rpc.job import run_in_child

app = typer.Typer()

EngineOptions = Annotated[
    list[str] | None,
    typer.Option("--engine-option", metavar="KEY=VALUE", help="A setting of the last engine."),
]


@app.command()
@sample.with_task_flags
def trace(
    task: sample.TaskName,
    frames: sample.Frames,
    engines: options.EngineNames = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    threshold: sample.Threshold = DEFAULT_THRESHOLD,
    calibration: options.CalibrationInput = None,
    engine_options: EngineOptions = None,
    graph: Annotated[str, typer.Option(help="Which of the model's graphs to trace.")] = "",
    top: Annotated[int, typer.Option(min=1, help="Rows in the table.")] = 15,
    node: Annotated[str | None, typer.Option(help="Look into this one node instead.")] = None,
    export: Annotated[
        Path | None, typer.Option(help="With --node: a folder for its subgraph and inputs.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Save the JSON.")] = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Show the error that each node adds on one frame. A lone engine is set against its fp32."""
    spec, settings = sample.model_and_settings(task, model, weights, threshold, **flags)
    reference, other = _two_engines(engines, engine_options)
    if export is not None and node is None:
        raise UsageError("--export needs --node.")
    with Reporter() as reporter:
        refs = sample.one_sample(spec, frames)
        calibrated = sample.given_calibration(spec, calibration, settings)
        calibrated = calibrated or sample.calibration_near(refs, settings)
        request = TraceRequest(spec, reference, other, refs, settings, calibrated, graph, threshold)
        if node is None:
            (found,) = reporter.follow(run_in_child(TRACE_JOB, request))
            facts = asdict(replace(found, nodes=tuple(found.ranked())))
        else:
            wish = NodeRequest(request, node, export and export.absolute())
            (found,) = reporter.follow(run_in_child(NODE_JOB, wish))
            facts = asdict(found)
    if output is not None:
        write_json(output, _plain(facts))
    if as_json:
        print_json(_plain(facts))
    elif node is None:
        _show_trace(found, top)
    else:
        _show_node(found)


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
    engine_options: EngineOptions = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Save a mended variant of the last engine. Exits 1 if it misses the target on other frames."""
    spec, settings = sample.model_and_settings(task, model, weights, threshold, **flags)
    reference, engine = _two_engines(engines, engine_options)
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
            print_json(_plain({**facts, **scores, "trials": [asdict(t) for t in trials]}))
        else:
            _show_mend(mended)
        reporter.failed |= not mended.met


def _two_engines(
    texts: list[str] | None, settings: list[str] | None
) -> tuple[EngineSpec, EngineSpec]:
    if not texts or len(texts) > 2:
        raise UsageError("Give --engine once, or twice with the reference first.")
    other = options.engine_spec(texts[-1], None, settings)
    assert other is not None
    if len(texts) == 2:
        return EngineSpec.parse(texts[0]), other
    if ready.is_readable(other.file):  # against the model's own file, on whatever runs that
        return EngineSpec(AUTOMATIC), other
    file = None if other.variant == "fp32" else other.file
    return replace(other, variant="fp32", file=file), other


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN: they become "inf", "-inf" and null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return str(value) if isinstance(value, Path) else value


def _show_trace(found: Trace, top: int) -> None:
    agreement = "failed" if found.agreement is None else f"agreement {figure(found.agreement)}"
    print(f"{found.other} against {found.reference}: {agreement}")
    print(f"{found.graph} graph: {len(found.nodes)} nodes, output error {found.output_error:.3g}\n")
    print_table(
        (
            "Node",
            "Operator",
            "Added",
            "Inherited",
            "Total",
            "SQNR dB",
            "Cosine",
            "Peak",
            "fp16 overflow",
        ),
        (
            (
                n.name,
                n.operator,
                *(f"{v:.3g}" for v in (n.added, n.inherited, n.error)),
                f"{n.sqnr_db:.1f}",
                f"{n.cosine:.4f}",
                f"{n.peak:.3g}",
                n.overflow,
            )
            for n in found.ranked()[:top]
        ),
    )
    for note in found.notes:
        say(note)


def _show_node(found: NodeDetail) -> None:
    print(found.name)
    if not math.isnan(found.weight_error):
        print(f"  error from weights      {found.weight_error:.3g}")
        print(f"  error from activations  {found.activation_error:.3g}")
    print(f"  {found.tensor}: {found.edges[0]:.4g} to {found.edges[-1]:.4g}")
    if found.clip_range is not None:
        low, high = found.clip_range
        print(f"  clipping range: {low:.4g} to {high:.4g}; {found.clipped_share:.2%} lies outside")
    if found.exported_to is not None:
        say(f"Wrote its subgraph and inputs to {found.exported_to}")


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
