"""The folder that an export fills. It never holds, and never lies in, the user's files."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.partial_files import TEMPORARY_PREFIX, clear_abandoned, partial_name
from workers.core.storage import writing


def check_destination(folder: Path, sources: Sequence[Source], root: Path | None) -> None:
    footage = {source.location for source in sources} | ({root} if root else set())
    real = Path(os.path.realpath(folder))
    for place in sorted(footage):
        if real.is_relative_to(os.path.realpath(place)):
            raise UsageError(
                f"{folder} is in the footage, which is never written to.",
                f"Name a folder outside {place}.",
            )
    if os.path.lexists(folder) and not (os.path.isdir(folder) and _is_empty(folder)):
        raise UsageError(
            f"{folder} is not empty.", "Name a new folder: an export replaces nothing."
        )


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A hidden folder to write to. What it holds moves up into `folder` if the block ends well."""
    is_new, stage = not folder.exists(), partial_name(folder / "export")
    try:
        with writing(folder):
            clear_abandoned(folder)
            stage.mkdir(parents=True)
        yield stage
        if not _is_empty(folder):
            raise UsageError(f"{folder} is no longer empty.", "Name a new folder.")
        with writing(folder):
            for entry in sorted(stage.iterdir(), key=Path.is_file):  # data.yaml comes last
                entry.rename(folder / entry.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if is_new:
            with suppress(OSError):  # it stays unless it is empty
                folder.rmdir()


def _is_empty(folder: Path) -> bool:
    with writing(folder):
        return all(name.startswith((TEMPORARY_PREFIX, ".DS_Store")) for name in os.listdir(folder))
