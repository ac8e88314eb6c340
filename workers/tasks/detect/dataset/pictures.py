"""A data set's image files."""

from __future__ import annotations

import io
import re
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np
from PIL import ExifTags, Image

from workers.core.frames import Frame
from workers.core.text import file_stem, name_key
from workers.media.names import split_page
from workers.media.naming import frame_stem

_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}
# YOLO's tools take text files of these names for lists and notes.
_RESERVED = re.compile(r"(classes|labels|train|val|valid|test|license|readme.*)", re.IGNORECASE)


class PictureNames:
    """Stems with no folder, which differ on any file system and from one side to the other."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, frame: Frame) -> str:
        stem = file_stem("_".join(PurePosixPath(frame_stem(frame)).parts).replace("#", "_"))
        stem = f"image_{stem}" if _RESERVED.fullmatch(stem) else stem
        name, number = stem, 1
        while name_key(name) in self._taken:
            name = f"{stem}-{(number := number + 1)}"
        self._taken.add(name_key(name))
        return name


def encode_picture(frame: Frame, lossless: bool) -> tuple[bytes, str]:
    """A file and its suffix. Any reader shows it as it was labelled."""
    if frame.file is not None and (own := _own_file(frame, frame.file)):
        return own
    encoded, picture = io.BytesIO(), Image.fromarray(frame.pixels)
    if lossless or frame.file is not None:
        picture.save(encoded, "PNG", compress_level=3)
        return encoded.getvalue(), ".png"
    picture.save(encoded, "JPEG", quality=95, subsampling=0)
    return encoded.getvalue(), ".jpg"


def _own_file(frame: Frame, file: str) -> tuple[bytes, str] | None:
    """Unless it has to be turned, scaled to levels or taken from among pages."""
    path = frame.ref.source.root / split_page(file)[0]
    with suppress(OSError, ValueError), Image.open(path, formats=[*_SUFFIXES]) as image:
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        is_plain = image.mode in ("RGB", "L") and getattr(image, "n_frames", 1) == 1
        if is_upright and is_plain and np.array_equal(np.array(image.convert("RGB")), frame.pixels):
            return path.read_bytes(), _SUFFIXES.get(image.format or "", ".jpg")
    return None
