"""From what the user asked for to an engine and the devices that run it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace

from workers.core.errors import UsageError
from workers.core.frames import FrameSet
from workers.core.specs import EngineSpec, ModelInfo, ModelSpec
from workers.engine.choice import AUTOMATIC, choose
from workers.engine.probes import list_runtimes
from workers.search.indexing.requests import EmbedSetup
from workers.search.indexing.tuning import Choice, Tuner

_DRIVER_TOOLS = ("nvidia-smi", "rocm-smi", "amd-smi", "npu-smi")
_ACCELERATOR_BATCH = 32


def place(
    setup: EmbedSetup, info: ModelInfo, sets: Sequence[FrameSet], *, exact: bool
) -> list[Choice]:
    """One choice for each engine host. With `exact`, an open choice stays at fp32."""
    wish = setup.engine or EngineSpec(AUTOMATIC)
    places = [parse_device(text) for text in setup.devices] or _default_places(wish)
    host, device = places[0]
    wish = replace(wish, host=host, device=device)
    if device not in ("", "cpu") and wish.batch_size is None:
        wish = replace(wish, batch_size=_ACCELERATOR_BATCH)
    if wish.backend != AUTOMATIC:
        choice = Tuner(setup.model, info, sets, EngineSpec(AUTOMATIC)).named(wish)
    elif host:
        raise UsageError(f"Name the engine that runs on {host}, with --engine.")
    else:
        wish = replace(wish, backend=_fp32_backend(setup.model, device), device=device or "cpu")
        tuner = Tuner(setup.model, info, sets, wish)
        choice = Choice(wish) if exact else tuner.fastest(try_engines=setup.try_engines)
    return [
        replace(choice, spec=replace(choice.spec, host=host, device=device or choice.spec.device))
        for host, device in places
    ]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_on_this_cpu(setup: EmbedSetup) -> bool:
    """As far as can be told without probing a runtime."""
    wish = setup.engine or EngineSpec(AUTOMATIC)
    if setup.ray or wish.host or setup.devices:
        return False
    return wish.device == "cpu" if wish.device else not any(map(shutil.which, _DRIVER_TOOLS))


def parse_device(text: str) -> tuple[str, str]:
    """`[HOST/]DEVICE` as its two parts."""
    try:
        spec = EngineSpec.parse(f"{AUTOMATIC}@{text.strip()}")
    except UsageError:
        raise UsageError(
            f"Cannot read the device {text!r}.", "Write cpu, cuda:1 or HOST/cuda:0."
        ) from None
    return spec.host, spec.device


def _default_places(wish: EngineSpec) -> list[tuple[str, str]]:
    """Every accelerator that the engine can use, unless it names its own device."""
    if not wish.device and any(map(shutil.which, _DRIVER_TOOLS)):  # probing takes seconds
        for name, probe in list_runtimes().items():
            found = [d for d in probe.devices if d != "cpu" and wish.variant in probe.variants[d]]
            if found and wish.backend in (name, AUTOMATIC):
                return [("", device) for device in found]
    return [(wish.host, wish.device)]


def _fp32_backend(model: ModelSpec, device: str) -> str:
    if device in ("", "cpu"):
        return choose(model, EngineSpec(AUTOMATIC, device="cpu")).backend
    for name, probe in list_runtimes().items():
        if "fp32" in probe.variants.get(device, probe.variants.get(f"{device}:0", ())):
            return name
    raise UsageError(
        f"No runtime here runs fp32 on {device}.", "`framescope engines` lists the devices."
    )
