"""The self-test: a small graph on every device of a runtime, at each precision, against NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workers.backends import load_backend
from workers.backends.base import Probe
from workers.core.errors import CancelledError, FramescopeError
from workers.core.progress import Progress, report
from workers.core.specs import EngineSpec
from workers.rpc.child import Child


@dataclass(frozen=True)
class Check:
    engine: EngineSpec
    passed: bool
    error: float | None = None  # the largest difference from NumPy, over the largest value
    problem: str = ""


def engines_to_check(runtimes: Mapping[str, Probe], host: str = "") -> list[EngineSpec]:
    return [
        EngineSpec(name, variant, device, host)
        for name, probe in runtimes.items()
        for device, variants in probe.variants.items()
        for variant in variants
        if variant not in load_backend(name).ready_only
    ]


def self_test(runtimes: Mapping[str, Probe], host: str = "") -> Iterator[Check]:
    """Each runtime runs in a child of its own, so that its crash is one more failed check."""
    engines = engines_to_check(runtimes, host)
    child: Child | None = None
    try:
        for done, engine in enumerate(engines):
            report(Progress("Testing the engines", done, len(engines), "checks"))
            if child is None or not child.alive or engine.backend != engines[done - 1].backend:
                if child is not None:
                    child.close()
                child = Child(f"{__name__}.trial", f"The {engine.backend} engine")
            yield _check(child, engine)
    finally:
        if child is not None:
            child.close()


def _check(child: Child, engine: EngineSpec) -> Check:
    try:
        events = child.request("check", engine=engine).events()
        while True:
            next(events)  # a tiny build's own progress is noise
    except StopIteration as end:
        check: Check = end.value
        return check
    except CancelledError:
        raise
    except FramescopeError as error:
        return Check(engine, False, problem=str(error))
