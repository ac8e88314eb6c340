"""Which of a model's classes each label of the ground truth means."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.labels import class_key
from workers.core.text import first_few
from workers.tasks.classify.imagenet import imagenet_labels, wordnet_ids, wordnet_names
from workers.tasks.classify.names import WORDNET_ID, are_unnamed, short_names, synonyms
from workers.tasks.classify.truth import ClassTruth

_NUMBER = re.compile(r"([0-9]{1,9})(?:\.0+)?")  # pandas writes 3.0 in a column that has gaps


class TrueClasses:
    """`ids` has None for a label that the model lacks. `remark` says how numbers were read."""

    def __init__(self, truth: ClassTruth, labels: tuple[str, ...]) -> None:
        self._truth, self._labels = truth, labels
        self._lookups = (  # the surest first
            _ids_by_name([label] for label in labels),
            _ids_by_name([class_key(label)] for label in labels),
            _ids_by_name([class_key(name)] for name in short_names(labels)),
            _ids_by_name(map(class_key, synonyms(label)) for label in labels),
        )
        self.remark = ""
        self.ids = self._of_numbers()
        self.ids |= {name: self._of_name(name) for name in truth.classes if name not in self.ids}
        if all(class_id is None for class_id in self.ids.values()):
            raise self._nothing_shared()

    def of_frame(self, frame: Frame) -> tuple[str | None, int | None]:
        """The frame's label, and the model's class for it."""
        file = self._truth.file_of(frame)
        return (
            (None, None) if file is None else (label := self._truth.labels[file], self.ids[label])
        )

    def _of_numbers(self) -> dict[str, int | None]:
        path, count = self._truth.path, len(self._labels)
        numbers = _numbers(self._truth.classes)
        if not numbers:
            return {}
        if own := {n: self._labels.index(name) for name, n in _numbers(self._labels).items()}:
            if any(own.get(number) != number for number in numbers.values()):
                self.remark = f"The numbers in {path} were read as the model's names, not as ids."
            return {name: own.get(number) for name, number in numbers.items()}
        if min(numbers.values()) > 0 and max(numbers.values()) == count:
            raise InputError(
                f"{path} seems to count its classes from 1: it has {count}, and the model's ids "
                f"are 0 to {count - 1}.",
                "Count from 0, or use the model's class names.",
            )
        names = short_names(self._labels)
        meanings = [f"{n} is {names[n]}" for n in sorted(set(numbers.values())) if n < count]
        self.remark = f"The numbers in {path} were read as the model's class ids, from 0"
        self.remark += f": {first_few(meanings)}." if meanings else "."
        return {name: number if number < count else None for name, number in numbers.items()}

    def _of_name(self, name: str) -> int | None:
        exact, *loose = self._lookups
        ids = exact.get(name) or next(filter(None, (by.get(class_key(name)) for by in loose)), [])
        if len(ids) > 1:
            raise InputError(
                f"{self._truth.path}: {name!r} could be the model's class "
                f"{' or '.join(map(str, ids[:5]))}.",
                "Write its id or its WordNet id instead.",
            )
        if not ids and (found := WORDNET_ID.match(name)):
            return self._of_wordnet_id(found[0])
        return ids[0] if ids else None

    def _of_wordnet_id(self, wordnet_id: str) -> int | None:
        _, whole, short, by_synonym = self._lookups
        count = len(self._labels)
        if wordnet_id in by_synonym:
            return by_synonym[wordnet_id][0]
        if imagenet_labels(count) == self._labels:
            ids = wordnet_ids(count)
            return ids.index(wordnet_id) if wordnet_id in ids else None
        found = whole.get(class_key(wordnet_names().get(wordnet_id, "")), [])
        if len(found) != 1 and wordnet_id in wordnet_ids(1000):
            name = short_names(imagenet_labels(1000))[wordnet_ids(1000).index(wordnet_id)]
            found = short.get(class_key(name), [])
        return found[0] if len(found) == 1 else None

    def _nothing_shared(self) -> InputError:
        problem = f"The model has none of the classes of {self._truth.path}: "
        if are_unnamed(self._labels):
            remedy = (
                "The model only numbers its classes, and their order cannot be told from names. "
                "Give it labels, or label the files with its class ids."
            )
        else:
            remedy = f"Its classes are {first_few(short_names(self._labels))}."
        return InputError(f"{problem}{first_few(self._truth.classes)}.", remedy)


true_classes = functools.lru_cache(maxsize=4)(TrueClasses)


def _numbers(names: Iterable[str]) -> dict[str, int]:
    return {name: int(found[1]) for name in names if (found := _NUMBER.fullmatch(name))}


def _ids_by_name(names_of_each: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    ids = defaultdict(list)
    for class_id, names in enumerate(names_of_each):
        for name in set(names):
            ids[name].append(class_id)
    return dict(ids)
