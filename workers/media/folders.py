"""Frame folders, and images that were named by themselves."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from workers.core.frames import Pixels, Source
from workers.core.progress import Progress, check_cancelled, report
from workers.core.storage import content_key
from workers.core.text import first_few
from workers.media import cache, images
from workers.media.base import Reader, checked_index
from workers.media.files import SourceChangedError, UnreadableError, digest, reading, stamp
from workers.media.names import is_clutter, kind_of, natural_key

_FOLDER_BUDGET = 32 << 20  # bytes hashed, shared among the images
_SMALLEST_BUDGET = 12 << 10
_UNREADABLE = ""  # stands for the digest of a file that is no image


@dataclass(frozen=True)
class Listing:
    """The images of a source. It ties each index to its file, whatever is added or removed."""

    names: list[str]
    digests: list[str]

    @property
    def fingerprint(self) -> str:
        return content_key(self.names, self.digests)

    @property
    def warning(self) -> str:
        bad = [n for n, d in zip(self.names, self.digests, strict=True) if d == _UNREADABLE]
        return f"Unreadable: {first_few(bad)}" if bad else ""


def is_image(entry: os.DirEntry[str]) -> bool:
    if is_clutter(entry.name) or kind_of(entry.name) != "image":
        return False
    try:
        return not entry.is_dir()
    except OSError:
        return True  # a broken link keeps its place, and is reported when it is read


def image_names(folder: Path) -> list[str]:
    with reading(folder), os.scandir(folder) as entries:
        return sorted((entry.name for entry in entries if is_image(entry)), key=natural_key)


def list_images(folder: Path, names: Sequence[str]) -> Listing:
    digests = []
    for done, name in enumerate(names, 1):
        check_cancelled()
        digests.append(_digest_at(folder / name, len(names)))
        if done % 500 == 0:
            report(Progress(f"Reading {folder.name}", done, len(names), "images"))
    listing = Listing(list(names), digests)
    cache.save_fields(_entry(listing.fingerprint), names=listing.names, digests=digests)
    return listing


def first_size(folder: Path, listing: Listing) -> tuple[int, int]:
    """The size of the first image that opens."""
    for name in listing.names[:-1]:
        with suppress(UnreadableError):
            return images.image_size(folder / name)
    try:
        return images.image_size(folder / listing.names[-1])
    except UnreadableError as error:
        reason = f"none of its images can be read ({listing.names[-1]}: {error.reason})"
        raise UnreadableError(folder, reason) from error


def image_fingerprint(path: Path) -> str:
    return _digest_at(path, 1)


class ImageReader(Reader):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        if source.kind == "image":
            self._folder = PurePosixPath(source.path).parent
            self._listing = Listing([source.location.name], [source.fingerprint])
        else:
            self._folder = PurePosixPath(source.path)
            self._listing = _listing_of(source.location, source.fingerprint)

    def file(self, index: int) -> str:
        return str(self._folder / self._listing.names[checked_index(self.source, index)])

    def check(self, index: int) -> None:
        with self._open(index):
            pass

    def preview(self, index: int, at_least: int | None) -> Pixels:
        with self._open(index) as (file, path):
            return images.decode_image(file, path, at_least)

    def _pixels(self, index: int) -> Pixels:
        return self.preview(index, None)

    @contextmanager
    def _open(self, index: int) -> Iterator[tuple[BinaryIO, Path]]:
        path = self.source.root / self.file(index)
        with images.open_image_file(path) as file:
            if _digest(file, self.source.frames) != self._listing.digests[index]:
                raise SourceChangedError(path)
            file.seek(0)
            yield file, path


def folder_stamp(folder: Path, names: Sequence[str]) -> str:
    """Changes whenever one of the images does."""
    stamps: list[object] = []
    for name in names:
        try:
            stamps.append(stamp(folder / name))
        except UnreadableError as error:
            stamps.append(error.reason)
    return content_key(names, stamps)


@lru_cache(maxsize=8)
def _listing_of(folder: Path, fingerprint: str) -> Listing:
    fields = cache.load_fields(_entry(fingerprint), names=list, digests=list)
    if fields and (listing := Listing(**fields)).fingerprint == fingerprint:
        return listing
    listing = list_images(folder, image_names(folder))
    if listing.fingerprint != fingerprint:
        raise SourceChangedError(folder)
    return listing


def _entry(fingerprint: str) -> Path:
    return cache.entry("footage", f"{fingerprint}.images.json")


def _digest_at(path: Path, among: int) -> str:
    try:
        with images.open_image_file(path) as file:
            return _digest(file, among)
    except UnreadableError:
        return _UNREADABLE


def _digest(file: BinaryIO, among: int) -> str:
    head = file.read(16)
    if not images.starts_like_an_image(head):
        return _UNREADABLE
    if images.may_be_uncompressed(head):  # retouching one keeps its size, and most of its bytes
        return digest(file, None)
    return digest(file, max(_FOLDER_BUDGET // among, _SMALLEST_BUDGET))
