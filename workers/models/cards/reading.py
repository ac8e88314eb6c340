"""Reading a card's file. Errors name the line."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from workers.core.errors import InputError
from workers.core.label_lists import in_order, read_label_list
from workers.core.storage import require_version
from workers.core.text import read_text
from workers.models.cards import schema
from workers.models.cards.schema import Card
from workers.models.catalog import is_graph
from workers.tasks import TASKS, card_support

MAX_CARD_BYTES = 1 << 20
_SYNTAX_HINTS = (
    ("\\", "Write paths with / or in 'single quotes'."),
    ("\u00a0", "It has a no-break space: type an ordinary one."),
    ("\u201c\u201d\u2018\u2019", "It has curly quotes: type straight ones."),
)
_KEY = re.compile(r"""\s*(\[+\s*)?((?:"[^"]*"|'[^']*'|[\w-]+|\.)+)\s*[=\]]""")


def read_card(path: Path) -> Card:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a model card: it is not an ordinary file.")
    if is_graph(str(path)):
        remedy = "Draft its card with `framescope card draft FILE --on FOLDER -o CARD.toml`."
        raise InputError(f"{path} is a model file, not a card.", remedy)
    return parse_card(read_text(path, MAX_CARD_BYTES), path)


def parse_card(text: str, path: Path) -> Card:
    """`path` is for messages, and for the files that the card names."""
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
        hint = " ".join(hint for marks, hint in _SYNTAX_HINTS if any(m in text for m in marks))
        raise InputError(f"{path} is not valid TOML: {problem}.", hint) from error
    if type(values.get("version")) is int:
        require_version(path, values["version"], schema.FORMAT_VERSION)

    blank = _placed(Card.model_construct(task=""), path, text)
    kind = _kind(blank, values)
    _check_keys(blank, values, kind.model_fields, f"a {values['task']} card")
    tables = {"inputs": kind.input_roles, "outputs": kind.output_roles, "dtypes": kind.input_roles}
    for table, roles in tables.items():
        if roles and isinstance(values.get(table), dict):
            _check_keys(blank, values[table], roles, f"[{table}]", f"{table}.")
    try:
        card = _placed(kind(**_tidied(blank, values, kind.path_keys)), path, text)
    except ValidationError as error:
        raise _first_problem(blank, error) from None
    if (card.file is None) == (card.factory is None):
        raise card.refuse("factory", "a card names one model, as `file` or as `factory`.")
    if card.weights and card.file:
        raise card.refuse("weights", "`weights` are for a `factory`; a `file` holds its own.")
    return card


def read_labels(path: Path) -> list[str]:
    return in_order(read_label_list(path, MAX_CARD_BYTES))


def _placed(card: Card, path: Path, text: str) -> Card:
    lines: dict[str, int] = {}
    table = ""
    for number, line in enumerate(text.split("\n"), 1):
        if found := _KEY.match(line[:200]):
            name = re.sub("[\"']", "", found[2])
            lines.setdefault(name if found[1] else table + name, number)
            lines.setdefault(name.partition(".")[0], number)
            table = f"{name}." if found[1] else table
    return card.placed_at(path, lines)


def card_types() -> list[type[Card]]:
    return [kind for task in TASKS for kind in card_support(task).types]


def _all_keys() -> set[str]:
    return {key for kind in card_types() for key in kind.model_fields}


def _kind(blank: Card, values: dict[str, Any]) -> type[Card]:
    given = values.get("task")
    task = given.strip().lower() if isinstance(given, str) else ""
    fitting = [
        kind
        for kind in (card_support(task).types if task in TASKS else ())
        if all(key in values for key, field in kind.model_fields.items() if field.is_required())
    ]
    if not fitting or values.keys() - fitting[-1].model_fields.keys():
        _check_keys(blank, values, _all_keys(), "the format")
    if not fitting:
        problem = "`task` is missing." if given is None else f"there is no task {given!r}."
        raise blank.refuse("task", problem, f"The tasks are {', '.join(TASKS)}.")
    return fitting[-1]


def _check_keys(
    card: Card, keys: Iterable[str], known: Iterable[str], where: str, prefix: str = ""
) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key.lower()[:100], known, 1)
            remedy = (
                f"Did you mean `{close[0]}`?" if close else f"It takes {', '.join(sorted(known))}."
            )
            if prefix and key in _all_keys():
                remedy = f"Move it above {where}."
            raise card.refuse(prefix + key, f"{where} has no key `{key}`.", remedy)


def _tidied(blank: Card, values: dict[str, Any], paths: Container[str]) -> dict[str, Any]:
    """The short ways of writing a value, in full."""
    tidy = {
        key: value.strip().lower() if isinstance(value, str) and key not in paths else value
        for key, value in values.items()
    }
    if type(values.get("size")) is int:
        tidy["size"] = [values["size"]] * 2
    for key in ("mean", "std"):
        if isinstance(values.get(key), int | float):
            tidy[key] = [values[key]]
    if isinstance(name := values.get("labels"), str) and "\0" not in name:
        try:
            tidy["labels"] = read_labels(blank.locate(name))
        except InputError as error:
            raise blank.refuse("labels", error.message, error.remedy) from error
    if isinstance(values.get("palette"), list):
        tidy["palette"] = [_colour(colour) for colour in values["palette"]]
    if isinstance(tidy.get("interpolation"), str):
        tidy["interpolation"] = tidy["interpolation"].removeprefix("pillow-")
    if tidy.get("channel_order") == "gray":
        tidy["channel_order"] = "grey"
    return tidy


def _colour(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", value):
        return list(bytes.fromhex(value[1:]))
    return value


def _first_problem(blank: Card, error: ValidationError) -> InputError:
    first = error.errors()[0]
    key = ".".join(part for part in first["loc"] if isinstance(part, str))
    problem = first["msg"].removeprefix("Input ").replace(" after validation", "")
    if first["type"] == "string_pattern_mismatch" and ".py" in first["msg"]:
        problem = "should be FILE.py:FUNCTION"
    given = repr(first["input"])[:60]
    return blank.refuse(key, f"`{key}` has {given}: {problem[0].lower()}{problem[1:]}.")
