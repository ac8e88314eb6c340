"""Pairs frames with what the user's pipeline saved for them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.compare.fit import saved_arrays
from workers.compare.fit.request import FitRequest
from workers.compare.fit.saved_arrays import SavedArrays, listing
from workers.compare.fit.trials import Trials
from workers.compare.reference_outputs import ReferenceOutputs
from workers.core.errors import InputError
from workers.core.frames import Frame, FrameSet, UnreadableFrame, count_frames
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.results import Result
from workers.core.text import counted
from workers.engine.calibration import spread
from workers.media.inputs import frame_sets, read_frames
from workers.models.base import Arrays
from workers.tasks import residual_type

_NAMING = "Files go by their frame's name: a.npy for a.jpg, clip_000012.npy for clip.mp4#12."


@dataclass(frozen=True, eq=False)
class Saved:
    frame: Frame
    result: Result | None = None
    outputs: Arrays | None = None  # the graph's own, or some of them
    image: NDArray[Any] | None = None  # the graph's input


def read_saved(request: FitRequest, trials: Trials) -> list[Saved]:
    """Up to `most_frames` frames, spread over the input if the pipeline saved them all."""
    reader = _Reader(request, trials)
    found: list[Saved] = []
    problems: list[InputError] = []
    for done, frame in enumerate(_frames(request)):
        check_cancelled()
        report(Progress("Reading the saved outputs", done))
        if isinstance(frame, UnreadableFrame):
            report(Notice(f"Skipped a frame: {frame.reason}", failed=True))
            continue
        try:
            found.append(reader.read(frame))
        except InputError as error:
            name = frame.file or f"{frame.ref.source.path}#{frame.ref.index}"
            problems.append(InputError(f"{name}: {error.message}", error.remedy))
        if len(found) == request.most_frames:
            break
    if not found:
        first = problems[0] if problems else InputError("None can be read.")
        raise InputError(f"Nothing usable is saved for these frames. {first.message}", first.remedy)
    if problems:
        report(Notice(f"Left out {counted(len(problems), 'frame')}. {problems[0].message}"))
    return found


def _frames(request: FitRequest) -> Iterator[Frame | UnreadableFrame]:
    first = frame_sets(spread(request.sets, request.most_frames))
    taken = {frames.source: frames.indices for frames in first}
    rest = (
        FrameSet(frames.source, np.setdiff1d(frames.indices, taken.get(frames.source, [])))
        for frames in request.sets
    )
    return read_frames(itertools.chain(first, filter(len, rest)))


class _Reader:
    def __init__(self, request: FitRequest, trials: Trials) -> None:
        self._trials, task, path = trials, trials.card.task, request.reference
        one = count_frames(request.sets) == 1
        self._inputs = SavedArrays(request.input_tensor, one) if request.input_tensor else None
        self._arrays = self._find = self._results = None
        self._ours: Arrays = {}
        if path is None:
            return
        if saved_arrays.array_files(path):
            self._arrays = SavedArrays(path, one)
        elif (find := residual_type(task).open(path, trials.labels)) is not None:
            self._find = find
        else:
            self._results = ReferenceOutputs(path, task)
        self._path = path

    def read(self, frame: Frame) -> Saved:
        """Raises InputError if any of what was named is missing for this frame."""
        saved = Saved(frame)
        if self._results is not None:
            if (error := (outcome := self._results.outcome(frame)).error) is not None:
                raise InputError(error.message, error.remedy)
            saved = Saved(frame, outcome.result)
        elif self._find is not None:
            if (result := self._find(frame)) is None:
                raise InputError(f"{self._path.name} has no output for this frame.")
            saved = Saved(frame, result)
        elif self._arrays is not None:
            saved = self._tensors(_file(self._arrays, frame), frame)
        if self._inputs is not None:
            file, fed = _file(self._inputs, frame), self._trials.fed({}, frame)
            arrays = saved_arrays.read_arrays(file)
            if (image := saved_arrays.image_among(file, arrays, fed, sure=True)) is None:
                raise InputError(
                    f"{file} holds {listing(arrays)}; the graph takes {listing({'': fed})}.",
                    "Save one frame's tensor in each file.",
                )
            saved = replace(saved, image=image)
        return saved

    def _tensors(self, file: Path, frame: Frame) -> Saved:
        arrays, fed = saved_arrays.read_arrays(file), self._trials.fed({}, frame)
        self._ours = self._ours or self._trials.run({}, frame).outputs
        outputs = saved_arrays.outputs_among(arrays, self._ours)
        taken = outputs.values()
        rest = {
            k: a for k, a in arrays.items() if not any(np.may_share_memory(a, b) for b in taken)
        }
        image = saved_arrays.image_among(file, rest, fed, sure=False)
        if not outputs and image is None:
            raise InputError(
                f"{file} holds {listing(arrays)}; the graph gives {listing(self._ours)}.",
                "Save the graph's own outputs, before any decoding.",
            )
        return Saved(frame, None, outputs or None, image)


def _file(arrays: SavedArrays, frame: Frame) -> Path:
    if (file := arrays.file_of(frame)) is None:
        raise InputError(f"{arrays.path.name} has no tensor for this frame.", _NAMING)
    return file
