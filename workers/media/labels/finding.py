"""The labels of some footage, wherever that lies now."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from workers.core.errors import StorageError
from workers.core.frames import FrameRef, FrameSet, Source
from workers.media.bookmarks.anchors import Locator
from workers.media.labels import store
from workers.media.labels.edits import Edit
from workers.media.labels.keys import key_of
from workers.media.labels.merging import merge
from workers.media.labels.store import File, Snapshot, Stamp
from workers.media.labels.values import FrameKey, FrameLabels
from workers.media.listing import folder_of
from workers.media.names import split_page
from workers.media.ranges import frame_runs, frames_in


class Places:
    """Where the files that have labels are among some sources."""

    def __init__(self, sources: Sequence[Source], locator: Locator | None = None) -> None:
        self.files = store.files()
        self.images: dict[FrameKey, list[FrameRef]] = {}
        self._videos: dict[str, list[Source]] = {}
        seen = {}
        for source in (s for s in sources if s.kind == "video" and s.fingerprint in self.files):
            self._videos.setdefault(source.fingerprint, []).append(source)
            seen[source.fingerprint] = str(source.location)
        sizes = {file.size for file in self.files.values() if file.size is not None}
        for (content, page), named in (locator or Locator("labels")).images(sources, sizes).items():
            if content in self.files:
                name, (ref, *_) = next(iter(named.items()))
                seen[content] = file = str(folder_of(ref.source) / split_page(name)[0])
                key = FrameKey(content, page, file, self.files[content].size)
                self.images[key] = [ref for refs in named.values() for ref in refs]
        self.contents = seen.keys()
        self._follow_moves(seen)

    def of(self, key: FrameKey) -> list[FrameRef]:
        """Each copy of that frame."""
        videos = self._videos.get(key.content, ())
        return self.images.get(key) or [
            FrameRef(s, key.index) for s in videos if key.index < s.frames
        ]

    def _follow_moves(self, seen: Mapping[str, str]) -> None:
        moved = {
            content: file
            for content, file in seen.items()
            if file != (old := self.files[content].location) and not os.path.exists(old)
        }
        if moved:
            with suppress(StorageError):  # a home that cannot be written still shows them
                store.relocate(moved)


@dataclass(frozen=True, eq=False)
class SourceLabels:
    """One source's, by frame index. Equal images share theirs."""

    source: Source
    snapshot: Snapshot = field(default_factory=lambda: Snapshot(Stamp(), {}))
    keys: dict[int, FrameKey] = field(default_factory=dict)  # of the images that have been read
    locator: Locator = field(default_factory=lambda: Locator("labels"))

    @property
    def stamp(self) -> Stamp:
        return self.snapshot.stamp

    @cached_property
    def indices(self) -> list[int]:
        """Of the frames that have a label or are reviewed."""
        frames = self.snapshot.frames
        if self.source.kind == "video":
            placed = [(key.index, frame) for key, frame in frames.items()]
        else:
            placed = [(i, frames[key]) for i, key in self.keys.copy().items() if key in frames]
        return sorted(index for index, frame in placed if frame.labels or frame.reviewed)

    @cached_property
    def reviewed(self) -> list[int]:
        return [index for index in self.indices if self.at(index).reviewed]

    def get(self, index: int) -> FrameLabels | None:
        """It reads nothing."""
        is_video = self.source.kind == "video"
        key = FrameKey(self.source.fingerprint, index) if is_video else self.keys.get(index)
        return self.snapshot.frames.get(key) if key else None

    def at(self, index: int) -> FrameLabels:
        """What an edit starts from. An image with no labels is read once, for its key."""
        if (found := self.get(index)) is not None:
            return found
        key = self.keys.get(index) or key_of(FrameRef(self.source, index))
        if self.source.kind != "video":
            self.keys[index] = key
        return self.snapshot.frames.get(key) or FrameLabels(key)

    def frames(self) -> list[FrameLabels]:
        return [self.at(index) for index in self.indices]

    def after(self, edit: Edit) -> SourceLabels:
        """As the store will have them. Give `read_source` only what it gave itself."""
        frames, source = dict(self.snapshot.frames), self.source
        for before, after in edit.frames:
            if source.kind != "video" or after.key.content == source.fingerprint:
                now = frames.pop(after.key, None) or FrameLabels(after.key)
                merged = merge(now, before, after, undoes=edit.undoes)[0]
                frames |= {} if merged.is_blank else {after.key: merged}
        # No stamp, as no stored state is known to equal it.
        return replace(self, snapshot=Snapshot(Stamp(), frames))


def read_source(source: Source, known: SourceLabels | None = None) -> SourceLabels:
    """With `known`, it reads only the frames that were written since."""
    if known is None or known.source != source:
        known = SourceLabels(source)
    if source.kind == "video":
        return replace(known, snapshot=store.read([source.fingerprint], known.snapshot))
    # A file that gets its first label between these two steps must not be passed over.
    while True:
        places = Places([source], known.locator)
        # Also those of images that were seen, and have moved: else their edits would never show.
        contents = {*places.contents, *(key.content for key in known.keys.copy().values())}
        snapshot = store.read(contents, known.snapshot)
        if store.files().keys() <= places.files.keys():
            break
    known.keys.update((ref.index, key) for key, refs in places.images.items() for ref in refs)
    return replace(known, snapshot=snapshot)


def labelled_frames(sources: Sequence[Source]) -> list[tuple[FrameRef, FrameLabels]]:
    """In the order of the sources, then of their frames. Each copy of a frame is listed."""
    places, order = Places(sources), {source: at for at, source in enumerate(sources)}
    frames = store.read(places.contents).frames.values()
    found = [(ref, frame) for frame in frames for ref in places.of(frame.key)]
    return sorted(found, key=lambda pair: (order[pair[0].source], pair[0].index))


def reviewed_frames(sources: Sequence[Source]) -> list[FrameSet]:
    places, keys = Places(sources), {one.key for one in store.tallies() if one.reviewed}
    return frames_in(frame_runs(ref for key in keys for ref in places.of(key)))


@dataclass(frozen=True)
class Counts:
    """Of frames that have a label or are reviewed. Copies count once. Most comes first."""

    frames: int = 0
    reviewed: int = 0
    labels: int = 0
    classes: dict[str, int] = field(default_factory=dict)
    reviewed_classes: dict[str, int] = field(default_factory=dict)  # on reviewed frames
    origins: dict[str, int] = field(default_factory=dict)
    # Kept for files that are gone or have changed:
    away_frames: int = 0
    away_reviewed: int = 0
    away_labels: int = 0
    away_files: tuple[str, ...] = ()


def count(sources: Sequence[Source] | None = None, root: Path | None = None) -> Counts:
    """With the `root` that `sources` are all of, it also counts what has gone from there.

    With no sources it counts all that is stored, and what is away is part of that.
    """
    tallies, places = store.tallies(), Places(sources or ())
    if sources is None:
        here = tallies
        away = {c for c, file in places.files.items() if not os.path.exists(file.location)}
    else:
        here = [one for one in tallies if one.key.content in places.contents]
        away = last_seen_under(root, places.files) - places.contents if root else set()
    gone = [one for one in tallies if one.key.content in away]
    return Counts(
        *_totals(here),
        _most_common((one.name, one.labels) for one in here),
        _most_common((one.name, one.labels) for one in here if one.reviewed),
        _most_common((one.origin, one.labels) for one in here),
        *_totals(gone),
        tuple(sorted({places.files[one.key.content].location for one in gone})),
    )


def last_seen_under(root: Path, files: Mapping[str, File]) -> set[str]:
    """The contents of the files that were in that folder, or were that file."""
    roots = {str(root.absolute()), os.path.realpath(root)}
    inside = tuple(os.path.join(folder, "") for folder in roots)
    return {c for c, (at, _) in files.items() if at in roots or at.startswith(inside)}


def _totals(tallies: Sequence[store.Tally]) -> tuple[int, int, int]:
    reviewed = {one.key: one.reviewed for one in tallies}
    return len(reviewed), sum(reviewed.values()), sum(one.labels for one in tallies)


def _most_common(counts: Iterable[tuple[str | None, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for name, number in counts:
        if name is not None:
            total[name] += number
    return dict(sorted(total.items(), key=lambda item: (-item[1], item[0])))
