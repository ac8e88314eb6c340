"""A row's frames and masks at the size of training, and sample clips with their masks."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import InputError
from workers.core.frames import Source, UnreadableFrame
from workers.core.storage import write_versioned
from workers.media.inputs import resolve_input
from workers.media.readers import open_reader
from workers.media.writer import VideoWriter
from workers.training.instancev.masks import Mask, crop_box, frame_mask, latent_frames, token_mask
from workers.training.instancev.metadata import Row

Video = NDArray[np.uint8]  # (frames, height, width, 3)
SAMPLE_VERSION = 1
SAMPLE_SUFFIX = ".instances.json"
SAMPLE_FPS = 16  # Wan2.1's rate


def open_clip(path: Path) -> Source:
    if not path.exists():
        raise InputError(f"The clip {path} is missing.")
    sets, skipped = resolve_input(path)
    if len(sets) != 1:
        raise InputError(f"{path}: {skipped[0].reason if skipped else 'not one clip.'}")
    return sets[0].source


def read_video(source: Source, row: Row, size: tuple[int, int], frames: int) -> Video:
    """The row's first `frames` frames, cropped and resized to `size` = (width, height)."""
    available = max(min(source.frames - row.start, row.frames or source.frames), 0)
    if available < frames:
        raise InputError(f"{source.location} has {available} frames, and num_frames is {frames}.")
    pictures = []
    with open_reader(source) as reader:
        for frame in reader.frames(range(row.start, row.start + frames)):
            if isinstance(frame, UnreadableFrame):
                raise InputError(frame.reason)
            image = Image.fromarray(frame.pixels)
            box = crop_box(image.size, size)
            pictures.append(np.asarray(image.resize(size, Image.Resampling.BILINEAR, box)))
    return np.stack(pictures)


def read_masks(source: Source, row: Row, base: Path, size: tuple[int, int], frames: int) -> Mask:
    """(latent frames, token rows, token columns, instances)."""
    clip = (source.width, source.height)
    masks = [
        np.stack([token_mask(frame_mask(one, frame, base, clip), size) for one in row.instances], 2)
        for frame in range(frames)
    ]
    return latent_frames(np.stack(masks))


def write_video(path: Path, video: Video) -> None:
    with VideoWriter(path, SAMPLE_FPS) as writer:
        for picture in video:
            writer.write(picture)


def write_sample(path: Path, video: Video, row: Row, masks: Mask) -> None:
    """A clip, and beside it what was asked for. `masks` is as `read_masks` gives it."""
    fields = {
        "prompt": row.prompt,
        "phrases": row.phrases,
        "shape": masks.shape,
        "masks": np.packbits(masks).tobytes().hex(),
    }
    write_versioned(path.with_suffix(SAMPLE_SUFFIX), SAMPLE_VERSION, fields)
    write_video(path, video)
