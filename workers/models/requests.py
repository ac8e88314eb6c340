"""What can be asked of a model through an engine. A task adds its own requests."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from workers.core.frames import Pixels
from workers.models.base import Arrays, Graph, Model, RunGraph

Answer = TypeVar("Answer")


class Request(ABC, Generic[Answer]):
    """A subclass is a dataclass, which crosses to the engine's process and is answered there."""

    checks_finite: ClassVar[bool] = True  # NaN or infinity from a graph fails it

    @abstractmethod
    def answer(self, model: Any, run: RunGraph) -> Answer: ...


@dataclass(frozen=True, eq=False)
class OnImages(Request[Answer]):
    images: Sequence[Pixels]
    settings: dict[str, Any] = field(default_factory=dict)


class Predict(OnImages[Sequence[Any]]):
    """One result for each sample."""

    def answer(self, model: Model, run: RunGraph) -> Sequence[Any]:
        return model.predict(run, self.images, **self.settings)


class RawTensors(OnImages[list[tuple[str, Arrays, Arrays]]]):
    """Each graph run's name, inputs and outputs."""

    checks_finite = False

    def answer(self, model: Model, run: RunGraph) -> list[tuple[str, Arrays, Arrays]]:
        runs: list[tuple[str, Arrays, Arrays]] = []

        def recording(graph: Graph, inputs: Arrays) -> Arrays:
            runs.append((graph.name, inputs, run(graph, inputs)))
            return runs[-1][2]

        try:
            model.predict(recording, self.images, **self.settings)
        except (ValueError, IndexError):
            if not runs:  # else post-processing met NaN, which is what the user came to see
                raise
        return runs
