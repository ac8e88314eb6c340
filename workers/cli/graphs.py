"""`export`, `run`, `models` and `variants`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options, sample
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.specs import EngineSpec
from workers.engine.export import ExportRequest, export_onnx, save_raw
from workers.graph.variants import saved
from workers.models.catalog import presets

app = typer.Typer()


@app.command()
@sample.with_task_flags
def export(
    task: sample.TaskName,
    output: Annotated[Path, typer.Option("-o", "--output", help="An .onnx file, or a folder.")],
    engine: options.EngineName = None,
    frame: Annotated[
        list[str] | None, typer.Option(help="A sample, for graphs that depend on the frame's size.")
    ] = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    calibration: options.CalibrationInput = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Write the ONNX that an engine runs, with its variant applied and its card inside."""
    runner = options.engine_spec(engine or "onnxruntime")
    spec, settings = sample.model_and_settings(task, model or _own_model(runner), weights, **flags)
    with Reporter() as reporter:
        request = ExportRequest(
            *(spec, runner, output.absolute()),
            frames=sample.one_sample(spec, frame) if frame else (),
            settings=settings,
            calibration=sample.given_calibration(spec, calibration, settings),
        )
        (exported,) = reporter.follow(export_onnx(request))
    if as_json:
        files = {graph: str(path) for graph, path in exported.files.items()}
        with_card = str(exported.with_card) if exported.with_card else None
        print_json({"files": files, "with_card": with_card, "notes": exported.notes})
    for graph, path in exported.files.items():
        card = ", with its card," if path == exported.with_card else ""
        say(f"Wrote the {graph} graph{card} to {path}")
    for note in exported.notes:
        say(note)


def _own_model(engine: EngineSpec | None) -> str | None:
    variant = saved.find_variant(engine.variant) if engine else None
    return variant.model if variant else None


@app.command()
@sample.with_task_flags
def run(
    task: sample.TaskName,
    frames: sample.Frames,
    output: Annotated[Path, typer.Option("-o", "--output", help="An .npz file.")],
    raw: Annotated[
        bool, typer.Option("--raw", help="Save tensors, with no post-processing (the default).")
    ] = True,
    inputs: Annotated[bool, typer.Option("--inputs", help="Save the graph's inputs too.")] = False,
    engine: options.EngineName = None,
    model: options.ModelName = None,
    weights: options.Weights = None,
    calibration: options.CalibrationInput = None,
    engine_options: options.EngineOptions = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Save the graph's own outputs for one frame."""
    spec, settings = sample.model_and_settings(task, model, weights, **flags)
    with Reporter():
        refs = sample.one_sample(spec, frames)
        calibrated = sample.given_calibration(spec, calibration, settings)
        request = ExportRequest(
            *(spec, options.engine_spec(engine, None, engine_options), output.absolute(), refs),
            settings=settings,
            calibration=calibrated or sample.calibration_near(refs, settings),
        )
        written = save_raw(request, with_inputs=inputs)
    if as_json:
        print_json(asdict(written))
    else:
        print_table(("Tensor", "Shape"), ((n, list(shape)) for n, shape in written.shapes.items()))
    say(f"{written.actual}, {written.timing.total_ms:.0f} ms. Wrote {output}")


@app.command()
def models(as_json: options.Json = False) -> None:
    """List the presets and your fine-tuned models. One is available if it needs no download."""
    from workers.training.finetune.trained import trained_models

    rows = [
        {
            "name": preset.name,
            "available": (at_hand := preset.at_hand()),
            "reason": "" if at_hand else f"Not downloaded yet ({preset.size_mb:,} MB).",
            "task": preset.task,
            "title": preset.title,
            "licence": preset.licence,
            "size_mb": preset.size_mb,
            "default": preset.default,
        }
        for preset in presets()
    ]
    rows += [
        {
            "name": made.model.name,
            "available": True,
            "reason": "",
            "task": made.model.task,
            "title": made.title,
            "licence": f"As {Path(made.base.name).name}",
            "size_mb": made.size_mb,
            "default": False,
        }
        for made in trained_models()
    ]
    if as_json:
        print_json(rows)
        return
    print_table(
        ("Task", "Model", "Licence", "Weights"),
        ((r["task"], r["name"], r["licence"], r["reason"] or "At hand") for r in rows),
    )


@app.command()
def variants(
    delete: Annotated[str | None, typer.Option(metavar="NAME", help="Delete this one.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the variants that `mend` has saved."""
    with Reporter():
        if delete is not None:
            saved.delete_variant(delete)
        found = saved.saved_variants()
    if as_json:
        print_json([asdict(variant) for variant in found])
    elif found:
        print_table(
            ("Variant", "Model", "Recipe", "Kept in fp32", "Made on", "Target"),
            (
                (v.name, v.model, _made_by(v), len(v.keep_fp32), v.backend, _target(v.verdict))
                for v in found
            ),
        )
    else:
        say("No variant is saved. `framescope mend` makes one.")


def _made_by(variant: saved.SavedVariant) -> str:
    return f"repair of {Path(variant.source).name}" if variant.source else variant.kind


def _target(verdict: saved.Verdict | None) -> str:
    return "" if verdict is None else f"{verdict.target:g}, {'met' if verdict.met else 'missed'}"
