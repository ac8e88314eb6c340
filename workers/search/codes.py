"""Compact codes of unit vectors, which estimate their scores with a known spread.

After a fixed rotation every coordinate of a unit vector is close to normal with variance 1/d,
whatever the data, so nothing is trained. The coarse code keeps 2 bits of each coordinate and is
scanned by faiss's fast-scan kernel; the fine code keeps 4 bits of what the coarse one missed.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.results import Floats

# In units of a coordinate's standard deviation. The Lloyd-Max quantizer of a normal variable,
# with its levels stretched so that estimates are unbiased.
_THRESHOLD = 0.9816
_LEVELS = np.array([-1.510, -0.4528, 0.4528, 1.510], np.float32) / np.float32(0.8825)
_FINE_STEP = 0.15
_COARSE_SPREAD, _FINE_SPREAD = 0.37, 0.056


class Codec:
    def __init__(self, dimensions: int) -> None:
        self.width = -(-dimensions // 4) * 4
        self._rotation = _rotation(self.width)[:dimensions]
        self._deviation = self.width**-0.5
        self.coarse_error = _COARSE_SPREAD * self._deviation  # of a score: one standard deviation
        self.fine_error = _FINE_SPREAD * self._deviation

    def rotate(self, vectors: Floats) -> Floats:
        return vectors @ self._rotation

    def encode(self, vectors: Floats) -> tuple[NDArray[Any], NDArray[Any], Floats]:
        """Bytes of coarse codes (n, width / 4) and fine codes (n, width / 2), and gains (n,).

        A gain is a vector's fine estimate of its own score. Dividing by it sharpens the estimates
        for queries that resemble the vector, as pictures do.
        """
        values = self.rotate(vectors) / np.float32(self._deviation)
        level = (values > -_THRESHOLD).view(np.uint8) + (values > 0) + (values > _THRESHOLD)
        pairs = level[:, 0::2] | level[:, 1::2] << 2
        steps = (values - _LEVELS.take(level)) / np.float32(_FINE_STEP) + 8
        fine = np.clip(steps, 0, 15).astype(np.uint8)
        steps -= fine
        missed = np.einsum("ij,ij->i", values, steps - 0.5) * (_FINE_STEP / self.width)
        half = self.width // 2
        coarse = pairs[:, 0::2] | pairs[:, 1::2] << 4
        return coarse, fine[:, :half] | fine[:, half:] << 4, 1 - missed

    def scanner(self, coarse: NDArray[np.uint8]) -> Any:
        """A faiss index whose `search` estimates scores for a rotated query."""
        import faiss

        plain: Any = faiss.IndexPQ(self.width, self.width // 2, 4, faiss.METRIC_INNER_PRODUCT)
        code = np.arange(16)
        pairs = np.column_stack([_LEVELS[code & 3], _LEVELS[code >> 2]]) * self._deviation
        faiss.copy_array_to_vector(np.tile(pairs.ravel(), self.width // 2), plain.pq.centroids)
        plain.is_trained = True
        plain.add_sa_codes(np.ascontiguousarray(coarse))
        scanner: Any = faiss.IndexPQFastScan(plain)
        scanner.orig_codes = None  # it would point into `plain`
        return scanner

    def blank_scanner(self, rows: int) -> Any:
        """A scanner of `rows` vectors, to be filled through `scanner_memory`."""
        scanner = self.scanner(np.zeros((1, self.width // 4), np.uint8))
        scanner.ntotal, scanner.ntotal2 = rows, -(-rows // scanner.bbs) * scanner.bbs
        scanner.codes.resize(scanner.ntotal2 * self.width // 4)
        return scanner

    @functools.cached_property
    def layout(self) -> str:
        """Names the order in which this faiss keeps codes in memory."""
        pattern = hashlib.shake_128(b"layout").digest(70 * self.width // 4)
        scanner = self.scanner(np.frombuffer(pattern, np.uint8).reshape(70, -1).copy())
        return hashlib.sha256(scanner_memory(scanner).data).hexdigest()[:16]

    def probe(self, query: Floats) -> Probe:
        # Not through BLAS, whose threads would then spin on the cores that the scan needs.
        return Probe(np.einsum("i,ij", query, self._rotation), _FINE_STEP * self._deviation)


class Probe:
    """A query, in the forms that the codes are scored against."""

    def __init__(self, rotated: Floats, step: float) -> None:
        self.rotated = rotated[None]
        scale = float(np.abs(rotated).max()) / 127 or 1
        rounded = np.rint(rotated / scale).astype(np.int8)
        self._low, self._high = rounded.reshape(2, 1, -1)
        self._centre, self._scale = 7.5 * int(rounded.sum()), scale * step

    def corrections(self, fine: NDArray[np.uint8]) -> Floats:
        """What these fine codes add to the coarse estimates. It overwrites them."""
        import simsimd

        words = fine.reshape(-1).view(np.uint16)  # NumPy shifts bytes slowly
        high = (words >> 4 & 0x0F0F).view(np.int8).reshape(fine.shape)
        fine &= 15
        total = np.asarray(simsimd.cdist(self._low, fine.view(np.int8), metric="dot"))[0]
        total = total + np.asarray(simsimd.cdist(self._high, high, metric="dot"))[0]
        return np.asarray((total - self._centre) * self._scale, np.float32)


class Rounded:
    """Vectors in 8 bits. Unlike codes, they are quick to make."""

    def __init__(self, parts: Sequence[Floats]) -> None:
        rounded = [_round(part) for part in parts]
        self._values = np.concatenate([values for values, _ in rounded])
        self._steps = np.concatenate([steps for _, steps in rounded])

    def scores(self, query: Floats) -> tuple[Floats, float]:
        """Estimates, and the most that their standard deviation can be."""
        import simsimd

        values, (step,) = _round(query[None])
        products = np.asarray(simsimd.cdist(values, self._values, metric="dot"))[0]
        return products * self._steps * step, float(np.hypot(step, self._steps.max()) / 12**0.5)


def _round(vectors: Floats) -> tuple[NDArray[np.int8], Floats]:
    steps = np.maximum(np.abs(vectors).max(axis=1), 1e-12) / 127
    return np.rint(vectors / steps[:, None]).astype(np.int8), steps


@functools.cache
def codec(dimensions: int) -> Codec:
    return Codec(dimensions)


def scanner_memory(scanner: Any) -> NDArray[np.uint8]:
    """A view of a scanner's codes, valid while the scanner lives."""
    import faiss

    memory: NDArray[np.uint8] = faiss.rev_swig_ptr(scanner.codes.data(), scanner.codes.size())
    return memory


def _rotation(width: int) -> Floats:
    """Two rounds of sign flips and a cosine transform. It is part of the packs' format."""
    steps = np.arange(width)
    cosines = np.cos(np.outer(steps + 0.5, steps + 0.5) * (np.pi / width)) * (2 / width) ** 0.5
    noise = np.frombuffer(hashlib.shake_128(b"rotation").digest(2 * width), np.uint8)
    first, second = (np.where(noise & 1, 1, -1).reshape(2, width, 1) * cosines).astype(np.float32)
    return first @ second
