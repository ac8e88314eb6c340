"""`trace`."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options, sample
from workers.cli.output import Reporter, plain, print_json, print_table, say
from workers.compare.tracing.job import NODE_JOB, TRACE_JOB, NodeRequest, TraceRequest
from workers.compare.tracing.results import NodeDetail, Trace
from workers.compare.wording import figure
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.core.storage import write_json
from workers.rpc.job import run_in_child

app = typer.Typer()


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
    engine_options: options.LastEngineOptions = None,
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
    reference, other = options.two_engines(engines, engine_options)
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
        write_json(output, plain(facts))
    if as_json:
        print_json(plain(facts))
    elif node is None:
        _show_trace(found, top)
    else:
        _show_node(found)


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
