"""Class names as they are shown, and as two models share them."""

from __future__ import annotations

import functools
import re
from collections import Counter

from workers.core.errors import InputError
from workers.core.labels import class_key

WORDNET_ID = re.compile(r"n[0-9]{8}\b")
_PLACEHOLDER = re.compile(r"(class|label)[ _][0-9]+", re.IGNORECASE)


def synonyms(label: str) -> list[str]:
    """ImageNet's labels list them: `tabby, tabby cat`, perhaps after a WordNet id."""
    names = [name.strip() for name in WORDNET_ID.sub("", label).split(",") if name.strip()]
    return names + WORDNET_ID.findall(label) or [label]


@functools.lru_cache(maxsize=16)
def short_names(labels: tuple[str, ...]) -> tuple[str, ...]:
    """One for each class, and no two alike: ImageNet's cranes are `crane` and `crane (2)`."""
    firsts = [synonyms(label)[0] for label in labels]
    uses = Counter(map(class_key, firsts))
    seen: Counter[str] = Counter()
    names = []
    for label, first in zip(labels, firsts, strict=True):
        name = first if uses[class_key(first)] == 1 else label
        seen[key := class_key(name)] += 1
        names.append(name if seen[key] == 1 else f"{name} ({seen[key]})")
    return tuple(names)


def are_unnamed(labels: tuple[str, ...]) -> bool:
    return all(map(_PLACEHOLDER.fullmatch, labels))


@functools.lru_cache(maxsize=16)
def shared_classes(ours: tuple[str, ...], theirs: tuple[str, ...]) -> dict[int, int]:
    """From their class ids to ours: by name, or by id if either model names none."""
    if are_unnamed(ours) or are_unnamed(theirs):
        if len(ours) != len(theirs):
            raise InputError(
                f"Models of {len(ours):,} and {len(theirs):,} classes cannot be compared "
                "unless both name them.",
                "Give `labels` in the model card.",
            )
        return {class_id: class_id for class_id in range(len(ours))}
    ids = {class_key(name): class_id for class_id, name in enumerate(short_names(ours))}
    keys = map(class_key, short_names(theirs))
    if not (shared := {class_id: ids[key] for class_id, key in enumerate(keys) if key in ids}):
        raise InputError(
            f"The models share no class: one starts with {ours[0]!r}, the other with {theirs[0]!r}."
        )
    return shared
