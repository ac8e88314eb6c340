"""Finds the name by which a set of labels calls a frame."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.text import composed, name_key
from workers.media.names import split_page
from workers.media.naming import frame_stem, full_name

Parts = tuple[str, ...]
_MAX_DEPTH = 32  # folders that are compared


class NameIndex:
    """A name is a path with "/". It is a frame's if it shares the longest ending with its path."""

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self._path, self._names = path, [PurePosixPath(name).parts for name in names]
        self._ending_in: dict[Parts, list[int]] = defaultdict(list)
        self._wholly: dict[Parts, list[int]] = defaultdict(list)
        for number, parts in enumerate(self._names):
            keys = tuple(map(name_key, parts))
            self._wholly[keys].append(number)
            for depth in range(1, min(len(keys), _MAX_DEPTH) + 1):
                self._ending_in[keys[-depth:]].append(number)

    def find(self, frame: Frame) -> int | None:
        """The name's position. Raises InputError if several fit as well."""
        stem = frame_stem(frame)
        spellings = [full_name(frame), stem]
        if frame.file is None:
            place = PurePosixPath(frame.ref.source.path).parent
            for name in (stem, str(place / cvat_name(frame.ref.index))):
                spellings += [name, f"{name}.png", f"{name}.jpg"]
        fits = [fit for name in dict.fromkeys(spellings) for fit in self._fits(frame, name)]
        for depth, numbers, name in sorted(fits, key=lambda fit: -fit[0]):
            if self._is_anothers(self._names[numbers[0]], frame, depth):
                continue
            if numbers[1:]:  # they may differ in their letter case
                own = composed(PurePosixPath(name).name)
                numbers = [n for n in numbers if composed(self._names[n][-1]) == own]
            if len(numbers) != 1:
                raise InputError(f"{self._path} has several images that could be {name}.")
            return numbers[0]
        return None

    def _fits(self, frame: Frame, name: str) -> Iterator[tuple[int, list[int], str]]:
        """The names that end the frame's path, and those that come closest to doing so."""
        keys = tuple(map(name_key, (frame.ref.source.root / name).parts))[-_MAX_DEPTH:]
        depths = [d for d in range(1, len(keys) + 1) if keys[-d:] in self._ending_in]
        for depth in depths:
            if keys[-depth:] in self._wholly:
                yield depth, self._wholly[keys[-depth:]], name
            elif depth == depths[-1]:
                yield depth, self._ending_in[keys[-depth:]], name

    @staticmethod
    def _is_anothers(theirs: Parts, frame: Frame, shared: int) -> bool:
        """Whether the footage has the file, or the folder, that the name leads to."""
        root = frame.ref.source.root
        file = root / split_page(frame.file or frame.ref.source.path)[0]
        if ".." in theirs or theirs[0] == "/" or theirs[-2:-1] == ("labels",):
            return False
        named = root.joinpath(*theirs[:-1], file.name)
        if os.path.isfile(named):
            return not _same_file(named, file)
        if shared > len(file.parts) - len(root.parts) and os.path.isdir(named.parent):
            return True  # it fits only by the name of the footage's own folder
        if len(theirs) <= shared:
            return False
        # `train/1.jpg` does not label `val/1.jpg` when there is a folder `train` beside `val`.
        return any(
            os.path.isdir(folder / theirs[-shared - 1]) for folder in file.parents[shared:][:1]
        )


def cvat_name(index: int) -> str:
    """What CVAT calls a video's frame, in each format that it exports."""
    return f"frame_{index:06}"


def _same_file(a: Path, b: Path) -> bool:
    try:
        return a.samefile(b)
    except OSError:
        return False
