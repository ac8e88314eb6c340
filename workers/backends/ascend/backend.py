"""What Ascend offers, and how a request becomes settings of `atc`."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import ClassVar

from workers.backends import checks
from workers.backends.ascend import atc
from workers.backends.ascend.model import OfflineModel
from workers.backends.ascend.runtime import Runtime, runtime_of
from workers.backends.base import AS_IS, Backend, BuildRequest, Probe, Session, Shapes
from workers.backends.build_cache import load_or_build
from workers.backends.shaped import FixedShapeSession
from workers.core.errors import EngineUnavailableError

_INSTALL = (
    "Install Huawei's CANN toolkit and source its set_env.sh; "
    "the packages acl and pyacl on PyPI are not theirs."
)
_VARIANTS = {"fp32": AS_IS, "fp16": AS_IS, "int8": AS_IS}
# By what their convolutions and matrix products do with fp32. 910B is the first 910; 910B3 is not.
_FP16_ONLY = re.compile(r"Ascend(310(P.*)?|910(Pro|Premium)?[AB]?)")
_ROUNDS_TO_HF32 = re.compile(r"Ascend(910B\d|910_\d|950).*")
_FP16_PRODUCTS = "cube_fp16in_fp32out"  # all else stays in fp32


class AscendBackend(Backend):
    name = "ascend"
    ready_suffixes = (".om",)
    ready_only = ("int8",)
    option_help: ClassVar[dict[str, str]] = {
        "soc_version": "the chip to convert for; default: the device's own",
        "mixed": "on or off (default): at fp16, keep sensitive operators in fp32",
        "op_select_impl_mode": "high_precision or high_performance",
    }

    def probe(self) -> Probe:
        try:
            import acl

            acl.mdl.load_from_file  # noqa: B018  (other packages share the name)
        except Exception as error:
            return Probe(False, f"pyACL does not load ({error}). {_INSTALL}")
        try:
            runtime = runtime_of(acl)
            version, count = runtime.version(), runtime.get("rt.get_device_count")
            devices = {f"npu:{index}": runtime.chip(index) for index in range(count)}
        except Exception as error:
            return Probe(False, f"Ascend finds no usable NPU ({error}). Install Huawei's driver.")
        if not devices:
            return Probe(False, "Ascend finds no NPU. Install Huawei's driver.", version)
        variants, withheld = {device: dict(_VARIANTS) for device in devices}, {}
        for device, chip in devices.items():
            if _FP16_ONLY.fullmatch(chip):
                del variants[device]["fp32"]
                withheld[f"fp32@{device}"] = f"{chip} has no fp32 convolution or matrix product."
        return Probe(True, "", version, devices, variants, withheld=withheld)

    def open(self, request: BuildRequest) -> Session:
        with checks.failing_as("pyACL does not load", _INSTALL):
            import acl

            runtime = runtime_of(acl)
        device, path = checks.device_index(request), Path(str(request.path))
        if checks.is_ready_file(request, self.ready_suffixes):
            return OfflineModel(runtime, device, path, request.outputs)
        settings = _atc_settings(runtime, request)
        # CANN's releases share one ACL version, but each has a folder of its own.
        toolkit = [runtime.version(), os.path.realpath(shutil.which("atc") or "/")]

        def converted(shapes: Shapes) -> Session:
            model, notes = load_or_build(
                request,
                ".om",
                [toolkit, settings, shapes],
                lambda target: atc.convert(path, shapes, settings, target),
                lambda built: OfflineModel(runtime, device, built, request.outputs),
            )
            model.notes = {**settings, **notes}
            return model

        session = FixedShapeSession(request, converted)
        if settings["precision_mode_v2"] == _FP16_PRODUCTS:
            session.precision = "fp16"
        return session


def _atc_settings(runtime: Runtime, request: BuildRequest) -> dict[str, str]:
    if request.precision == "int8":
        raise EngineUnavailableError(
            "Ascend runs int8 only from a ready .om file.",
            "Quantize the model with Huawei's AMCT, convert it, and name it in a model card.",
        )
    half = "mixed_float16" if checks.switch_option(request, "mixed") else "fp16"
    lower = request.precision == "fp16" and not request.rewritten
    chip = request.options.get("soc_version") or runtime.chip(checks.device_index(request))
    settings = {"soc_version": chip, "precision_mode_v2": half if lower else "origin"}
    if request.precision == "fp32" and _FP16_ONLY.fullmatch(chip):  # as a text tower asks
        settings["precision_mode_v2"] = _FP16_PRODUCTS
    elif not lower and _ROUNDS_TO_HF32.fullmatch(chip):
        settings["allow_hf32"] = "false"
    modes = ("high_precision", "high_performance")
    if mode := checks.choice_option(request, "op_select_impl_mode", modes):
        settings["op_select_implmode"] = mode
    return settings
