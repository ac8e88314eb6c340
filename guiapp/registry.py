"""The panels and dialogs, one line each. Their modules are imported when they are first needed."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any, Literal

Area = Literal["left", "right", "bottom"]


@dataclass(frozen=True)
class PanelEntry:
    name: str  # for `Workspace.show_panel`, and the key of its saved state
    title: str
    area: Area
    target: str  # "module:Class" under guiapp; a `Panel`
    shortcut: str
    task: str = ""  # model cards for this task go to its `use_model`
    height: float = 0  # at the bottom: the share of the window that it needs
    occasional: bool = False  # it has a tab only once it is used, so that the tabs stay few


PANELS = (
    PanelEntry("library", "Library", "left", "panels.library.panel:LibraryPanel", "Ctrl+L"),
    PanelEntry(
        "bookmarks", "Bookmarks", "left", "panels.bookmarks.panel:BookmarksPanel", "Ctrl+Shift+B"
    ),
    PanelEntry("search", "Search", "right", "panels.search.panel:SearchPanel", "Ctrl+1", "embed"),
    PanelEntry("detect", "Detect", "right", "panels.detect.panel:DetectPanel", "Ctrl+2", "detect"),
    PanelEntry("match", "Match", "right", "panels.match.panel:MatchPanel", "Ctrl+3", "match"),
    PanelEntry(
        "segment", "Segment", "right", "panels.segment.panel:SegmentPanel", "Ctrl+4", "segment"
    ),
    PanelEntry(
        "classify",
        "Classify",
        "right",
        "panels.classify:ClassifyPanel",
        "Ctrl+6",
        "classify",
        occasional=True,
    ),
    PanelEntry(
        "tensor",
        "Tensor",
        "right",
        "panels.tensor.panel:TensorPanel",
        "Ctrl+7",
        "tensor",
        occasional=True,
    ),
    PanelEntry(
        "label", "Label", "right", "panels.label.panel:LabelPanel", "Ctrl+8", occasional=True
    ),
    PanelEntry("compare", "Compare", "right", "panels.compare.panel:ComparePanel", "Ctrl+5"),
    PanelEntry("jobs", "Jobs", "bottom", "panels.jobs:JobsPanel", "Ctrl+J"),
    PanelEntry(
        "training", "Training", "bottom", "panels.training.panel:TrainingPanel", "Ctrl+T", "", 0.5
    ),
)

# Functions that take the workspace.
ENGINES_DIALOG = "dialogs.engines.dialog:show_engines"
SETTINGS_DIALOG = "dialogs.settings:show_settings"
SHORTCUTS_DIALOG = "dialogs.shortcuts:show_shortcuts"
ABOUT_DIALOG = "dialogs.about:show_about"

# What opens a dropped file, by its suffix: functions that take the workspace and the path.
FILE_OPENERS = dict.fromkeys((".onnx", ".tflite", ".xml", ".toml"), "dialogs.cards:open_model_file")


def load(target: str) -> Any:
    module, _, attribute = target.partition(":")
    return getattr(importlib.import_module(f"guiapp.{module}"), attribute)
