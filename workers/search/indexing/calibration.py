"""The pictures that an index's static int8 is calibrated on.

Those that last proved good for a model are kept, since with them its int8 graph is reused.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from workers.core.errors import InputError, StorageError
from workers.core.frames import Frame, FrameRef, FrameSet, Pixels
from workers.core.paths import graph_cache_dir
from workers.core.specs import ModelInfo
from workers.core.storage import MALFORMED, content_key, write_json
from workers.engine.calibration import spread
from workers.engine.session import Calibration
from workers.media.images import read_image, write_png
from workers.media.inputs import frame_sets, open_source, read_frames
from workers.search.indexing.embedder import model_input

Pictures = tuple[Pixels, ...]


def read_pictures(sets: Sequence[FrameSet], count: int, model: ModelInfo) -> Pictures:
    """From all over the footage, at the size that the model takes."""
    frames = read_frames(frame_sets(spread(sets, count)))
    return tuple(model_input(f.pixels, model) for f in frames if isinstance(f, Frame))


def as_files(pictures: Pictures) -> Calibration:
    folder = _folder(_name(pictures))
    files = [folder / f"{number:02}.png" for number in range(len(pictures))]
    for file, picture in zip(files, pictures, strict=True):
        with suppress(InputError):
            if np.array_equal(read_image(file), picture):
                continue
        write_png(file, picture)
    return Calibration(tuple(FrameRef(open_source(file), 0) for file in files))


def remember(model: ModelInfo, pictures: Pictures) -> None:
    with suppress(StorageError):
        as_files(pictures)
        write_json(_note(model), {"pictures": _name(pictures)})


def recall(model: ModelInfo) -> Pictures:
    """Empty if there are none, or they are damaged."""
    with suppress(OSError, InputError, *MALFORMED):
        name = json.loads(_note(model).read_bytes())["pictures"]
        pictures = tuple(map(read_image, sorted(_folder(name).glob("[0-9]*.png"))))
        if _name(pictures) == name:
            return pictures
    return ()


def _name(pictures: Pictures) -> str:
    return content_key([hashlib.sha256(picture.tobytes()).hexdigest() for picture in pictures])


def _folder(name: str) -> Path:
    return graph_cache_dir() / f"index-calibration-{name}"


def _note(model: ModelInfo) -> Path:
    return graph_cache_dir() / f"index-calibration-{content_key(model.fingerprint)}.json"
