"""The table of a source's objects: colour, name, phrase, and their state on this frame."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import (
    QHeaderView,
    QLineEdit,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from guiapp.widgets.controls import plain_tip
from workers.core.text import MAX_PROMPT_CHARACTERS
from workers.tasks.segment.following.objects import NamedObject, clean_text

NAME, PHRASE, HERE = range(3)
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_Index = QModelIndex | QPersistentModelIndex
_TIPS = (
    "Double-click to rename it. Untick it to hide it, and to leave it out of Follow and Export.",
    "Double-click to describe it for training, as in: a red car",
)


class _Editors(QStyledItemDelegate):
    def createEditor(self, parent: QWidget, option: QStyleOptionViewItem, index: _Index) -> QWidget:
        if index.column() == HERE:
            return None  # type: ignore[return-value]
        editor = QLineEdit(parent, maxLength=MAX_PROMPT_CHARACTERS)
        editor.setStyleSheet("padding: 0 2px; min-height: 0; border-radius: 2px")
        return editor

    def initStyleOption(self, option: QStyleOptionViewItem, index: _Index) -> None:
        super().initStyleOption(option, index)
        if index.column() == PHRASE and not index.data():
            option.text = "Describe it…"
            option.features |= QStyleOptionViewItem.ViewItemFeature.HasDisplay
            option.font.setItalic(True)


class ObjectList(QTreeWidget):
    chosen = Signal(str)  # an id
    edited = Signal(object, object)  # the NamedObject, before and after
    ticked = Signal(str, bool)

    def __init__(self) -> None:
        super().__init__()
        self._objects: Sequence[NamedObject] = ()
        self.setAccessibleName("Objects")
        self.setHeaderLabels(["Object", "Phrase", "Here"])
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setItemDelegate(_Editors(self))
        self.setEditTriggers(self.EditTrigger.DoubleClicked | self.EditTrigger.EditKeyPressed)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # after a click, the arrows still step frames
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.setMinimumHeight(90)
        self.header().setStretchLastSection(False)
        for number in (NAME, PHRASE):
            self.header().setSectionResizeMode(number, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(HERE, 62)
        self.headerItem().setTextAlignment(HERE, _RIGHT)
        self.headerItem().setToolTip(HERE, "On this frame: your prompt, or how sure the model is")
        self.itemSelectionChanged.connect(self._selected)
        self.itemChanged.connect(self._changed)

    def fill(
        self,
        objects: Sequence[NamedObject],
        states: Sequence[str],
        chosen: str,
        unticked: Collection[str],
    ) -> None:
        """Rows are kept where they can be, so that typing outlasts a job's updates."""
        with QSignalBlocker(self):
            if [one.id for one in objects] != [one.id for one in self._objects]:
                self.clear()
                self.addTopLevelItems([_row() for _ in objects])
            self._objects = objects
            for number, (one, state) in enumerate(zip(objects, states, strict=True)):
                item = self.topLevelItem(number)
                assert item is not None
                for place, text in enumerate((one.name, one.phrase, state)):
                    item.setText(place, text)
                item.setData(NAME, Qt.ItemDataRole.DecorationRole, QColor(*one.colour))
                hidden = one.id in unticked
                item.setCheckState(
                    NAME, Qt.CheckState.Unchecked if hidden else Qt.CheckState.Checked
                )
                for place, (text, tip) in enumerate(
                    zip((one.name, one.phrase), _TIPS, strict=True)
                ):
                    item.setToolTip(place, plain_tip(f"{text}\n{tip}".strip()))
                item.setSelected(one.id == chosen)

    def edit_chosen(self, place: int) -> None:
        for item in self.selectedItems():
            self.editItem(item, place)

    def _selected(self) -> None:
        for item in self.selectedItems():
            self.chosen.emit(self._objects[self.indexOfTopLevelItem(item)].id)

    def _changed(self, item: QTreeWidgetItem, place: int) -> None:
        one, text = self._objects[self.indexOfTopLevelItem(item)], clean_text(item.text(place))
        if place == PHRASE:
            self.edited.emit(one, replace(one, phrase=text))
        elif item.text(NAME) != one.name:
            self.edited.emit(one, replace(one, name=text or one.name))
        else:
            self.ticked.emit(one.id, item.checkState(NAME) == Qt.CheckState.Checked)


def _row() -> QTreeWidgetItem:
    item = QTreeWidgetItem()
    item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
    item.setTextAlignment(HERE, _RIGHT)
    return item
