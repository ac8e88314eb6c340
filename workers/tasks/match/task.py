"""The match task. Its sample is a pair of frames."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.overlays import CHANGE_COLOURS, Lines
from workers.core.palette import Colours, confidence_colours
from workers.tasks.base import Task, View
from workers.tasks.match.accuracy import read_truth
from workers.tasks.match.agreement import agreement, shared_matches
from workers.tasks.match.layout import PairLayout
from workers.tasks.match.result import Features, Matches
from workers.tasks.match.settings import MatchSettings


def _lines(found: Matches, colours: Colours, view: View) -> Lines:
    layout = PairLayout.of(*view.frames)
    return Lines(layout.positions(0, found.points_a), layout.positions(1, found.points_b), colours)


def paired_matches(reference: Matches, other: Matches) -> list[tuple[Matches, Colours]]:
    """Matches with their fates' colours: the reference's, the other's, and the difference."""

    def colours(found: Matches, shared: NDArray[np.intp], otherwise: str) -> Colours:
        painted = np.tile(np.array(CHANGE_COLOURS[otherwise], np.uint8), (len(found), 1))
        painted[shared] = CHANGE_COLOURS["shared"]
        return painted

    ours, theirs = shared_matches(reference, other)
    first, second = colours(reference, ours, "lost"), colours(other, theirs, "new")

    def unshared(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([np.delete(a, ours, axis=0), np.delete(b, theirs, axis=0)])

    columns = ("points_a", "points_b", "scores")
    rest = Matches(*(unshared(getattr(reference, name), getattr(other, name)) for name in columns))
    return [(reference, first), (other, second), (rest, unshared(first, second))]


TASK = Task(
    name="match",
    purpose="Extract or match keypoints",
    results=(Matches, Features),
    images_per_sample=2,
    flags={
        "size": (int, "the long side that it sees"),
        "max_keypoints": (int, "the most keypoints in a frame"),
    },
    configure=lambda model, flags, _: (model, MatchSettings.among(dict(flags)).changed()),
    usual_variant="fp16-sim",  # SIFT has no layer to quantize
    agreement=agreement,
    method="F1 of shared correspondences between each frame and the next: both ends lie within 2 "
    "pixels.",
    bad_below=0.8,
    read_truth=read_truth,
    backdrop=lambda frames: PairLayout.of(*frames).picture(*frames),
    draw=lambda found, view: _lines(found, confidence_colours(found.scores), view),
    draw_difference=lambda a, b, view: [_lines(*shown, view) for shown in paired_matches(a, b)],
    legend=("shared", "lost", "new"),
)
