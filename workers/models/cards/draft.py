"""A card that is not finished: what the graph told, and questions about the rest."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from workers.core.frames import Pixels

Values = dict[str, Any]  # keys of a card
_WIDTH = 100


@dataclass(frozen=True)
class Choice:
    title: str
    values: Values = field(default_factory=dict)


@dataclass(frozen=True)
class Question:
    """The first choice is the best guess. A `size` or a `file` may also be given freely."""

    key: str
    title: str
    hint: str
    choices: tuple[Choice, ...] = ()
    kind: Literal["choice", "size", "file"] = "choice"
    file_filter: str = ""
    basis: str = ""  # why the first choice is likely; empty for a blind guess
    tried: bool = False  # a wrong choice shows in the results, so a trial can find the right one

    @property
    def guess(self) -> str:
        return self.choices[0].title + (f" ({self.basis})" if self.basis else "")

    def is_settled_by(self, answers: Mapping[str, Any]) -> bool:
        keys = {key for choice in self.choices for key in choice.values} - {"channel_order"}
        return not answers.keys().isdisjoint({self.key, *keys})


@dataclass(frozen=True, eq=False)
class Candidate:
    """Answers that did well in a trial, and a frame with their results on it."""

    picks: dict[str, str]  # by each question's key, its choice's title
    summary: str
    picture: Pixels


@dataclass(frozen=True)
class Draft:
    values: Values
    questions: tuple[Question, ...]
    inputs: tuple[str, ...]  # the graph's tensors, in words
    outputs: tuple[str, ...]
    assumed: dict[str, str] = field(default_factory=dict)  # lesser guesses among `values`, and why
    candidates: tuple[Candidate, ...] = ()  # the best first
    finding: str = ""  # of a trial, in a sentence
    confirmed: bool | None = None  # None if there was no trial

    def open_questions(self, answers: Mapping[str, Any]) -> list[Question]:
        """Those that none of the answers' keys settles."""
        return [question for question in self.questions if not question.is_settled_by(answers)]

    def guessed(self, answers: Mapping[str, Any]) -> list[str]:
        asked = [question.key for question in self.open_questions(answers)]
        return asked + [key for key in self.assumed if key not in answers]

    def answered(self, keys: Mapping[str, object]) -> Draft:
        """Without the questions that have these keys."""
        return replace(self, questions=tuple(q for q in self.questions if q.key not in keys))

    def text(self, answers: Mapping[str, Any], *, guess: bool = True) -> str:
        """The card as TOML. With `guess`, open questions get their first choice, and a note."""
        values = dict(self.values)
        notes = [f"# Not confirmed. {self.finding}"] if self.confirmed is False else []
        for question in self.open_questions(answers) if guess else ():
            if question.choices:
                values |= question.choices[0].values
                notes.append(f"# Check: {question.title}: {question.guess}.")
            else:
                notes.append(f"# Missing: {question.key}. {question.hint}")
        for key, value in answers.items():
            both_tables = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if both_tables else value
        tables = {key: value for key, value in values.items() if isinstance(value, dict)}
        lines = [" ".join(note.split()) for note in notes]
        for key in (key for key in values if key not in tables):
            guessed = key in self.assumed and key not in answers
            lines.append(
                _line(key, values[key]) + f"  # a guess: {self.assumed.get(key)}" * guessed
            )
        for name, table in tables.items():
            lines += ["", f"[{_key(name)}]", *(_line(key, value) for key, value in table.items())]
        return "\n".join(lines) + "\n"


def _line(key: str, value: Any) -> str:
    """tomli-w would give every item of a list a line of its own."""
    line = f"{_key(key)} = {_value(value)}"
    if len(line) <= _WIDTH or not isinstance(value, list | tuple):
        return line
    rows = [""]
    for item in map(_value, value):
        if rows[-1] and len(rows[-1]) + len(item) + 4 > _WIDTH:
            rows.append("")
        rows[-1] += f"{item}, "
    body = textwrap.indent("\n".join(row.rstrip() for row in rows), "  ")
    return f"{_key(key)} = [\n{body}\n]"


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
