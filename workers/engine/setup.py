"""Settles how an engine spec will be honoured, or says why it cannot be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from workers.backends import load_backend
from workers.backends.base import AS_IS, AS_IS_CALIBRATED, Backend, Probe
from workers.core.errors import EngineUnavailableError, InputError, StorageError, UsageError
from workers.core.specs import EngineSpec
from workers.engine.choice import backend_for_file
from workers.graph.graph_files import users_file
from workers.graph.variants.recipe import BUILT_IN_NAMES, KINDS, Recipe, built_in
from workers.graph.variants.saved import SavedVariant, find_variant, saved_variants
from workers.models.files import kinds, ready


@dataclass(frozen=True)
class EngineSetup:
    spec: EngineSpec  # with its device filled in
    backend: Backend
    probe: Probe
    precision: str  # as `BuildRequest.precision`
    recipe: Recipe | None = None
    saved: SavedVariant | None = None
    backend_calibrates: bool = False

    @property
    def file(self) -> Path | None:
        """What takes the place of the model's main graph: the user's file, or a saved one."""
        return (self.saved and self.saved.graph_path) or self.spec.file


def set_up(spec: EngineSpec, file: Path | None = None) -> EngineSetup:
    """`file` is the user's own that is the main graph, whether the engine or the model names it."""
    if spec.host:
        from workers.engine.remote.backend import connect

        backend = connect(spec.host, spec.backend)
    else:
        backend = load_backend(spec.backend)
    try:
        return _set_up_on(backend, spec, spec.file or file)
    except BaseException:
        backend.close()
        raise


def cannot_load(backend: str, file: Path) -> EngineUnavailableError:
    return EngineUnavailableError(
        f"{backend} cannot load {file}.",
        f"Run it on {backend_for_file(file)}, or give {backend} a file in a format of its own.",
    )


def _set_up_on(backend: Backend, spec: EngineSpec, file: Path | None) -> EngineSetup:
    probe = backend.probe()
    where = f" on {spec.host}" if spec.host else ""
    if not probe.available:
        raise EngineUnavailableError(f"{spec.backend} is not available{where}.", probe.reason)
    if unknown := sorted(set(spec.options) - set(backend.option_keys())):
        raise UsageError(
            f"{spec.backend} has no option {unknown[0]!r}.",
            f"Its options: {', '.join(backend.option_keys()) or 'none'}.",
        )
    if spec.file is not None and not spec.file.is_file():
        raise InputError(f"The engine's file {spec.file} does not exist.")
    if spec.file is not None:
        kinds.require_model(spec.file)
    device = spec.device or next(iter(probe.devices))
    if device not in probe.devices and f"{device}:0" in (*probe.devices, *probe.withheld):
        device += ":0"
    if why := probe.withheld.get(device):
        raise EngineUnavailableError(f"{spec.backend} cannot use {device}{where}.", why)
    if device not in probe.devices:
        raise EngineUnavailableError(
            f"{spec.backend} has no device {device}{where}.",
            f"Its devices: {', '.join(probe.devices)}. `framescope engines` says what to install.",
        )
    spec = replace(spec, device=device)
    offered = probe.variants[device]
    traits = tuple(probe.int8_traits.get(device, ()))

    if why := probe.withheld.get(f"{spec.variant}@{device}"):
        if file is not None and file.suffix.lower() in backend.ready_suffixes:
            return EngineSetup(spec, backend, probe, "fp32")  # it runs as it was built
        raise EngineUnavailableError(
            f"{spec.backend} does not run {spec.variant} on {device}{where}.",
            f"{why} It has: {', '.join(offered)}.",
        )
    if file is not None and file.is_file() and _runs_as_stored(backend, spec, offered, file):
        return EngineSetup(spec, backend, probe, "fp32")
    if spec.variant in offered:
        how = offered[spec.variant]
        if how in (AS_IS, AS_IS_CALIBRATED):
            precision = spec.variant.removesuffix("-static")
            return EngineSetup(spec, backend, probe, precision, backend_calibrates=how != AS_IS)
        recipe = built_in(how, traits)
        return EngineSetup(spec, backend, probe, recipe.precision, recipe)

    saved = None if spec.variant in BUILT_IN_NAMES else find_variant(spec.variant)
    if saved is None:
        raise _not_offered(spec, offered)
    if saved.graph_path is not None:
        _check_saved_file(saved, saved.graph_path, spec, backend)
        return EngineSetup(spec, backend, probe, "fp32", saved=saved)  # it runs as it is stored
    kind = _kind_here(saved, spec, backend, offered)
    recipe = Recipe(kind, saved.keep_fp32, traits, saved.methods)
    return EngineSetup(spec, backend, probe, recipe.precision, recipe, saved)


def _runs_as_stored(
    backend: Backend, spec: EngineSpec, offered: dict[str, str], file: Path
) -> bool:
    """An engine's label names its file's precision, so that must be a way to ask for the file."""
    if not ready.is_readable(file):
        unoffered = spec.variant not in offered and file.suffix.lower() == ".onnx"
        return unoffered and spec.variant == users_file(file).stored_as
    stored = users_file(file).stored_as
    if file.suffix.lower() not in backend.ready_suffixes:
        raise cannot_load(spec.backend, file)
    if backend.takes_onnx and offered.get(spec.variant) == AS_IS:
        return False  # the runtime applies it
    if spec.variant not in ("fp32", stored):
        raise EngineUnavailableError(
            f"{file.name} is a ready file in {stored}, so it has no variant {spec.variant}.",
            f"Ask for plain {spec.backend}, or make the variant from the ONNX original.",
        )
    return True


def _check_saved_file(saved: SavedVariant, file: Path, spec: EngineSpec, backend: Backend) -> None:
    if spec.file is not None:
        raise UsageError(
            f"The variant {saved.name} is a whole graph, so it cannot be applied to {spec.file}.",
            f"Give {replace(spec, file=None)}, with no file.",
        )
    if backend.runs_modules or not backend.takes_onnx:
        raise EngineUnavailableError(
            f"{spec.backend} cannot run {saved.name}, which is an ONNX file.",
            f"It was made on {saved.backend}.",
        )
    if not file.is_file():
        raise StorageError(f"{file} is missing.", f"Mend again to remake the variant {saved.name}.")


def _kind_here(
    saved: SavedVariant, spec: EngineSpec, backend: Backend, offered: dict[str, str]
) -> str:
    """A mix found under the fp16 simulation runs as true fp16 where it can, and the reverse."""
    precision = KINDS[saved.kind][0]
    if not backend.runs_modules:
        if precision == "int8" and any(name.startswith("int8") for name in offered):
            return saved.kind
        if precision != "int8" and "fp16" in offered and spec.device != "cpu":
            return "fp16"
        for kind in ("fp16", "fp16-sim"):
            if precision != "int8" and kind in offered.values():
                return kind
    raise EngineUnavailableError(
        f"{spec.backend} on {spec.device} cannot run {saved.name}, a graph in {saved.kind}.",
        f"It was made on {saved.backend}.",
    )


def _not_offered(spec: EngineSpec, offered: dict[str, str]) -> EngineUnavailableError:
    remedy = f"It has: {', '.join(offered)}."
    if spec.variant.startswith("fp16"):
        remedy += " On a CPU, onnxruntime:fp16-sim simulates fp16."
    elif spec.variant not in BUILT_IN_NAMES:
        remedy += f" Saved variants: {', '.join(v.name for v in saved_variants()) or 'none'}."
    return EngineUnavailableError(
        f"{spec.backend} does not run {spec.variant} on {spec.device}.", remedy
    )
