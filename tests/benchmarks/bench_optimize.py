"""`optimize` on DETR: what it finds, and what the search costs."""

import json
import os
import subprocess
import sys
import tempfile
import time

from tests.benchmarks.harness import Figure, PeakMemory, has_int8_instructions
from tests.support import REPOSITORY, SHARED

TARGET = 0.98


def run():
    with tempfile.TemporaryDirectory() as cache:  # or an earlier calibration would flatter it
        os.environ["FRAMESCOPE_GRAPH_CACHE"] = cache
        yield from search_detr()


def search_detr():
    photos = SHARED / "data" / "coco" / "images"
    program = [sys.executable, REPOSITORY / "main.py"]
    with tempfile.TemporaryDirectory() as folder:  # the export is made once, and is no search
        subprocess.run(
            [*program, "export", "detect", "-o", folder], capture_output=True, check=True
        )
    command = [*program, "optimize", "detect", photos, "--target", str(TARGET), "--json"]
    start = time.perf_counter()
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as search,
        PeakMemory(search.pid, timed=True) as memory,
    ):
        found = json.loads(search.communicate()[0])
    seconds = time.perf_counter() - start
    for candidate in found["candidates"]:
        detail = f"{candidate['agreement']:.3f} on {candidate['frames']} tuning frames"
        yield Figure(candidate["title"], candidate["speedup"] or 0, detail=detail)
    (best,) = (candidate for candidate in found["candidates"] if candidate["best"])
    fp32_seconds = best["ms"] * best["speedup"] / 1000
    detail = f"{best['title']}, on {found['checked']} held-out frames"
    yield Figure(
        "DETR, optimized: agreement", found["agreement"], "", at_least=TARGET, detail=detail
    )
    yield Figure(
        "DETR, optimized, against the fastest fp32 engine",
        found["speedup"],
        at_least=2.3 if has_int8_instructions() else 1.25,
        detail=f"{best['ms']:.0f} ms; {found['baseline']} {fp32_seconds * 1000:.0f} ms",
    )
    detail = f"{seconds:.0f} s for {len(found['candidates'])} candidates"
    yield Figure(
        "The search, in fp32 runs", seconds / fp32_seconds, "runs", at_most=200, detail=detail
    )
    yield Figure("The search, peak memory", memory.bytes / 1e9, "GB", at_most=4)
