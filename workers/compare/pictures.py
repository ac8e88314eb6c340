"""A bad frame with each engine's result painted on it, for the report."""

from __future__ import annotations

import base64
import io
from dataclasses import replace

import numpy as np
from PIL import Image

from workers.compare.difference import changed_mask, paired_marks, paired_matches
from workers.compare.saved import Comparison
from workers.compare.wording import as_it_ran, letter
from workers.core.frames import Pixels
from workers.core.marks import BoxMark, box_marks
from workers.core.palette import confidence_colours
from workers.core.results import Detections, Matches, Result, Segmentation
from workers.media.drawing import draw_boxes, draw_mask, draw_matches
from workers.media.inputs import read_frame

LONG_SIDE = 480


def frame_pictures(comparison: Comparison, number: int, engine: int) -> list[tuple[str, str]]:
    """Captions and data URLs: the reference, the engine, and their difference."""
    plan = comparison.plan
    canvas = _Canvas([read_frame(ref).pixels for ref in plan.refs(number)])
    reference, other = (comparison.result(number, index) for index in (0, engine))
    captions = [
        f"{letter(index)}: {as_it_ran(plan.labels[index], comparison.engines[index].actual)}"
        for index in (0, engine)
    ] + ["Difference"]
    if reference is None or plan.task == "embed":
        captions, pictures = [""], [canvas.frames[0]]
    elif np.isnan(comparison.values[number, engine]) or other is None:
        pictures = [canvas.alone(reference, plan.threshold)]
    else:
        pictures = canvas.paired(reference, other, plan.threshold)
    return list(zip(captions, map(_data_url, pictures), strict=False))


class _Canvas:
    """Frames are shrunk first, so that lines and labels keep their size."""

    def __init__(self, frames: list[Pixels]) -> None:
        self.scales = [LONG_SIDE / len(frames) ** 0.7 / max(frame.shape[:2]) for frame in frames]
        self.frames = [_resized(*pair) for pair in zip(frames, self.scales, strict=True)]

    def alone(self, result: Result, threshold: float) -> Pixels:
        match result:
            case Detections():
                return self._boxes(box_marks(result.above(threshold)))
            case Segmentation():
                return draw_mask(self.frames[0], result.classes, result.palette)
            case Matches():
                return self._matches(result, confidence_colours(result.scores))
        return self.frames[0]

    def paired(self, reference: Result, other: Result, threshold: float) -> list[Pixels]:
        match reference, other:
            case Detections() as a, Detections() as b:
                return [self._boxes(marks) for marks in paired_marks(a, b, threshold)]
            case Segmentation() as a, Segmentation() as b:
                return [self.alone(mask, threshold) for mask in (a, b, changed_mask(a, b))]
            case Matches() as a, Matches() as b:
                return [self._matches(*shown) for shown in paired_matches(a, b)]
        return [self.frames[0]]

    def _boxes(self, marks: list[BoxMark]) -> Pixels:
        scaled = [replace(m, box=tuple(np.multiply(m.box, self.scales[0]))) for m in marks]
        return draw_boxes(self.frames[0], scaled)

    def _matches(self, found: Matches, colours: np.ndarray) -> Pixels:
        (a, b), (scale_a, scale_b) = self.frames, self.scales
        return draw_matches(a, b, found.points_a * scale_a, found.points_b * scale_b, colours)


def _resized(pixels: Pixels, scale: float) -> Pixels:
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    return np.asarray(Image.fromarray(pixels).resize((width, height), reducing_gap=2))


def _data_url(pixels: Pixels) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=84, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
