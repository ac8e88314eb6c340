"""Finding the footage in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from workers.core.errors import InputError
from workers.core.frames import Skipped, Source
from workers.core.paths import cache_dir, data_dir
from workers.core.progress import Notice, check_cancelled
from workers.core.text import first_few
from workers.media import kinds, sources
from workers.media.files import UnreadableError, cause, reading, stamp
from workers.media.listing import is_image
from workers.media.names import is_clutter, natural_key, path_key

_SLOW_BYTES = 256 << 20


def scan(root: Path) -> Iterator[Source | Skipped]:
    """Everything under `root`, as it is found.

    The order is natural, but large videos that are new come last, so as not to hold up the rest.
    """
    root = absolute(root)
    slow = []
    for found in _walk(root):
        check_cancelled()
        if isinstance(found, Skipped):
            yield found
        elif isinstance(found, tuple):
            yield _described(partial(sources.describe_folder, names=found[1]), root, found[0])
        elif _is_slow(root / found):
            slow.append(found)
        else:
            yield _described(sources.describe_video, root, found)
    for path in slow:
        check_cancelled()
        yield _described(sources.describe_video, root, path)


def scan_all(root: Path) -> tuple[list[Source], list[Skipped]]:
    """The whole of `scan`, in natural order."""
    found = sorted(scan(root), key=lambda item: path_key(item.path))
    return [f for f in found if isinstance(f, Source)], [f for f in found if isinstance(f, Skipped)]


def notices_on(
    sources: Iterable[Source], skipped: Iterable[Skipped], *, failed: bool = True
) -> Iterator[Notice]:
    """What a job must say of its input. With `failed`, a skipped file fails the job."""
    for item in skipped:
        yield Notice(f"Skipped {item.path}: {item.reason.rstrip('.')}.", failed=failed)
    flagged: dict[str, list[str]] = {}
    for source in sources:
        if source.warning:
            flagged.setdefault(source.warning, []).append(source.name)
    for warning, names in flagged.items():
        yield Notice(f"{first_few(names)}: {warning}.")


def refresh(source: Source) -> Source:
    """The source as it is now: equal to `source` if unchanged. Raises InputError if it is gone."""
    if source.kind == "video":
        return sources.describe_video(source.root, source.path)
    if source.kind == "frames":
        return sources.describe_folder(source.root, source.path)
    return sources.describe_image(source.root, source.path)


def absolute(path: Path) -> Path:
    """Without `..`, but with its links, so that names stay the ones that the user knows."""
    path = Path(os.path.expanduser(path)).absolute()
    return Path(os.path.realpath(path)) if ".." in path.parts else path


def _described(describe: Callable[[Path, str], Source], root: Path, path: str) -> Source | Skipped:
    try:
        return describe(root, path)
    except UnreadableError as error:
        return Skipped(path, error.reason)


def _is_slow(video: Path) -> bool:
    with suppress(InputError):
        return stamp(video)[0] > _SLOW_BYTES and not sources.is_known(video)
    return False


def _walk(root: Path) -> Iterator[str | tuple[str, list[str]] | Skipped]:
    """Videos, folders with their images, and what cannot be entered or read."""
    real_root = Path(os.path.realpath(root))
    ours = {Path(os.path.realpath(folder)) for folder in (cache_dir(), data_dir())} - {real_root}
    entered: set[Path] = set()
    pending: list[tuple[str, os.DirEntry[str] | None]] = [(".", None)]
    while pending:
        path, entry = pending.pop()
        try:
            if entry is not None and not entry.is_dir():
                if (kind := kinds.kind_at(entry)) == "video":
                    yield path
                elif kind == "unsupported":
                    yield Skipped(path, kinds.why_not(entry.name))
                elif entry.is_symlink() and "." not in entry.name:
                    entry.stat()  # reports a link to a disk that is not there
                continue
        except OSError as error:
            yield Skipped(path, f"the link cannot be followed ({cause(error)})")
            continue

        real = Path(os.path.realpath(root / path))
        if entry is not None and entry.is_symlink():
            holder = Path(os.path.realpath((root / path).parent))
            if holder.is_relative_to(real) or real_root.is_relative_to(real):
                yield Skipped(path, "the link leads in a loop")
                continue
            if real.is_relative_to(real_root) and not _is_hidden(real.relative_to(real_root)):
                yield Skipped(path, f"it is a link to {real.relative_to(real_root).as_posix()}")
                continue
        if real in entered:
            yield Skipped(path, "it is a link to a folder that is listed already")
            continue
        entered.add(real)
        if real in ours:
            continue

        try:
            with reading(root / path), os.scandir(root / path) as listed:
                entries = [item for item in listed if not is_clutter(item.name)]
        except UnreadableError as error:
            if entry is None:
                raise
            yield Skipped(path, error.reason)
            continue
        entries.sort(key=lambda item: natural_key(item.name))
        if names := [item.name for item in entries if is_image(item)]:
            yield path, names
        images = set(names)
        prefix = "" if entry is None else f"{path}/"
        pending += [(prefix + e.name, e) for e in reversed(entries) if e.name not in images]


def _is_hidden(path: Path) -> bool:
    return any(is_clutter(part) for part in path.parts)
