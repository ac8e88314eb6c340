"""What each indexed folder has held. Vectors don't depend on it; offline marks and pruning do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from workers.core.frames import Source
from workers.core.storage import (
    content_key,
    locked,
    read_record,
    write_versioned,
)
from workers.search.container import FORMAT_VERSION
from workers.search.store import index_dir


@dataclass(frozen=True)
class FolderRecord:
    root: Path
    model: str = ""  # the fingerprint of the model last used on it
    seen: tuple[tuple[str, str], ...] = ()  # path and fingerprint of each version, oldest first
    spared: tuple[str, ...] = ()  # pruned versions, of which some images are still in use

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
    for other in all_records():
        latest = dict(other.seen).items()
        if 2 * len(present & latest) > len(latest) and not other.root.exists():
            return other
    return FolderRecord(root)


def remember(root: Path, model: str, sources: Sequence[Source]) -> FolderRecord:
    with records_lock():
        old = load_record(root, sources)
        now = {(source.path, source.fingerprint): None for source in sources}
        seen = (*(pair for pair in old.seen if pair not in now), *now)
        record = FolderRecord(root, model, seen, old.spared)
        if record != old:
            write_record(record)
        if old.root != root:
            _record_path(old.root).unlink(missing_ok=True)
    return record


def rename_model(old: str, new: str) -> None:
    with records_lock():
        for record in all_records():
            if record.model == old:
                write_record(replace(record, model=new))


def records_lock() -> AbstractContextManager[None]:
    return locked(index_dir() / "folders.lock", "the list of indexed folders")


def _record_path(root: Path) -> Path:
    return index_dir() / "folders" / f"{content_key(str(root))}.json"


def all_records() -> Iterator[FolderRecord]:
    paths = sorted(index_dir().glob("folders/[0-9a-f]*.json"))
    return filter(None, (read_record(path, FORMAT_VERSION, _parse) for path in paths))


def _parse(saved: dict[str, Any]) -> FolderRecord:
    seen = tuple((str(name), str(fingerprint)) for name, fingerprint in saved["seen"])
    spared = tuple(map(str, saved.get("spared", ())))
    return FolderRecord(Path(saved["root"]), str(saved["model"]), seen, spared)


def write_record(record: FolderRecord) -> None:
    fields = asdict(record) | {"root": str(record.root)}
    write_versioned(_record_path(record.root), FORMAT_VERSION, fields)
