"""Runs a graph on many frames; saves and paints its outputs as they come."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from workers.core.errors import InputError, UsageError
from workers.core.frames import FrameRef, Pixels
from workers.core.overlays import Picture
from workers.core.progress import Notice, Progress
from workers.core.specs import RuntimeInfo
from workers.core.storage import write_arrays
from workers.engine.predict import Prediction, PredictRequest, predict_frames
from workers.media.drawing import draw_overlay
from workers.media.output_folder import OutputFolder
from workers.media.pictures import Destination, picture_writer
from workers.tasks.tensor.drawing import picture_of, usual_output
from workers.tasks.tensor.result import Output, Tensors


@dataclass(frozen=True)
class Shown:
    """Which output is painted, in the window and in exports."""

    output: str = ""  # empty: the first that is a picture
    channel: int | None = None  # None: all together
    opacity: float = 1

    def output_of(self, found: Tensors) -> Output:
        by_name = {output.name: output for output in found.outputs}
        if self.output and self.output not in by_name:
            raise UsageError(
                f"There is no output {self.output!r}.", f"It has: {', '.join(by_name)}."
            )
        output = by_name[self.output] if self.output else usual_output(found)
        if self.channel is not None and self.channel >= len(output.channels) > 0:
            raise UsageError(f"{output.name} has the channels 0 to {len(output.channels) - 1}.")
        return output

    def picture(self, found: Tensors, frame: Pixels) -> Picture:
        return picture_of(found, self.output_of(found), frame, self.channel)

    def paint(self, found: Tensors, frame: Pixels) -> Pixels:
        covered = draw_overlay(frame, self.picture(found, frame))
        return np.asarray(
            Image.blend(Image.fromarray(frame), Image.fromarray(covered), self.opacity)
        )


@dataclass(frozen=True, eq=False)
class TensorRequest:
    predict: PredictRequest
    shown: Shown
    folder: Path | None = None  # for an .npz of each frame
    pictures: Destination | None = None


@dataclass(frozen=True)
class FrameMean:
    ref: FrameRef
    mean: float  # of what is shown


@dataclass
class OutputRange:
    name: str
    shape: tuple[int, ...]  # on the first frame
    dtype: str
    is_picture: bool
    min: float | None = None  # over all frames; None if it was always empty
    max: float | None = None

    def widen(self, output: Output) -> None:
        if output.array.size:
            low, high = float(output.array.min()), float(output.array.max())
            self.min = low if self.min is None else min(low, self.min)
            self.max = high if self.max is None else max(high, self.max)


@dataclass(frozen=True)
class TensorSummary:
    frames: int
    outputs: list[OutputRange]
    actual: RuntimeInfo


def run_tensors(
    request: TensorRequest,
) -> Generator[FrameMean | TensorSummary | Progress | Notice, None, None]:
    """The summary comes last, once every file is in place."""
    shown, frames, actual = request.shown, 0, None
    ranges: dict[str, OutputRange] = {}
    with ExitStack() as stack:
        files = request.folder and stack.enter_context(OutputFolder(request.folder))
        add_picture = request.pictures and stack.enter_context(
            picture_writer(request.pictures, request.predict.sets)
        )
        for event in stack.enter_context(closing(predict_frames(request.predict))):
            if not isinstance(event, Prediction):
                yield event
                continue
            frame, found = event.frame, event.result
            assert isinstance(found, Tensors)
            values = shown.output_of(found).channels
            values = values if shown.channel is None else values[shown.channel : shown.channel + 1]
            frames, actual = frames + 1, event.actual
            for o in found.outputs:
                blank = OutputRange(o.name, o.array.shape, o.array.dtype.name, o.grid is not None)
                ranges.setdefault(o.name, blank).widen(o)
            if files:
                arrays = {output.name: output.array for output in found.outputs}
                write_arrays(files.file_for(frame, ".npz"), arrays, durable=False)
            if add_picture:
                add_picture(frame, shown.paint(found, frame.pixels))
            if values.size:
                yield FrameMean(frame.ref, float(values.mean()))
        if actual is None:
            raise InputError("None of the frames could be used.")
    yield TensorSummary(frames, list(ranges.values()), actual)
