"""Finding the frames of a folder's earlier version in the folder as it is now."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Source
from workers.core.progress import check_cancelled
from workers.media import listing as listings
from workers.media.files import UnreadableError
from workers.media.images import open_image, open_image_file
from workers.media.levels import CUSTOMARY
from workers.media.listing import UNREADABLE, Listing, listing_of
from workers.media.names import split_page


@dataclass(frozen=True, eq=False)
class Carried:
    """Columns over the frames of the earlier version."""

    names: list[str]
    frames: NDArray[np.int64]  # the frame that has this name now, or -1
    same: NDArray[np.bool_]  # it has the same bytes and pixels, so what was made of it holds


@lru_cache(maxsize=8)
def first_release_listing(source: Source) -> Listing:
    """The names, numbers and fingerprint that the first release gives this folder."""
    return listings.as_first_released(source.location, listing_of(source))


def carry_over(source: Source, fingerprint: str) -> Carried | None:
    """From the folder's version with this fingerprint; None if that can no longer be known."""
    if source.kind != "frames":
        return None
    now = listing_of(source)
    old = listings.remembered(fingerprint) or first_release_listing(source)
    if old.fingerprint != fingerprint:
        return None
    frames = [now.numbers.get(name, -1) for name in old.names]
    same = [at >= 0 and _same(source.location, old, n, now, at) for n, at in enumerate(frames)]
    return Carried(old.names, np.array(frames, np.int64), np.array(same, bool))


def _same(folder: Path, old: Listing, before: int, now: Listing, index: int) -> bool:
    check_cancelled()
    name, page = split_page(now.names[index])
    then, levels = old.levels_of(before), now.levels_of(index)
    try:
        if old.digests[before] == UNREADABLE:
            return False
        if old.digests[before] != now.digests[index]:
            if old.budget == now.budget:
                return False
            with open_image_file(folder / name) as file:  # it was sampled at other places then
                if listings.file_digest(file, folder / name, old.budget) != old.digests[before]:
                    return False
        if then is None and levels in CUSTOMARY:  # its own scale may have been just that
            with open_image(folder / name) as image:
                return np.array_equal(image.decode(page), image.decode(page, levels))
    except UnreadableError:
        return False
    return then == levels
