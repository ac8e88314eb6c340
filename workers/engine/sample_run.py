"""Runs a model file on a made-up input, so that a card can be drafted for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workers.engine.card_runner import CardRunner
from workers.models.cards.sampling import TryGraph


@contextmanager
def try_file(file: Path) -> Iterator[TryGraph]:
    with CardRunner() as runner:
        yield lambda inputs: runner.session(file).run(inputs)
