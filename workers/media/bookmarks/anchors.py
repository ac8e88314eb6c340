"""What a bookmark is tied to, and finding that content again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workers.core.errors import InputError
from workers.core.frames import FrameRange, FrameRef, Source
from workers.core.progress import Progress, check_cancelled, report
from workers.media import cache
from workers.media.files import UnreadableError, stamp
from workers.media.images import open_image_file
from workers.media.keys import verified_hash, whole_hash
from workers.media.listing import UNREADABLE, folder_of, listing_of
from workers.media.names import split_page
from workers.media.ranges import checked_range, frame_runs


class MarkedImage(NamedTuple):
    """Unlike `Frame.key`, it leaves out the levels: a bookmark outlasts a change of them."""

    name: str  # tells equal pictures apart
    size: int  # of its file, so that only files of this size have to be read
    hash: str


@dataclass(frozen=True)
class Anchor:
    fingerprint: str  # of the source, in which `start` and `end` count
    start: int
    end: int
    location: Path  # where the source was last seen
    images: tuple[MarkedImage, ...] = ()  # none in a video


def anchor_of(frames: FrameRange) -> Anchor:
    """Raises InputError if an image is no longer the one that was listed."""
    source, images = checked_range(frames.source, frames.start, frames.end).source, []
    if source.kind != "video":
        listing, folder = listing_of(source), folder_of(source)
        for index in range(frames.start, frames.end + 1):
            check_cancelled()
            if (done := index - frames.start) and done % 500 == 0:
                report(Progress(f"Reading {source.name}", done, len(frames), "images"))
            if listing.digests[index] != UNREADABLE:
                path = folder / split_page(listing.names[index])[0]
                with open_image_file(path) as file:
                    whole = verified_hash(file, path, listing, index)
                images.append(MarkedImage(listing.names[index], stamp(path)[0], whole))
    return Anchor(source.fingerprint, frames.start, frames.end, source.location, tuple(images))


class Locator:
    """Finds anchors among some sources. It remembers their files' sizes; use one thread."""

    def __init__(self, topic: str = "bookmarks") -> None:
        self._topic = topic  # under which the files' hashes are cached
        self._sizes: dict[Source, dict[str, int]] = {}

    def locate(
        self, anchors: Sequence[Anchor], sources: Sequence[Source]
    ) -> list[list[FrameRange]]:
        """For each anchor, the frames that have its content now."""
        copies: dict[str, list[Source]] = {}
        for source in sources:
            copies.setdefault(source.fingerprint, []).append(source)
        loose = (anchor for anchor in anchors if anchor.fingerprint not in copies)
        twins = self.images(sources, {image.size for anchor in loose for image in anchor.images})
        return [
            [FrameRange(s, a.start, a.end) for s in copies[a.fingerprint] if a.end < s.frames]
            if a.fingerprint in copies
            else frame_runs(_matched(a, twins))
            for a in anchors
        ]

    def images(self, sources: Iterable[Source], sizes: set[int]) -> _Twins:
        """Those whose files have one of these sizes. No other file is read."""
        twins: _Twins = {}
        for source in (s for s in sources if sizes and s.kind != "video"):
            with suppress(InputError):  # it has changed since it was listed
                listing, folder = listing_of(source), folder_of(source)
                if source not in self._sizes:
                    self._sizes[source] = _sizes(folder, listing.files)
                names = [name for name, size in self._sizes[source].items() if size in sizes]
                if not names:
                    continue
                found = cache.for_each_file(folder, names, self._topic, whole_hash)
                hashes = dict(zip(names, found, strict=True))
                for index, name in enumerate(listing.names):
                    file, page = split_page(name)
                    if whole := hashes.get(file):
                        named = twins.setdefault((whole, page), {})
                        named.setdefault(name, []).append(FrameRef(source, index))
        return twins


_Twins = dict[tuple[str, int], dict[str, list[FrameRef]]]  # by hash and page, then by name


def _sizes(folder: Path, files: Iterable[str]) -> dict[str, int]:
    sizes = {}
    for name in files:
        check_cancelled()
        with suppress(UnreadableError):
            sizes[name] = stamp(folder / name)[0]
    return sizes


def _matched(anchor: Anchor, twins: _Twins) -> set[FrameRef]:
    """One frame for each image. Of equal pictures, the one with its name and folder comes first."""
    taken, renamed = set(), []
    for image in anchor.images:
        key = image.hash, split_page(image.name)[1]
        if alike := twins.get(key, {}).get(image.name):
            taken.add(min(alike, key=lambda ref: ref.source.location != anchor.location))
        elif key in twins:
            renamed.append(key)
    spare = {key: (r for refs in twins[key].values() for r in refs) for key in renamed}
    for key in renamed:
        if ref := next((ref for ref in spare[key] if ref not in taken), None):
            taken.add(ref)
    return taken


def was_under(anchor: Anchor, root: Path) -> bool:
    return Path(os.path.realpath(anchor.location)).is_relative_to(os.path.realpath(root))
