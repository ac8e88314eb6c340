"""Asks for the tags and the note of one bookmark, or of several."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QCompleter, QDialog, QLineEdit, QPlainTextEdit

from guiapp.widgets.controls import STRETCH, ElidedLabel, Grow, button, column, label, row
from guiapp.widgets.messages import Banner
from guiapp.workspace import Workspace
from workers.core.errors import UsageError
from workers.core.frames import FrameRange
from workers.core.text import counted
from workers.media.bookmarks.values import Bookmark, checked_note, checked_tags


class _TagCompleter(QCompleter):
    """Completes what follows the last comma."""

    def __init__(self, tags: list[str], field: QLineEdit) -> None:
        super().__init__(tags, field)
        self._field = field
        self.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)

    def splitPath(self, path: str) -> list[str]:
        return [path.rpartition(",")[2].strip() or ","]

    def pathFromIndex(self, index: QModelIndex | QPersistentModelIndex) -> str:
        before, comma, _ = self._field.text().rpartition(",")
        return f"{before}, {index.data()}" if comma else str(index.data())


class BookmarkDialog(QDialog):
    """For several, it shows the tags that they share, and adds its note to theirs."""

    def __init__(self, workspace: Workspace, chosen: Sequence[Bookmark | FrameRange]) -> None:
        super().__init__(workspace.window)
        self.setWindowTitle("Bookmark")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._bookmarks = workspace.bookmarks
        self._new = [one for one in chosen if isinstance(one, FrameRange)]
        self._old = [*{one.id: one for one in chosen if isinstance(one, Bookmark)}.values()]
        self._several = len(self._new) + len(self._old) > 1
        first = self._old[0] if self._old and not self._new else None
        tags = first.tags if first else ()
        self._shared = [tag for tag in tags if all(tag in one.tags for one in self._old)]
        frames = (self._new or [self._old[0].frames])[0]
        what = f"{frames.span.capitalize()} of {frames.source.name}"
        heading = ElidedLabel(
            counted(len(chosen), "bookmark") if self._several else what, "heading"
        )
        self.tags = QLineEdit(", ".join(self._shared), placeholderText="night, false positive")
        self.tags.setAccessibleName("Tags")
        known = [group.name for group in self._bookmarks.groups if group.kind == "tag"]
        self.tags.setCompleter(_TagCompleter(known, self.tags))
        self.note = QPlainTextEdit(tabChangesFocus=True)
        self.note.setAccessibleName("Note")
        self.note.setPlainText(first.note if first and not self._several else "")
        self.note.moveCursor(self.note.textCursor().MoveOperation.End)
        self._shown_note = self.note.toPlainText()
        self.banner = Banner()
        self.remove = button("Remove", self._remove)
        save = button("Save", self.accept, primary=True, tip="Enter; in the note, Ctrl+Enter")
        save.setDefault(True)
        for keys in ("Ctrl+Return", "Ctrl+Enter"):
            QShortcut(QKeySequence(keys), self).activated.connect(self.accept)
        fields = (
            *(label("Tags, with commas between them", "muted"), self.tags),
            *(label("Add to each note" if self._several else "Note", "muted"), Grow(self.note)),
        )
        end = row(self.remove, STRETCH, button("Cancel", self.reject), save)
        self.setLayout(column(heading, *fields, self.banner, end, margin=14))
        self.remove.setVisible(bool(self._old))
        self.resize(420, 270)
        self.tags.setFocus(Qt.FocusReason.OtherFocusReason)

    def accept(self) -> None:
        typed = self.note.toPlainText()
        try:
            tags, note = checked_tags([self.tags.text()]), checked_note(typed)
        except UsageError as error:
            self.banner.show_error(error)
            return
        for old in self._old:
            own = [tag for tag in old.tags if tag not in self._shared]
            text = f"{old.note}\n{note}".strip() if self._several else note
            self._bookmarks.edit(
                old, [*own, *tags], old.note if typed == self._shown_note else text
            )
        if self._new:
            self._bookmarks.add(self._new, tags, note)
        super().accept()

    def _remove(self) -> None:
        self._bookmarks.remove([one.id for one in self._old])
        self.reject()
