"""Which frames go into a data set, and on which side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workers.core.errors import InputError
from workers.core.frames import FrameRef, Source
from workers.core.labels import class_key
from workers.core.text import counted, first_few
from workers.media.labels.finding import count, labelled_frames
from workers.media.labels.truth import HOW_TO_REVIEW
from workers.media.labels.values import FrameKey, FrameLabels
from workers.tasks.detect.dataset.split import SplitOptions, items_of, split_items

Format = Literal["yolo", "coco"]
Labelled = tuple[FrameRef, FrameLabels]


@dataclass(frozen=True)
class ExportRequest:
    sources: tuple[Source, ...]
    folder: Path  # new or empty
    formats: tuple[Format, ...] = ("yolo",)
    split: SplitOptions = field(default_factory=SplitOptions)
    unreviewed: bool = False  # also frames that have labels and are not reviewed
    boxes_only: bool = False
    lossless: bool = False  # a video's frames as PNG, not JPEG
    root: Path | None = None  # the folder or file that `sources` are all of


@dataclass(frozen=True)
class ExportPlan:
    classes: tuple[str, ...]  # in the order of their ids
    train: list[Labelled]
    val: list[Labelled]
    left_out: list[Labelled]
    split_by: str
    notes: tuple[str, ...]


def plan_export(request: ExportRequest) -> ExportPlan:
    """It writes nothing. Raises InputError if there is nothing to export."""
    found = [(r, f) for r, f in labelled_frames(request.sources) if f.labels or f.reviewed]
    wanted = [(ref, frame) for ref, frame in found if frame.reviewed or request.unreviewed]
    once: dict[FrameKey, Labelled] = {}
    for ref, frame in wanted:
        once.setdefault(frame.key, (ref, frame))
    frames, where = [*once.values()], request.root or "the footage"
    if not found:
        raise InputError(f"No frame of {where} has labels.", HOW_TO_REVIEW)
    if not frames:
        remedy = f"Review them in the Label panel, or export all {len(found):,} with --unreviewed."
        raise InputError(f"None of the labelled frames of {where} is reviewed.", remedy)
    classes = tuple(sorted({label.name for _, frame in frames for label in frame.labels}))
    if not classes:
        raise InputError(f"The reviewed frames of {where} have no labelled object.")
    examples = (
        frozenset(label.name for label in frame.labels if not (label.crowd or label.ignored))
        for _, frame in frames
    )
    split = split_items(items_of([ref for ref, _ in frames], examples), request.split)
    notes = _notes(request, classes, len(found) - len(wanted), len(wanted) - len(frames))
    train, val, left_out = (
        [frames[n] for n in s] for s in (split.train, split.val, split.left_out)
    )
    return ExportPlan(classes, train, val, left_out, split.by, (*notes, *split.notes))


def _notes(
    request: ExportRequest, classes: tuple[str, ...], unreviewed: int, copies: int
) -> Iterator[str]:
    if unreviewed:
        yield f"Left out: {counted(unreviewed, 'labelled frame')} with no review."
    if copies:
        yield f"Left out: {counted(copies, 'frame')} of files that are copies of others."
    if request.root and (away := count(request.sources, request.root)).away_frames:
        names = first_few([Path(file).name for file in away.away_files])
        frames = counted(away.away_frames, "labelled frame")
        yield f"Left out: {frames} of files that are gone or have changed ({names})."
    spelt: dict[str, str] = {}
    for name in classes:
        if (other := spelt.setdefault(class_key(name), name)) != name:
            yield (
                f"{other!r} and {name!r} are two classes in a data set, but one in scores and in "
                "fine-tuning. `framescope labels rename` joins them."
            )
