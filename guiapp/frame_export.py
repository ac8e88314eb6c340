"""Saves frames as they are, under the names that their labels and masks get."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from guiapp.state.selection import Scope


def export_frames(scope: Scope, folder: Path) -> Iterator[object]:
    """A job's work: listing a scope's frames can be slow, so it happens in the worker."""
    from workers.search.export import save_frames

    yield from save_frames(folder, scope.frame_sets())
