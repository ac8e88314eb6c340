"""Several engines of one model, for a command that holds them against each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from workers.cli.output import say
from workers.compare.plan import Plan
from workers.compare.sweep import with_calibration
from workers.core.frames import FrameSet
from workers.core.progress import Notice, report
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.client import Engine
from workers.engine.session import Calibration


@contextmanager
def open_engines(
    model: ModelSpec, specs: Sequence[EngineSpec], sets: tuple[FrameSet, ...], footage: Path | None
) -> Iterator[tuple[list[Engine], Plan]]:
    """Engines that are ready, and a plan whose `sets` lack what was held out to calibrate them."""
    plan = Plan(model.task, (), sets)
    with ExitStack() as stack:
        engines = [stack.enter_context(Engine(model, spec)) for spec in specs]
        if static := [engine for engine in engines if engine.start().needs_calibration]:
            plan = with_calibration(plan, footage)
            say(f"Calibrating on {len(plan.calibration)} frames. {plan.held_out}")
            for item in plan.skipped:
                report(Notice(f"Skipped {item.path}: {item.reason}", failed=True))
            for engine in static:
                engine.calibrate(Calibration(plan.calibration))
        yield engines, plan
