"""The masks and phrases that the viewer draws over a prepared row, or over a sampled clip."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Source
from workers.core.overlays import BoxMark
from workers.core.palette import class_colour
from workers.core.storage import read_versioned
from workers.training.instancev.clips import SAMPLE_SUFFIX, SAMPLE_VERSION, open_clip
from workers.training.instancev.masks import FRAMES_PER_LATENT, TOKEN_PIXELS, Mask, frame_mask
from workers.training.instancev.metadata import Row


@dataclass(frozen=True, eq=False)
class Drawn:
    classes: NDArray[np.uint8]  # (height, width): 0, or an instance's number from 1
    palette: NDArray[np.uint8]
    marks: list[BoxMark]


@dataclass(frozen=True, eq=False)
class Preview:
    source: Source
    prompt: str = ""
    phrases: tuple[str, ...] = ()
    frames: range = range(0)  # of the source, that have masks
    mask: Callable[[int, int], Mask] | None = None  # of an instance, in one of `frames`

    def draw(self, frame: int) -> Drawn:
        classes = np.zeros((self.source.height, self.source.width), np.uint8)
        colours = [class_colour(number) for number in range(len(self.phrases) + 1)]
        marks = []
        if self.mask is not None and frame in self.frames:
            masks = [self.mask(instance, frame) for instance in range(len(self.phrases))]
            # The smallest go on top, where they can be seen.
            for index in sorted(range(len(masks)), key=lambda i: -np.count_nonzero(masks[i])):
                rows, columns = (np.flatnonzero(masks[index].any(axis)) for axis in (1, 0))
                if len(rows):
                    classes[masks[index]] = index + 1
                    box = (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
                    marks.append(BoxMark(box, colours[index + 1], self.phrases[index]))
        return Drawn(classes, np.array(colours, np.uint8), marks)


def preview_row(row: Row, base: Path) -> Preview:
    source = open_clip(base / row.video)
    size = (source.width, source.height)
    return Preview(
        source,
        row.prompt,
        row.phrases,
        range(row.start, row.start + (row.frames or source.frames)),
        lambda index, frame: frame_mask(row.instances[index], frame - row.start, base, size),
    )


def preview_sample(path: Path) -> Preview:
    """Another trainer's clip, with no record of ours beside it, is shown bare."""
    source, record = open_clip(path), path.with_suffix(SAMPLE_SUFFIX)
    asked = read_versioned(record, SAMPLE_VERSION)
    if asked is None:
        return Preview(source)
    try:
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(asked["masks"]), np.uint8))
        masks = bits[: np.prod(asked["shape"])].reshape(asked["shape"]).astype(bool)
        latent_frames, rows, columns, count = masks.shape
        prompt, phrases = str(asked["prompt"]), tuple(map(str, asked["phrases"]))
        size = (columns * TOKEN_PIXELS, rows * TOKEN_PIXELS)
        if size != (source.width, source.height) or count != len(phrases):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{record} does not describe {path.name}.") from None

    def mask(index: int, frame: int) -> Mask:
        tokens = masks[-(-frame // FRAMES_PER_LATENT), :, :, index]
        return tokens.repeat(TOKEN_PIXELS, 0).repeat(TOKEN_PIXELS, 1)

    return Preview(
        source, prompt, phrases, range((latent_frames - 1) * FRAMES_PER_LATENT + 1), mask
    )


def guess_base(metadata: Path, row: Row) -> Path | None:
    """The folder that a metadata file's paths start from, if it is at or above the file."""
    return next(
        (folder for folder in metadata.absolute().parents if (folder / row.video).exists()), None
    )
