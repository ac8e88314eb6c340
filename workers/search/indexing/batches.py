"""Batches for one engine, which shrink until they fit in its memory."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from workers.core.errors import CancelledError, EngineError
from workers.core.frames import Pixels
from workers.core.progress import Notice, check_cancelled, report
from workers.engine.client import Engine
from workers.engine.session import Reply
from workers.models.requests import Predict
from workers.rpc.child import Pending

_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(\w+ )?memory|(failed|unable|can[n']o?t) (to )?allocate|bad.alloc"
    r"|available memory of \d+ is smaller"  # ONNX Runtime's arena
    r"|_ALLOC_FAILED|cudaErrorMemoryAllocation",  # cuBLAS, cuDNN and CUDA
    re.IGNORECASE,
)


class Submitted(NamedTuple):
    images: Sequence[Pixels]
    size: int  # the engine's batch size at the time
    parts: list[Pending]


class Batches:
    """Several threads may use one at once."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        info = engine.start()
        self._spec, self.size = info.spec, info.model.batch_size

    def submit(self, images: Sequence[Pixels]) -> Submitted:
        with self._lock:
            parts = [images[at : at + self.size] for at in range(0, len(images), self.size)]
            return Submitted(images, self.size, [self._engine.submit(Predict(p)) for p in parts])

    def collect(self, submitted: Submitted) -> list[Reply[Any]]:
        """The replies for its images, in order."""
        while True:
            try:
                return [part.result() for part in submitted.parts]
            except (EngineError, CancelledError) as error:
                check_cancelled()
                with self._lock:
                    if submitted.size == self.size:  # otherwise, it went with the old process
                        if self.size == 1 or not _OUT_OF_MEMORY.search(error.message):
                            raise
                        self._reopen(self.size // 2)
            submitted = self.submit(submitted.images)

    def _reopen(self, size: int) -> None:
        """TensorRT reserves memory for its largest batch, and arenas keep what they took."""
        report(Notice(f"{self._spec} ran out of memory; its batch is now {size}."))
        self.size, self._engine.spec = size, replace(self._spec, batch_size=size)
        self._engine.close()  # the next request starts it again
