"""Settings: the theme, and the caches with their sizes and their cap."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QDoubleSpinBox, QGridLayout, QPushButton

from guiapp import theme
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    button,
    column,
    combo,
    form,
    label,
    plain_tip,
    row,
)
from guiapp.widgets.messages import Banner
from guiapp.workspace import Workspace
from workers.core import caches
from workers.core.paths import cache_dir, data_dir, log_dir
from workers.thread import WorkerThread

_ABOUT_CACHES = (
    "Whatever is cleared is made again when it is needed. Above the cap, the least recently used "
    "files go first. Indexes, comparisons, variants, runs and downloaded weights are never touched."
)


def show_settings(workspace: Workspace) -> None:
    SettingsDialog(workspace).open()


class SettingsDialog(QDialog):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.window)
        self.setWindowTitle("Settings")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._workspace = workspace
        self._worker = WorkerThread("caches", self)
        self.theme = combo(*(mode.capitalize() for mode in theme.MODES))
        self.theme.setCurrentIndex(theme.MODES.index(theme.mode()))
        self.theme.setFixedWidth(130)
        self.theme.currentIndexChanged.connect(lambda at: workspace.set_theme(theme.MODES[at]))
        self.cap = QDoubleSpinBox(maximum=caches.MOST_CAP_GB, decimals=1, suffix=" GB")
        self.cap.setValue(caches.cap_gb(workspace.settings))
        self.cap.setKeyboardTracking(False)
        self.cap.valueChanged.connect(partial(caches.set_cap, workspace.settings))
        self.total = label("Measuring…", "muted")
        self.banner = Banner()
        self.sizes = {name: label("…") for name in caches.DESCRIPTIONS}
        self.clear_buttons = {name: self._clear_button("Clear", name) for name in self.sizes}
        self.clear_all = self._clear_button("Clear all", None)
        table = QGridLayout()
        table.setVerticalSpacing(4)
        table.setHorizontalSpacing(12)
        table.setColumnStretch(0, 1)
        for at, (name, description) in enumerate(caches.DESCRIPTIONS.items()):
            table.addWidget(label(description), at, 0)
            table.addWidget(self.sizes[name], at, 1, Qt.AlignmentFlag.AlignRight)
            table.addWidget(self.clear_buttons[name], at, 2)
        folders = {"Data": data_dir(), "Caches": cache_dir(), "Log": log_dir()}
        close = button("Close", self.accept, primary=True)
        close.setDefault(True)
        layout = column(
            row(label("Theme", "heading"), STRETCH, self.theme),
            column(
                label("Caches", "heading"),
                label(_ABOUT_CACHES, "muted", wrap=True),
                table,
                row(label("Size cap"), self.cap, STRETCH, self.total, self.clear_all, gap=12),
                self.banner,
            ),
            column(
                label("Folders", "heading"),
                form(*((name, ElidedLabel(str(path))) for name, path in folders.items())),
            ),
            row(label("FRAMESCOPE_HOME moves these folders.", "muted"), STRETCH, close),
            margin=18,
            gap=18,
        )
        self.setLayout(layout)
        self.resize(500, self.heightForWidth(500))
        self.finished.connect(self._finish)
        workspace.closing.connect(self.reject)
        self._run(lambda: None)

    def _clear_button(self, text: str, name: str | None) -> QPushButton:
        clear = button(text, partial(self._run, partial(caches.clear, name)))
        clear.setAutoDefault(False)
        if self._workspace.jobs.running:
            clear.setEnabled(False)
            clear.setToolTip(plain_tip("A job is running, and may be using the caches"))
        return clear

    def _run(self, change: Callable[[], object]) -> None:
        def work() -> list[caches.CacheSize]:
            change()
            return caches.sizes()

        self._worker.submit(work, self._show, on_error=self.banner.show_error)

    def _show(self, sizes: list[caches.CacheSize]) -> None:
        known = {size.name: size.bytes for size in sizes}
        for name, text in self.sizes.items():
            text.setText(caches.size_text(known.get(name, 0)))
        self.total.setText(f"{caches.size_text(sum(known.values()))} in all")

    def _finish(self) -> None:
        self._worker.close()
        self._workspace.trim_caches()
