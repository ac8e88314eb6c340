"""A run's files of metrics, followed as they grow, and merged into one set of series."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import BinaryIO

from workers.training.node.files import MMENGINE_SCALARS, is_keras_table
from workers.training.node.folder import ATTEMPT
from workers.training.reading.formats import Events, JsonLines, Parser
from workers.training.reading.log_metrics import LogMetrics
from workers.training.reading.names import EVALUATION
from workers.training.reading.series import EPOCH, Metrics, Series
from workers.training.reading.table import Csv

PIECE_BYTES = 32 << 10  # parsed in a few milliseconds
_TRUST: list[type[Parser]] = [JsonLines, Events, Csv, LogMetrics]


def parser_for(path: Path) -> type[Parser]:
    if ".tfevents." in path.name:
        return Events
    if path.suffix.lower() in (".csv", ".tsv") or is_keras_table(str(path)):
        return Csv
    lines = path.suffix.lower() == ".jsonl" or path.name == MMENGINE_SCALARS
    return JsonLines if lines else LogMetrics


class Source:
    """One file; or those that continue each other: a folder's event files, or each attempt's."""

    def __init__(self, kind: type[Parser], last_bytes: int | None) -> None:
        self.kind, self._last_bytes = kind, last_bytes
        self.paths: Sequence[Path] = ()
        self.unread = 0
        self._reset()

    def _reset(self) -> None:
        self.metrics = Metrics()
        self._read: dict[Path, tuple[Parser, int, bytes]] = {}  # offset, and the bytes before it

    def read_piece(self, *, ended: bool) -> int:
        """Parse some more, and return how many bytes that was."""
        self.unread = 0
        for path in self.paths:
            try:
                count = self._read_from(path, ended)
            except OSError:
                continue
            if count:
                return count
        return 0

    def _read_from(self, path: Path, ended: bool) -> int:
        with path.open("rb") as file:
            size = file.seek(0, 2)
            if path not in self._read:
                self._read[path] = (self._begin(file, size), file.tell(), b"")
            parser, offset, known = self._read[path]
            file.seek(offset - len(known))
            if file.read(len(known)) != known:  # cut short, or written anew
                self._reset()
                return 1
            data = file.read(PIECE_BYTES)
        self.unread = max(size - offset - len(data), 0)
        if data:
            parser.feed(data)
            self._read[path] = (parser, offset + len(data), (known + data)[-64:])
        if not self.unread:
            parser.catch_up(ended=ended)
        self.metrics.settle()
        return len(data)

    def _begin(self, file: BinaryIO, size: int) -> Parser:
        """A new parser, with the file at the first byte to feed it."""
        parser = self.kind(self.metrics)
        file.seek(0)
        if self._last_bytes and self.kind is not Events and size > self._last_bytes:
            parser.from_start = False
            if parser.has_header:
                parser.feed(file.readline(PIECE_BYTES))
            file.seek(size - self._last_bytes)
            file.readline(PIECE_BYTES)
        return parser


class Sources:
    def __init__(self, last_bytes: int | None = None) -> None:
        """With `last_bytes`, only so much of the end of a long text file is read."""
        self._last_bytes = last_bytes
        self._sources: dict[tuple[PurePath, type[Parser]], Source] = {}

    def follow(self, files: Mapping[Path, PurePath]) -> None:
        """Each file here, with its path in the run."""
        groups: dict[tuple[PurePath, type[Parser]], list[Path]] = {}
        for path in sorted(files, key=lambda path: (_attempt(files[path]), _natural(files[path]))):
            kind, place = parser_for(path), files[path].parent
            place = PurePath(*(part for part in place.parts if not ATTEMPT.fullmatch(part)))
            place = place if kind is Events else place / path.name
            groups.setdefault((place, kind), []).append(path)
        sources = {}
        # The most trusted kind first; within a kind, training's, and then the newest by its name.
        newest = sorted(groups, key=lambda k: (groups[k][0].name, _natural(k[0])), reverse=True)
        for key in sorted(newest, key=lambda key: _rank(*key)):
            sources[key] = self._sources.get(key) or Source(key[1], self._last_bytes)
            sources[key].paths = groups[key]
        self._sources = sources

    def read_piece(self, *, ended: bool) -> int:
        return sum(source.read_piece(ended=ended) for source in self._sources.values())

    @property
    def unread(self) -> int:
        return sum(source.unread for source in self._sources.values())

    @property
    def all_metrics(self) -> list[Metrics]:
        return [source.metrics for source in self._sources.values()]

    def series(self) -> dict[str, tuple[Series, Metrics]]:
        return self._merge()[0]

    def notes(self) -> list[str]:
        """What was not understood, and which of several runs' files was taken for the run."""
        notes = [
            f"{place}: {kind}: {count:,} not read" + (f", such as {first!r}." if first else ".")
            for (place, _), source in self._sources.items()
            for kind, (count, first) in source.metrics.skipped.items()
        ]
        return notes + [
            f"{main} and {other} have the same metrics. The second's are named {prefix}/..."
            for prefix, (main, other) in self._merge()[1].items()
            if not EVALUATION.search(prefix)
        ]

    def _merge(self) -> tuple[dict[str, tuple[Series, Metrics]], dict[str, tuple[PurePath, ...]]]:
        """Of two with one name, the more trusted stays; one of the same kind gets a prefix."""
        merged: dict[str, tuple[Series, Metrics]] = {}
        owners: dict[str, tuple[PurePath, type[Parser]]] = {}
        prefixes: dict[str, tuple[PurePath, ...]] = {}
        # Ultralytics repeats its table in TensorBoard, which does not tell that they are epochs.
        by_trust = sorted(self._sources.items(), key=lambda item: not _is_epoch_table(item[1]))
        for (place, kind), source in by_trust:
            for name, series in source.metrics.series.items():
                main, main_kind = owners.setdefault(name, (place, kind))
                if main_kind is kind and name in merged:
                    prefix = next((p for p in place.parts if p not in main.parts), str(place))
                    prefixes.setdefault(prefix, (main, place))
                    merged.setdefault(f"{prefix}/{name}", (series, source.metrics))
                else:
                    merged.setdefault(name, (series, source.metrics))
        return merged, prefixes


def _is_epoch_table(source: Source) -> bool:
    return source.kind is Csv and source.metrics.unit == EPOCH


def _rank(place: PurePath, kind: type[Parser]) -> tuple[int, bool]:
    name = place.name if kind is Events else f"{place.parent.name}/{place.name}"
    return _TRUST.index(kind), bool(EVALUATION.search(name))


def _attempt(path: PurePath) -> int:
    return max(
        (int(found[1]) for part in path.parts if (found := ATTEMPT.fullmatch(part))), default=1
    )


def _natural(path: PurePath) -> list[str]:
    """Puts version_10 after version_9."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]
