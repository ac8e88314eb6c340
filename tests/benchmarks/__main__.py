"""`make bench`: every benchmark in a process of its own, or those named. A miss exits 1."""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import workers  # noqa: F401  (switches telemetry off)
from tests.benchmarks.harness import cpu
from tests.support import REPOSITORY


def figures_of(name):
    """A group, or GROUP:PART for one whose `run` takes a part."""
    group, *part = name.split(":")
    return importlib.import_module(f"tests.benchmarks.bench_{group}").run(*part)


def print_figures(figures):
    """The exit status: 0 only if there were figures, and each met its target."""
    met = []
    for figure in figures:
        met.append(figure.met)
        bounds = ((">=", figure.at_least), ("<=", figure.at_most))
        target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        verdict = ("met " if figure.met else "MISS") if target else "    "
        value = f"{figure.value:.4g} {figure.unit}"
        print(f"{verdict} {figure.name:<62} {value:>11}  {target:<9} {figure.detail}", flush=True)
    return 0 if met and all(met) else 1


def main(names):
    model, features = cpu()
    print(f"{model}; {os.cpu_count()} cores; {', '.join(features)}", flush=True)
    every = [f.stem.removeprefix("bench_") for f in sorted(Path(__file__).parent.glob("bench_*"))]
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    os.environ.setdefault("FRAMESCOPE_GRAPH_CACHE", str(REPOSITORY / ".cache" / "graphs"))
    missed = []
    for name in names or every:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as home:
            command = [sys.executable, "-m", "tests.benchmarks", "--only", name]
            if subprocess.call(command, env={**os.environ, "FRAMESCOPE_HOME": home}):
                missed.append(name)
    if missed:
        print(f"\nMissed a target, or failed: {', '.join(missed)}")
    return int(bool(missed))


if __name__ == "__main__":
    alone = sys.argv[1:2] == ["--only"]
    sys.exit(print_figures(figures_of(sys.argv[2])) if alone else main(sys.argv[1:]))
