"""`make bench`: every benchmark in a process of its own, or only those that are named."""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import workers  # noqa: F401  (switches telemetry off)
from tests.benchmarks.harness import cpu
from tests.support import REPOSITORY


def print_figures(name):
    """A group, or GROUP:PART for one whose `run` takes a part."""
    group, *part = name.split(":")
    for figure in importlib.import_module(f"tests.benchmarks.bench_{group}").run(*part):
        bounds = ((">=", figure.at_least), ("<=", figure.at_most))
        target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        verdict = ("met " if figure.met else "MISS") if target else "    "
        value = f"{figure.value:.4g} {figure.unit}"
        print(f"{verdict} {figure.name:<62} {value:>11}  {target:<9} {figure.detail}", flush=True)


def main(names):
    model, features = cpu()
    print(f"{model}; {os.cpu_count()} cores; {', '.join(features)}", flush=True)
    every = [f.stem.removeprefix("bench_") for f in sorted(Path(__file__).parent.glob("bench_*"))]
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    os.environ.setdefault("FRAMESCOPE_GRAPH_CACHE", str(REPOSITORY / ".cache" / "graphs"))
    status = 0
    for name in names or every:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as home:
            command = [sys.executable, "-m", "tests.benchmarks", "--only", name]
            status |= subprocess.call(command, env={**os.environ, "FRAMESCOPE_HOME": home})
    return status


if __name__ == "__main__":
    sys.exit(print_figures(sys.argv[2]) if sys.argv[1:2] == ["--only"] else main(sys.argv[1:]))
