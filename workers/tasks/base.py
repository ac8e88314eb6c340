"""What a task tells the code that compares, traces, mends and reports on any model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from workers.core.agreement import Agreement
from workers.core.frames import Frame, FrameSet, Pixels
from workers.core.overlays import Overlay
from workers.core.results import Result
from workers.core.specs import ModelSpec
from workers.tasks.changes import ChangeFinder
from workers.tasks.over_time import Tracking

Settings = dict[str, Any]  # JSON values, for `Model.predict`


class Metric(Protocol):
    """One engine's accuracy against ground truth."""

    def add(self, frame: Frame, result: Any, /) -> object: ...
    def figures(self) -> dict[str, float | None]: ...


@dataclass(frozen=True, eq=False)
class View:
    """What a result is drawn for."""

    frames: Sequence[Pixels]
    threshold: float


@dataclass(frozen=True)
class OutputFormat:
    """A format of the field's in which saved results can stand in for a reference engine."""

    title: str
    suffix: str  # of its files in a folder; empty if it is one file
    open: Callable[[Path], Callable[[Frame], Result | None]]


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    purpose: str  # as a choice of what a graph is for
    results: tuple[type[Result], ...]  # first, what `Model.predict` gives
    images_per_sample: int = 1

    # `configure` turns those of `flags` that were given, and the threshold, into a request.
    # The model's name is empty if the user gave none.
    flags: Mapping[str, tuple[type, str]] = field(default_factory=dict)  # each one's type and help
    configure: Callable[[ModelSpec, Mapping[str, Any], float], tuple[ModelSpec, Settings]] = (
        lambda model, flags, threshold: (model, {})
    )
    threshold_help: str = ""  # empty if results have no threshold
    usual_variant: str = "int8-static"  # what a new comparison holds against fp32

    # The reference's result, the other's and the threshold. Raises InputError if they are unlike.
    agreement: Callable[[Any, Any, float], Agreement]
    method: str  # of agreement, for the report; it may name {threshold}
    bad_below: float = 0.9  # a frame that agrees less is a bad one
    worst_by: str = ""  # what `Agreement.severity` measures, if it is given
    explain: Callable[[Agreement], str] = lambda _: ""  # one frame's, in a line
    groups: tuple[str, str] | None = None  # what `Agreement.by_class` lists, and what it counts
    neighbour_overlap: Callable[[Sequence[tuple[Any, Any]]], float] | None = None  # of vectors

    # From a path and the frames to judge, to a maker of metrics.
    read_truth: Callable[[Path, Sequence[FrameSet]], Callable[[], Metric]] | None = None
    # From what `read_truth` gave and the threshold, to a list of what one model does better.
    find_changes: Callable[[Any, float], ChangeFinder] | None = None
    output_format: OutputFormat | None = None
    tracking: Tracking | None = None  # if its results can be followed from frame to frame

    backdrop: Callable[[Sequence[Pixels]], Pixels] = lambda frames: frames[0]
    draw: Callable[[Any, View], Overlay | None] = lambda result, view: None
    # The reference's overlay, the other's, and their difference.
    draw_difference: Callable[[Any, Any, View], Sequence[Overlay]] | None = None
    legend: tuple[str, ...] = ()  # of the difference: keys of `overlays.CHANGE_COLOURS`

    @property
    def in_pairs(self) -> bool:
        return self.images_per_sample == 2

    def overlay(self, result: Result, frame: Pixels, threshold: float) -> Overlay | None:
        return self.draw(result, View([frame], threshold))
