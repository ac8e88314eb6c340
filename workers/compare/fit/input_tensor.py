"""Solves for the pre-processing from the tensors that a pipeline fed the graph. Runs no graph."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.compare.fit import choices
from workers.compare.fit.choices import differing, normalisation
from workers.compare.fit.trials import Trials, channels_last, planes_of
from workers.core.frames import Frame
from workers.models.cards.draft import Choice, Values
from workers.tasks.fitting import Residual

_MOST_FRAMES = 3
_MOST_PIXELS = 20_000  # of a frame, in the regression
_LEVELS = normalisation("", 255).values
_BLOCK = 8

Planes = NDArray[Any]  # (channels, height, width)


class InputResidual(Residual):
    """The error over the tensor's spread. Detail counts little: resizers round differently."""

    exact, noise, close = 3e-3, 5e-5, 0.08

    def __call__(self, number: int, found: NDArray[Any]) -> float:
        saved = planes_of(self.references[number])
        if saved.shape != (found := planes_of(found)).shape:
            return 1.0
        gaps = np.subtract(saved, found, dtype=np.float32)
        error = 0.15 * _rms(gaps) + 0.85 * _rms(_block_means(gaps))
        return error / (error + max(float(saved[:, ::2, ::2].std(dtype=np.float32)), 1e-12))

    def evidence(self, number: int) -> float:
        return float(np.ptp(planes_of(self.references[number]), axis=(1, 2)).any())

    def objection(self, found: Sequence[NDArray[Any]]) -> str:
        """A buffer that was reshaped where it had to be transposed."""
        number = max(range(len(found)), key=self.evidence)
        saved, own = self.references[number], planes_of(found[number])
        if saved.size != own.size or len(own) == 1:
            return ""
        turned = own if channels_last(saved.shape) else own.transpose(1, 2, 0)
        if _correlation(saved, turned) > max(_correlation(planes_of(saved), own) + 0.2, 0.7):
            return (
                "Your tensor has the graph's shape, but its values lie in the other layout. "
                "Transpose between height-width-channel and channel-height-width; do not reshape."
            )
        return ""


@dataclass(frozen=True)
class Solution:
    changes: Values
    measured: dict[str, tuple[Choice, ...]]  # by topic: what was measured, to rival usual values


def solve(
    trials: Trials, own: Values, frames: Sequence[Frame], images: Sequence[NDArray[Any]]
) -> Solution | None:
    """For each way of resizing, each saved channel is a line through one of the frame's channels.

    None if no way gives a tensor of their shape.
    """
    telling = sorted(zip(frames, map(planes_of, images), strict=True), key=_dullness)
    frames, saved = zip(*telling[:_MOST_FRAMES], strict=True)
    plain = _LEVELS | ({} if own["channel_order"] == "grey" else {"channel_order": "rgb"})
    sizes = (Choice(""), choices.size_choice(*saved[0].shape[1:]))
    fits: list[_Fit] = []
    for size, resize in itertools.product(sizes, (Choice(""), *choices.RESIZE.choices)):
        geometry = differing(own, plain | size.values | resize.values)
        if any(geometry == fit.geometry for fit in fits) or not trials.allows(geometry):
            continue
        black, white = (_planes(trials, geometry | {"pad_value": v}, frames) for v in (0, 255))
        if [p.shape for p in black] != [p.shape for p in saved]:
            continue
        inside = [(a == b).all(axis=0) for a, b in zip(black, white, strict=True)]
        theirs = _sampled(saved, inside)
        for way in (Choice(""), *choices.INTERPOLATION.choices):
            ours = _sampled(_planes(trials, geometry | way.values, frames), inside)
            for order in ("rgb", "bgr") if len(ours) == 3 else ("grey",):
                line = _line(ours, theirs[::-1] if order == "bgr" else theirs)
                values = way.values | {"channel_order": order}
                fits.append(_Fit(*line, geometry, values, inside))
    if not fits:
        return None
    best = min(fits, key=lambda fit: round(fit.error, 3))
    measured: dict[str, tuple[Choice, ...]] = {choices.SIZE.topic: sizes[1:]}
    if images[0].dtype.kind == "f":
        measured[choices.PIXELS.topic] = tuple(_normalisation(best, n) for n in (3, 6))
    if (outside := _sampled(saved, [~mask for mask in best.inside])).size:
        fill = np.median(outside, axis=1)[:: -1 if best.values["channel_order"] == "bgr" else 1]
        level = int(np.clip(np.median((fill - best.offsets) / best.gains).round(), 0, 255))
        measured[choices.PADDING.topic] = (Choice(f"Grey {level}", {"pad_value": level}),)
    changes = best.geometry | best.values
    for topic in measured.keys() - {choices.SIZE.topic}:
        changes |= measured[topic][-1].values
    return Solution(differing(own, changes), measured)


@dataclass(frozen=True, eq=False)
class _Fit:
    error: float  # in grey levels
    gains: NDArray[np.float64]  # from levels to the saved values, in RGB order
    offsets: NDArray[np.float64]
    geometry: Values
    values: Values
    inside: list[NDArray[np.bool_]]  # where the frame lies in each tensor


def _line(ours: NDArray[Any], theirs: NDArray[Any]) -> tuple[float, Any, Any]:
    """By the ratio of spreads: least squares would shrink under a slight misalignment."""
    gains = theirs.std(axis=1).clip(1e-9) / ours.std(axis=1).clip(1e-9)
    offsets = theirs.mean(axis=1) - gains * ours.mean(axis=1)
    return _rms((theirs - offsets[:, None]) / gains[:, None] - ours), gains, offsets


def _normalisation(fit: _Fit, decimals: int) -> Choice:
    top = 255 if fit.gains.mean() > 0.25 else 1
    std = (top / 255 / fit.gains).clip(1e-3, 1e5)
    mean, std = (np.round(v, decimals) + 0.0 for v in (-fit.offsets * std, std))
    return normalisation("Another mean and std", top, mean.tolist(), std.tolist())


def _planes(trials: Trials, changes: Values, frames: Sequence[Frame]) -> list[Planes]:
    return [planes_of(trials.fed(changes, frame)) for frame in frames]


def _sampled(tensors: Sequence[Planes], masks: Sequence[NDArray[np.bool_]]) -> NDArray[np.float64]:
    """(channels, pixels), from where the masks are true."""
    parts = []
    for planes, mask in zip(tensors, masks, strict=True):
        places = np.flatnonzero(mask)
        parts.append(planes.reshape(len(planes), -1)[:, places[:: len(places) // _MOST_PIXELS | 1]])
    return np.concatenate(parts, axis=1, dtype=np.float64)


def _dullness(pair: tuple[Frame, Planes]) -> tuple[bool, float]:
    """A frame of the tensor's own shape hides the resize, and a grey one the channel order."""
    pixels, (_, height, width) = pair[0].pixels, pair[1].shape
    colour = np.abs(np.subtract(pixels[::8, ::8, 0], pixels[::8, ::8, 2], dtype=float)).mean()
    return abs(pixels.shape[1] * height / (pixels.shape[0] * width) - 1) < 0.05, -float(colour)


def _block_means(planes: Planes) -> Planes:
    step = min(_BLOCK, *planes.shape[1:])
    rows, columns = (side // step for side in planes.shape[1:])
    whole = planes[:, : rows * step, : columns * step]
    return whole.reshape(-1, rows, step, columns * step).mean(2).reshape(-1, step).mean(1)


def _rms(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _correlation(a: NDArray[Any], b: NDArray[Any]) -> float:
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(np.corrcoef(a.ravel(), b.ravel())[0, 1]))
