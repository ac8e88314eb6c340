"""The runtimes of one host, each with its engines and their self-test results."""

from __future__ import annotations

from collections.abc import Mapping

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTreeWidget, QTreeWidgetItem

from guiapp import theme
from workers.backends import load_backend, runs_only_ready_files
from workers.backends.base import Probe
from workers.core.specs import EngineSpec
from workers.core.text import counted
from workers.engine.self_test import Check

_NAME, _DEVICE, _STATE = range(3)
_ENGINE, _EXPLANATION = Qt.ItemDataRole.UserRole, Qt.ItemDataRole.UserRole + 1
_MEANINGS = {
    "fp32": "Full precision.",
    "fp16": "Half precision.",
    "fp16-sim": "Half precision, simulated by rounding: for accuracy, not for speed.",
    "bf16": "Brain float: the range of fp32, with fewer digits.",
    "int8": "This runtime's most faithful int8.",
    "int8-static": "int8, calibrated on your footage.",
}


class RuntimeTree(QTreeWidget):
    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[str, QTreeWidgetItem] = {}  # by a runtime's name, or an engine's text
        self.setHeaderLabels(["Runtime", "Device", "State"])
        self.setUniformRowHeights(True)
        self.setIndentation(14)
        self.setAccessibleName("Runtimes")
        self.setColumnWidth(_NAME, 220)
        self.setColumnWidth(_DEVICE, 190)

    @property
    def engine(self) -> EngineSpec | None:
        item = self.currentItem()
        text = item.data(_NAME, _ENGINE) if item else None
        return EngineSpec.parse(text) if text else None

    @property
    def explanation(self) -> str:
        item = self.currentItem()
        return str(item.data(_NAME, _EXPLANATION)) if item else ""

    def show_runtimes(self, host: str, runtimes: Mapping[str, Probe]) -> None:
        self.rows = {}
        self.clear()
        for name, probe in sorted(runtimes.items(), key=lambda entry: not entry[1].available):
            item = self.rows[name] = QTreeWidgetItem(self, [f"{name}  {probe.version}".strip()])
            if probe.available:
                self._add_engines(item, host, name, probe)
            else:
                item.setIcon(_NAME, theme.icon("minus-circle-outline", "faint"))
                item.setText(_STATE, "Unavailable")
                item.setData(_NAME, _EXPLANATION, probe.reason)
                for column in (_NAME, _STATE):
                    item.setForeground(column, theme.colour("muted"))
        self.expandAll()

    def _add_engines(self, parent: QTreeWidgetItem, host: str, name: str, probe: Probe) -> None:
        parent.setIcon(_NAME, theme.icon("chip", "accent"))
        parent.setText(_DEVICE, ", ".join(dict.fromkeys(probe.devices.values())))
        parent.setText(_STATE, "Available")
        devices = "; ".join(f"{device}: {title}" for device, title in probe.devices.items())
        summary = f"{name} {probe.version}, with {counted(len(probe.devices), 'device')}."
        parent.setData(_NAME, _EXPLANATION, f"{summary} {devices}")
        for device, variants in probe.variants.items():
            for variant in variants:
                engine = str(EngineSpec(name, variant, device, host))
                item = self.rows[engine] = QTreeWidgetItem(parent, [variant, device])
                item.setData(_NAME, _ENGINE, engine)
                item.setData(_NAME, _EXPLANATION, f"{engine}. {_MEANINGS.get(variant, '')}")
                if variant in load_backend(name).ready_only or runs_only_ready_files(name):
                    item.setText(_STATE, "From a ready file only")

    def show_check(self, check: Check) -> None:
        item = self.rows[str(check.engine)]
        error = "" if check.error is None else f", error {check.error:.1e}"
        item.setText(_STATE, f"{'Passed' if check.passed else 'Failed'}{error}")
        icon = ("check-circle", "good") if check.passed else ("alert-circle", "bad")
        item.setIcon(_STATE, theme.icon(*icon))
        if not check.passed:
            item.setData(_NAME, _EXPLANATION, f"{check.engine}. {check.problem}")
