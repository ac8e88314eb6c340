"""Drafting and checking model cards. The window runs these in a child, as they load ONNX."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from workers.backends import load_backend
from workers.backends.base import BuildRequest, Session
from workers.core.errors import FramescopeError
from workers.core.paths import data_dir, graph_cache_dir
from workers.core.progress import Progress
from workers.core.specs import ModelInfo
from workers.core.storage import content_key, write_bytes
from workers.core.text import file_stem
from workers.models.cards.draft import Draft
from workers.models.catalog import is_card

if TYPE_CHECKING:
    from workers.models.cards.trust import Factory


@dataclass(frozen=True)
class DraftRequest:
    file: Path
    task: str = ""  # empty: guess it


@dataclass(frozen=True)
class CheckRequest:
    path: Path
    text: str | None = None  # in place of the file's, for a card that is not saved yet


def draft(request: DraftRequest) -> Iterator[Progress | Draft]:
    yield Progress(f"Reading {request.file.name}")
    from workers.models.cards.drafting import draft_card

    @functools.cache
    def session() -> Session:
        build = BuildRequest("draft", str(graph_cache_dir()), "cpu", "fp32", path=str(request.file))
        return load_backend("onnxruntime").open(build)

    yield draft_card(request.file, lambda inputs: session().run(inputs), request.task)


def check(request: CheckRequest) -> Iterator[Progress | ModelInfo]:
    """Raises InputError if the card does not fit its graph."""
    yield Progress("Checking the card against its graph")
    from workers.models.cards.loader import model_of
    from workers.models.cards.reading import parse_card, read_card

    path, text = request.path, request.text
    yield model_of(read_card(path) if text is None else parse_card(text, path), str(path)).info


def drafted_path(file: Path, text: str) -> Path:
    """Where the window keeps a card. Other answers get another name, so none is overwritten."""
    return data_dir() / "cards" / f"{file_stem(file.stem)}-{content_key(text)[:6]}.toml"


def save_card(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def card_beside(file: Path) -> Path | None:
    """A card in the graph's own folder that describes it."""
    from workers.models.cards.reading import read_card

    for path in sorted(islice(file.parent.glob("*.toml"), 200)):
        with suppress(FramescopeError, OSError):
            card = read_card(path)
            if card.file is not None and card.locate(card.file).samefile(file):
                return path
    return None


def factories_of(path: Path) -> list[Factory]:
    """The Python code that a card would run: its own, and that of the cards that it names."""
    from workers.models.cards.reading import read_card
    from workers.models.cards.trust import read_factory

    own = read_card(path)
    named = filter(is_card, (getattr(own, key) or "" for key in own.path_keys))
    cards = [own, *(read_card(own.locate(name)) for name in named)]
    return [read_factory(card) for card in cards if card.factory]
