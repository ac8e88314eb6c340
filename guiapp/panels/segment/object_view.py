"""How objects look: on the frame, on the timeline, and in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from PySide6.QtWidgets import QGraphicsItem

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.masks import MaskLayer
from guiapp.panels.segment.pointing import ClickMarkers
from guiapp.widgets.timeline.lanes import Lane, Span
from workers.core.frames import Frame
from workers.core.overlays import BoxMark
from workers.core.run_lengths import RunLengths
from workers.core.text import counted
from workers.tasks.segment.following.masks import id_map
from workers.tasks.segment.following.objects import (
    GONE,
    Flags,
    History,
    Maker,
    NamedObject,
    StoredMask,
    stretches_text,
)

Shown = tuple[NamedObject, StoredMask | None]
_STALE_TINT = 0.25  # of the opacity


class ObjectLayers:
    """A stale mask is faint, and its label says so."""

    def __init__(self) -> None:
        self.current, self.stale = MaskLayer(), MaskLayer()
        self.boxes, self._markers = BoxesItem(), ClickMarkers()

    def items(
        self, frame: Frame, shown: Sequence[Shown], chosen: str, opacity: float, outlines: bool
    ) -> list[QGraphicsItem]:
        index, size = frame.ref.index, (frame.pixels.shape[1], frame.pixels.shape[0])
        palette = np.array([(0, 0, 0), *(one.colour for one, _ in shown)], np.uint8)
        masks: dict[bool, dict[int, RunLengths]] = {True: {}, False: {}}
        marks, points = [], list[tuple[float, float, bool]]()
        for number, (one, mask) in enumerate(shown, 1):
            prompt = one.prompts.get(index) if one.id == chosen else None
            box, text = prompt.box if prompt else None, one.name
            points += prompt.points if prompt else ()
            if mask and mask.runs:
                masks[is_current := one.is_current(mask)][number] = mask.runs
                text += "" if is_current or index in one.prompts else " (stale)"
                marks.append(BoxMark(mask.runs.bounds, one.colour, text, boxed=False))
            if box:
                marks.append(BoxMark(box, one.colour, dashed=True))
        items: list[QGraphicsItem] = []
        for layer, own, tint in (
            (self.stale, masks[False], _STALE_TINT),
            (self.current, masks[True], 1),
        ):
            if own:
                layer.set_mask(id_map(own, size), palette)
                layer.set_style(opacity * tint, outlines)
                items.append(layer)
        self.boxes.set_marks(marks)
        self._markers.set_points(points)
        return [*items, *([self.boxes] if marks else []), *([self._markers] if points else [])]


def state_of(one: NamedObject, index: int, mask: StoredMask | None) -> str:
    if (prompt := one.prompts.get(index)) is not None:
        if prompt == GONE:
            return "not here"
        if not (mask and one.is_current(mask)):
            return "waiting"
        return "prompt" if mask.runs else "no mask"
    if mask is None:
        return "–"
    if not one.is_current(mask):
        return "stale"
    return f"{mask.confidence:.0%}" if mask.runs else "absent"


def lane_of(one: NamedObject, history: History, step: int, *, chosen: bool) -> Lane:
    """A bar where it is seen, and a line where it is absent. Stale masks leave a gap."""
    seen, absent = (
        _spans(history, history.current & there, step)
        for there in (history.present, ~history.present)
    )
    keys = one.keys.tolist()
    return Lane(one.name, one.colour, seen, absent, history.least_sure(), keys, chosen, one.id)


def _spans(history: History, rows: Flags, step: int) -> list[Span]:
    frames = history.frames
    joined = rows[:-1] & rows[1:] & (np.diff(frames) <= step)
    firsts, lasts = frames[rows & ~np.r_[False, joined]], frames[rows & ~np.r_[joined, False]]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def summary_of(
    one: NamedObject, history: History, makers: Mapping[int, Maker], frames: int
) -> tuple[str, str]:
    """A sentence, and a tooltip that names the models. The source has so many `frames`."""
    seen, followed = history.seen, history.frames != history.seeds
    used = sorted(set(history.makers[history.current].tolist()) & makers.keys())
    tip = "\n".join(f"Made by {makers[number]}" for number in used)
    if stale := int((followed & ~history.current).sum()):
        return f"A correction left {counted(stale, 'frame')} stale. Follow again.", tip
    if not (followed.any() and len(seen)):
        return "Not followed yet." if one.prompts else "", tip
    text = f"Seen on {counted(len(seen), 'frame')}, {seen[0]}–{seen[-1]}."
    if 0 < seen[0] == history.frames[0] or frames - 1 > seen[-1] == history.frames[-1]:
        text += " Follow again to go further."
    if stretches := history.unsearched(one):
        text += f" Not looked for on {stretches_text(stretches)}: if it is there, click it."
    elif history.frames[-1] > seen[-1]:
        text += " If it returns, click it there."
    return text, tip
