"""What the user points at, and what comes back. Light enough for the window to import."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError
from workers.models.preprocessing import Size

SAM_PRESET = "sam2.1-tiny"
_OVERHANG = 0.02  # of the frame
Bitmap = NDArray[np.bool_]  # (height, width)
Box = tuple[float, float, float, float]  # left, top, right, bottom; the frame's corner is 0, 0


@dataclass(frozen=True)
class Prompt:
    """One object on one frame."""

    points: tuple[tuple[float, float, bool], ...] = ()  # x, y as in a `Click`; on the object?
    box: Box | None = None

    def check(self, size: Size) -> None:
        """A box may overhang the frame a little, as a rounded or a detected one does."""
        width, height = size
        frame = f"the {width}×{height} frame"
        for x, y, _ in self.points:
            if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
                raise UsageError(f"The click at {x:g},{y:g} is outside {frame}.")
        if self.box is None:
            if not any(on_object for *_, on_object in self.points):
                raise UsageError("Nothing points at the object.", "Click on it, or give a box.")
            return
        left, top, right, bottom = self.box
        box = f"The box {left:g},{top:g},{right:g},{bottom:g}"
        if not (left < right and top < bottom):
            raise UsageError(f"{box} has no area.", "Give its left, top, right and bottom.")
        slack_x, slack_y = width * _OVERHANG, height * _OVERHANG
        across = -slack_x <= left < width and 0 < right <= width + slack_x
        if not (across and -slack_y <= top < height and 0 < bottom <= height + slack_y):
            raise UsageError(f"{box} is outside {frame}.")


def refuse_prompts(model_name: str, settings: Mapping[str, Any]) -> None:
    """For the `predict` of every other model, which would ignore them."""
    if "box" in settings or "points" in settings:
        raise UsageError(f"{model_name} takes no box or click here.", f"Use {SAM_PRESET}.")


@dataclass(frozen=True, eq=False)
class ObjectMask:
    mask: Bitmap | None  # None: the object is not in the frame. Never all False
    confidence: float  # 0..1: in the mask, or else in the object's absence
    ended: bool = False  # it left the frame, and is no longer looked for
