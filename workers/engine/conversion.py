"""Runs a model's graph from a copy in another format, such as the .tflite made from its ONNX."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.backends import load_backend
from workers.backends.base import BuildRequest, Session
from workers.core.errors import EngineUnavailableError, InputError
from workers.core.progress import Notice, report
from workers.engine import binding
from workers.engine.alignment import OWN_CARD, UNLIKE, Alignment, Size, align
from workers.engine.choice import backend_for_file
from workers.graph.graph_files import GraphFile
from workers.models.base import Arrays, Graph
from workers.models.cards.tensors import fits, listing, read_signature
from workers.models.files.signature import Tensor, show
from workers.rpc.serve import slow_step

_CHANNELS = (1, 3)
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class Conversion:
    """The original runs beside the copy on the first frame, to show which output is which."""

    def __init__(
        self, graph: Graph, copy: GraphFile, original: GraphFile, threads: int | None
    ) -> None:
        self.setup_ms = 0.0  # of the last run
        self._graph, self._copy, self._original = graph, copy, original
        self._threads = threads
        self._signature = read_signature(copy.path)
        self._alignment: Alignment | None = None
        self._session: Session | None = None
        self._input_changes: list[str] = []

    @property
    def changes(self) -> list[str]:
        return [*self._input_changes, *(self._alignment.changes() if self._alignment else ())]

    def inputs(self, inputs: Arrays) -> Arrays:
        """The model's inputs as the copy takes them, by its names."""
        given, self._input_changes = {}, []
        for tensor, name in self._paired_inputs(inputs):
            array = _laid_out(inputs[name], tensor)
            assert array is not None
            if not tensor.dtype.startswith("float") and (array % 1).any():
                raise InputError(
                    f"{self._copy.path} takes whole numbers as {tensor}, but the model gives it "
                    "normalised values.",
                    OWN_CARD,
                )
            if array.shape != inputs[name].shape:
                self._input_changes.append(f"{name} as {show(array.shape[1:])}")
            given[tensor.name] = np.ascontiguousarray(array)
        return given

    def run(self, run: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        own = replace(self._graph, outputs=self._copy.outputs)
        outputs = binding.run_bound(run, self._copy, own, self.inputs(inputs))
        size, start = image_size(inputs), time.perf_counter()
        self.setup_ms = 0
        if self._alignment is None or not self._alignment.settled:
            with slow_step():
                self._alignment = self._align(inputs, outputs, size)
            self.setup_ms = (time.perf_counter() - start) * 1000
        return self._alignment.apply(outputs, size)

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()

    def _align(self, inputs: Arrays, outputs: Arrays, size: Size | None) -> Alignment:
        self._session = self._session or self._open_original()
        expected = binding.run_bound(self._session.run, self._original, self._graph, inputs)
        alignment = align(expected, outputs, self._signature.outputs, size, self._copy.path)
        if alignment.settled:
            self.close()
            if unlike := [n for n, source in alignment.sources.items() if source.error > UNLIKE]:
                problem = f"{self._copy.path.name} gives {unlike[0]!r} unlike the model's own."
                report(Notice(f"{problem} It is broken, or it needs a card of its own."))
        return alignment

    def _open_original(self) -> Session:
        file = self._original
        backend = load_backend(backend_for_file(file.path))
        if not (probe := backend.probe()).available:
            raise EngineUnavailableError(
                f"{file.path} has to run once here, to pair its outputs with those of "
                f"{self._copy.path.name}.",
                probe.reason,
            )
        request = BuildRequest(file.key, "", "cpu", "fp32", threads=self._threads)
        return backend.open(replace(request, path=str(file.path), outputs=file.outputs))

    def _paired_inputs(self, inputs: Arrays) -> list[tuple[Tensor, str]]:
        """By name, or else by shape. A converter keeps no order."""
        tensors, pairs = self._signature.inputs, []
        for tensor in tensors:
            names = [name for name in (tensor.name, tensor.description) if name in inputs][:1]
            fitting = [n for n in names or inputs if _laid_out(inputs[n], tensor) is not None]
            if len(fitting) == 1:
                pairs.append((tensor, fitting[0]))
        if len({name for _, name in pairs}) < len(tensors):
            given = ", ".join(f"{name!r} {show(array.shape)}" for name, array in inputs.items())
            raise InputError(
                f"{self._copy.path} takes {listing(tensors)}, but the model gives {given}.",
                OWN_CARD,
            )
        return pairs


def image_size(inputs: Arrays) -> Size | None:
    """Of the first input that is shaped like an image."""
    for shape in (array.shape for array in inputs.values() if array.ndim == 4):
        if shape[1] in _CHANNELS:
            return shape[3], shape[2]
        if shape[3] in _CHANNELS:
            return shape[2], shape[1]
    return None


def _laid_out(array: NDArray[Any], tensor: Tensor) -> NDArray[Any] | None:
    """With its channels where the tensor has them. Any batch size will do."""
    views: Sequence[NDArray[Any]] = [array]
    if array.ndim == 4 and (array.shape[1] in _CHANNELS) != (array.shape[3] in _CHANNELS):
        order = _CHANNELS_LAST if array.shape[1] in _CHANNELS else _CHANNELS_FIRST
        views = [array, array.transpose(order)]
    wanted = ("batch", *tensor.shape[1:])
    return next((view for view in views if not tensor.shape or fits(view.shape, wanted)), None)
