"""Which picture each frame was, in each version of a frame folder. All models share these files.

A chunk numbers its frames within one version. With that version's keys, its vectors serve any
folder that holds the same pictures.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Source
from workers.core.storage import set_aside
from workers.media import listing
from workers.media.keys import image_keys
from workers.media.versions import carry_over
from workers.search import container
from workers.search.store import index_dir

Keys = NDArray[np.uint64]  # one for each frame; 0 if it is unreadable, or not known
_SUFFIX = ".safetensors"


def versions_with_keys() -> frozenset[str]:
    try:
        names = os.listdir(index_dir() / "images")
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()
    return frozenset(name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX))


def load_keys(fingerprint: str) -> Keys | None:
    try:
        return container.read(_path(fingerprint))[1]["keys"]
    except container.DamagedError:
        set_aside(_path(fingerprint))
        return None


def save_keys(fingerprint: str, keys: Keys) -> None:
    """It adds to what is known."""
    known = load_keys(fingerprint)
    if known is not None:
        keys = np.where(known == 0, keys, known)
    if known is None or (keys != known).any():
        container.write(_path(fingerprint), {}, {"keys": keys})


def delete_keys(fingerprint: str) -> None:
    _path(fingerprint).unlink(missing_ok=True)


def read_keys(source: Source) -> Keys:
    """From the images themselves. Each is read in full once, and then remembered."""
    return np.array([int(key[:16] or "0", 16) for key in image_keys(source)], np.uint64)


def record_keys(sources: Iterable[Source]) -> None:
    for source in sources:
        if source.kind != "video":
            known = load_keys(source.fingerprint)
            if known is None or not known.all():
                with suppress(InputError):  # embedding it says what is wrong
                    save_keys(source.fingerprint, read_keys(source))


def recover_keys(source: Source, now: Keys, earlier: str, names: Sequence[str]) -> Keys | None:
    """Those of an earlier version that has none, such as release 1's, by its images' names.

    `names` are from its chunks. They stand in for its listing, if that has left the cache.
    """
    if listing.remembered(earlier) is None:
        unread = listing.Listing(list(names), [listing.UNREADABLE] * len(names))
        if (found := listing.as_first_released(source.location, unread)).fingerprint == earlier:
            listing.remember(found)
    carried = carry_over(source, earlier)
    return None if carried is None else np.where(carried.same, now[carried.frames], np.uint64(0))


def _path(fingerprint: str) -> Path:
    return index_dir() / "images" / f"{fingerprint}{_SUFFIX}"
