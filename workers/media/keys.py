"""Knowing a picture by its content alone, whatever its name and its neighbours are.

A listing samples the bytes, which is enough beside a name. A key stands alone, so it takes all.
"""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from workers.core.frames import FrameRef, Source
from workers.core.storage import content_key
from workers.media import cache
from workers.media.base import checked_index
from workers.media.files import SourceChangedError, Stamp, stamp
from workers.media.images import MAX_IMAGE_BYTES, open_image_file
from workers.media.listing import (
    Listing,
    file_digest,
    folder_of,
    is_sampled,
    list_images,
    listing_of,
)
from workers.media.names import split_page

_LARGE_BYTES = 16 << 20  # such as a stack of pages, which is opened for each of them


def image_keys(source: Source) -> list[str]:
    """One for each frame; "" if it is unreadable or has changed. A file is read only once."""
    listing, folder = listing_of(source), folder_of(source)
    found = cache.for_each_file(folder, listing.files, "keys", whole_hash)
    hashes, keys = dict(zip(listing.files, found, strict=True)), []
    present = list_images(folder, listing.files)[0]
    digests = dict(zip(present.names, present.digests, strict=True))
    for index, name in enumerate(listing.names):
        whole = hashes[split_page(name)[0]]
        is_unchanged = whole and digests.get(name) == listing.digests[index]
        keys.append(page_key(whole, listing, index) if is_unchanged else "")
    return keys


def frame_key(ref: FrameRef) -> str:
    """`Frame.key`, without decoding. Raises InputError if the image is gone or has changed."""
    if ref.source.kind == "video":
        return ""
    listing, index = listing_of(ref.source), checked_index(ref.source, ref.index)
    path = folder_of(ref.source) / split_page(listing.names[index])[0]
    with open_image_file(path) as file:
        return page_key(verified_hash(file, path, listing, index), listing, index)


def verify(file: BinaryIO, path: Path, listing: Listing, index: int) -> None:
    if _digest(file, path, listing.budget) != listing.digests[index]:
        raise SourceChangedError(path)


def verified_hash(file: BinaryIO, path: Path, listing: Listing, index: int) -> str:
    """The hash of all of a frame's file, if it is still the file that was listed."""
    verify(file, path, listing, index)
    if is_sampled(file, listing.budget):
        return _digest(file, path, MAX_IMAGE_BYTES)
    return listing.digests[index]


def page_key(whole: str, listing: Listing, index: int) -> str:
    page, levels = split_page(listing.names[index])[1], listing.levels_of(index)
    return content_key(whole, page, levels) if page or levels else whole


def whole_hash(path: Path) -> str:
    with open_image_file(path) as file:
        return file_digest(file, path, MAX_IMAGE_BYTES)


def _digest(file: BinaryIO, path: Path, budget: int) -> str:
    if (state := stamp(path))[0] > _LARGE_BYTES:
        return _kept_digest(path, state, budget)
    return file_digest(file, path, budget)


@lru_cache(maxsize=256)
def _kept_digest(path: Path, state: Stamp, budget: int) -> str:
    with open_image_file(path) as file:
        return file_digest(file, path, budget)
