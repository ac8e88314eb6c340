"""Describing one video, frame folder or image. Unchanged files are not opened again."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import StorageError, UsageError
from workers.core.frames import Levels, Source
from workers.core.progress import check_cancelled
from workers.core.storage import content_key
from workers.core.text import first_few
from workers.media import cache
from workers.media import levels as grey
from workers.media import listing as listings
from workers.media.files import UnreadableError, digest, reading, stamp
from workers.media.images import ImageFile, open_image
from workers.media.listing import Listing
from workers.media.names import split_page

_VIDEO_BUDGET = 8 << 20  # bytes hashed
_LEVEL_SAMPLES = 16  # images
_DARK = 64  # of 255
_FIELDS: dict[str, type] = {
    "frames": int,
    "width": int,
    "height": int,
    "duration": float,
    "fingerprint": str,
    "warning": str,
}


def describe_video(root: Path, path: str) -> Source:
    location = root / path
    entry = _entry(location, stamp(location))
    fields = cache.load_fields(entry, **_FIELDS)
    if fields is None:
        from workers.media.video.table import frame_table

        fingerprint = _hash_video(location)
        table = frame_table(location, fingerprint)
        size = table.geometry.displayed
        fields = _remember(entry, len(table), *size, table.duration, fingerprint, table.warning)
    return Source(root, path, "video", **fields)


def describe_folder(root: Path, path: str, names: Sequence[str] | None = None) -> Source:
    """`names` are the folder's images in natural order, if the caller has them."""
    location = root / path
    names = listings.image_names(location) if names is None else names
    if not names:
        raise UnreadableError(location, "the folder holds no images")
    state, fixed = _folder_stamp(location, names), grey.stored(location)
    fields = cache.load_fields(_entry(location, [state, fixed]), **_FIELDS, levels=list)
    if fields is None:
        plain, bits = listings.list_images(location, names)
        size, note = _first_image(location, plain)
        ranges, levels = _value_ranges(location, plain, bits), None
        if ranges:
            levels = fixed = (
                fixed
                or grey.stored(plain.fingerprint)
                or grey.covering([*ranges.values()], max(bits))
            )
            with suppress(StorageError):  # footage still opens on a full disk
                grey.store(location, levels)
                grey.store(plain.fingerprint, levels)  # for when it is moved or copied
        listing = plain.with_levels(levels, bits)
        listings.remember(listing)
        warning = "; ".join(filter(None, [listing.warning, note, _out_of_levels(ranges, levels)]))
        values = len(bits), *size, 0.0, listing.fingerprint, warning
        fields = _remember(_entry(location, [state, fixed]), *values, levels=levels or [])
    return Source(root, path, "frames", **fields)


def describe_image(root: Path, path: str) -> Source:
    location = root / path
    with open_image(location) as image:
        size, note = _look_at(image)
    plain, bits = listings.list_images(location.parent, [location.name])
    ranges, levels = _value_ranges(location.parent, plain, bits), None
    if ranges:
        levels = grey.stored_for_image(location) or grey.covering([*ranges.values()], max(bits))
    fingerprint = listings.fingerprint_of(plain.with_levels(levels, bits), "image")
    warning = note or _out_of_levels(ranges, levels)
    return Source(root, path, "image", len(bits), *size, 0.0, fingerprint, warning, levels)


def levels_of(source: Source) -> Levels:
    if source.levels is None:
        raise UsageError(f"{source.location} holds no 16-bit or floating-point grey image.")
    return source.levels


def set_levels(source: Source, levels: Levels | None) -> None:
    """Fix the source's black and white; with None, at what its images hold now."""
    old, folder = levels_of(source), listings.folder_of(source)
    plain, bits = listings.list_images(folder, listings.listing_of(source).files)
    if levels is None:
        ranges = [*_value_ranges(folder, plain, bits).values()]
        levels = grey.covering(ranges, max(bits)) if ranges else old
    levels = grey.checked(*levels)
    grey.store(source.location, levels)
    if source.kind == "frames":
        grey.store(plain.fingerprint, levels)


def video_fingerprint(location: Path) -> str:
    fields = cache.load_fields(_entry(location, stamp(location)), **_FIELDS)
    return fields["fingerprint"] if fields else _hash_video(location)


def is_known(location: Path) -> bool:
    """Whether this video can be described without opening it."""
    return _entry(location, stamp(location)).exists()


def _hash_video(location: Path) -> str:
    with reading(location), location.open("rb") as file:
        return digest(file, _VIDEO_BUDGET)


def _folder_stamp(folder: Path, names: Sequence[str]) -> str:
    """Changes whenever one of the images does."""
    stamps: list[object] = []
    for name in names:
        try:
            stamps.append(stamp(folder / name))
        except UnreadableError as error:
            stamps.append(error.reason)
    return content_key(names, stamps)


def _look_at(image: ImageFile) -> tuple[tuple[int, int], str]:
    """Its size, and a warning or nothing."""
    is_deep, size = image.is_deep_colour(), image.size(0)
    with suppress(UnreadableError):
        if is_deep and image.decode(0).max() < _DARK:
            return size, "16-bit colour that looks dark: save it as 16-bit grey or as 8-bit colour"
    return size, ""


def _first_image(folder: Path, listing: Listing) -> tuple[tuple[int, int], str]:
    """`_look_at` the first image that opens."""
    for name in listing.files:
        try:
            with open_image(folder / name) as image:
                return _look_at(image)
        except UnreadableError as error:
            reason = f"{name}: {error.reason}"
    raise UnreadableError(folder, f"none of its images can be read ({reason})")


def _value_ranges(folder: Path, listing: Listing, bits: Sequence[int]) -> dict[str, Levels]:
    """By name, for an even sample of the frames that need levels."""
    deep, ranges = np.flatnonzero(bits), {}
    for at in np.linspace(0, len(deep) - 1, min(len(deep), _LEVEL_SAMPLES)).round().astype(int):
        check_cancelled()
        name = listing.names[deep[at]]
        file, page = split_page(name)
        with suppress(UnreadableError), open_image(folder / file) as image:
            ranges[name] = image.value_range(page)
    return ranges


def _out_of_levels(ranges: dict[str, Levels], levels: Levels | None) -> str:
    black, white = levels or grey.FULL
    flat = [n for n, (low, high) in ranges.items() if low < high <= black or white <= low < high]
    return f"Outside the levels, so all black or white: {first_few(flat)}" if flat else ""


def _entry(location: Path, state: object) -> Path:
    return cache.entry("footage", f"{content_key(location, state)}.source.json")


def _remember(entry: Path, *values: object, **more: object) -> dict[str, Any]:
    fields = dict(zip(_FIELDS, values, strict=True)) | more
    cache.save_fields(entry, **fields)
    return fields
