"""What to draw for a compared frame. It is worked out in a worker, and drawn in the GUI thread."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PySide6.QtWidgets import QGraphicsItem

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.masks import MaskLayer
from guiapp.canvas.matches import MatchLines
from workers.compare.difference import changed_mask, paired_marks, paired_matches
from workers.compare.live import Compared
from workers.core.agreement import Agreement
from workers.core.frames import Pixels
from workers.core.marks import BoxMark, box_marks
from workers.core.palette import Colours, confidence_colours
from workers.core.results import Detections, Matches, Result, Segmentation
from workers.tasks.match.layout import PairLayout

Lines = tuple[np.ndarray, np.ndarray, Colours]
Layer = list[BoxMark] | Segmentation | Lines | None


@dataclass(frozen=True, eq=False)
class Scene:
    compared: Compared
    inspected: int
    picture: Pixels
    layers: tuple[Layer, ...]  # one for each engine
    difference: Layer  # between the reference and the inspected engine
    agreements: tuple[Agreement | None, ...]


def make_scene(compared: Compared, inspected: int, threshold: float) -> Scene:
    pixels = [frame.pixels for frame in compared.frames]
    layout = PairLayout.of(pixels[0], pixels[-1])

    def lines(found: Matches, colours: Colours) -> Lines:
        return layout.positions(0, found.points_a), layout.positions(1, found.points_b), colours

    def alone(result: Result | None) -> Layer:
        if isinstance(result, Detections):
            return box_marks(result.above(threshold))
        if isinstance(result, Matches):
            return lines(result, confidence_colours(result.scores))
        return result if isinstance(result, Segmentation) else None

    def paired(reference: Result | None, other: Result | None) -> tuple[Layer, ...]:
        match reference, other:
            case Detections() as a, Detections() as b:
                return paired_marks(a, b, threshold)
            case Segmentation() as a, Segmentation() as b:
                return a, b, changed_mask(a, b)
            case Matches() as a, Matches() as b:
                return tuple(lines(*shown) for shown in paired_matches(a, b))
        return None, None, None

    results = [side.result for side in compared.sides]
    layers, difference = [alone(result) for result in results], None
    agreements = [None, *(compared.agreement(i, threshold) for i in range(1, len(results)))]
    for index in (index for index, found in enumerate(agreements) if found):
        reference, layers[index], changes = paired(results[0], results[index])
        if index == inspected:
            layers[0], difference = reference, changes
    picture = layout.picture(*pixels) if len(pixels) == 2 else pixels[0]
    return Scene(compared, inspected, picture, tuple(layers), difference, tuple(agreements))


def items_of(layer: Layer, opacity: float = 0.5) -> list[QGraphicsItem]:
    if isinstance(layer, list):
        return [BoxesItem(layer)]
    if isinstance(layer, Segmentation):
        mask = MaskLayer(opacity)
        mask.set_mask(layer.classes, layer.palette)
        return [mask]
    if layer is not None:
        matches = MatchLines()
        matches.set_lines(*layer)
        return [matches]
    return []
