"""A folder that an export fills with a file for each frame."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from workers.core.frames import Frame
from workers.core.progress import Notice, report
from workers.core.text import composed, counted, first_few
from workers.media.names import is_clutter
from workers.media.naming import OutputNames


class OutputFolder:
    """At a good end, it names the like files that lie among this run's and are not its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, OutputNames()
        self._earlier: dict[tuple[Path, str], set[str]] = {}  # by folder and suffix

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        left = sorted(
            os.path.relpath(place / name, self._folder)
            for (place, _suffix), names in self._earlier.items()
            for name in names
        )
        if kind is None and left:
            text = f"{self._folder} still holds {counted(len(left), 'earlier file')}"
            report(Notice(f"{text} that this run did not write ({first_few(left)})."))

    def file_for(self, frame: Frame, suffix: str) -> Path:
        return self.claim(self._folder / self._names.take(frame, suffix))

    def claim(self, path: Path) -> Path:
        """Call it before the file is written."""
        if (key := (path.parent, path.suffix)) not in self._earlier:
            self._earlier[key] = set()
            with suppress(OSError):
                like = (name for name in os.listdir(path.parent) if name.endswith(path.suffix))
                self._earlier[key] = {composed(name) for name in like if not is_clutter(name)}
        self._earlier[key].discard(composed(path.name))
        return path
