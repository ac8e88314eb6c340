"""Chooses an engine: runtime, precision or saved variant, device and host."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QInputDialog, QMenu

from guiapp import registry, theme
from guiapp.widgets.controls import menu_text
from guiapp.widgets.picker import Picker, add_choice
from guiapp.workspace import Workspace
from workers.backends import load_backend, runs_only_ready_files
from workers.core.errors import FramescopeError, UsageError
from workers.core.settings import like
from workers.core.specs import EngineSpec, ModelSpec

if TYPE_CHECKING:
    from workers.backends.base import Probe

_NOTES = {"fp16-sim": "simulated", "int8-static": "calibrated"}
_AUTOMATIC = "The best engine here for each job. Only indexing may use less than fp32."


def engine_title(engine: EngineSpec | None) -> str:
    if engine is None:
        return "Automatic"
    notes = ["simulated"] if engine.variant == "fp16-sim" else []
    notes += [f"batch {engine.batch_size}"] if engine.batch_size else []
    notes += [f"{key}={value}" for key, value in engine.options.items()]
    as_stored = engine.variant == "fp32" and runs_only_ready_files(engine.backend)
    name = engine.spelt("") if as_stored else str(engine)
    return f"{name} ({', '.join(notes)})" if notes else name


def _place(menu: QMenu, right: int) -> None:
    """Qt keeps a menu on the screen when it opens, but not when it grows afterwards."""
    room = menu.screen().availableGeometry()
    x = min(right, room.right()) + 1 - menu.width()
    y = min(menu.y(), room.bottom() + 1 - menu.height())
    menu.move(max(x, room.left()), max(y, room.top()))


class EnginePicker(Picker):
    """`engine` is None for "Automatic". Set `model` to list only that model's saved variants."""

    changed = Signal(object)  # the EngineSpec, or None

    def __init__(
        self, workspace: Workspace, engine: EngineSpec | None = None, *, automatic: bool = True
    ) -> None:
        super().__init__()
        self._workspace, self._engines, self._automatic = workspace, workspace.engines, automatic
        self.engine = engine
        self.model: ModelSpec | None = None
        self._host_menus: dict[str, QMenu] = {}
        self.setIcon(theme.icon("chip", "muted"))
        self.setAccessibleName("Engine")
        self.choices.aboutToShow.connect(self._engines.refresh)
        self._engines.changed.connect(self._list_changed)
        self._show_title()

    def set_engine(self, engine: EngineSpec | None) -> None:
        if engine != self.engine:
            self.engine = engine
            self._show_title()
            self.changed.emit(engine)

    def state(self) -> dict[str, Any]:
        """JSON values for the next start."""
        engine = self.engine
        if engine is None:
            return {}
        return {"name": str(engine), "batch_size": engine.batch_size, "options": engine.options}

    def restore(self, state: dict[str, Any]) -> None:
        batch_size = max(like(state.get("batch_size"), 0), 0) or None
        given = like(state.get("options"), dict[str, Any]())
        options = {key: str(value) for key, value in given.items()}
        with suppress(UsageError):
            engine = EngineSpec.parse(like(state.get("name"), ""))
            self.set_engine(replace(engine, batch_size=batch_size, options=options))

    def fill(self, menu: QMenu) -> None:
        if self._automatic:
            slot = partial(self.set_engine, None)
            add_choice(menu, "Automatic", slot, tip=_AUTOMATIC, chosen=self.engine is None)
        self._fill_runtimes(menu, "")
        self._host_menus = {}
        menu.addSeparator()
        if problem := self._engines.hosts_problem:
            add_choice(menu, "hosts.json cannot be read", None, tip=problem)
        for host in self._engines.hosts:
            submenu = self._host_menus[host] = menu.addMenu(f"On {menu_text(host)}")
            submenu.setToolTipsVisible(True)
            submenu.aboutToShow.connect(partial(self._open_host, host))
        menu.addSeparator()
        add_choice(menu, "Batch size and options…", self._ask_options if self.engine else None)
        add_choice(menu, "Type an engine…", self._ask, tip="Also to run a graph file of your own")
        manage = partial(self._workspace.call, registry.ENGINES_DIALOG)
        add_choice(menu, "Engines and hosts…", manage)

    def _open_host(self, host: str) -> None:
        self._engines.probe(host)
        self._fill_host(host)

    def _fill_host(self, host: str) -> None:
        self._host_menus[host].clear()
        self._fill_runtimes(self._host_menus[host], host)

    def _fill_runtimes(self, menu: QMenu, host: str) -> None:
        runtimes = self._engines.runtimes.get(host)
        if runtimes is None:
            add_choice(menu, "Connecting…" if host else "Looking for runtimes…", None)
            return
        if isinstance(runtimes, FramescopeError):
            add_choice(menu, runtimes.message[:80], None, tip=str(runtimes))
            return
        for backend, probe in runtimes.items():
            if probe.available:
                menu.addSeparator()
                self._fill_runtime(menu, host, backend, probe)
        menu.addSeparator()
        for backend, probe in runtimes.items():
            if not probe.available:
                add_choice(menu, backend, None, aside="unavailable", tip=probe.reason)

    def _fill_runtime(self, menu: QMenu, host: str, backend: str, probe: Probe) -> None:
        if runs_only_ready_files(backend):  # in whatever precision the file has
            engine = EngineSpec(backend, device=next(iter(probe.devices)) * bool(host), host=host)
            add_choice(
                menu,
                engine_title(engine),
                partial(self.set_engine, engine),
                aside=f"{load_backend(backend).ready_suffixes[0]} files",
                tip=f"{backend} {probe.version}",
                chosen=str(engine) == str(self.engine),
            )
            return
        model = self.model
        saved = {
            variant.name: f"saved for {Path(variant.model).name}"
            for variant in self._engines.variants
            if not backend.startswith("torch")  # saved variants are ONNX recipes
            and (model is None or (variant.task, variant.model) == (model.task, model.name))
        }
        for number, (device, device_name) in enumerate(probe.devices.items()):
            named = device if host or number or len(probe.devices) > 1 else ""
            for variant in [*probe.variants.get(device, ()), *saved]:
                engine = EngineSpec(backend, variant, named, host)
                add_choice(
                    menu,
                    str(engine),
                    partial(self.set_engine, engine),
                    aside=saved.get(variant) or _NOTES.get(variant, ""),
                    tip=f"{backend} {probe.version} on {device_name}",
                    chosen=str(engine) == str(self.engine),
                )

    def _list_changed(self) -> None:
        opened = [host for host, menu in self._host_menus.items() if menu.isVisible()]
        for host in opened:
            menu = self._host_menus[host]
            leftwards, right = menu.x() < self.choices.x(), menu.geometry().right()
            self._fill_host(host)
            _place(menu, right if leftwards else menu.geometry().right())
        if self.choices.isVisible() and not opened:
            self.refill()
            _place(self.choices, self.mapToGlobal(self.rect().bottomRight()).x())

    def _show_title(self) -> None:
        title = engine_title(self.engine) if self.engine or self._automatic else "Choose an engine"
        self.set_title(title, _AUTOMATIC if title == "Automatic" else "")

    def _ask_options(self) -> None:
        from guiapp.dialogs.engines.options_form import OptionsForm

        if self.engine is not None:
            dialog = OptionsForm(self, self.engine)
            dialog.chosen.connect(self.set_engine)
            dialog.open()

    def _ask(self) -> None:
        question, text = "BACKEND[:VARIANT][@[HOST/]DEVICE][=FILE]", str(self.engine or "")
        while True:
            text, accepted = QInputDialog.getText(self, "Engine", question, text=text)
            if not accepted:
                return
            try:
                engine = EngineSpec.parse(text)
                load_backend(engine.backend)
            except UsageError as error:
                question = error.remedy
            else:
                self.set_engine(engine)
                return
