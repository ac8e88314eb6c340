"""A bad frame with each engine's result painted on it, for the report."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from workers.compare.live import Compared
from workers.compare.saved import Comparison
from workers.compare.scene import make_scene
from workers.compare.wording import letter
from workers.core.frames import FrameRef, Pixels
from workers.core.overlays import Overlay
from workers.engine.evaluator import Outcome
from workers.media.drawing import draw_overlay
from workers.media.inputs import read_frame

LONG_SIDE = 480


def frame_pictures(comparison: Comparison, number: int, engine: int) -> list[tuple[str, str]]:
    """Captions and data URLs: the reference, the engine, and their difference."""
    plan = comparison.plan
    frames = tuple(map(read_frame, plan.refs(number)))
    sides = tuple(Outcome(comparison.result(number, index)) for index in (0, engine))
    scene = make_scene(Compared(plan, frames, sides), 1, plan.threshold)
    labels = comparison.entry.labels
    captions = [*(f"{letter(index)}: {labels[index]}" for index in (0, engine)), "Difference"]
    overlays = [*scene.overlays, scene.difference] if scene.difference else scene.overlays[:1]
    scale = LONG_SIDE * len(frames) ** 0.3 / max(scene.picture.shape[:2])
    picture = _resized(scene.picture, scale)
    return [
        (caption if overlay else "", _data_url(draw_overlay(picture, overlay, scale)))
        for caption, overlay in zip(captions, overlays, strict=False)
    ]


def side_by_side(
    comparison: Comparison, engine: int, ref: FrameRef, overlays: Sequence[Sequence[Overlay]]
) -> list[tuple[str, str]]:
    """As `frame_pictures`, with these overlays on the reference's side and on the engine's."""
    pixels, labels, pictures = read_frame(ref).pixels, comparison.entry.labels, []
    scale = LONG_SIDE * 1.15 / max(pixels.shape[:2])
    for index, layers in zip((0, engine), overlays, strict=True):
        picture = _resized(pixels, scale)
        for overlay in layers:
            picture = draw_overlay(picture, overlay, scale)
        pictures.append((f"{letter(index)}: {labels[index]}", _data_url(picture)))
    return pictures


def _resized(pixels: Pixels, scale: float) -> Pixels:
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    return np.asarray(Image.fromarray(pixels).resize((width, height), reducing_gap=2))


def _data_url(pixels: Pixels) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=84, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
