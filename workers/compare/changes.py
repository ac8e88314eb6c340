"""What each engine has fixed and made worse, against the ground truth: its file, words and marks.

It is stored as it was scored, so it does not move when the labels do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from workers.compare.wording import letter
from workers.core.overlays import Boxes, BoxMark, Colour
from workers.core.storage import read_record, write_bytes
from workers.core.text import counted, first_few
from workers.tasks.changes import VERDICTS, Answer, Change, Changes, ClassChange

CHANGES = "changes.json"
_VERSION = 1
RIGHT, WRONG, MISSED, ASIDE = (64, 214, 130), (255, 96, 110), (255, 196, 60), (170, 176, 188)


def save_changes(folder: Path, by_engine: Mapping[int, Changes]) -> None:
    from pydantic_core import to_json

    if by_engine:
        write_bytes(folder / CHANGES, to_json({"version": _VERSION, "engines": by_engine}))
    else:
        (folder / CHANGES).unlink(missing_ok=True)


def load_changes(folder: Path, samples: int) -> dict[int, Changes]:
    def parse(data: dict[str, Any]) -> dict[int, Changes]:
        from pydantic import TypeAdapter

        found = TypeAdapter(dict[int, Changes]).validate_python(data["engines"])
        if not all(0 <= c.sample < samples for one in found.values() for c in one.objects):
            raise ValueError("a frame that the comparison lacks")
        return found

    return read_record(folder / CHANGES, _VERSION, parse) or {}


def by_verdict(changes: Changes) -> dict[str, list[Change]]:
    return {
        verdict: list(group) for verdict, group in groupby(listed(changes), lambda c: c.verdict)
    }


def listed(changes: Changes) -> list[Change]:
    """All but what was right and stayed so. In each verdict, the surest answer comes first."""
    rows = (change for change in changes.objects if change.verdict != "still right")
    return sorted(
        rows,
        key=lambda c: (VERDICTS.index(c.verdict), -max(c.before.score or 0, c.after.score or 0)),
    )


def headline(changes: Changes) -> str:
    counts = changes.counts()
    if not any(all(one.known) for one in changes.classes):
        return "No labelled class is common to both"
    parts = (f"{counts[verdict]:,} {verdict}" for verdict in ("fixed", "worse", "still wrong"))
    return ", ".join(parts)


def figures_text(changes: Changes) -> str:
    """`mAP 0.310 → 0.624, ... on 2 classes that both have`."""
    if not (changes.before and changes.after):
        return ""
    moves = (
        f"{name} {old:.3f} → {changes.after[name]:.3f}" for name, old in changes.before.items()
    )
    shared = [one.name for one in changes.classes if all(one.known)]
    partly = f" on {first_few(shared)}" if len(shared) < len(changes.classes) else ""
    return ", ".join(moves) + partly


def class_notes(changes: Changes, engine: int) -> list[str]:
    """On the classes that only one side has, which count neither as fixed nor as worse."""
    notes, other = [], letter(engine)
    sides = (0, "dropped class", "A", other), (1, "new class", other, "A")
    for side, verdict, owner, lacker in sides:
        names = [one.name for one in changes.classes if one.known[side] and not all(one.known)]
        rows = [change for change in changes.objects if change.verdict == verdict]
        objects = [(c.before, c.after)[side].right for c in rows if c.true_box is not None]
        if names:
            extra = len(rows) - len(objects)
            notes.append(
                f"{lacker} lacks {first_few(names)}: {owner} finds {sum(objects):,} of "
                f"{counted(len(objects), 'such object')}"
                + (f", with {counted(extra, 'false positive')}" if extra else "")
                + ". They are listed apart, and count neither as fixed nor as worse."
            )
    labelled = {one.name.casefold() for one in changes.classes}
    for only, owner, lacker in (changes.only_before, "A", other), (changes.only_after, other, "A"):
        if rest := [name for name in only if name.casefold() not in labelled]:
            notes.append(
                f"{lacker} lacks {len(rest):,} of {owner}'s classes, of which these frames have no "
                f"label: {first_few(rest)}."
            )
    if any(one.known[0] != one.known[1] for one in changes.classes):
        notes.append("Each one's own accuracy is over other classes: do not compare the two.")
    return notes


def precisions(one: ClassChange) -> list[str]:
    """Before and after."""
    pairs = zip(one.known, (one.before, one.after), strict=True)
    return ["lacks it" if not known else "–" if ap is None else f"{ap:.3f}" for known, ap in pairs]


def title_of(change: Change) -> str:
    what = change.label if change.true_box is not None else f"false {change.label}"
    return f"{change.verdict.capitalize()}: {what}"


def detail_of(change: Change) -> str:
    return f"{change.before.text} → {change.after.text}"


def marks_of(objects: Iterable[Change], chosen: Change | None = None) -> Sequence[Boxes]:
    """One frame's, before and after. Beside a chosen one, the others are grey and have no text."""

    def marks(change: Change, answer: Answer) -> list[BoxMark]:
        aside, found = chosen is not None and change is not chosen, []

        def add(box: Any, colour: Colour, text: str, dashed: bool = False) -> None:
            found.append(BoxMark(box, ASIDE if aside else colour, "" if aside else text, dashed))

        if answer.box is not None:
            add(answer.box, RIGHT if answer.right else WRONG, answer.text)
        if change.true_box is not None and not answer.right:
            text = change.label if answer.box else f"{change.label}: {answer.text}"
            add(change.true_box, MISSED, text, dashed=True)
        return found

    ordered = sorted(objects, key=lambda c: (c is not chosen, VERDICTS.index(c.verdict)))
    return [
        Boxes([mark for c in ordered for mark in marks(c, (c.before, c.after)[side])])
        for side in (0, 1)
    ]


def changes_json(changes: Changes, place: Callable[[int], dict[str, Any]]) -> dict[str, Any]:
    def row(change: Change) -> dict[str, Any]:
        fields = asdict(change)
        return {**place(fields.pop("sample")), **fields}

    return {
        "frames": changes.frames,
        **{verdict.replace(" ", "_"): count for verdict, count in changes.counts().items()},
        "before": changes.before or None,
        "after": changes.after or None,
        "only_before": changes.only_before,
        "only_after": changes.only_after,
        "classes": [asdict(one) for one in changes.classes],
        "objects": [row(change) for change in listed(changes)],
    }
