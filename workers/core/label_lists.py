"""Reads a text file of class names, as people and tools write it."""

from __future__ import annotations

import re
from pathlib import Path

from workers.core.errors import InputError
from workers.core.text import MAX_TEXT_BYTES, read_text

MAX_CLASS_ID = 1_000_000

_COMMENT = re.compile(r"(#|//)[^0-9]|```")  # `#1` is a name, and so is `#` among characters
_REMARK = re.compile(r'\s+#\s[^"]*$')
_HEADING = re.compile(r"(names|labels|classes)\s*[:=]\s*\{?|[{}]", re.IGNORECASE)
# `16:9` and `0.5 l` are names.
_NUMBERED = re.compile(r"\{?([0-9]{1,9})(?:\s*[:=,;]\s*(?=\D)|\s*[:=,;.)]\s+|\t\s*)(\S.*)")
_SPACED = re.compile(r"([0-9]{1,9})\s+(\S.*)")
_QUOTED = re.compile(r"""(['"])(.+)\1\s*[,}]?""")

Lines = dict[int, str]  # by line number


def read_label_list(path: Path, max_bytes: int = MAX_TEXT_BYTES, first: int = 0) -> dict[int, str]:
    """The names by id. They count from `first`, unless each line states its id, as `0: cat`."""
    lines = _filled_lines(read_text(path, max_bytes))
    if not lines:
        remedy = f"Write one name on each line, class {first} first."
        raise InputError(f"{path} holds no labels.", remedy)
    pattern = _numbering(list(lines.values()))
    if pattern is None:
        return dict(enumerate(lines.values(), first))
    names: dict[int, str] = {}
    for number, line in lines.items():
        found = pattern.fullmatch(line)
        if found is None or int(found[1]) in names or int(found[1]) > MAX_CLASS_ID:
            cause = f"the id {found[1]} is taken, or too large" if found else "it has no id"
            raise InputError(
                f"{path}, line {number}: {cause}.",
                "Give each line an id of its own, as in `0: cat`, or give none.",
            )
        names[int(found[1])] = quoted[2] if (quoted := _QUOTED.fullmatch(found[2])) else found[2]
    return dict(sorted(names.items()))


def label_list_text(names: list[str]) -> str:
    """A name on each line; with its id and in quotes if it would not read back, as `#cat`."""
    text = "".join(f"{name}\n" for name in names)
    if list(_filled_lines(text).values()) == names and not _numbering(names):
        return text
    return "".join(f'{number}: "{name}"\n' for number, name in enumerate(names))


def in_order(names: dict[int, str]) -> list[str]:
    """From class 0, with `N/A` for each id that has no name."""
    return [names.get(number, "N/A") for number in range(max(names, default=-1) + 1)]


def _filled_lines(text: str) -> Lines:
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1)}
    comments = {number for number, line in lines.items() if _COMMENT.match(line)}
    comments |= {n for n, line in lines.items() if line == "#" and {n - 1, n + 1} & comments}
    kept = {n: _REMARK.sub("", line) for n, line in lines.items() if line and n not in comments}
    if any(map(_is_item, kept.values())):
        kept = {number: line for number, line in kept.items() if not _HEADING.fullmatch(line)}
    if all(line.startswith("- ") for line in kept.values()):
        kept = {number: line[2:].strip() for number, line in kept.items()}
    return kept


def _is_item(line: str) -> bool:
    """Whether it is a line of a mapping or a list, as YAML and Python write them."""
    return line.startswith("- ") or _NUMBERED.fullmatch(line) is not None


def _numbering(lines: list[str]) -> re.Pattern[str] | None:
    if 2 * sum(_NUMBERED.fullmatch(line) is not None for line in lines) >= len(lines):
        return _NUMBERED
    # `0 cat` is numbered, but `20 km/h`, `1 euro` and a list of `0 deg`, `90 deg` are names.
    spaced = [found for line in lines if (found := _SPACED.fullmatch(line))]
    if len(spaced) < len(lines) or int(spaced[0][1]) != 0:
        return None
    repeats = len(lines) - len({found[2].rstrip("s") for found in spaced})
    return _SPACED if 2 * repeats < len(lines) else None
