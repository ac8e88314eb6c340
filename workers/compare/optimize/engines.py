"""Which variants on which engines a search tries."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from workers.backends import load_backend
from workers.compare.optimize.mixes import Family
from workers.compare.optimize.request import OptimizeRequest
from workers.core.errors import EngineError, UsageError
from workers.core.progress import Progress, report
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.choice import file_to_run
from workers.engine.loaded import LoadedEngine
from workers.engine.probes import list_runtimes
from workers.engine.session import Calibration
from workers.graph.graph_files import users_file

REFERENCE = EngineSpec("onnxruntime")  # it implements the most operators, and most plainly


def require_fp32_onnx(model: ModelSpec) -> None:
    if (file := file_to_run(model)) is None or not file.is_file():
        return
    if file.suffix.lower() != ".onnx":
        raise UsageError(
            f"{file.name} is a ready file, from which no variant can be made.",
            "Optimize the ONNX that it was converted from.",
        )
    if (stored := users_file(file).stored_as) != "fp32":
        raise UsageError(
            f"{file.name} is in {stored} already, so there is no fp32 model to agree with.",
            f"Give its original as the model. `mend --engine onnxruntime={file.name}` then "
            "repairs this file.",
        )


def open_families(
    request: OptimizeRequest,
    reference: LoadedEngine,
    calibration: Calibration,
    stack: ExitStack,
    notes: list[str],
) -> list[Family]:
    """Those in fp32 come first. An engine that nobody named may fail, and is then left out."""
    opened: dict[str, Family] = {}

    def add(spec: EngineSpec, *, named: bool = False, may_win: bool = True) -> Family:
        report(Progress(f"Starting {spec}"))
        engine = reference
        if replace(spec, device=spec.device or "cpu") != reference.setup.spec:
            engine = stack.enter_context(LoadedEngine(request.model, spec, calibration))
        family = opened.setdefault(str(engine.setup.spec), Family(engine, spec, may_win=False))
        family.named |= named
        family.may_win |= may_win
        return family

    def add_all(spec: EngineSpec, *, named: bool) -> None:
        setup = add(spec, named=named).engine.setup
        for variant, how in setup.probe.variants[setup.spec.device].items():
            if variant not in ("fp32", *setup.backend.ready_only) and how != "fp16-sim":
                add(replace(spec, variant=variant))

    for spec in request.engines:
        if spec.variant == "fp32" and spec.file is None:
            add_all(spec, named=True)
        else:
            setup = add(spec, named=True).engine.setup
            if setup.backend.takes_onnx and "fp32" in setup.probe.variants[setup.spec.device]:
                add(replace(spec, variant="fp32", file=None), may_win=False)
    for host in request.hosts or (() if request.engines else ("",)):
        for spec in _available(request.model, host):
            try:
                add_all(spec, named=False)
            except EngineError as error:
                notes.append(f"{spec} was left out: {error.message}")
    families = sorted(opened.values(), key=lambda f: (not f.exact, f.engine is not reference))
    if not families:
        raise UsageError("No engine there can run this model.", "`framescope engines` says why.")
    if request.needs_file and not any(f.may_win and f.has_file for f in families):
        raise UsageError(
            "None of these engines runs an ONNX file as it stands, so there is none to write.",
            "Name onnxruntime or openvino too, or ask for no file.",
        )
    return families


def _available(model: ModelSpec, host: str) -> Iterator[EngineSpec]:
    report(Progress("Looking for engines"))
    has_modules = file_to_run(model) is None and not host
    for name, probe in list_runtimes(host).items():
        backend = load_backend(name)
        if probe.available and backend.takes_onnx and (has_modules or not backend.runs_modules):
            for place, device in enumerate(probe.devices):
                offered = probe.variants[device]  # some NPUs have no fp32
                variant = "fp32" if "fp32" in offered else next(iter(offered))
                yield EngineSpec(name, variant, device=device if place or host else "", host=host)
