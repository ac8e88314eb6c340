"""What a metric is, going by its name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

EVALUATION = re.compile(r"(?i)(?<![a-z])(e?val(?!ue)|test)")
_RATE = re.compile(r"(?i)(^|[_/])(lr|learning_rate)($|[-/])")
# The figure that a run is judged by, best first.
_SCORES = tuple(
    re.compile(rf"(?i)(^|[_/]){name}(\(\w\))?(_epoch)?$")
    for name in (
        *("placement", "map(50-95|_0.5:0.95)", "map", "miou"),
        *("(top|acc@?)1", "acc(uracy)?", "(dice|f1)"),
    )
)


def loss_name(names: Iterable[str]) -> str | None:
    """The metric that is the training loss."""
    return min(
        (name for name in names if "loss" in name.lower()),
        key=lambda n: (bool(EVALUATION.search(n)), not n.endswith("loss"), len(n)),
        default=None,
    )


def usual_metrics(names: Collection[str], constant: Collection[str]) -> list[str]:
    """What to plot unasked: the loss, the validation loss, a score, and a rate that changes."""
    loss = loss_name(names)
    evaluated = [name for name in names if EVALUATION.search(name) and name != loss]
    scores = (name for score in _SCORES for name in (*evaluated, *names) if score.search(name))
    rates = (name for name in names if _RATE.search(name) and name not in constant)
    found = (loss, loss_name(evaluated), next(scores, None), next(rates, None))
    return [name for name in found if name][:3] or list(names)[:2]


def constant_rate(constant: Iterable[str]) -> str | None:
    return next(filter(_RATE.search, constant), None)
