"""Finds a saved comparison's frames again, after its footage has moved or been numbered anew."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.compare.plan import Plan
from workers.core.errors import InputError
from workers.core.frames import FrameRef, FrameSet, Source
from workers.core.storage import read_record, write_versioned
from workers.media.listing import Listing, listing_of, remember, remembered
from workers.media.scan import refresh
from workers.media.versions import carry_over

_LISTING_VERSION = 1


@dataclass(frozen=True, eq=False)
class Move:
    stored: Source
    now: Source
    numbers: NDArray[np.int64]  # today's, by the stored one; -1 if the image is gone or changed


def keep_listings(folder: Path, plan: Plan) -> None:
    """Which image has which number is otherwise known only to the cache."""
    for source in _sources(plan):
        if source.kind == "frames":
            with suppress(InputError):  # its frames will fail, with the cause
                listing = listing_of(source)
                fields = asdict(listing) | {"scaled": sorted(listing.scaled)}
                write_versioned(_listing_path(folder, source), _LISTING_VERSION, fields)


def find_moves(folder: Path, plan: Plan, known: Sequence[Source]) -> tuple[Move, ...]:
    """Footage is looked for among the `known` sources, and where it was."""
    unchanged, by_content = set(known), {source.fingerprint: source for source in known}
    moves = []
    for source in (source for source in _sources(plan) if source not in unchanged):
        if (now := by_content.get(source.fingerprint)) is not None:
            moves.append(Move(source, now, np.arange(source.frames)))
        elif source.kind == "frames" and (move := _by_name(folder, source, known)):
            moves.append(move)
    return tuple(moves)


def moved(plan: Plan, moves: Sequence[Move]) -> Plan:
    """Samples keep their numbers. So does the calibration, which is part of each engine's key."""
    by_source = {move.stored: move for move in moves}

    def placed(source: Source) -> Source:
        now = by_source[source].now if source in by_source else source
        return replace(source, root=now.root, path=now.path)

    return replace(
        plan,
        sets=tuple(
            part
            for frames in plan.sets
            for part in _renumbered(frames, by_source.get(frames.source), plan.in_pairs)
        ),
        calibration=tuple(FrameRef(placed(ref.source), ref.index) for ref in plan.calibration),
    )


def as_stored(ref: FrameRef, moves: Sequence[Move]) -> FrameRef:
    for move in moves:
        if move.now == ref.source and len(found := np.flatnonzero(move.numbers == ref.index)):
            return FrameRef(move.stored, int(found[0]))
    return ref


def _by_name(folder: Path, source: Source, known: Sequence[Source]) -> Move | None:
    kept = _listing_path(folder, source)
    if not remembered(source.fingerprint) and (old := read_record(kept, _LISTING_VERSION, _parse)):
        remember(old)
    places = [other for other in known if other.path == source.path]
    with suppress(InputError):
        places.append(refresh(source))
    for now in places:
        if now.fingerprint == source.fingerprint:
            return None
        with suppress(InputError):
            if (carried := carry_over(now, source.fingerprint)) and carried.same.any():
                return Move(source, now, np.where(carried.same, carried.frames, -1))
    return None


def _renumbered(frames: FrameSet, move: Move | None, in_pairs: bool) -> Iterator[FrameSet]:
    """Samples that are not found stay with the stored source, which says so when they are read."""
    if move is None or len(frames) <= in_pairs:
        yield frames
        return
    numbers = move.numbers[frames.indices]
    found = (numbers[in_pairs:] >= 0) & (numbers[: len(numbers) - in_pairs] >= 0)
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(found)) + 1), len(found)]):
        source, indices = (move.now, numbers) if found[start] else (frames.source, frames.indices)
        yield FrameSet(source, indices[start : end + in_pairs])


def _sources(plan: Plan) -> list[Source]:
    return list(
        dict.fromkeys(part.source for parts in (plan.sets, plan.calibration) for part in parts)
    )


def _listing_path(folder: Path, source: Source) -> Path:
    return folder / "listings" / f"{Path(source.fingerprint).name}.json"


def _parse(data: dict[str, Any]) -> Listing:
    levels = data["levels"] and tuple(data["levels"])
    return Listing(list(data["names"]), list(data["digests"]), frozenset(data["scaled"]), levels)
