"""How a matched pair is shown, in the window and in exports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.palette import Colours, confidence_colours
from workers.tasks.match.layout import PairLayout, warped_blend
from workers.tasks.match.pair import Matched

View = Literal["confidence", "ransac", "inliers", "blend"]
INLIER_COLOUR = (60, 230, 170)
OUTLIER_COLOUR = (240, 70, 110)


@dataclass(frozen=True, eq=False)
class Scene:
    """A picture, and the lines that belong on it."""

    pixels: Pixels
    layout: PairLayout | None = None  # None: the picture is in the pixels of one frame
    rows: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))  # of the matches
    starts: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 2)))
    ends: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 2)))
    colours: Colours = field(default_factory=lambda: np.zeros((0, 3), np.uint8))

    def painted(self) -> Pixels:
        from workers.media.drawing import draw_lines

        return draw_lines(self.pixels, self.starts - 0.5, self.ends - 0.5, self.colours)


def bare_scene(a: Pixels, b: Pixels, view: View) -> Scene:
    """What stands in for `scene_of` until the matches are there."""
    layout = PairLayout.of(a, b)
    return Scene(b) if view == "blend" else Scene(layout.picture(a, b), layout)


def scene_of(found: Matched, view: View, share: float = 0.5) -> Scene:
    """A blend with no homography is B by itself."""
    a, b, matches, geometry = found.a.pixels, found.b.pixels, found.matches, found.geometry
    if view == "blend":
        if geometry.kind == "homography" and geometry.matrix is not None:
            b = warped_blend(a, b, geometry.matrix, share)
        return Scene(b)
    rows = np.flatnonzero(geometry.inliers | (view != "inliers"))
    if view == "ransac":
        colours = np.array([OUTLIER_COLOUR, INLIER_COLOUR], np.uint8)[geometry.inliers.astype(int)]
    else:
        colours = confidence_colours(matches.scores[rows])
    layout = PairLayout.of(a, b)
    starts = layout.positions(0, matches.points_a[rows])
    ends = layout.positions(1, matches.points_b[rows])
    return Scene(layout.picture(a, b), layout, rows, starts, ends, colours)
