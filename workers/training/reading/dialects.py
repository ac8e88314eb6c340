"""The lines of trainers whose logs say more, or something else, than `name=value` at a step."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

from workers.training.reading.formats import as_number
from workers.training.reading.series import EPOCH, STEP

NUMBER = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan|inf(?:inity)?))"
PAIR = re.compile(
    r"(?<![\w/.@-])([A-Za-z][\w/.@-]{0,79})['\"]? ?[=:] {0,4}(?:tensor\(|np\.float\d\d\()?['\"]?"
    rf"({NUMBER})(?![\w:/-]|\.\d|%\|)",  # nor a time, a fraction, a date, or a bar's percentage
    re.ASCII,
)
Values = dict[str, float]


def pairs(text: str) -> Values:
    return {name: float(value) for name, value in PAIR.findall(text)}


class Dialect(ABC):
    """Follows one attempt's lines."""

    marks: tuple[str, ...]  # one is in the first line that is its own: a cheap test
    unit = STEP

    def __init__(self) -> None:
        self.step: float | None = None  # None until training has begun
        self.total: float | None = None

    @abstractmethod
    def read(self, line: str) -> Values | None:
        """The values that a line gives for `self.step`; None if the line is not its own."""


class Ultralytics(Dialect):
    """Columns under a header. It counts in epochs, and with the names of its results.csv."""

    marks, unit = ("GPU_mem",), EPOCH
    _TRAINING = re.compile(
        r"\s*(\d{1,9})/(\d{1,9}) +[\d.]+G ([^:]+): +\d+%\D*(\d{1,9})/([1-9]\d{0,8})"
    )
    _SCORES = ("precision", "recall", "mAP50", "mAP50-95")

    def __init__(self) -> None:
        super().__init__()
        self._losses: list[str] = []
        self._scores: list[str] = []
        self._first = 1  # YOLOv5 counts from 0
        self._validated = True

    def read(self, line: str) -> Values | None:
        words = line.split()
        if words[:2] == ["Epoch", "GPU_mem"]:
            self._losses = [f"train/{name}" for name in re.findall(r"\b\w*?loss", line)]
        elif found := self._TRAINING.match(line):
            epoch, epochs, done, batches = map(int, found.group(1, 2, 4, 5))
            self._first, self._validated = min(self._first, epoch), False
            self.step = epoch - self._first + done / batches
            self.total = epochs + 1 - self._first
            return _columns(self._losses, found[3].split())
        elif words[:2] == ["classes", "top1_acc"]:
            self._scores = ["metrics/accuracy_top1", "metrics/accuracy_top5"]
        elif words[:3] == ["Class", "Images", "Instances"]:
            kinds = re.findall(r"([A-Z])\w*\(P", line) or ["B"]
            self._scores = [f"metrics/{name}({kind})" for kind in kinds for name in self._SCORES]
        elif words[:1] == ["all"] and self._scores:
            # At the end it validates the best weights once more, which are not the last epoch's.
            again, self._validated = self._validated, True
            return {} if again else _columns(self._scores, words[-len(self._scores) :])
        else:
            return None
        return {}


def _columns(names: list[str], cells: list[str]) -> Values:
    numbers = zip(names, map(as_number, cells), strict=False)
    return {name: number for name, number in numbers if number is not None}


class Timm(Dialect):
    """`Train: 3 [ 50/1251 (4%)]  Loss: 2.1 (2.3)`, with the names of its summary.csv."""

    marks = ("Train: ", "Scheduled epochs: ")
    _TRAIN = re.compile(r"Train: (\d{1,9}) \[ *(\d{1,9})/(\d{1,9}) \( *\d+%\)\]")
    _TEST = re.compile(r"Test( \(EMA\))?: \[ *(\d+)/(\d+)\]")
    _MEAN = re.compile(rf"(Loss|Acc@1|Acc@5): +{NUMBER} \( *({NUMBER})\)")
    _EPOCHS = re.compile(r"Scheduled epochs: (\d{1,9})")

    def __init__(self) -> None:
        super().__init__()
        self._epochs = self._epoch_end = 0

    def read(self, line: str) -> Values | None:
        if found := self._TRAIN.search(line):
            epoch, index, updates = map(int, found.groups())
            self.step, self._epoch_end = epoch * updates + index + 1, (epoch + 1) * updates
            self.total = self._epochs * updates or None
            names = {"Loss": "train_loss", "LR": "lr"}
            told = pairs(line[found.end() :])
            return {names.get(k, k): v for k, v in told.items() if k not in ("Time", "Data")}
        if found := self._TEST.search(line):
            # Only the last line's means cover the whole set.
            if found[2] != found[3] or self.step is None:
                return {}
            self.step = self._epoch_end
            prefix = "eval_ema_" if found[1] else "eval_"
            means = self._MEAN.findall(line)
            return {prefix + name.lower().replace("acc@", "top"): float(v) for name, v in means}
        if found := self._EPOCHS.search(line):
            self._epochs = int(found[1])
            return {}
        return None


class Keras(Dialect):
    """`Epoch 2/10`, and under it a bar that is drawn again and again: `40/100 ━━ - loss: 0.5`."""

    marks = ("Epoch ",)
    _EPOCH = re.compile(r"Epoch (\d{1,9})/(\d{1,9})\s*$")
    _BAR = re.compile(r"\s*(\d{1,9})/(\d{1,9}|Unknown) (━|\[[=>.]|- (?:\d+s|ETA)|\d+s )")

    def __init__(self) -> None:
        super().__init__()
        self._epoch = self._epochs = self._done = self._batches = 0
        self._evaluating = False

    def read(self, line: str) -> Values | None:
        if found := self._EPOCH.match(line):
            self._epoch, self._epochs = int(found[1]), int(found[2])
            self._done, self._evaluating = 0, False
            return {}
        found = self._BAR.match(line)
        if not (found and self._epoch):
            return None
        values, done = pairs(line[found.end() :]), int(found[1])
        batches = 0 if found[2] == "Unknown" else int(found[2])
        if not values:  # `predict`
            return {}
        if self._done and self._batches:  # `evaluate` draws the same bar, under no epoch's name
            drawn_again = done >= self._done and not (found[3][0] == "-" and batches)
            self._evaluating |= batches != self._batches or not drawn_again
        if self._evaluating:
            return {f"eval_{name}": value for name, value in values.items() if done == batches}
        self._done, self._batches = done, batches
        self.step = (self._epoch - 1) * batches + done
        self.total = self._epochs * batches or None
        return values


class Lightning(Dialect):
    """Its tqdm bar and its Rich bar, which wraps. Both repeat each value until it changes.

    It gives no total: the bars count batches, and its loggers optimiser steps from 0.
    """

    marks = ("v_num=", " • ")
    _BAR = re.compile(
        r"Epoch (\d{1,9})(?:/-?\d+)?(?:: +\d+%\|[^|]*\|| [ ━╸╺-]*) (\d{1,9})/(\d{1,9}) "
    )

    def __init__(self) -> None:
        super().__init__()
        self._told: Values = {}
        self._text = ""  # of the Rich bar's metrics so far

    def read(self, line: str) -> Values | None:
        if found := self._BAR.match(line):
            epoch, done, batches = map(int, found.groups())
            self.step = epoch * batches + done
            self._text = line[found.end() :].rstrip()
        elif self._text and " • " in self._text and line.startswith(" " * 20):
            self._text = f"{self._text} {line.strip()}"[:4000]
        else:
            self._text = "" if line else self._text  # a read may end between its lines
            return None
        values = pairs(self._text)
        values.pop("v_num", None)
        changed = {name: value for name, value in values.items() if self._told.get(name) != value}
        self._told |= values
        return changed


class MMEngine(Dialect):
    """`Epoch(train) [2][ 50/7330]  lr: 0.01  loss: 1.2`, or `Iter(train) [ 50/160000]`."""

    marks = ("(train)",)
    _LINE = re.compile(
        r"(Epoch|Iter)\((train|val|test)\) *(?:\[ *(\d{1,9})\])?\[ *(\d{1,12})/(\d{1,12})\]"
    )

    def __init__(self) -> None:
        super().__init__()
        self._batches = 0
        self._trained: set[str] = set()

    def read(self, line: str) -> Values | None:
        found = self._LINE.search(line)
        if not found:
            return None
        by, mode = found.group(1, 2)
        epoch, done, batches = (int(number or 0) for number in found.group(3, 4, 5))
        values = pairs(line[found.end() :])
        for cost in ("time", "data_time", "memory"):
            values.pop(cost, None)
        if mode == "train":
            self._batches = batches
            self._trained.update(values)
            self.step = max(epoch - 1, 0) * batches + done
            self.total = batches if by == "Iter" else None
            return values
        if " eta: " in line or done < batches:  # still on its way
            return {}
        if epoch:
            self.step = epoch * self._batches
        apart = self._trained if mode == "val" else values
        return {f"{mode}/{name}" if name in apart else name: v for name, v in values.items()}


DIALECTS: tuple[type[Dialect], ...] = (Ultralytics, Timm, Keras, Lightning, MMEngine)
