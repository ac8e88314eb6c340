"""What benchmarks share. Each `bench_*.py` has `run()`, which yields `Figure`s."""

import platform
import statistics
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp")


@dataclass
class Figure:
    name: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""  # both sides' own numbers

    @property
    def met(self):
        low_ok = self.at_least is None or self.value >= self.at_least
        return low_ok and (self.at_most is None or self.value <= self.at_most)


def cpu():
    """The CPU's name, and which of `FEATURES` it has."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {k.strip(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
    flags = (facts.get("flags") or facts.get("Features", "")).split()
    return facts.get("model name", platform.processor()), [f for f in FEATURES if f in flags]


def has_int8_instructions():
    return any("vnni" in feature or "amx" in feature for feature in cpu()[1])


def side_by_side(*works, rounds=5):
    """Each work's median seconds. They take turns, after one warm-up each."""
    seconds = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, times in zip(works, seconds, strict=True):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    return [statistics.median(times[1:]) for times in seconds]


class PeakMemory:
    """The highest summed PSS of a process tree inside the `with` block, in `.bytes`.

    Reading PSS takes a fifth of a core, so work that is also `timed` gets RSS, which is no lower.
    """

    def __init__(self, pid=None, *, timed=False):
        self.bytes = 0
        self._timed = timed
        self._root = psutil.Process(pid)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _watch(self):
        while True:
            with suppress(psutil.Error):
                tree = [self._root, *self._root.children(recursive=True)]
                self.bytes = max(self.bytes, sum(map(self._size, tree)))
            if self._stop.wait(0.2):
                return

    def _size(self, process):
        if self._timed:
            return process.memory_info().rss
        size = process.memory_full_info()
        return getattr(size, "pss", size.uss)


class LongestStall:
    """The Qt event loop's longest pause inside the `with` block, in `.ms`."""

    def __enter__(self):
        from PySide6.QtCore import Qt, QTimer

        self.ms = 0.0
        self._last = time.perf_counter()
        self._timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)
        self._timer.start()
        return self

    def __exit__(self, *_):
        self._tick()
        self._timer.stop()

    def _tick(self):
        now = time.perf_counter()
        self.ms = max(self.ms, (now - self._last) * 1000)
        self._last = now
