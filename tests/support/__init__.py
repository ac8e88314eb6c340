"""Helpers that tests and benchmarks share."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("FRAMESCOPE_SHARED", REPOSITORY.parent / "shared"))
EXAMPLE_CARDS = {p.name: p for p in sorted(REPOSITORY.glob("workers/tasks/*/examples/*.toml"))}
