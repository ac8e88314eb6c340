"""The controls that choose among a model's boxes, without running it again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QMenu, QWidget

from guiapp.widgets.controls import STRETCH, menu_text, plain_tip, row
from guiapp.widgets.picker import Picker, add_choice
from workers.tasks.detect.drawing import Look

_SHORT_MENU = 12  # longer lists of classes are split by their first letters


class ShapeToggles(QWidget):
    """What is drawn of each object, for a model that gives masks or poses."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.boxes, self.masks, self.poses = ticks = [*map(QCheckBox, ("Boxes", "Masks", "Poses"))]
        self.offered = False
        self.setToolTip(plain_tip("On screen, and in exported pictures. COCO and YOLO keep it all"))
        self.setLayout(row(*ticks, STRETCH, gap=12))
        for tick in ticks:
            tick.setChecked(True)
            tick.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # after a click, Space still plays
            tick.toggled.connect(self.changed)

    @property
    def look(self) -> Look:
        boxes = self.boxes.isChecked() or not self.offered
        return Look(boxes=boxes, masks=self.masks.isChecked(), poses=self.poses.isChecked())

    def offer(self, shapes: Sequence[str]) -> None:
        self.offered = "masks" in shapes or "keypoints" in shapes
        self.masks.setVisible("masks" in shapes)
        self.poses.setVisible("keypoints" in shapes)


class ClassFilter(Picker):
    """`chosen` is None for all classes. Those in the frame come first in the menu."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Classes")
        self.chosen: tuple[str, ...] | None = None
        self.counts: Counter[str] = Counter()
        self._labels: tuple[str, ...] = ()
        self.choose(())

    def set_labels(self, labels: tuple[str, ...]) -> None:
        """A chosen class that the model no longer has is dropped, without `changed`."""
        if labels != self._labels:
            self._labels = labels
            self._set([name for name in self.chosen or () if name in labels])

    def choose(self, names: Sequence[str]) -> None:
        self._set(names)
        self.changed.emit()

    def _tick(self, name: str) -> None:
        self.choose(sorted(set(self.chosen or ()) ^ {name}))

    def fill(self, menu: QMenu) -> None:
        add_choice(menu, "All classes", partial(self.choose, ()), chosen=self.chosen is None)
        menu.addSeparator()
        names = [name for name in dict.fromkeys(self._labels) if name != "N/A"]
        if len(names) <= _SHORT_MENU:
            self._add(menu, names)
            return
        self._add(menu, [*dict(self.counts.most_common(20)), *(self.chosen or ())])
        menu.addSeparator()
        names.sort(key=str.casefold)
        step = max(_SHORT_MENU + 8, len(names) // 20)
        for start in range(0, len(names), step):
            part = names[start : start + step]
            self._add(menu.addMenu(menu_text(f"{part[0][:16]} – {part[-1][:16]}")), part)

    def _add(self, menu: QMenu, names: Sequence[str]) -> None:
        for name in dict.fromkeys(names):
            count, chosen = str(self.counts[name] or ""), name in (self.chosen or ())
            add_choice(menu, name, partial(self._tick, name), aside=count, chosen=chosen)

    def _set(self, names: Sequence[str]) -> None:
        self.chosen = tuple(names) or None
        title = ", ".join(names) or "All classes"
        self.set_title(title, f"{title}\nTick classes to show, count and export only those")
