"""The fitted card, as a file that can lie anywhere."""

from __future__ import annotations

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

from workers.core.storage import write_bytes
from workers.core.text import read_text
from workers.models.cards.draft import Draft, Values
from workers.models.cards.schema import Card
from workers.models.catalog import is_card

_PIXEL_KEYS = {"value_range", "mean", "std"}  # a file that states them does so for all or none


@dataclass(frozen=True)
class FittedCard:
    values: Values
    files: dict[str, Path]  # by the keys that name them
    changed: tuple[str, ...]

    def save(self, output: Path) -> None:
        """Files in or under its folder get relative paths, so that they can move with it."""
        folder, values = Path(os.path.realpath(output.parent)), dict(self.values)
        for key, file in self.files.items():
            values[key] = (file.relative_to(folder) if folder in file.parents else file).as_posix()
        note = f"# Fitted to a pipeline's outputs. Changed: {', '.join(self.changed) or 'nothing'}."
        write_bytes(
            output, f"{note}\n{Draft(values, (), (), ()).text({})}".encode(errors="replace")
        )


def fitted_card(card: Card, changes: Values) -> FittedCard:
    values = card.model_dump(exclude_unset=True)
    if is_card(card.path.name):  # as written: `labels` may name a file
        stated = {key: values[key] for key in _PIXEL_KEYS & values.keys()}
        values = tomllib.loads(read_text(card.path)) | (
            stated if _PIXEL_KEYS & changes.keys() else {}
        )
    values = {key: value for key, value in (values | changes).items() if value is not None}
    named = (key for key in (*card.path_keys, "labels") if isinstance(values.get(key), str))
    files = {key: card.locate(values[key]) for key in named}
    files = {key: Path(os.path.realpath(file.parent), file.name) for key, file in files.items()}
    return FittedCard(values, files, tuple(changes))
