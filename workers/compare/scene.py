"""What to draw for a compared frame. The window and the report show the same."""

from __future__ import annotations

from dataclasses import dataclass

from workers.compare.live import Compared
from workers.core.agreement import Agreement
from workers.core.frames import Pixels
from workers.core.overlays import Overlay
from workers.engine.evaluator import Evaluator
from workers.tasks.base import View


@dataclass(frozen=True, eq=False)
class Scene:
    compared: Compared
    inspected: int
    picture: Pixels
    overlays: tuple[Overlay | None, ...]  # one for each engine
    difference: Overlay | None  # between the reference and the inspected engine
    agreements: tuple[Agreement | None, ...]


def make_scene(compared: Compared, inspected: int, threshold: float) -> Scene:
    task, view = compared.plan.definition, View([f.pixels for f in compared.frames], threshold)
    reference, *others = results = [side.result for side in compared.sides]
    evaluator = Evaluator(task.name, threshold=threshold)
    agreements = (None, *evaluator.evaluate([reference] * len(others), others).agreements)
    paired = {
        index: task.draw_difference(reference, results[index], view)
        for index, found in enumerate(agreements)
        if found and task.draw_difference
    }
    drawn = {index: overlays[1] for index, overlays in paired.items()}
    difference = None
    if inspected in paired:
        drawn[0], _, difference = paired[inspected]
    overlays = tuple(
        drawn.get(index) or (None if result is None else task.draw(result, view))
        for index, result in enumerate(results)
    )
    return Scene(compared, inspected, task.backdrop(view.frames), overlays, difference, agreements)
