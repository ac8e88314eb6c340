"""What the index job takes and tells. Light enough for the window to import."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from workers.core.frames import Sampling
from workers.core.specs import EngineSpec, ModelSpec

DEFAULT_FPS = 2.0
FOLDERS_MODEL = ModelSpec("embed", "")  # leaves the choice to `FolderIndex.default_model`


@dataclass(frozen=True)
class EmbedSetup:
    """What embeds the frames, and where."""

    model: ModelSpec
    engine: EngineSpec | None = None  # None, or the backend "auto", leaves the choice open
    devices: tuple[str, ...] = ()  # one engine host each; empty: every GPU, or else the CPU
    ray: str = ""  # a cluster's HOST:PORT, or "local"
    try_engines: bool = False  # if the choice is open: time them all, and remember the outcome


@dataclass(frozen=True)
class IndexRequest:
    root: Path
    setup: EmbedSetup
    sampling: Sampling = field(default=Sampling(fps=DEFAULT_FPS))
    keep_duplicates: bool = False
    prune: bool = False
    only: tuple[str, ...] = ()  # the paths of the sources to embed; empty for all


@dataclass(frozen=True)
class Indexed:
    """A chunk is stored, and can be searched."""


@dataclass(frozen=True)
class Previewed:
    """A few frames can be searched ahead of their chunk."""


@dataclass(frozen=True)
class IndexSummary:
    """What this run did. Sources that were already indexed count for nothing."""

    sampled: int = 0
    embedded: int = 0
    seconds: float = 0  # from when the engines were ready
    engine: str = ""
    offline: tuple[str, ...] = ()
    pruned: int = 0  # vectors
    start_seconds: float = 0  # listing the folder, and choosing and starting the engines
    model: str = ""
