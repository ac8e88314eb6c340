"""Holds frames out for validation, so that near copies do not land on both sides."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import InputError, UsageError
from workers.core.frames import IMAGES_PER_SECOND, FrameRef, Source
from workers.core.progress import check_cancelled
from workers.core.text import counted, first_few
from workers.media.base import TIME_TOLERANCE, Reader
from workers.media.readers import open_reader

SplitBy = Literal["auto", "source", "time"]
Block = NDArray[np.intp]

_TRIES = 16  # for each size of block
_CLOSE_ENOUGH = 0.02  # costs that differ by less are equal, so that the seed decides
_ALIKE = 0.8  # the correlation of two thumbnails of one scene


@dataclass(frozen=True)
class SplitOptions:
    by: SplitBy = "auto"
    val: float = 0.2  # the share to hold out
    gap: float = 1.0  # seconds between a training frame and a validation frame
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.val <= 0.5:
            raise UsageError(f"--val must be from 0 to 0.5, not {self.val}.")
        if not (math.isfinite(self.gap) and self.gap >= 0):
            raise UsageError(f"--gap must be 0 or more seconds, not {self.gap}.")


class Item(NamedTuple):
    source: Hashable
    time: float | None  # None for a photograph, which needs no gap
    classes: frozenset[str]


@dataclass(frozen=True)
class Split:
    """Positions among the items."""

    train: list[int]
    val: list[int]
    left_out: list[int]  # in the gaps
    by: str = ""  # "source" or "time"; empty if nothing is held out
    notes: tuple[str, ...] = ()


def split_items(items: Sequence[Item], options: SplitOptions) -> Split:
    """Each class keeps an example for training. A source's items must be in their order."""
    whole = Split([*range(len(items))], [], [])
    if not (options.val and items):
        return whole
    search = _Search(items, options)
    found = None if options.by == "time" else search.best("source", [search.sources])
    is_fair = found and 0.5 <= _share(found) / options.val <= 1.75
    if options.by != "source" and not is_fair:
        found = search.best("time", search.blocks_of_time()) or found
    if found is None:
        note = f"Nothing is held out for validation: {search.obstacle()}."
        return Split(whole.train, [], [], notes=(note,))
    return Split(found.train, found.val, found.left_out, found.by, (*search.notes(found),))


def items_of(refs: Sequence[FrameRef], classes: Iterable[frozenset[str]]) -> list[Item]:
    """Images count as frames of a sequence only if they look like their neighbours."""
    times = {source: _times(source) for source in dict.fromkeys(ref.source for ref in refs)}
    return [
        Item(ref.source, None if (own := times[ref.source]) is None else own[ref.index], names)
        for ref, names in zip(refs, classes, strict=True)
    ]


class _Search:
    """Tries seeded choices of blocks, and keeps the one that costs least."""

    def __init__(self, items: Sequence[Item], options: SplitOptions) -> None:
        self._items, self._options = items, options
        self._totals = self._classes(range(len(items)))
        self._wanted = max(options.val * len(items), 1)
        members: dict[Hashable, list[int]] = {}
        for at, item in enumerate(items):
            members.setdefault(item.source, []).append(at)
        self.sources = [np.array(own) for own in members.values()]
        # One line of time, on which sources and photographs lie more than a gap apart.
        self._places, end, apart = np.zeros(len(items)), 0.0, min(options.gap, 1e6) + 1
        for own in self.sources:
            times = (items[at].time for at in own)
            self._places[own] = [end + (n * apart if t is None else t) for n, t in enumerate(times)]
            end = self._places[own].max() + apart

    def blocks_of_time(self) -> Iterator[list[Block]]:
        for size in dict.fromkeys(math.ceil(self._wanted / parts) for parts in (1, 2, 4, 8)):
            yield [block for own in self.sources for block in self._cut(own, size)]

    def best(self, by: str, choices: Iterable[list[Block]]) -> Split | None:
        chance, tried = random.Random(self._options.seed), []
        for blocks in choices:
            counts = [self._classes(block) for block in blocks]
            for _ in range(_TRIES):
                check_cancelled()
                order = chance.sample(range(len(blocks)), len(blocks))
                if split := self._split(by, self._fill((blocks[n], counts[n]) for n in order)):
                    tried.append((self._cost(split), split))
        least = min((cost for cost, _ in tried), default=0)
        return next((split for cost, split in tried if cost <= least + _CLOSE_ENOUGH), None)

    def obstacle(self) -> str:
        if len(self._items) == 1:
            return "there is only one frame"
        if self._options.by == "source":
            if len(self.sources) == 1:
                return "the frames are all of one source"
            return "each source has a class that no other has"
        if np.ptp(self._places) < 3 * self._options.gap:
            return f"the frames are too close together for a gap of {self._options.gap:g} s"
        return "no block of time can be spared while each class keeps an example for training"

    def notes(self, split: Split) -> Iterator[str]:
        if split.left_out:
            count, gap = counted(len(split.left_out), "frame"), self._options.gap
            yield f"Left out: {count} within {gap:g} s of a validation frame."
        if lacking := sorted(self._totals.keys() - self._classes(split.val).keys()):
            yield f"Validation has no example of {first_few(lacking, 5)}."

    def _cut(self, own: Block, size: int) -> Iterator[Block]:
        """Blocks of about `size`, which end at the longest pause that is near."""
        pauses, start = np.diff(self._places[own]).round(2), 0
        while len(own) - start > size * 1.5:
            ends = np.arange(start + math.ceil(size / 2), start + size * 3 // 2 + 1)
            end = int(ends[np.lexsort((abs(ends - start - size), -pauses[ends - 1]))[0]])
            yield own[start:end]
            start = end
        yield own[start:]

    def _fill(self, blocks: Iterable[tuple[Block, Counter[str]]]) -> list[int]:
        val: list[int] = []
        left = self._totals.copy()
        for block, counts in blocks:
            if len(val) >= self._wanted:
                break
            is_nearer = not val or len(val) + len(block) / 2 <= self._wanted
            if is_nearer and all(left[name] > count for name, count in counts.items()):
                val += block.tolist()
                left.subtract(counts)
        return sorted(val)

    def _split(self, by: str, val: list[int]) -> Split | None:
        """None if it will not do."""
        if not val:
            return None
        held = np.concatenate([[-np.inf], np.sort(self._places[val]), [np.inf]])
        after = held.searchsorted(self._places)
        distances = np.minimum(held[after] - self._places, self._places - held[after - 1])
        near, rest = distances < self._options.gap - TIME_TOLERANCE, np.ones(len(distances), bool)
        rest[val] = False
        train, left_out = (np.flatnonzero(rest & side).tolist() for side in (~near, near))
        if len(train) < max(len(left_out), len(val) if by == "time" else 1):
            return None
        lost = self._classes([*val, *left_out])
        is_whole = all(count < self._totals[name] for name, count in lost.items())
        return Split(train, val, left_out, by) if is_whole else None

    def _cost(self, split: Split) -> float:
        unseen = 1 - len(self._classes(split.val)) / len(self._totals) if self._totals else 0
        lost = len(split.left_out) / len(self._items)
        return abs(_share(split) - self._options.val) + lost + unseen / 2

    def _classes(self, positions: Iterable[int]) -> Counter[str]:
        return Counter(itertools.chain.from_iterable(self._items[at].classes for at in positions))


def _share(split: Split) -> float:
    return len(split.val) / (len(split.val) + len(split.train))


def _times(source: Source) -> list[float] | None:
    with open_reader(source) as reader:
        if reader.times is not None:
            return [float(time) for time in reader.times]
        if _is_sequence(reader):
            return [index / IMAGES_PER_SECOND for index in range(source.frames)]
    return None


def _is_sequence(reader: Reader) -> bool:
    pairs, alike = reader.source.frames - 1, []
    for index in np.linspace(0, pairs - 1, min(pairs, 7)).round().astype(int).tolist():
        with suppress(InputError):
            first, second = (_thumbnail(reader, at) for at in (index, index + 1))
            alike.append(float(first @ second) >= _ALIKE)
    return 2 * sum(alike) > len(alike)


def _thumbnail(reader: Reader, index: int) -> NDArray[np.float64]:
    """With a mean of 0 and a length of 1."""
    small = Image.fromarray(reader.preview(index, 64)).convert("L").resize((24, 24))
    values = np.asarray(small, np.float64).ravel()
    values = values - values.mean()
    return np.asarray(values / max(float(np.linalg.norm(values)), 1e-9))
