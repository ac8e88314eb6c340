"""How a search tells a run that is still indexing, in any process, where to look first."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from workers.core.errors import StorageError
from workers.core.frames import FrameRef
from workers.core.storage import MALFORMED, write_bytes
from workers.search.store import Store

_VERSION = 1
_MOST_HITS = 300
_FRESH_SECONDS = 3600


def point_at(store: Store, best_first: Iterable[FrameRef]) -> None:
    """It is only a hint, so nothing fails if it cannot be left."""
    if store.is_being_filled():
        hits = [(ref.source.fingerprint, int(ref.index)) for ref in islice(best_first, _MOST_HITS)]
        text = json.dumps({"version": _VERSION, "hits": hits})
        with suppress(StorageError):
            write_bytes(_path(store), text.encode(), durable=False)


def focus(store: Store) -> list[tuple[str, int]]:
    """The latest search's hits, best first: each source's fingerprint, and the frame."""
    with suppress(OSError, *MALFORMED):
        saved = json.loads(_path(store).read_bytes())
        is_fresh = time.time() - _path(store).stat().st_mtime < _FRESH_SECONDS
        if saved["version"] == _VERSION and is_fresh:
            return [(str(source), int(frame)) for source, frame in saved["hits"]]
    return []


def forget_focus(store: Store) -> None:
    with suppress(OSError):
        _path(store).unlink()


def _path(store: Store) -> Path:
    return store.folder / "focus.json"
