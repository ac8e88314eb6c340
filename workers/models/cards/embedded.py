"""The card that an exported ONNX file carries in its metadata.

A file may come from anyone, so its card names no other file and no code.
"""

from __future__ import annotations

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workers.core.errors import FramescopeError, InputError, NewerFormatError
from workers.core.progress import Notice, report
from workers.core.storage import require_version
from workers.models.cards.draft import Draft, Values
from workers.models.cards.reading import MAX_CARD_BYTES, card_types, parse_card
from workers.models.cards.schema import FORMAT_VERSION, Card
from workers.models.catalog import presets
from workers.tasks import FALLBACK_OFFER, TASKS, card_support

PREFIX = "framescope."
TASK_KEY = PREFIX + "task"
CARD_KEY = PREFIX + "card"  # TOML, as in a card's own file, with a `version` and no `file`
NO_CARD_KEY = PREFIX + "no_card"  # in its place: why no card describes the graph
NOTES_KEY = PREFIX + "notes"  # a sentence on each line, for whoever opens it
TARGET_KEY = PREFIX + "target"  # JSON: the `target`, the `agreement`, and whether it was `met`
_MOST_NOTES, _LONGEST_NOTE = 8, 1000


def card_metadata(task: str, keys: Values, notes: Sequence[str] = ()) -> dict[str, str]:
    values = {"version": FORMAT_VERSION, "task": task}
    values |= {key: value for key, value in keys.items() if key not in values}
    metadata = {TASK_KEY: task, CARD_KEY: Draft(values, (), (), ()).text({})}
    return with_notes(metadata, notes)


def with_notes(metadata: Mapping[str, str], notes: Sequence[str]) -> dict[str, str]:
    """These come before any that it has."""
    lines = dict.fromkeys([*map(_one_line, notes), *notes_of(metadata)])
    return dict(metadata) | ({NOTES_KEY: "\n".join(lines)} if lines else {})


def no_card_metadata(task: str, reason: str) -> dict[str, str]:
    return {TASK_KEY: task, NO_CARD_KEY: _one_line(reason)}


def embedded_card(file: Path, metadata: Mapping[str, str], task: str = "") -> Card | None:
    """None if the file has no word for `task`. Raises InputError if it has no usable card."""
    own = metadata.get(TASK_KEY, "")
    if task and own in TASKS and task != own and task not in card_support(own).serves:
        return None
    if CARD_KEY in metadata:
        card = unpacked_card(file, metadata)
        for note in notes_of(metadata):
            report(Notice(f"{file.name}: {note}"))
        return card
    if NO_CARD_KEY in metadata:
        raise InputError(
            f"{file} cannot run by itself: {_one_line(metadata[NO_CARD_KEY])}.",
            "Use the model that it came from: `--engine onnxruntime=FILE` puts a file in the "
            f"place of its main graph. {FALLBACK_OFFER}",
        )
    return None


def unpacked_card(file: Path, metadata: Mapping[str, str]) -> Card:
    try:
        card = _parsed(metadata[CARD_KEY])
    except NewerFormatError as error:
        problem = f"The card inside {file} is from a later release of Framescope."
        raise NewerFormatError(problem, "Upgrade Framescope.") from error
    except FramescopeError as error:
        raise InputError(
            f"The card inside {file} cannot be used: {error.message}",
            "Export it again, or describe it in a card of its own.",
        ) from error
    return card.model_copy(update={"file": str(file.absolute())}).placed_at(file)


def notes_of(metadata: Mapping[str, str]) -> list[str]:
    lines = metadata.get(NOTES_KEY, "").split("\n", _MOST_NOTES)[:_MOST_NOTES]
    return list(filter(None, map(_one_line, lines)))


def card_values(card: Card) -> Values:
    """What the card states, as a draft's values."""
    return card.model_dump(exclude_unset=True, exclude_none=True)


def outside_keys(values: Mapping[str, Any]) -> list[str]:
    """Those that name a file or code."""
    kinds = card_types()
    paths = {key for kind in kinds for key in kind.path_keys}
    may_be_presets = {key for kind in kinds for key in kind.preset_keys}
    known = [preset.name for preset in presets() if preset.task == values.get("task")]
    return [
        key
        for key, value in values.items()
        if (key in paths and not (key in may_be_presets and value in known))
        or (key == "labels" and isinstance(value, str))
    ]


def _parsed(text: str) -> Card:
    if len(text) > MAX_CARD_BYTES:
        raise InputError(f"it is longer than {MAX_CARD_BYTES >> 20} MB.")
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}.") from error
    if type(values.get("version")) is not int:
        raise InputError("it states no `version`.")
    require_version(Path(CARD_KEY), values["version"], FORMAT_VERSION)
    if keys := outside_keys(values):
        raise InputError(f"`{keys[0]}` names another file or code, which only a card's file may.")
    return parse_card(f'file = "model.onnx"\n{text}', Path(CARD_KEY))


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text[:_LONGEST_NOTE]).split())
