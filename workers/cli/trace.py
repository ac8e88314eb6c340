"""`trace`."""

from __future__ import annotations

import math
import textwrap
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options, sample
from workers.cli.output import Reporter, plain, print_json, print_table, say
from workers.compare import saved
from workers.compare.tracing import stored
from workers.compare.tracing.job import NODE_JOB, TRACE_JOB, NodeRequest, TraceRequest
from workers.compare.tracing.results import NodeDetail, Trace
from workers.compare.wording import figure
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.core.specs import EngineSpec, ModelSpec
from workers.core.storage import write_json
from workers.engine.choice import backend_for_file, file_to_run
from workers.rpc.job import run_in_child

app = typer.Typer()


@app.command()
@sample.with_task_flags
def trace(
    task: sample.TaskName,
    frames: sample.Frames,
    engines: options.EngineNames = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help="One model for both engines, or the reference's and another."),
    ] = None,
    comparison: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Trace as this comparison ran, and keep the trace with it."
        ),
    ] = None,
    weights: options.Weights = None,
    threshold: sample.Threshold = DEFAULT_THRESHOLD,
    calibration: options.CalibrationInput = None,
    engine_options: options.LastEngineOptions = None,
    graph: Annotated[str, typer.Option(help="Which of the model's graphs to trace.")] = "",
    top: Annotated[int, typer.Option(min=1, help="Rows in the table.")] = 15,
    trials: Annotated[
        int | None, typer.Option(min=0, help="The most edited graphs to run; 0 confirms nothing.")
    ] = None,
    node: Annotated[str | None, typer.Option(help="Look into this one node instead.")] = None,
    export: Annotated[
        Path | None, typer.Option(help="With --node: a folder for its subgraph and inputs.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Save the JSON.")] = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Name the nodes that spoil one frame, and why. A lone engine is set against its fp32."""
    if export is not None and node is None:
        raise UsageError("--export needs --node.")
    if len(models or ()) > 2:
        raise UsageError("Give --model once, or twice with the reference first.")
    chosen = [
        sample.model_and_settings(task, name or None, weights, threshold, **flags)
        for name in ([] if comparison else models or [""])
    ]
    with Reporter() as reporter:
        if comparison is not None:
            more = (models, weights, calibration, engine_options, *flags.values())
            if threshold != DEFAULT_THRESHOLD or any(value is not None for value in more):
                raise UsageError(
                    "A comparison brings its own models, settings and calibration.",
                    "Give --comparison only with --engine, to pick one of its engines.",
                )
            entry = saved.relocated(saved.open_entry(saved.find_comparison(comparison)))
            place = _place_in(entry, task, engines or [])
            refs = sample.one_sample(ModelSpec(task, ""), frames)
            request = stored.request_for(entry.plan, place, refs, entry)
        else:
            (spec, settings), own = chosen[0], chosen[-1][0]
            reference, other = _engines(spec, own, engines, engine_options)
            refs = sample.one_sample(spec, frames)
            calibrated = sample.given_calibration(spec, calibration, settings)
            request = TraceRequest(
                *(spec, reference, other, refs, settings),
                calibration=calibrated or sample.calibration_near(refs, settings),
                threshold=threshold,
                other_model=None if own == spec else own,
            )
        request = replace(request, graph=graph, trials=trials)
        if node is None:
            (found,) = reporter.follow(run_in_child(TRACE_JOB, request))
            if comparison is not None:
                stored.save_trace(entry, place, refs, found)
            else:
                found = stored.with_calibration_note(request, found, "give --comparison {id}")
            facts = asdict(replace(found, nodes=tuple(found.ranked())))
        else:
            wish = NodeRequest(request, node, export and export.absolute())
            (found,) = reporter.follow(run_in_child(NODE_JOB, wish))
            facts = asdict(found)
    if output is not None:
        write_json(output, plain(facts))
    if as_json:
        print_json(plain(facts))
    elif node is None:
        _show_trace(found, top)
    else:
        _show_node(found)


def _engines(
    model: ModelSpec, other_model: ModelSpec, texts: list[str] | None, settings: list[str] | None
) -> tuple[EngineSpec, EngineSpec]:
    """Two models need no engine to tell them apart: each then runs on one that exposes tensors."""
    if model == other_model:
        return options.two_engines(texts, settings)
    if not texts:
        files = (file_to_run(spec) for spec in (model, other_model))
        texts = [backend_for_file(file) if file else "onnxruntime" for file in files]
    return options.two_engines(texts, settings)


def _place_in(entry: saved.Entry, task: str, texts: list[str]) -> int:
    """Which of a comparison's engines is meant."""
    if entry.plan.task != task:
        raise UsageError(f"That comparison is of {entry.plan.task}, not {task}.")
    places = [
        place
        for place, contender in enumerate(entry.plan.contenders)
        if place and (not texts or texts[-1] in (contender.requested, entry.labels[place]))
    ]
    if len(places) != 1 or texts[:-1] not in ([], [entry.plan.contenders[0].requested]):
        names = ", ".join(entry.labels[1:]) or "none"
        raise UsageError(
            "Name one of that comparison's engines with --engine.", f"It has: {names}."
        )
    return places[0]


def _show_causes(found: Trace) -> None:
    for place, cause in enumerate(found.causes, 1):
        print(f"{place}. {cause.node}: {cause.kind}")
        for line in (cause.sentence, cause.proof, f"Remedy: {cause.remedy}"):
            print(textwrap.fill(line, 100, initial_indent="   ", subsequent_indent="   "))
    if found.first_divergence is not None:
        print(f"First divergence: {found.first_divergence}\n")


def _show_trace(found: Trace, top: int) -> None:
    agreement = "failed" if found.agreement is None else f"agreement {figure(found.agreement)}"
    print(f"{found.other} against {found.reference}: {agreement}")
    print(f"{found.graph} graph: {len(found.nodes)} nodes, output error {found.output_error:.3g}\n")
    _show_causes(found)
    print_table(
        (
            "Node",
            "Operator",
            "Added",
            "By channel",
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
                *(f"{v:.3g}" for v in (n.added, n.channel_error, n.inherited, n.error)),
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
