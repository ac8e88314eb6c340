"""The panel's actions and their keys. None is a key of the window's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtGui import QAction, QKeySequence, QShortcut
from PySide6.QtWidgets import QMenu

from guiapp.panels.label.classes import KEYS

if TYPE_CHECKING:
    from guiapp.panels.label.panel import LabelPanel

_ARROWS = {"Left": (-1, 0), "Right": (1, 0), "Up": (0, -1), "Down": (0, 1)}
_ALSO = {"Del": "Backspace", "Shift+Del": "Shift+Backspace", "Ctrl+Shift+Z": "Ctrl+Y"}
_ONCE = ("R", "Shift+R", "D", "M", "H", "Ctrl+R")  # holding the key must not repeat them


def add_actions(panel: LabelPanel) -> dict[str, QAction]:
    """By their keys. Most go into submenus, which keep the panel's menu short."""
    editor, spans, classes = panel.editor, panel.spans, panel.classes
    actions: dict[str, QAction] = {}

    def add(
        menu: QMenu | None, text: str, slot: Callable[[], object], keys: str, **looks: Any
    ) -> None:
        action = actions[keys or text] = panel.add_action(
            text, partial(editor.attempt, slot), keys, **looks
        )
        if keys in _ALSO:
            QShortcut(QKeySequence(_ALSO[keys]), panel).activated.connect(action.trigger)
        if menu is not None:
            menu.addAction(panel.menu_actions.pop())

    def submenu(title: str) -> QMenu:
        menu = QMenu(title, panel)
        panel.menu_actions.append(menu.menuAction())
        return menu

    add(None, "Undo", panel.undo, "Ctrl+Z", icon="undo")
    add(None, "Redo", editor.redo, "Ctrl+Shift+Z", icon="redo")

    menu = submenu("Proposals")
    add(menu, "Accept this frame's proposals", editor.accept_all, "A")
    add(menu, "Accept the selected proposal", editor.accept_selected, "Shift+A")
    add(menu, "Accept the chosen frames as tracks", panel.accept_frames, "Ctrl+R")
    plain = partial(panel.accept_frames, tracked=False)
    add(menu, "Accept the chosen frames, without tracks", plain, "Ctrl+Shift+R")
    add(menu, "Raise the threshold", partial(panel.nudge_threshold, 0.05), "]")
    add(menu, "Lower the threshold", partial(panel.nudge_threshold, -0.05), "[")

    menu = submenu("Boxes")
    add(menu, "Select the next box", partial(editor.select_next, 1), "J")
    add(menu, "Select the previous box", partial(editor.select_next, -1), "K")
    add(menu, "Stop dragging or typing; select none", panel.escape, "Esc")
    add(
        menu,
        "Draw a box in the middle of the view",
        panel.add_box,
        "D",
        icon="shape-rectangle-plus",
    )
    add(menu, "Delete the box", editor.delete, "Del", icon="delete-outline")
    add(menu, "Turn the box into a mask, with SAM 2", panel.masker.make, "M", icon="auto-fix")
    add(menu, "Remove the mask", panel.masker.remove, "Shift+M")
    add(menu, "Zoom to the box, and back", panel.zoom, "Z")
    add(menu, "Hide or show the boxes", lambda: editor.set_hidden(not editor.hidden), "H")

    menu = submenu("Move and resize")
    add(menu, "Switch between the whole box and a corner, to resize", editor.next_grip, "E")
    for step, held in ((1, "Alt"), (10, "Alt+Shift")):
        for arrow, (dx, dy) in _ARROWS.items():
            nudge = partial(editor.nudge, dx * step, dy * step)
            add(menu, f"Move {arrow.lower()} by {step}", nudge, f"{held}+{arrow}")

    menu = submenu("Classes")
    add(menu, "Type a class", classes.start_typing, "L")
    for at in range(KEYS):
        add(menu, f"Class {at + 1}", partial(classes.choose_key, at), str(at + 1))
    add(menu, "Edit the classes on the keys…", classes.ask_order, "")

    menu = submenu("Tracks")
    add(
        menu,
        "Give the whole track this box's class",
        spans.relabel_track,
        "Shift+L",
        icon="tag-multiple-outline",
    )
    add(
        menu, "Delete the whole track", spans.delete_track, "Shift+Del", icon="delete-sweep-outline"
    )
    add(
        menu,
        "Continue the last selected box here",
        editor.continue_track,
        "C",
        icon="content-duplicate",
    )
    add(menu, "Interpolate between corrected frames", spans.interpolate, "P", icon="vector-line")

    menu = submenu("Review")
    add(menu, "Mark as reviewed, and go to the next", panel.review, "R")
    add(menu, "Mark the range as reviewed", spans.review_range, "Shift+R")
    add(menu, "Mark as not reviewed", editor.unreview, "U")
    add(menu, "Next labelled frame", partial(panel.step, 1), ".")
    add(menu, "Previous labelled frame", partial(panel.step, -1), ",")

    add(None, "Export a data set…", panel.export, "Ctrl+E")
    add(None, "Fine-tune…", panel.finetune, "Ctrl+Shift+F")
    for shortcut in panel.findChildren(QShortcut):
        shortcut.setAutoRepeat(shortcut.key().toString() not in _ONCE)
    return actions
