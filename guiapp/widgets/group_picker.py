"""Chooses all bookmarks, those with a tag, or a saved search."""

from __future__ import annotations

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QComboBox

from guiapp.state.bookmarks import Bookmarks
from workers.media.bookmarks.values import Group


class GroupPicker(QComboBox):
    """A group that runs empty stays chosen, so that no other frames take its place unseen."""

    changed = Signal()  # the choice, or the bookmarks

    def __init__(self, bookmarks: Bookmarks) -> None:
        super().__init__()
        self._bookmarks, self._groups = bookmarks, list[Group]()
        self.setAccessibleName("Tag or saved search")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(6)
        self._fill()
        self.currentIndexChanged.connect(self.changed)
        bookmarks.changed.connect(self._fill)

    @property
    def group(self) -> Group:
        return self._groups[self.currentIndex()] if self._groups else Group()

    def set_group(self, group: Group) -> None:
        self.setCurrentIndex(self._groups.index(group))

    def _fill(self) -> None:
        chosen, sizes = self.group, {Group(): 0} | self._bookmarks.groups
        sizes.setdefault(chosen, 0)
        self._groups = list(sizes)
        with QSignalBlocker(self):
            self.clear()
            self.addItems([f"{group.title} ({size:,})" for group, size in sizes.items()])
            self.set_group(chosen)
        self.changed.emit()
