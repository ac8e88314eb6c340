"""Chooses the validation images of a COCO file, which does not say where its images came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.frames import IMAGES_PER_SECOND
from workers.media.images import read_image
from workers.tasks.detect.dataset.split import Item, Split, SplitOptions, split_items

_SIDE = 16  # of a thumbnail
_NEAR = 0.9  # the correlation of two thumbnails from which their images are near copies
_ROWS = 256  # compared with all the others at once


def hold_out(
    files: Sequence[Path], classes: Sequence[frozenset[str]], options: SplitOptions
) -> Split:
    """Near copies go together. Too many for that, as from a fixed camera, are split as a video."""
    items, seen = [], Counter[int]()
    for group, names in zip(
        _groups(files) if options.val else range(len(files)), classes, strict=True
    ):
        items.append(Item(group, seen[group] / IMAGES_PER_SECOND, names))
        seen[group] += 1
    return split_items(items, options)


def _groups(files: Sequence[Path]) -> list[int]:
    """A number for each, which near copies share, also by way of others."""
    thumbnails, groups = np.stack([*map(_thumbnail, files)]), np.arange(len(files))
    mirrored = thumbnails[..., ::-1].reshape(len(files), -1)  # as augmented data sets hold them
    plain = thumbnails.reshape(len(files), -1)
    for start in range(0, len(files), _ROWS):
        rows = plain[start : start + _ROWS]
        for near in np.maximum(rows @ plain.T, rows @ mirrored.T) >= _NEAR:
            if len(joined := np.unique(groups[near])) > 1:
                groups[np.isin(groups, joined)] = joined[0]
    return groups.tolist()


def _thumbnail(file: Path) -> NDArray[np.float32]:
    """With a mean of 0 and a length of 1."""
    small = Image.fromarray(read_image(file)).convert("L").resize((_SIDE, _SIDE))
    values = np.asarray(small, np.float32)
    values = values - values.mean()
    return np.asarray(values / max(float(np.linalg.norm(values)), 1e-6))
