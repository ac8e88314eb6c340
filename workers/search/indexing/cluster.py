"""The same pieces as tasks on a Ray cluster. Ray places them, and retries those that it loses.

Results come back to this process, which alone writes them.
"""

from __future__ import annotations

import itertools
import sys
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any

from workers import __version__
from workers.core.errors import (
    EngineCrashedError,
    FramescopeError,
    UsageError,
    WeightsError,
)
from workers.core.frames import FrameSet
from workers.core.progress import Notice, Progress, check_cancelled, listening, report
from workers.core.specs import ModelInfo, ModelSpec
from workers.search.indexing.embedder import Embedded, Embedder, Piece
from workers.search.indexing.placement import place
from workers.search.indexing.ray_link import connected
from workers.search.indexing.requests import EmbedSetup
from workers.search.indexing.tuning import Choice

_CORES_PER_TASK = 4
_RETRIES = 5


@contextmanager
def open_cluster(
    setup: EmbedSetup, info: ModelInfo, sets: Sequence[FrameSet], *, exact: bool
) -> Iterator[ClusterPool]:
    if setup.devices:
        raise UsageError("Ray chooses the devices.", "Give either devices or a Ray address.")
    # Ray prints news of its nodes to standard output, which is for our results.
    with redirect_stdout(sys.stderr), connected(setup.ray) as ray:
        pool = ClusterPool(ray, setup)
        pool.prepare(info, sets, exact)
        yield pool


@dataclass(frozen=True, eq=False)
class _Assignment:
    """What the tasks of one job on one engine share."""

    job: str
    model: ModelSpec
    fingerprint: str
    choice: Choice
    threads: int


class ClusterPool:
    def __init__(self, ray: Any, setup: EmbedSetup) -> None:
        self._ray, self._setup = ray, setup
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        engine = setup.engine
        wants_gpu = engine is None or (
            engine.device != "cpu" and engine.backend not in ("openvino", "ascend")
        )
        self._gpus = int(wants_gpu and any(node.get("GPU") for node in nodes))
        shares = [
            node["CPU"] // (node["GPU"] if self._gpus else 1)
            for node in nodes
            if node.get("CPU") and (node.get("GPU") or not self._gpus)
        ]
        self._cores = int(max(min([_CORES_PER_TASK, *shares]), 1))
        self._assignment: Any = None
        self._fingerprint = ""
        self.choice: Choice

    def prepare(self, info: ModelInfo, sets: Sequence[FrameSet], exact: bool) -> None:
        """Have a node choose the engine, since it is the nodes' hardware that counts."""
        report(Progress("Choosing the engine on a node"))
        task = self._remote(_choose).remote(__version__, self._setup, info, sets, exact)
        self.choice, self._fingerprint = self._result(self._wait([task])), info.fingerprint

    def use(self, choice: Choice) -> None:
        self._assignment = self._ray.put(
            _Assignment(uuid.uuid4().hex, self._setup.model, self._fingerprint, choice, self._cores)
        )

    def run(self, pieces: Iterator[Piece]) -> Generator[Embedded, None, None]:
        embed, running = self._remote(_embed), list[Any]()
        while True:
            total = self._ray.cluster_resources()  # it may grow or shrink
            slots = total.get("GPU", 0) if self._gpus else total.get("CPU", 0) // self._cores
            for piece in itertools.islice(pieces, max(2 * int(slots) + 2 - len(running), 0)):
                running.append(embed.remote(self._assignment, piece))
            if not running:
                return
            finished = self._wait(running)
            running.remove(finished)
            yield self._result(finished)

    def _remote(self, function: Any) -> Any:
        return self._ray.remote(
            num_cpus=self._cores,
            num_gpus=self._gpus,
            max_calls=0,  # a worker keeps its engine from task to task
            max_retries=_RETRIES,
            retry_exceptions=[EngineCrashedError],
        )(function)

    def _wait(self, tasks: list[Any]) -> Any:
        while not (ready := self._ray.wait(tasks, timeout=0.2)[0]):
            check_cancelled()
        return ready[0]

    def _result(self, task: Any) -> Any:
        try:
            value, notices = self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, FramescopeError):
                raise type(cause)(f"On a Ray node: {cause.message}", cause.remedy) from error
            raise EngineCrashedError(
                f"Ray gave up on a task: {cause or str(error).strip().splitlines()[-1]}",
                "Every node needs this Framescope installed. Finished work is kept.",
            ) from error
        for notice in notices:
            report(notice)
        return value


@contextmanager
def _collecting() -> Iterator[list[Notice]]:
    notices: list[Notice] = []
    with listening(lambda event: notices.append(event) if isinstance(event, Notice) else None):
        yield notices


def _choose(
    version: str, setup: EmbedSetup, info: ModelInfo, sets: Sequence[FrameSet], exact: bool
) -> tuple[Choice, list[Notice]]:
    if version != __version__:
        raise UsageError(f"The node has Framescope {__version__}, and this machine {version}.")
    if not (root := sets[0].source.root).is_dir():
        raise UsageError(f"{root} is not there.", "Mount the footage at the same path everywhere.")
    with _collecting() as notices:
        return place(setup, info, sets, exact=exact)[0], notices


_embedders: dict[str, Embedder] = {}  # in a worker, by job


def _embed(assignment: _Assignment, piece: Piece) -> tuple[Embedded, list[Notice]]:
    with _collecting() as notices:
        if assignment.job not in _embedders:
            while _embedders:
                _embedders.popitem()[1].engine.close()
            engine = assignment.choice.open(assignment.model, assignment.threads)
            if engine.start().model.fingerprint != assignment.fingerprint:
                engine.close()
                raise WeightsError(f"Its weights of {assignment.model.name} are different ones.")
            _embedders[assignment.job] = Embedder(engine)
        return _embedders[assignment.job].embed(piece), notices
