"""Which picture each frame of a folder is, and the fingerprint that follows from that."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from workers.core.frames import Levels, Source
from workers.core.storage import content_key
from workers.core.text import first_few
from workers.media import cache, images, kinds
from workers.media.files import SourceChangedError, UnreadableError, digest, reading
from workers.media.levels import FULL
from workers.media.names import (
    FIRST_RELEASE_IMAGES,
    is_clutter,
    natural_key,
    page_name,
    split_page,
    suffix_of,
)

UNREADABLE = ""  # stands for the digest of a file that is no image
# Stored indexes and comparisons are filed by fingerprints, which these decide: they cannot change.
_FOLDER_BUDGET = 32 << 20  # bytes hashed, shared among the images
_SMALLEST_BUDGET = 12 << 10
_RAW_SIGNATURES = (b"BM", b"II", b"MM", b"P")  # BMP, TIFF, PPM
_SIGNATURES = (b"\xff\xd8", b"\x89PNG", b"RIFF", b"GIF", *_RAW_SIGNATURES)


@dataclass(frozen=True)
class Listing:
    """The frames of a source. It ties each index to its picture, whatever is added or removed."""

    names: list[str]  # a file's; `a.tif#1` for its second page
    digests: list[str]  # of the files, within `budget`
    scaled: frozenset[int] = frozenset()  # the frames whose pixels `levels` decide
    levels: Levels | None = None

    @cached_property
    def fingerprint(self) -> str:
        scale = (sorted(self.scaled), self.levels) if self.scaled else ()
        return content_key(self.names, self.digests, *scale)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def files(self) -> list[str]:
        return [name for name in self.names if not split_page(name)[1]]

    @property
    def budget(self) -> int:
        return _budget(len(self.files))

    @property
    def warning(self) -> str:
        bad = [n for n, d in zip(self.names, self.digests, strict=True) if d == UNREADABLE]
        return f"Unreadable: {first_few(bad)}" if bad else ""

    def levels_of(self, index: int) -> Levels | None:
        return self.levels if index in self.scaled else None

    def with_levels(self, levels: Levels | None, bits: Sequence[int]) -> Listing:
        """16-bit grey over its full range is shown as it ever was, and keeps its fingerprint."""
        shown_as_is = (0, 16) if levels == FULL else (0,)
        scaled = frozenset(index for index, n in enumerate(bits) if levels and n not in shown_as_is)
        return replace(self, scaled=scaled, levels=levels if scaled else None)


def is_image(entry: os.DirEntry[str]) -> bool:
    if is_clutter(entry.name) or kinds.kind_at(entry) != "image":
        return False
    try:
        return not entry.is_dir()
    except OSError:
        return True  # a broken link keeps its place, and is reported when it is read


def image_names(folder: Path) -> list[str]:
    """The folder's image files, in natural order."""
    with reading(folder), os.scandir(folder) as entries:
        return sorted((entry.name for entry in entries if is_image(entry)), key=natural_key)


def folder_of(source: Source) -> Path:
    """What the names of its listing are relative to."""
    return source.location.parent if source.kind == "image" else source.location


def list_images(folder: Path, files: Sequence[str]) -> tuple[Listing, list[int]]:
    """A listing that has no levels yet, and each frame's `ImageFile.bits`."""
    rows = [
        (page_name(name, page), facts.digest, bits)
        for name, facts in zip(files, _facts(folder, files, "files"), strict=True)
        for page, bits in enumerate(facts.bits)
    ]
    return Listing([row[0] for row in rows], [row[1] for row in rows]), [row[2] for row in rows]


def fingerprint_of(listing: Listing, kind: str) -> str:
    """An image that was named by itself keeps its fingerprint under any name."""
    if kind != "image":
        return listing.fingerprint
    count, first = len(listing.names), listing.digests[0]
    return first if count == 1 and not listing.scaled else content_key(first, count, listing.levels)


def remember(listing: Listing) -> None:
    scale = {"scaled": sorted(listing.scaled), "levels": listing.levels} if listing.scaled else {}
    fields = {"names": listing.names, "digests": listing.digests, **scale}
    cache.save_fields(_entry(listing.fingerprint), **fields)


def remembered(fingerprint: str) -> Listing | None:
    entry = _entry(fingerprint)
    with suppress(TypeError):
        if fields := cache.load_fields(entry, names=list, digests=list):
            listing = Listing(**fields)
        elif fields := cache.load_fields(entry, names=list, digests=list, scaled=list, levels=list):
            scale = frozenset(fields["scaled"]), tuple(fields["levels"])
            listing = Listing(fields["names"], fields["digests"], *scale)
        else:
            return None
        return listing if listing.fingerprint == fingerprint else None
    return None


@lru_cache(maxsize=8)
def listing_of(source: Source) -> Listing:
    """Also of a source that an earlier release stored. Raises InputError if it cannot be had."""
    if source.kind == "image" and source.frames == 1 and source.levels is None:
        return Listing([source.location.name], [source.fingerprint])
    if source.kind == "frames" and (known := remembered(source.fingerprint)):
        return known
    folder = folder_of(source)
    files = [source.location.name] if source.kind == "image" else image_names(folder)
    plain, bits = list_images(folder, files)
    listing = plain.with_levels(source.levels, bits)
    if source.kind == "frames" and listing.fingerprint != source.fingerprint:
        listing = as_first_released(folder, plain)
    if fingerprint_of(listing, source.kind) != source.fingerprint:
        raise SourceChangedError(source.location)
    if source.kind == "frames":
        remember(listing)
    return listing


def as_first_released(folder: Path, listing: Listing) -> Listing:
    """That release knew fewer suffixes, no pages and no levels."""
    files = [name for name in listing.files if suffix_of(name) in FIRST_RELEASE_IMAGES]
    facts = _facts(folder, files, "files" if files == listing.files else "first")
    return Listing(files, [one.digest if one.is_signed else UNREADABLE for one in facts])


def file_digest(file: BinaryIO, path: Path, budget: int) -> str:
    """What a listing holds for this file. Raises UnreadableError if it is no image."""
    head = _head(file)
    if not (_is_signed(head) or kinds.ffmpeg_image_codec(head)):  # opening the latter decodes them
        images.ImageFile(file, path).close()
    return digest(file, budget if is_sampled(file, budget) else None)


def is_sampled(file: BinaryIO, budget: int) -> bool:
    """Retouching an uncompressed image keeps its size and most of its bytes, so all are read."""
    head = _head(file)
    is_compressed = _is_signed(head) and not head.startswith(_RAW_SIGNATURES)
    return is_compressed and file.seek(0, os.SEEK_END) > budget


class _Facts(NamedTuple):
    digest: str = UNREADABLE
    bits: Sequence[int] = (0,)  # for each page
    is_signed: bool = False
    budgets: Sequence[int] = ()  # the least and the greatest that give this digest


def _facts(folder: Path, files: Sequence[str], topic: str) -> list[_Facts]:
    budget = _budget(len(files))

    def holds(row: list[Any]) -> bool:
        least, greatest = _Facts(*row).budgets
        return least <= budget <= greatest

    rows = cache.for_each_file(folder, files, topic, lambda path: _inspect(path, budget), holds)
    return [_Facts(*row or ()) for row in rows]


def _inspect(path: Path, budget: int) -> _Facts:
    with images.open_image_file(path) as file:
        head = file.read(kinds.HEAD_BYTES)
        found, bits = file_digest(file, path, budget), [0]
        if is_sampled(file, budget):
            budgets = budget, budget
        else:
            budgets = file.seek(0, os.SEEK_END) if is_sampled(file, 0) else 0, _FOLDER_BUDGET
        if not kinds.is_one_plain_picture(head, path.name):
            with suppress(UnreadableError), images.ImageFile(file, path) as image:
                bits = image.all_bits()
        return _Facts(found, bits, _is_signed(head), budgets)


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read(16)


def _is_signed(head: bytes) -> bool:
    return head.startswith(_SIGNATURES) or head[4:8] == b"ftyp"


def _budget(files: int) -> int:
    return max(_FOLDER_BUDGET // max(files, 1), _SMALLEST_BUDGET)


def _entry(fingerprint: str) -> Path:
    return cache.entry("footage", f"{fingerprint}.images.json")
