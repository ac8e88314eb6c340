"""The model and the one sample that `compare`, `trace`, `mend`, `export` and `run` work on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.compare.holdout import apart_from
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.core.frames import FrameRef
from workers.core.specs import ModelSpec
from workers.engine.calibration import calibration_from, calibration_sets
from workers.engine.session import Calibration
from workers.media.inputs import frame_sets, parse_frame
from workers.models.catalog import model_spec
from workers.tasks import TASKS, all_tasks, get_task

TaskName = Annotated[str, typer.Argument(metavar="TASK", help=", ".join(TASKS))]
Frames = Annotated[
    list[str], typer.Argument(metavar="FRAME...", help="An image or SOURCE#INDEX; two for match.")
]
Threshold = Annotated[float, typer.Option(min=0, max=1, help="The score from which a box counts.")]


def with_task_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that takes `**flags` the options of every task."""
    signature = inspect.signature(command, eval_str=True)
    parameters = list(signature.parameters.values())[:-1]
    for task in all_tasks():
        for name, (kind, text) in task.flags.items():
            option = Annotated[kind | None, typer.Option(help=f"For {task.name}: {text}.")]  # type: ignore[valid-type]
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option)
            )
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command


def model_and_settings(
    task: str,
    name: str | None,
    weights: Path | None,
    threshold: float = DEFAULT_THRESHOLD,
    **flags: Any,
) -> tuple[ModelSpec, dict[str, Any]]:
    """The model that the flags name, and the settings for its `predict`."""
    definition = get_task(task)
    given = {flag: value for flag, value in flags.items() if value is not None}
    for flag in given.keys() - definition.flags.keys():
        takers = " and ".join(other.name for other in all_tasks() if flag in other.flags)
        raise UsageError(f"--{flag.replace('_', '-')} is for {takers}.")
    model, settings = definition.configure(ModelSpec(task, name or ""), given, threshold)
    return replace(model_spec(task, model.name, weights), options=model.options), settings


def one_sample(model: ModelSpec, frames: Sequence[str]) -> tuple[FrameRef, ...]:
    if len(frames) != (size := get_task(model.task).images_per_sample):
        raise UsageError(f"{model.task} takes {'two frames' if size == 2 else 'one frame'}.")
    return tuple(parse_frame(frame) for frame in frames)


def given_calibration(
    model: ModelSpec, path: Path | None, settings: dict[str, Any]
) -> Calibration | None:
    pairs = get_task(model.task).in_pairs
    return calibration_from(calibration_sets(path), settings, pairs=pairs) if path else None


def calibration_near(frames: Sequence[FrameRef], settings: dict[str, Any]) -> Calibration:
    """From the rest of the sample's source, or the sample itself where there is no more."""
    held = apart_from(frame_sets(frames), least=len(frames)).held
    return calibration_from(held, settings, pairs=len(frames) == 2)
