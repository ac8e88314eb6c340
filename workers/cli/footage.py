"""The INPUT of commands that read frames and write files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from workers.cli.output import Reporter
from workers.core.errors import UsageError
from workers.core.frames import FrameSet, Sampling, Skipped
from workers.core.specs import ModelSpec
from workers.media.inputs import named_paths, resolve_input
from workers.media.scan import notices_on

if TYPE_CHECKING:
    from workers.search.known_frames import KnownFrames


def read_input(
    path: Path, fps: float | None, every: int | None, reporter: Reporter
) -> tuple[FrameSet, ...]:
    return list_input(path, fps, every, reporter)[0]


def list_input(
    path: Path, fps: float | None, every: int | None, reporter: Reporter
) -> tuple[tuple[FrameSet, ...], tuple[Skipped, ...]]:
    """Files that cannot be read are reported, and count as failed input."""
    sets, skipped = resolve_input(path, Sampling(fps, every))
    for notice in notices_on((frames.source for frames in sets), skipped):
        reporter.show(notice)
    return tuple(sets), tuple(skipped)


def known_frames(model: ModelSpec) -> KnownFrames:
    """For a task's command, which may not import the index."""
    from workers.search.known_frames import KnownFrames

    return KnownFrames(model)


def protect_inputs(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    read = {part.resolve() for path in inputs if path for part in named_paths(path)}
    for path in outputs:
        if path and path.resolve() in read:
            raise UsageError(
                f"{path} is an input, and would be written to.", "Name another output."
            )
