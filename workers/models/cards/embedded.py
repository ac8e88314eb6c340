"""The card that an exported ONNX file carries in its metadata.

A file may come from anyone, so its card names no other file and no code.
"""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from pathlib import Path

from workers.core.errors import FramescopeError, InputError, NewerFormatError
from workers.models.cards.reading import MAX_CARD_BYTES, card_types, parse_card
from workers.models.cards.schema import Card

CARD_KEY = "framescope.card"  # TOML, as in a card's own file
NOTE_KEY = "framescope.no_card"  # in its place: why no card describes the graph


def embedded_card(file: Path, metadata: Mapping[str, str]) -> Card | None:
    """None if the file carries none. Raises InputError if it is unusable, or a note instead."""
    if CARD_KEY not in metadata:
        if NOTE_KEY in metadata:
            raise InputError(
                f"{file} was exported with no card: {_one_line(metadata[NOTE_KEY])}.",
                "Use the model that it came from, or the `tensor` task for its raw outputs.",
            )
        return None
    try:
        card = _parsed(metadata[CARD_KEY])
    except NewerFormatError as error:
        problem = f"The card inside {file} is from a later release of Framescope."
        raise InputError(problem, "Upgrade Framescope.") from error
    except FramescopeError as error:
        raise InputError(
            f"The card inside {file} cannot be used: {error.message}",
            "Export it again, or describe it in a card of its own.",
        ) from error
    return card.model_copy(update={"file": str(file.absolute())}).placed_at(file)


def _parsed(text: str) -> Card:
    if len(text) > MAX_CARD_BYTES:
        raise InputError(f"it is longer than {MAX_CARD_BYTES >> 20} MB.")
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}.") from error
    if keys := _outside_keys(values):
        raise InputError(f"`{keys[0]}` names another file or code, which only a card's file may.")
    return parse_card(f'file = "model.onnx"\n{text}', Path(CARD_KEY))


def _outside_keys(values: Mapping[str, object]) -> list[str]:
    paths = {"decode", *(key for kind in card_types() for key in kind.path_keys)}
    return [k for k, v in values.items() if k in paths or (k == "labels" and isinstance(v, str))]


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text[:400]).split())
