"""The model and the one sample that `compare`, `trace`, `mend`, `export` and `run` work on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.compare.holdout import apart_from
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import UsageError
from workers.core.frames import FrameRef
from workers.core.specs import TASKS, ModelSpec
from workers.engine.calibration import calibration_from, calibration_sets
from workers.engine.client import Calibration
from workers.media.inputs import frame_sets, parse_frame
from workers.models.catalog import model_spec
from workers.tasks.detect.job import detect_settings, detector_spec
from workers.tasks.match.settings import MatchSettings

TaskName = Annotated[str, typer.Argument(metavar="TASK", help=", ".join(TASKS))]
Frames = Annotated[
    list[str], typer.Argument(metavar="FRAME...", help="An image or SOURCE#INDEX; two for match.")
]
Threshold = Annotated[float, typer.Option(min=0, max=1, help="The score from which a box counts.")]
Size = Annotated[int | None, typer.Option(help="The long side that a matcher sees.")]
MaxKeypoints = Annotated[int | None, typer.Option(help="For a matcher.")]


def model_and_settings(
    task: str,
    name: str | None,
    weights: Path | None,
    prompt: str | None,
    size: int | None = None,
    max_keypoints: int | None = None,
    threshold: float = DEFAULT_THRESHOLD,
) -> tuple[ModelSpec, dict[str, Any]]:
    """The model that the flags name, and the settings for its `predict`."""
    if task not in TASKS:
        raise UsageError(f"There is no task {task!r}.", f"Choose from {', '.join(TASKS)}.")
    if prompt is not None and task != "detect":
        raise UsageError("--prompt is for detect.")
    matching = MatchSettings.among({"size": size, "max_keypoints": max_keypoints}).changed()
    if matching and task != "match":
        raise UsageError("--size and --max-keypoints are for match.")
    if task == "detect":
        return detector_spec(name, weights, prompt), detect_settings(prompt, threshold)
    return model_spec(task, name, weights), matching


def one_sample(model: ModelSpec, frames: Sequence[str]) -> tuple[FrameRef, ...]:
    if len(frames) != (2 if model.task == "match" else 1):
        raise UsageError(
            f"{model.task} takes {'two frames' if model.task == 'match' else 'one frame'}."
        )
    return tuple(parse_frame(frame) for frame in frames)


def given_calibration(
    model: ModelSpec, path: Path | None, settings: dict[str, Any]
) -> Calibration | None:
    if path is None:
        return None
    return calibration_from(calibration_sets(path, ()), settings, pairs=model.task == "match")


def calibration_near(frames: Sequence[FrameRef], settings: dict[str, Any]) -> Calibration:
    """From the rest of the sample's source, or the sample itself where there is no more."""
    held = apart_from(frame_sets(frames), least=len(frames)).held
    return calibration_from(held, settings, pairs=len(frames) == 2)
