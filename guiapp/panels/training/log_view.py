"""The Log page. It holds one page of lines at a time; a search reads the whole file."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QFontDatabase, QTextCursor, QTextFormat
from PySide6.QtWidgets import QLineEdit, QListWidget, QPlainTextEdit, QTextEdit, QWidget

from guiapp import theme
from guiapp.widgets.controls import Grow, holding, label, row, tool_button
from workers.thread import WorkerThread
from workers.training.reading import log_text
from workers.training.reading.log_text import Line, Tail

MOST_MATCHES = 1000
_SHOWN_CHARACTERS = 300


def text_box() -> QPlainTextEdit:
    box = QPlainTextEdit(readOnly=True, undoRedoEnabled=False)
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setPointSizeF(box.font().pointSizeF() * 0.95)
    box.setFont(font)
    return box


def _first_matches(path: Path, wanted: str) -> Iterator[list[Line]]:
    left = MOST_MATCHES
    for found in log_text.search(path, wanted):
        yield found[:left]
        left -= len(found)
        if left <= 0:
            return


class LogView(QWidget):
    failed = Signal(object)

    def __init__(self, worker: WorkerThread, pager: WorkerThread) -> None:
        super().__init__()
        self._worker, self._pager = worker, pager
        self._path: Path | None = None
        self._tail = Tail()
        self._written: Tail | None = None  # what the box holds, while it follows the end
        self._following = True
        self._lines: list[Line] = []

        self.text = text_box()
        self.text.setAccessibleName("Log")
        self.text.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.text.setMaximumBlockCount(log_text.PAGE_LINES + 1)
        self.matches = QListWidget()
        self.matches.setUniformItemSizes(True)
        self.matches.hide()
        self.matches.setFont(self.text.font())
        self.matches.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.matches.currentRowChanged.connect(self._show_match)
        self.field = QLineEdit(placeholderText="Search the whole log", clearButtonEnabled=True)
        self.field.setFixedWidth(170)
        self.field.setMaxLength(1000)
        self.count = label(role="muted")
        self._debounce = QTimer(self, interval=250, singleShot=True)
        self._debounce.timeout.connect(self._search)
        self.field.textChanged.connect(lambda: self._debounce.start())
        self.field.returnPressed.connect(self._next)
        self.follow_button = tool_button("arrow-collapse-down", "Follow the end", self.follow)
        self.controls = holding(row(self.count, self.field, self.follow_button))
        self.setLayout(row(Grow(self.matches, 2), Grow(self.text, 3)))

    def show_log(self, path: Path | None, tail: Tail) -> None:
        self._tail = tail
        if path != self._path:
            self._path = path
            self._search()
        elif self._following and self.isVisible():
            self._write_tail()

    def follow(self) -> None:
        self._pager.cancel_all()
        self._following, self._written = True, None
        self.text.setExtraSelections([])
        if self.isVisible():
            self._write_tail()

    def _write_tail(self) -> None:
        tail, before, bar = self._tail, self._written, self.text.verticalScrollBar()
        if before and (before.count, before.unended) == (tail.count, tail.unended):
            return
        if before and (bar.value() < bar.maximum() or self.text.textCursor().hasSelection()):
            return  # the user is reading; the end is caught up with when they go back to it
        new = tail.count - before.count if before else -1
        if 0 <= new < len(tail.lines) // 2:
            cursor = QTextCursor(self.text.document().lastBlock())
            cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
            cursor.insertText("\n".join([*tail.lines[len(tail.lines) - new :], tail.unended]))
        else:
            self.text.setPlainText("\n".join([*tail.lines, tail.unended]))
        self._written = tail
        bar.setValue(bar.maximum())

    def _search(self) -> None:
        self._debounce.stop()
        self._worker.cancel_all()
        wanted, self._lines = self.field.text(), []
        self.matches.clear()
        self.matches.setVisible(bool(wanted))
        self.count.setText("Searching…" if wanted and self._path else "")
        self.follow()
        if wanted and self._path is not None:
            self._worker.submit(
                partial(_first_matches, self._path, wanted),
                self._searched,
                on_event=self._found,
                on_error=self.failed.emit,
            )

    def _found(self, lines: list[Line]) -> None:
        self._lines += lines
        self.matches.addItems([f"{one.number}  {one.text[:_SHOWN_CHARACTERS]}" for one in lines])
        if self._lines and self.matches.currentRow() < 0:
            self.matches.setCurrentRow(0)

    def _searched(self, _: None) -> None:
        count = len(self._lines)
        self.count.setText(f"First {count:,}" if count >= MOST_MATCHES else f"{count:,} found")

    def _next(self) -> None:
        if self._debounce.isActive() or not self._lines:
            self._search()
        else:
            self.matches.setCurrentRow((self.matches.currentRow() + 1) % len(self._lines))

    def _show_match(self, at: int) -> None:
        if 0 <= at < len(self._lines) and self._path is not None:
            self._pager.cancel_all()
            read = partial(log_text.page_around, self._path, self._lines[at].offset)
            self._pager.submit(read, self._show_page, on_error=self.failed.emit)

    def _show_page(self, page: tuple[list[str], int]) -> None:
        lines, at = page
        self._following = False
        self.text.setPlainText("\n".join(lines))
        mark = QTextEdit.ExtraSelection()
        mark.cursor = QTextCursor(self.text.document().findBlockByNumber(at))
        mark.format.setBackground(theme.colour("accent", 70))
        mark.format.setProperty(QTextFormat.Property.FullWidthSelection, True)
        self.text.setExtraSelections([mark])
        self.text.setTextCursor(mark.cursor)
        self.text.centerCursor()
