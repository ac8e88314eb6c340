"""Sessions for runtimes that must know the input shapes when they build."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from workers.backends.base import Arrays, BuildRequest, Session, Shapes
from workers.backends.checks import checked_inputs, spec_fits

if TYPE_CHECKING:
    from numpy.typing import NDArray

BATCH_AXIS = "batch"
MAX_RESIDENT_BUILDS = 4  # each holds a copy of the weights on the device


class OnDemandSession(Session):
    """Keeps one inner session per plan, and builds it when some input first needs that plan."""

    def __init__(self, request: BuildRequest, build: Callable[[Any], Session]) -> None:
        self.precision = request.precision
        self._request = request
        self._build = build
        self._built: dict[str, Session] = {}  # the one used last comes last
        if not any(isinstance(size, str) for spec in request.inputs for size in spec.shape):
            self.prepare({spec.name: tuple(map(int, spec.shape)) for spec in request.inputs})

    @abstractmethod
    def _plan(self, shapes: Shapes) -> Any:
        """What to build for these shapes, as JSON values."""

    def prepare(self, shapes: Shapes) -> None:
        # Shapes that cannot be right are left for `run` to refuse.
        specs = self._request.inputs
        if all(spec.name in shapes and spec_fits(spec, shapes[spec.name]) for spec in specs):
            self._session_for(shapes)

    def run(self, inputs: Arrays) -> Arrays:
        arrays = checked_inputs(self._request.inputs, inputs)
        return self._run(self._session_for({k: v.shape for k, v in arrays.items()}), arrays)

    def _run(self, session: Session, inputs: Arrays) -> Arrays:
        return session.run(inputs)

    def details(self) -> dict[str, Any]:
        return dict(list(self._built.values())[-1].details()) if self._built else {}

    def close(self) -> None:
        with ExitStack() as stack:
            while self._built:
                stack.callback(self._built.popitem()[1].close)

    def _session_for(self, shapes: Shapes) -> Session:
        plan = self._plan(shapes)
        session = self._built.pop(repr(plan), None)
        if session is None:
            if len(self._built) >= MAX_RESIDENT_BUILDS:
                self._built.pop(next(iter(self._built))).close()
            session = self._build(plan)
        self._built[repr(plan)] = session
        return session


class FixedShapeSession(OnDemandSession):
    """One build per set of shapes. A short batch is filled up to the batch size, not built for."""

    def _plan(self, shapes: Shapes) -> dict[str, tuple[int, ...]]:
        plan = {spec.name: tuple(shapes[spec.name]) for spec in self._request.inputs}
        for name in batched_inputs(self._request):
            plan[name] = (max(plan[name][0], self._request.batch_size or 1), *plan[name][1:])
        return plan

    def _run(self, session: Session, inputs: Arrays) -> Arrays:
        batched, full = batched_inputs(self._request), self._request.batch_size or 1
        count = len(inputs[batched[0]]) if batched else full
        if count >= full:
            return session.run(inputs)
        filled = {name: fitted(inputs[name], (full, *inputs[name].shape[1:])) for name in batched}
        outputs = session.run({**inputs, **filled})
        return {k: v[:count] if v.shape[:1] == (full,) else v for k, v in outputs.items()}


def batched_inputs(request: BuildRequest) -> list[str]:
    return [spec.name for spec in request.inputs if spec.shape[:1] == (BATCH_AXIS,)]


def fitted(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """`array`, cropped or repeated along each axis until it has this shape."""
    for axis, size in enumerate(shape):
        if array.shape[axis] != size:
            array = array.take(range(size), axis, mode="wrap")
    return np.require(array, requirements="C")
