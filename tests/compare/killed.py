"""Kills a sweep again and again. Its engines run in its own process, so each try is quick."""

import os
import random
import signal
import sys
import time
from pathlib import Path

from tests.compare.test_sweep import request
from workers.compare import runners, saved
from workers.compare.sweep import Saved, sweep
from workers.engine.loaded import LoadedEngine


class InProcess(LoadedEngine):
    pid = 1


def main():
    import onnxruntime  # noqa: F401  (once, and not in each fork)

    import workers.models.cards.loader  # noqa: F401

    runners.Engine = InProcess
    asked = request(Path(sys.argv[1]), Path(sys.argv[2]), "onnxruntime")
    for seed in range(int(sys.argv[3])):
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            for event in sweep(asked):
                if isinstance(event, Saved):
                    os.write(writing, b"%d\n" % event.done)
                    while event.done > 12 * seed:  # leave frames for the later tries
                        time.sleep(1)
            os._exit(1)
        os.close(writing)
        with os.fdopen(reading) as reports:
            first = reports.readline()
            time.sleep(random.Random(seed).uniform(0, 0.04))
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            promised = int([first, *reports][-1])
        (entry,) = saved.list_entries()
        assert saved.Comparison(entry).status[:promised].all(), f"seed {seed} lost a frame"
    list(sweep(asked))
