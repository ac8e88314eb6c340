"""From a piece of a source to its vectors, on one engine."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError, NonFiniteError
from workers.core.frames import Frame, FrameRef, FrameSet, Pixels, Source
from workers.core.progress import check_cancelled
from workers.core.results import Floats
from workers.core.specs import ModelInfo, RuntimeInfo
from workers.engine.client import Engine
from workers.engine.session import Reply
from workers.media.readers import open_reader
from workers.media.scan import refresh
from workers.search.chunks import CHUNK_FRAMES, Chunk
from workers.search.duplicates import DuplicateFilter
from workers.search.indexing.batches import Batches, Submitted
from workers.tasks.embed.siglip import shrink


@dataclass(frozen=True, eq=False)
class Piece:
    """The work that makes one chunk."""

    source: Source
    number: int
    of: int
    indices: NDArray[np.int64]
    keep_duplicates: bool
    known: NDArray[np.uint64] | None = None  # sorted stamps whose vectors the caller has


@dataclass(frozen=True, eq=False)
class Embedded:
    piece: Piece
    chunk: Chunk | None  # None if the source changed or went. Vectors of known stamps are zero.
    problems: tuple[str, ...] = ()
    count: int = 0  # frames that the engine embedded
    actual: RuntimeInfo | None = None


@dataclass
class _Work:
    """A piece's results so far, by the frame's position in it."""

    vectors: dict[int, Floats] = field(default_factory=dict)
    replies: list[Reply] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


_Batch = list[tuple[int, FrameRef, Pixels]]


def split(frames: FrameSet, keep_duplicates: bool) -> list[Piece]:
    starts = range(0, len(frames), CHUNK_FRAMES)
    return [
        Piece(frames.source, n, len(starts), frames.indices[s : s + CHUNK_FRAMES], keep_duplicates)
        for n, s in enumerate(starts)
    ]


def model_input(pixels: Pixels, model: ModelInfo) -> Pixels:
    """Resizing here overlaps it with inference, and sends the engine far fewer bytes."""
    if "side" not in model.details:
        return pixels
    return shrink(pixels, model.details["side"], model.details["resample"])


class Embedder:
    """Several threads may use one at once: while one decodes, the engine serves another."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._batches = Batches(engine)
        info = engine.start()
        self.name = str(info.spec)
        self.model = info.model
        blank = model_input(np.zeros((32, 32, 3), np.uint8), self.model)
        (reply,) = self._batches.collect(self._batches.submit([blank]))  # builds the graph
        self._dimensions = len(reply.value[0].vector)

    def embed(self, piece: Piece, advance: Callable[[int], object] = lambda _: None) -> Embedded:
        """`advance` is told how many of the piece's frames are done."""
        work = _Work()
        try:
            chunk = self._read_and_embed(piece, work, advance)
            if work.problems and refresh(piece.source).fingerprint != piece.source.fingerprint:
                raise InputError(f"{piece.source.location} changed while it was being read.")
        except InputError as error:
            return Embedded(piece, None, (error.message,))
        return Embedded(
            piece,
            chunk,
            tuple(work.problems),
            count=sum(len(reply.value) for reply in work.replies),
            actual=work.replies[-1].actual if work.replies else None,
        )

    def _read_and_embed(self, piece: Piece, work: _Work, advance: Callable[[int], object]) -> Chunk:
        stand_ins = np.full(len(piece.indices), -1)
        stamps = np.zeros(len(piece.indices), np.uint64)
        duplicates = DuplicateFilter()
        batch: _Batch = []
        running: tuple[_Batch, Submitted] | None = None
        latest = -1
        with open_reader(piece.source) as reader:
            for position, frame in enumerate(reader.frames(piece.indices)):
                check_cancelled()
                if not isinstance(frame, Frame):
                    work.problems.append(frame.reason)
                    continue
                if piece.keep_duplicates or duplicates.is_new(frame.pixels):
                    latest, pixels = position, model_input(frame.pixels, self.model)
                    stamps[position] = _stamp(pixels)
                    if piece.known is not None and stamps[position] in piece.known:
                        work.vectors[position] = np.zeros(self._dimensions, np.float32)
                    else:
                        batch.append((position, frame.ref, pixels))
                stand_ins[position] = latest
                if len(batch) >= self._batches.size:
                    earlier, running, batch = running, self._submit(batch), []
                    if earlier is not None:
                        self._collect(*earlier, work)
                        advance(earlier[0][-1][0] + 1)
            for submitted in filter(None, [running, self._submit(batch) if batch else None]):
                self._collect(*submitted, work)
            if not work.problems:
                reader.check(int(piece.indices[-1]))
            files = [reader.file(int(index)) for index in piece.indices]
            no_times = np.full(len(stamps), np.nan)
            times = no_times if reader.times is None else reader.times[piece.indices]
        own = sorted(work.vectors)
        row_of = np.full(len(stamps) + 1, -1, np.int32)  # the last item serves for -1
        row_of[own] = np.arange(len(own))
        vectors = np.array([work.vectors[at] for at in own], np.float32)
        return Chunk(
            frames=piece.indices,
            times=np.asarray(times, np.float64),
            rows=row_of[stand_ins],
            vectors=vectors.reshape(-1, self._dimensions),
            stamps=stamps[own],
            files=tuple(PurePosixPath(file).name for file in files if file is not None),
            engines=tuple({_describe(reply.actual) for reply in work.replies}),
        )

    def _submit(self, batch: _Batch) -> tuple[_Batch, Submitted]:
        return batch, self._batches.submit([pixels for _, _, pixels in batch])

    def _collect(self, batch: _Batch, submitted: Submitted, work: _Work) -> None:
        try:
            replies = self._batches.collect(submitted)
        except NonFiniteError as error:
            if len(batch) == 1:
                work.problems.append(f"{batch[0][1]}: {error.message}")
            else:
                for alone in batch:
                    self._collect(*self._submit([alone]), work)
        else:
            work.replies += replies
            embeddings = (embedding for reply in replies for embedding in reply.value)
            for (position, _, _), embedding in zip(batch, embeddings, strict=True):
                work.vectors[position] = embedding.vector


def _stamp(pixels: Pixels) -> int:
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8], "little")


def _describe(actual: RuntimeInfo) -> str:
    return f"{actual.runtime} {actual.version} {actual.precision} on {actual.device}"
