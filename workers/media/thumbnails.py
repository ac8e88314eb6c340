"""Small pictures of frames, kept on disk."""

from __future__ import annotations

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from workers.core.frames import FrameRef, Pixels
from workers.media import cache
from workers.media.files import SourceChangedError
from workers.media.keys import frame_key
from workers.media.readers import open_reader
from workers.media.sources import video_fingerprint

_WIDEST = 8  # times the height

Part = tuple[int, int, int, int]  # left, top, right and bottom, in the frame's pixels


def thumbnail(ref: FrameRef, height: int, part: Part | None = None) -> Pixels:
    """The frame, or that part of it, at that height."""
    source = ref.source
    if source.kind == "video" and video_fingerprint(source.location) != source.fingerprint:
        raise SourceChangedError(source.location)
    key = frame_key(ref) or f"{source.fingerprint}-{ref.index}"
    key += "-{}-{}-{}-{}".format(*part) if part else ""
    entry = cache.entry("thumbnails", f"{key}-{height}.jpg")
    with suppress(OSError, SyntaxError):
        return _decode(entry)
    with open_reader(source) as reader:
        if part:
            image = Image.fromarray(reader.frame(ref.index).pixels).crop(part)
        else:
            image = Image.fromarray(reader.preview(ref.index, height))

    width = min(max(round(image.width * height / image.height), 1), _WIDEST * height)
    encoded = io.BytesIO()
    small = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
    small.save(encoded, "JPEG", quality=88)
    cache.save(entry, encoded.getvalue())
    return _decode(encoded)


def _decode(file: Path | io.BytesIO) -> Pixels:
    with Image.open(file, formats=["JPEG"]) as image:
        return np.array(image.convert("RGB"))
