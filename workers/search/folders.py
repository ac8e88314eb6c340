"""What each indexed folder has held. Vectors don't depend on it; offline marks and pruning do."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workers.core.frames import Skipped, Source
from workers.core.storage import (
    content_key,
    locked,
    read_record,
    write_versioned,
)
from workers.search.container import FORMAT_VERSION
from workers.search.packs import delete_outdated_packs
from workers.search.store import Store, index_dir, stored_models


@dataclass(frozen=True)
class FolderRecord:
    root: Path
    model: str = ""  # the fingerprint of the model last used on it
    seen: tuple[tuple[str, str], ...] = ()  # path and fingerprint of each version, oldest first

    def offline(self, sources: Sequence[Source]) -> tuple[str, ...]:
        """The paths that have gone, other than by a rename."""
        paths, present = {s.path for s in sources}, {s.fingerprint for s in sources}
        return tuple(
            path
            for path, fingerprint in dict(self.seen).items()
            if path not in paths and fingerprint not in present
        )

    def earlier_versions(self, sources: Sequence[Source]) -> dict[str, list[str]]:
        """For each source that has changed, the fingerprints that its path had before."""
        now = {source.path: source.fingerprint for source in sources}
        earlier: dict[str, list[str]] = {}
        for path, fingerprint in self.seen:
            if now.get(path, fingerprint) != fingerprint:
                earlier.setdefault(path, []).append(fingerprint)
        return earlier


def load_record(root: Path, sources: Sequence[Source]) -> FolderRecord:
    """The folder's record. One that was moved gets that of its old place."""
    own = read_record(_record_path(root), FORMAT_VERSION, _parse)
    if own is not None:
        return own
    present = {(source.path, source.fingerprint) for source in sources}
    for other in _all_records():
        latest = dict(other.seen).items()
        if 2 * len(present & latest) > len(latest) and not other.root.exists():
            return other
    return FolderRecord(root)


def remember(root: Path, model: str, sources: Sequence[Source]) -> FolderRecord:
    with _lock():
        old = load_record(root, sources)
        now = {(source.path, source.fingerprint): None for source in sources}
        record = FolderRecord(root, model, (*(pair for pair in old.seen if pair not in now), *now))
        if record != old:
            _write(record)
        if old.root != root:
            _record_path(old.root).unlink(missing_ok=True)
    return record


def prune(root: Path, sources: Sequence[Source], skipped: Sequence[Skipped]) -> int:
    """Delete every model's vectors of what has gone or changed, and count them.

    What is there but unreadable keeps its vectors, as does footage that another folder holds.
    """
    present = {(source.path, source.fingerprint) for source in sources}
    unreadable = tuple(f"{item.path}/" for item in skipped)
    gone = {
        (path, fingerprint)
        for path, fingerprint in load_record(root, sources).seen
        if (path, fingerprint) not in present and not f"{path}/".startswith(unreadable)
    }
    return forget(root, gone, stored_models())


def forget(root: Path, versions: Collection[tuple[str, str]], models: Sequence[str]) -> int:
    """Delete the vectors that these models made of some of a folder's (path, fingerprint)."""
    if not versions:
        return 0
    with _lock():
        record = load_record(root, ())
        kept = tuple(pair for pair in record.seen if pair not in versions)
        used = {fingerprint for _, fingerprint in kept} | {
            fingerprint
            for other in _all_records()
            if other.root != root
            for _, fingerprint in other.seen
        }
        unused = {fingerprint for _, fingerprint in versions} - used
        deleted = 0
        for store in map(Store, models):
            deleted += store.delete(unused)
            delete_outdated_packs(store)
        if set(stored_models()) <= set(models):
            _write(replace(record, seen=kept))
    return deleted


def _lock() -> AbstractContextManager[None]:
    return locked(index_dir() / "folders.lock", "the list of indexed folders")


def _record_path(root: Path) -> Path:
    return index_dir() / "folders" / f"{content_key(str(root))}.json"


def _all_records() -> Iterator[FolderRecord]:
    paths = sorted(index_dir().glob("folders/[0-9a-f]*.json"))
    return filter(None, (read_record(path, FORMAT_VERSION, _parse) for path in paths))


def _parse(saved: dict[str, Any]) -> FolderRecord:
    seen = tuple((str(name), str(fingerprint)) for name, fingerprint in saved["seen"])
    return FolderRecord(Path(saved["root"]), str(saved["model"]), seen)


def _write(record: FolderRecord) -> None:
    fields = {"root": str(record.root), "model": record.model, "seen": record.seen}
    write_versioned(_record_path(record.root), FORMAT_VERSION, fields)
