"""Saves painted frames: as one picture, as a video, as clips, or as a folder of pictures."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from workers.core.errors import UsageError
from workers.core.frames import Frame, FrameSet, Pixels, count_frames
from workers.core.storage import atomic_path
from workers.media.clips import Clips, ClipWriter
from workers.media.kinds import kind_at
from workers.media.naming import OutputNames
from workers.media.writer import VideoWriter

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".webm")
_STILLS_PER_SECOND = 2.0

AddPicture = Callable[[Frame, Pixels], None]
Destination = Path | Clips


def save_picture(path: Path, pixels: Pixels) -> None:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise UsageError(f"Cannot save a picture as {path.name}.", "End it in .png, .jpg or .webp.")
    with atomic_path(path) as temporary:
        Image.fromarray(pixels).save(temporary, quality=92)


def protect_frames(path: Path, sets: Sequence[FrameSet], suffix: str = ".png") -> None:
    """Refuse a file that is footage, and a folder where files named after frames would be."""
    target = path.resolve()
    is_image = kind_at(target) == "image" and target.is_file()
    for source in {frames.source for frames in sets}:
        location, is_folder = source.location.resolve(), source.kind == "frames"
        is_footage = target == location or (is_folder and is_image and target.parent == location)
        may_collide = is_folder or source.path.lower().endswith(suffix)
        if is_footage or (may_collide and target == source.root.resolve()):
            raise UsageError(f"Writing to {path} could replace the frames.", "Name another output.")


@contextmanager
def picture_writer(path: Destination, sets: Sequence[FrameSet]) -> Iterator[AddPicture]:
    """`path` decides by its suffix; with none of a picture's or a video's, it is a folder."""
    if isinstance(path, Clips):
        with ClipWriter(path) as clips:
            yield clips.add
        return
    protect_frames(path, sets)
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        with VideoWriter(path, playing_rate(sets)) as video:
            yield lambda _, pixels: video.write(pixels)
    elif suffix in PICTURE_SUFFIXES:
        if (count := count_frames(sets)) > 1:
            raise UsageError(
                f"{path.name} is one picture, but there are {count:,} frames.",
                "Name a video (.mp4) or a folder.",
            )
        yield lambda _, pixels: save_picture(path, pixels)
    else:
        names = OutputNames()
        yield lambda frame, pixels: save_picture(path / names.take(frame, ".png"), pixels)


def playing_rate(sets: Sequence[FrameSet]) -> float:
    """Frames a second that keep the first video's pace, down to one. Stills go by slowly."""
    for frames in sets:
        if frames.source.duration > 0 and len(frames):
            step = np.diff(frames.indices).mean() if len(frames) > 1 else 1
            return max(1.0, float(frames.source.frames / frames.source.duration / step))
    return _STILLS_PER_SECOND
