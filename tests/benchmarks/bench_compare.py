"""What a sweep costs beyond its engines, in time and in memory."""

import os
import time
from contextlib import contextmanager

import numpy as np

from tests.benchmarks.harness import Figure, PeakMemory
from tests.support import SHARED
from workers.compare import saved
from workers.compare.plan import Contender, Plan
from workers.compare.report import write_report
from workers.compare.sweep import Saved, SweepRequest, sweep
from workers.core.frames import FrameSet
from workers.core.specs import EngineSpec, ModelSpec
from workers.media.inputs import open_source

QUICK = bool(os.environ.get("BENCH_QUICK"))
DEEPLAB = ModelSpec("segment", str(SHARED / "data" / "deeplab" / "model.toml"))
SIGLIP = ModelSpec("embed", "siglip-base")
ENGINES = ("onnxruntime", "openvino")


@contextmanager
def swept(model, frames):
    """The comparison, and its time over its engines' own. The warm-up frame is in neither."""
    source = open_source(SHARED / "data" / "clips" / "one-by-one-person-detection.mp4")
    contenders = tuple(Contender(model, EngineSpec(name)) for name in ENGINES)
    plan = Plan(model.task, contenders, (FrameSet(source, np.arange(200, 200 + frames)),))
    marks = {}
    for event in sweep(SweepRequest(plan, restart=True)):
        if isinstance(event, Saved):
            marks.setdefault(event.done, time.perf_counter())
            folder = event.folder
    try:
        comparison = saved.open_comparison(folder)
        own = float(comparison.times[1:].sum()) / 1000
        yield comparison, marks[frames] - marks[1], own
    finally:
        saved.delete_comparison(folder)


def overhead(name, wall, own):
    detail = f"{wall:.1f} s against {own:.1f} s, on {' and '.join(ENGINES)}"
    return Figure(
        f"Sweep over its engines' own time, {name}", wall / own, at_most=1.15, detail=detail
    )


def run():
    few, peaks = (3 if QUICK else 60), []
    for frames in (few, 10 * few):
        with PeakMemory() as peak, swept(DEEPLAB, frames) as (comparison, _, _):
            write_report(comparison, comparison.entry.folder / "report")
        peaks.append(peak.bytes)
    detail = f"{peaks[1] / 1e6:.0f} MB for {10 * few} frames, {peaks[0] / 1e6:.0f} MB for {few}"
    yield Figure(
        "Sweep memory over ten times the frames", peaks[1] / peaks[0], at_most=1.15, detail=detail
    )

    # Apart from the runs above, since watching memory takes time.
    with swept(DEEPLAB, 4 * few) as (_, wall, own):
        yield overhead("DeepLabV3 at 257 px", wall, own)
    if not QUICK:
        with swept(SIGLIP, 24) as (_, wall, own):
            yield overhead("SigLIP base", wall, own)
