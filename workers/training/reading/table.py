"""Metrics in a CSV file, as trainers write it and as spreadsheets save it again."""

from __future__ import annotations

import csv
import re

from workers.training.reading.formats import (
    MAX_NAME_CHARACTERS,
    NOT_METRICS,
    STEP_KEYS,
    Parser,
    as_number,
    as_step,
)
from workers.training.reading.series import EPOCH, STEP, Metrics

_SEPARATORS = ",;\t|"
_AXES = (*STEP_KEYS, EPOCH)
_LONG_FORM = ["step", "key", "value"]
_MISSING = {"", "na", "n/a", "#n/a", "none", "null", "-"}
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\2\d{3})*)(?:(?!\2)([.,])(\d+))?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,500 may be 1500 or 1.5
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_AMBIGUOUS = "Rows with an ambiguous 1.000 or 1,000; save them with no thousands separator"
_UNENDED = "A last row with no line end, which may be cut short"


class Csv(Parser):
    """Rows of `step,key,value`, as in DiffSynth-Studio's loss.csv; or a column for each metric.

    A row waits for its line end: `1.5e-05` that a kill cut short would still read as a number.
    """

    has_header = True

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._columns: list[str] = []
        self._axis = 0  # the column of the step
        self._separator = ""
        self._decimal = ""  # the decimal mark, once a number has shown it
        self._recent = (float("-inf"), float("-inf"))  # the last two steps

    def feed(self, data: bytes) -> None:
        for line in self._text(data).split("\n"):
            if not line.strip(f'{_SEPARATORS} "\0'):
                continue
            if "\0" in line:
                self.metrics.skip("Lines that are not UTF-8 text", line.replace("\0", ""))
                continue
            try:
                self._take(line)
            except csv.Error:
                self.metrics.skip("Lines that are not CSV", line)
            except _AmbiguousError:
                self.metrics.skip(_AMBIGUOUS, line)

    def catch_up(self, *, ended: bool) -> None:
        self.metrics.skipped.pop(_UNENDED, None)
        if last := self._rest.decode(errors="replace").strip("\0 "):
            self.metrics.skip(_UNENDED, last)

    def _take(self, line: str) -> None:
        if not self._columns and not self._find_form(line):
            self.metrics.skip("Lines under no header with a step or epoch column", line)
            return
        cells = _split(line, self._separator)
        if _is_header(cells):
            self._take_header(cells)
        elif any(cells[len(self._columns) :]):
            self.metrics.skip(
                "Rows with more cells than the header, as from an unquoted 1,000", line
            )
        else:
            self._take_row(cells, line)

    def _find_form(self, line: str) -> bool:
        """From a header, or a row of the long form, which needs none."""
        for separator in _SEPARATORS:
            cells = _split(line, separator)
            long = len(cells) == 3 and cells[0][:1].isdigit() and cells[1][:1].isalpha()
            if _is_header(cells) or (long and re.match(r"[-+.\d]|(?i:nan|inf)", cells[2])):
                self._columns, self._separator = _LONG_FORM, separator
                return True
        return False

    def _take_header(self, cells: list[str]) -> None:
        known = (*NOT_METRICS, EPOCH, "key", "value")
        self._columns = []
        for cell in cells:
            name = _word(cell) if _word(cell) in known else cell[:MAX_NAME_CHARACTERS]
            if name and name in self._columns:
                self.metrics.skip("Columns that repeat a name", name)
                name = "time"  # as that one, it is passed over
            self._columns.append(name)
        axis = next(key for key in _AXES if key in self._columns)
        self._axis = self._columns.index(axis)
        self.metrics.unit = EPOCH if axis == EPOCH else STEP

    def _take_row(self, cells: list[str], line: str) -> None:
        if not self._decimal:
            self._learn_decimal(cells)
        step = self._step(cells[self._axis]) if self._axis < len(cells) else None
        if step is None:
            self.metrics.skip("Rows with no step", line)
            return
        before, last = self._recent
        self._recent = (last, step)
        if before > last > step:
            self.metrics.skip("Rows whose steps keep falling; sort them, lowest first", line)
            return
        row = dict(zip(self._columns, cells, strict=False))
        del row[self._columns[self._axis]]
        if "key" in row:
            row = {row["key"][:MAX_NAME_CHARACTERS]: row.get("value", "")}
        for name, cell in row.items():
            if name in NOT_METRICS or cell.lower() in _MISSING:
                continue
            if not name or (name[0].isdigit() and as_number(name) is not None):
                if any(self._columns[:1]):  # else it is pandas' index
                    self.metrics.skip("Values with no name", line)
            elif (value := self._number(cell)) is None:
                self.metrics.skip("Cells that are not numbers", f"{name} = {cell}")
            else:
                self.metrics.add(name, step, value)

    def _learn_decimal(self, cells: list[str]) -> None:
        for cell in cells:
            if not _EITHER_WAY.fullmatch(cell):
                if fraction := _FRACTION.fullmatch(cell):
                    self._decimal = fraction[1]
                elif (grouped := _GROUPED.fullmatch(cell)) and grouped[3]:
                    self._decimal = grouped[3]

    def _step(self, cell: str) -> float | None:
        """Nobody writes out a whole number's decimals, so there a decimal mark is in doubt too."""
        found = _EITHER_WAY.fullmatch(cell)
        if not found or self.metrics.unit == EPOCH:
            return as_step(self._number(cell))
        if found[1] == (self._decimal or ".") or not (self._decimal or self._separator == ","):
            raise _AmbiguousError
        return float(cell.replace(found[1], ""))

    def _number(self, cell: str) -> float | None:
        if found := _EITHER_WAY.fullmatch(cell):
            if not self._decimal and found[1] == "," and self._separator != ";":
                raise _AmbiguousError
            return float(cell.replace(found[1], "." if self._decimal in ("", found[1]) else ""))
        if grouped := _GROUPED.fullmatch(cell):
            return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[4] or 0}")
        return as_number(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


class _AmbiguousError(ValueError):
    pass


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_header(cells: list[str]) -> bool:
    if len(cells) < 2 or cells[0][:1].isdigit():  # in the long form, a key may be `epoch`
        return False
    return any(_word(cell) in _AXES for cell in cells) and all(as_number(c) is None for c in cells)


def _word(cell: str) -> str:
    """`Global step` is `global_step`."""
    word = cell.lower()
    return word if word in NOT_METRICS else word.replace(" ", "_")
