"""Classes and their scores as overlays."""

from __future__ import annotations

from workers.core.overlays import CHANGE_COLOURS, Colour, Scores
from workers.tasks.classify.agreement import changed_classes, same_top_class
from workers.tasks.classify.result import USUAL_TOP, Classification

MOST_ROWS = 10
_PLAIN: Colour = (70, 135, 245)


def top_scores(result: Classification, count: int = USUAL_TOP, true: int | None = None) -> Scores:
    """The true class is marked, and listed last if it is not among the top."""
    ids = result.top(min(count, MOST_ROWS))
    if true is None:
        return Scores([_row(result, class_id, _PLAIN) for class_id in ids])
    rows = {class_id: _row(result, class_id, _PLAIN) for class_id in ids}
    rows[ids[0]] = _row(result, ids[0], CHANGE_COLOURS["lost"])
    rows[true] = _row(result, true, CHANGE_COLOURS["kept"], "true: ")
    return Scores(list(rows.values()))


def paired_scores(reference: Classification, other: Classification) -> list[Scores]:
    """The reference's top classes, the other's, and what became of the answer."""
    colour = CHANGE_COLOURS["kept" if same_top_class(reference, other) else "relabelled"]
    sides = [
        Scores([_row(side, c, colour if c == side.best else _PLAIN) for c in side.top()])
        for side in (reference, other)
    ]
    lost, new = changed_classes(reference, other)
    rows = [
        _row(other, other.best, colour, f"{reference.text(reference.best)} → "),
        *(_row(reference, class_id, CHANGE_COLOURS["lost"], "lost: ") for class_id in lost),
        *(_row(other, class_id, CHANGE_COLOURS["new"], "new: ") for class_id in new),
    ]
    return [*sides, Scores(rows[:MOST_ROWS])]


def _row(
    result: Classification, class_id: int, colour: Colour, prefix: str = ""
) -> tuple[str, float, Colour]:
    return prefix + result.text(class_id), float(result.scores[class_id]), colour
