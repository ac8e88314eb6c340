"""Metrics in a log: `loss=0.12`, `{'loss': 0.12}`, tqdm's bars, and the trainers' dialects."""

from __future__ import annotations

import re
from dataclasses import dataclass

from workers.training.node.folder import MARK, RESTART_MARK
from workers.training.reading.dialects import DIALECTS, Dialect, pairs
from workers.training.reading.formats import STEP_KEYS, Parser
from workers.training.reading.log_text import CONTROL
from workers.training.reading.series import Metrics

MAX_PARSED_CHARACTERS = 4000
_STEP = re.compile(
    r"(?i)(?<![a-z_])(?:global[_ ]step|step|iter(?:ation)?)['\"]?[ =:#\[']{1,9}(\d{1,15})\b"
    r"(?: ?(?:/|of) ?(\d{1,15}))?"
)
_EPOCH = re.compile(r"(?i)epoch['\"]?[ =:\[']{1,9}(\d{1,9})")
_BAR = re.compile(r"\| *(\d{1,15})/(\d{1,15}) \[|(?<![\d.])(\d{1,15})it \[")
# A line needs one of these, a step or a bar: `batch_size=8` in a dump of settings is no metric.
_HINTS = (
    *("loss", "acc", "reward", "ppl", "perplexity", "psnr", "iou", "map"),
    *("step", "iter", "|", "it ["),
)
_METRIC = re.compile(
    r"(?i)loss(es)?$|loss[_/](?!scal|weight|type|fn)"
    r"|(^|[_/])(acc|accuracy|reward|ppl|perplexity|psnr|m?iou|(?-i:mAP))(?![a-z]|_thr)"
)
# Neither are settings, which switches give away, nor the table of pycocotools.
_SETTINGS = re.compile(r"(?:[=:] ?(?:True|False|None)\b.*?){3}|=dict\(|@\[ IoU=")
_UNREAD_LOSS = re.compile(r"loss\W{1,3}\d*\.\d")
_MARKS = [(mark, kind) for kind in DIALECTS for mark in kind.marks]


@dataclass
class _Bar:
    total: int
    count: int = 0
    earlier: int = 0  # counted in earlier passes: many scripts start a bar for each epoch

    @property
    def step(self) -> int:
        return self.earlier + self.count

    @property
    def end(self) -> int | None:
        return self.earlier + self.total if self.total else None

    @property
    def full(self) -> bool:
        return 0 < self.total <= self.count


class LogMetrics(Parser):
    """A metric's step is the one on its line, else the training bar's, else a running count."""

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._restarted = False
        self._kind: type[Dialect] | None = None
        self._own: set[str] = set()  # the names of its metrics
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        self._dialects: dict[type[Dialect], Dialect] = {}  # those that the log may be in
        self._bars: dict[int, _Bar] = {}
        self._latest: _Bar | None = None
        self._training: _Bar | None = None
        self._held: dict[str, float] = {}
        self._epoch, self._earlier, self._stated = -1, 0, 0
        self._stated_steps = False

    def feed(self, data: bytes) -> None:
        for line in CONTROL.sub("", self._text(data)).split("\n"):
            self._take(line[:MAX_PARSED_CHARACTERS])

    def catch_up(self, *, ended: bool) -> None:
        """At the file's end, take the bar that is still being drawn; if `ended`, any last line."""
        last = CONTROL.sub("", self._rest.decode(errors="replace"))
        if ended or (last.rstrip().endswith("]") and _BAR.search(last)):
            self._rest = b""
            self._take(last[:MAX_PARSED_CHARACTERS])
        self._release()

    def _take(self, line: str) -> None:
        if line.startswith(MARK):
            self._release()
            self._restarted |= line.startswith(RESTART_MARK)
            self._begin_attempt()
            return
        if self._read_in_dialect(line):
            return
        lowered = line.lower()
        for hint in _HINTS:
            if hint in lowered:
                break
        else:
            return
        if self._kind is not None:
            self._read_aside(line)
            return
        drawn = _BAR.search(line) if "[" in line else None
        bar = self._advance(drawn) if drawn else None
        self._release()
        stated = _STEP.search(line)
        values = _values(line)
        if not (values and (stated or bar or any(map(_METRIC.search, values)))):
            if _UNREAD_LOSS.search(lowered) and not _SETTINGS.search(line):
                self.metrics.skip("Lines with a loss in no known form", line)
            return
        if stated:
            self._record(self._stated_step(stated, line), values)
            return
        if bar is not None and (self._training is None or "loss" in values):
            self._training = bar
        if self._stated_steps:
            self._record(self._earlier + self._stated, values)
        elif bar is None:
            self._held = values
        else:
            self._record_at_bar(values)

    def _read_in_dialect(self, line: str) -> bool:
        """Whether that settles the line. The first dialect to give a step has the log for good."""
        if self._kind is None:
            for mark, kind in _MARKS:
                if mark in line and kind not in self._dialects:
                    self._dialects[kind] = kind()
        elif self._kind not in self._dialects:
            self._dialects[self._kind] = self._kind()
        for dialect in self._dialects.values():
            values = dialect.read(line)
            if values is None or dialect.step is None:
                continue
            if self._kind is None:  # what came before was its settings
                self._kind, self._held = type(dialect), {}
                self._dialects = {self._kind: dialect}
                self.metrics.start_over(dialect.unit)
            self._own.update(values)
            self.metrics.total = dialect.total
            if values:
                self._record(dialect.step, values)
            self.metrics.step = dialect.step
            return True
        return False

    def _read_aside(self, line: str) -> None:
        """What a callback prints between a dialect's lines."""
        step = next(iter(self._dialects.values())).step
        values = _values(line)
        if step is None or not any(map(_METRIC.search, values)):
            return
        if not self._own.isdisjoint(values):
            self.metrics.skip("Other lines that use the names of the trainer's metrics", line)
        else:
            self._record(step, values)

    def _advance(self, drawn: re.Match[str]) -> _Bar:
        count, total = int(drawn[1] or drawn[3]), int(drawn[2] or 0)
        if self._held and self._training is None:
            self._training = self._bars.get(total)
        if len(self._bars) > 1000:
            self._bars.clear()
        bar = self._latest = self._bars.setdefault(total, _Bar(total))
        if count < bar.count:
            bar.earlier += bar.count
        bar.count = count
        # A bar with no metrics yet still tells how far the run is.
        alone = self._training is None and not self.metrics.series
        if (alone or bar is self._training) and not self._stated_steps:
            self.metrics.step, self.metrics.total = bar.step, bar.end
        return bar

    def _stated_step(self, stated: re.Match[str], line: str) -> int:
        step = int(stated[1])
        if step < self._stated or self._epoch < 0:
            found = _EPOCH.search(line)
            epoch = int(found[1]) if found else 0
            if step < self._stated and epoch > self._epoch:  # steps that count within an epoch
                self._earlier += int(stated[2] or self._stated + (step == 0))
            self._epoch = epoch
        self._stated, self._stated_steps = step, True
        if stated[2]:
            self.metrics.total = self._earlier + int(stated[2])
        return self._earlier + step

    def _release(self) -> None:
        """Printed values wait a line: tqdm then redraws its outermost bar, with the true count."""
        if self._held:
            held, self._held = self._held, {}
            idle = self._training is None or (self._training.full and "loss" in held)
            if idle and self._latest is not None and not self._latest.full:
                self._training = self._latest
            self._record_at_bar(held)

    def _record_at_bar(self, values: dict[str, float]) -> None:
        if self._training is None:
            self._count(values)
        else:
            self.metrics.total = self._training.end
            self._record(self._training.step, values)

    def _count(self, values: dict[str, float]) -> None:
        if not self.metrics.series:
            self.metrics.step = self.metrics.total = None  # that bar was not the training's
        known = [self.metrics.series[name] for name in values if name in self.metrics.series]
        last = max((series.last_step for series in known if len(series)), default=0)
        self._record(int(last) + 1, values)
        if not self.from_start:
            self.metrics.step = None

    def _record(self, step: float, values: dict[str, float]) -> None:
        if self._restarted:
            self._restarted = False
            self.metrics.restart(step, inclusive=True)
        for name, value in values.items():
            series = self.metrics.series.get(name)
            if series is None or (series.last_step, series.last_value) != (step, value):
                self.metrics.add(name, step, value)  # a redrawn bar repeats itself


def _values(line: str) -> dict[str, float]:
    values = {name: value for name, value in pairs(line).items() if name.lower() not in STEP_KEYS}
    return {} if values and _SETTINGS.search(line) else values
