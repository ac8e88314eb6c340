"""Paints overlays into pictures, for exports and reports. The input is never changed."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from workers.core.frames import Pixels
from workers.core.overlays import (
    Boxes,
    BoxMark,
    Colour,
    LabelPlaces,
    Lines,
    Mask,
    Overlay,
    PathMark,
    Picture,
    Point,
    Scores,
    ink_on,
)
from workers.core.palette import IGNORE, Colours, full_palette
from workers.core.run_lengths import nearest_pixels

_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")  # wider than Pillow's own Latin
_MAX_LABEL = 80  # characters
INSTANCE_OPACITY = 0.4


def draw_overlay(pixels: Pixels, overlay: Overlay | None, scale: float = 1) -> Pixels:
    """`scale` says how `pixels` were resized: lines and labels keep their size."""
    match overlay:
        case Boxes(marks):
            return draw_boxes(pixels, [mark.scaled(scale) for mark in marks])
        case Mask(classes, palette, background):
            return draw_mask(pixels, classes, palette, clear=(background, IGNORE))
        case Lines(starts, ends, colours):
            return draw_lines(pixels, starts * scale - 0.5, ends * scale - 0.5, colours)
        case Scores(rows):
            return draw_scores(pixels, rows)
        case Picture(own, _, caption):
            covering = Image.fromarray(own).resize(pixels.shape[1::-1], Image.Resampling.NEAREST)
            return draw_scores(np.asarray(covering), [(caption, 0, (0, 0, 0))] * bool(caption))
    return pixels


def draw_scores(pixels: Pixels, rows: Sequence[tuple[str, float, Colour]]) -> Pixels:
    """In the bottom left corner."""
    picture = Image.fromarray(pixels).copy()
    draw, unit = ImageDraw.Draw(picture, "RGBA"), _unit(pixels)
    font, height, margin = _font(round(12 * unit)), round(20 * unit), round(6 * unit)
    texts = [_label(text) for text, _, _ in rows]
    width = max((draw.textlength(text, font) for text in texts), default=0) + 2 * margin
    for row, (text, (_, score, colour)) in enumerate(zip(texts, rows, strict=True)):
        top = picture.height - margin - (len(rows) - row) * height
        for length, fill in ((width, (0, 0, 0, 175)), (width * score, (*colour, 150))):
            if length > 0:
                draw.rectangle((margin, top, margin + length, top + height - 2), fill)
        draw.text((2 * margin, top + height / 2 - 1), text, "white", font, anchor="lm")
    return np.asarray(picture)


def draw_boxes(pixels: Pixels, marks: Sequence[BoxMark]) -> Pixels:
    """Lines and text grow with the picture. A label that would cover an earlier one is left out."""
    picture = Image.fromarray(pixels).copy()
    draw = ImageDraw.Draw(picture)
    unit = _unit(pixels)
    font, stroke = _font(round(12 * unit)), round(2 * unit)
    if size := next((mark.mask.size for mark in marks if mark.mask), None):
        columns, rows = map(nearest_pixels, size, picture.size)
        tints = Image.fromarray(instance_tints(marks, columns, rows, reach=round(unit)))
        picture.paste(tints, mask=tints)
    limit = np.array([picture.width - 1, picture.height - 1] * 2)
    for mark in reversed(marks):
        left, top, right, bottom = np.clip(mark.box, 0, limit).round().astype(int).tolist()
        _draw_shapes(draw, mark, stroke, 4 * max(picture.size))
        if mark.corners or not mark.boxed:
            continue
        if mark.dashed:
            dash = 4 * stroke
            for x in range(left, right, 2 * dash):
                for y in (top, bottom):
                    draw.line((x, y, min(x + dash, right), y), mark.colour, stroke)
            for y in range(top, bottom, 2 * dash):
                for x in (left, right):
                    draw.line((x, y, x, min(y + dash, bottom)), mark.colour, stroke)
        else:
            box = (left, top, max(left, right), max(top, bottom))
            draw.rectangle(box, outline=mark.colour, width=stroke)
    height = round(16 * unit)
    places = LabelPlaces(picture.width, height)
    for mark in marks:
        left, top = np.clip(mark.anchor, 0, limit[:2]).round().astype(int).tolist()
        text = _label(mark.text)
        width = round(draw.textlength(text, font) + 6 * unit)
        if text and (corner := places.take(left, top, width)):
            x, y = corner
            draw.rectangle((x, y, x + width, y + height), mark.colour)
            draw.text((x + 3 * unit, y + height / 2), text, ink_on(mark.colour), font, anchor="lm")
    return np.asarray(picture)


def instance_tints(
    marks: Sequence[BoxMark],
    columns: NDArray[Any],
    rows: NDArray[Any],
    opacity: float = INSTANCE_OPACITY,
    reach: int = 1,
) -> NDArray[np.uint8]:
    """RGBA for these columns and rows of the frame. Small masks lie over large ones."""
    masks = [(mark.mask, mark.colour) for mark in marks if mark.mask]
    masks.sort(key=lambda entry: -entry[0].area)
    ids = np.zeros((len(columns), len(rows)), np.uint16)  # by column, as run lengths are
    for number, (mask, _) in enumerate(masks, 1):
        left, top, right, bottom = mask.bounds
        xs, ys = (
            slice(*columns.searchsorted((left, right))),
            slice(*rows.searchsorted((top, bottom))),
        )
        np.copyto(ids[xs, ys], number, where=mask.sample(columns[xs], rows[ys]).T)
    ids = np.ascontiguousarray(ids.T)
    palette = np.zeros((2, len(masks) + 1, 4), np.uint8)  # tints, then outlines
    palette[:, 1:, :3] = np.reshape([colour for _, colour in masks], (-1, 3))
    palette[0, 1:, 3], palette[1, 1:, 3] = round(opacity * 255), 255
    ids[_edges(ids, reach)] += len(masks) + 1
    return palette.view(np.uint32).take(ids[..., None]).view(np.uint8)


def _draw_shapes(draw: ImageDraw.ImageDraw, mark: BoxMark, stroke: int, far: int) -> None:
    """A rotated box, and a pose. Points beyond `far` are wild, and slow to draw to."""

    def join(start: Point, end: Point) -> None:
        ends = np.clip([start, end], -far, far) - 0.5
        pieces = int(np.hypot(*(ends[1] - ends[0])) / (4 * stroke)) | 1 if mark.dashed else 1
        for piece in np.linspace(ends[0], ends[1], pieces + 1).reshape(-1, 4).round().tolist():
            draw.line(piece, mark.colour, stroke)

    for side in range(len(mark.corners) * mark.boxed):
        join(mark.corners[side - 1], mark.corners[side])
    for first, second in mark.limbs:
        join(mark.points[first], mark.points[second])
    for x, y in mark.points:
        if max(abs(x), abs(y)) < far:
            fill = None if mark.dashed else "white"
            draw.circle((round(x - 0.5), round(y - 0.5)), stroke + 0.5, fill, mark.colour)


def draw_mask(
    pixels: Pixels,
    classes: NDArray[np.uint8],
    palette: Colours | None = None,
    opacity: float = 0.5,
    *,
    outlines: bool = True,
    clear: Sequence[int] = (0, IGNORE),
) -> Pixels:
    """Tint each class but those in `clear`. Outlines are opaque."""
    picture = Image.fromarray(pixels).copy()
    tint = Image.fromarray(classes).resize(picture.size, Image.Resampling.NEAREST)
    ids = np.asarray(tint)
    shown = np.ones(256, np.uint8)
    shown[list(clear)] = 0
    strength = np.uint8(round(opacity * 255))
    if outlines:
        alpha = shown[ids] * np.where(_edges(ids, round(_unit(pixels))), np.uint8(255), strength)
    else:
        alpha = shown[ids] * strength
    picture.paste(Image.fromarray(full_palette(palette)[ids]), mask=Image.fromarray(alpha))
    return np.asarray(picture)


def draw_lines(
    pixels: Pixels, starts: NDArray[Any], ends: NDArray[Any], colours: Colours
) -> Pixels:
    """With a dot at each end. `colours` is (n, 3), or one colour."""
    picture = Image.fromarray(pixels).copy()
    draw = ImageDraw.Draw(picture, "RGBA")
    stroke = max(1, round(_unit(pixels) / 2))
    lines = np.hstack([starts, ends]).tolist()
    for line, colour in zip(lines, np.broadcast_to(colours, (len(lines), 3)).tolist(), strict=True):
        draw.line(line, (*colour, 190), stroke)
        for end in (line[:2], line[2:]):
            draw.circle(end, stroke + 0.5, tuple(colour))
    return np.asarray(picture)


def draw_paths(pixels: Pixels, marks: Sequence[PathMark]) -> Pixels:
    picture = Image.fromarray(pixels).copy()
    draw, stroke = ImageDraw.Draw(picture, "RGBA"), round(2 * _unit(pixels))
    for mark in marks:
        points = [(x - 0.5, y - 0.5) for x, y in mark.points]
        if mark.closed:
            draw.polygon(points, (*mark.colour, 35))
        if points[1:]:
            draw.line(points + points[: mark.closed], mark.colour, stroke, "curve")
    labels = [BoxMark(m.anchor * 2, m.colour, m.text, boxed=False) for m in marks if m.text]
    return draw_boxes(np.asarray(picture), labels)


def _label(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())[:_MAX_LABEL]


def _edges(ids: NDArray[Any], reach: int) -> NDArray[np.bool_]:
    edges = np.zeros(ids.shape, bool)
    for values, marks in ((ids, edges), (ids.T, edges.T)):
        differs = values[reach:] != values[:-reach]
        marks[reach:] |= differs
        marks[:-reach] |= differs
    return edges


def _unit(pixels: Pixels) -> float:
    return max(1.0, max(pixels.shape[:2]) / 1000)


@functools.lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
