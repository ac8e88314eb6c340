"""Torch-TensorRT, which compiles the model's own module."""

from __future__ import annotations

import copy
import importlib
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar

from workers.backends import base, checks
from workers.backends.base import AS_IS, Arrays, Backend, BuildRequest, Probe, Session, Shapes
from workers.backends.build_cache import load_or_build
from workers.backends.shaped import FixedShapeSession
from workers.backends.torch_eager import call_module, forbid_tf32, usable_gpus
from workers.core.errors import EngineError
from workers.core.progress import Progress, check_cancelled, report

_INSTALL = "Install torch-tensorrt with pip; for int8, also nvidia-modelopt."
_QUANTIZER = "modelopt.torch.quantization"
_STAGE = "Compiling with Torch-TensorRT"
_NO_FP16 = "Before release 2.15, its autocast fails on most models. Use tensorrt:fp16."


class TorchTensorRtBackend(Backend):
    name = "torch-tensorrt"
    runs_modules = True
    no_trace_reason = "Torch-TensorRT compiles the module itself, which has no ONNX nodes"
    option_help: ClassVar[dict[str, str]] = {
        "workspace_mb": "most scratch memory for a layer",
        "optimisation_level": "0 to 5: longer builds for faster engines",
        "full": "on or off (default): fail if any operator is left to PyTorch",
    }

    def probe(self) -> Probe:
        try:
            import torch_tensorrt  # first, since it is the likelier to be absent and torch is slow

            version, cuda = str(torch_tensorrt.__version__), importlib.import_module("torch").cuda
            devices, withheld = usable_gpus(cuda)
        except Exception as error:
            return Probe(False, f"Torch-TensorRT does not load ({error}). {_INSTALL}")
        if not devices:
            absent = "Torch-TensorRT finds no GPU. Install NVIDIA's driver."
            return Probe(False, next(iter(withheld.values()), absent), version)
        variants = {"fp32": AS_IS}
        if [int(part) for part in re.findall(r"\d+", version)[:2]] >= [2, 15]:
            variants["fp16"] = AS_IS
        else:
            withheld.update({f"fp16@{device}": _NO_FP16 for device in devices})
        with suppress(Exception):
            importlib.import_module(_QUANTIZER)
            variants["int8"] = base.AS_IS_CALIBRATED
        offered = {device: dict(variants) for device in devices}
        return Probe(True, "", version, devices, offered, withheld=withheld)

    def open(self, request: BuildRequest) -> Session:
        with checks.failing_as("Torch-TensorRT does not load", _INSTALL):
            compiler = Compiler(request)
        return FixedShapeSession(request, compiler.module_for)


class Compiler:
    def __init__(self, request: BuildRequest) -> None:
        import torch
        import torch_tensorrt

        forbid_tf32(torch)  # for the operators that are left to PyTorch
        self._torch, self._library, self._request = torch, torch_tensorrt, request
        self._settings = {
            "device": torch.device(request.device),
            "disable_tf32": True,
            "min_block_size": 1,  # else a small graph comes back untouched, and in silence
            "pass_through_build_failures": True,
            "truncate_double": True,
            "require_full_compilation": checks.switch_option(request, "full"),
            "workspace_size": (checks.number_option(request, "workspace_mb") or 0) << 20,
            "optimization_level": checks.number_option(request, "optimisation_level", most=5),
        }
        if request.precision == "fp16":
            self._settings.update(enable_autocast=True, autocast_low_precision_type=torch.float16)

    def module_for(self, shapes: Shapes) -> Session:
        torch, device = self._torch, self._request.device
        with checks.failing_as(f"Torch-TensorRT cannot use {device}"):
            torch.cuda.set_device(device)
            gpu = [device, torch.cuda.get_device_name(device)]
        module, notes = load_or_build(
            self._request,
            ".pt2",
            [str(self._library.__version__), str(torch.__version__), gpu, shapes],
            lambda target: self._compile(shapes, target),
            self._load,
        )
        return CompiledModule(torch, self._request, module, notes)

    def _load(self, path: Path) -> Any:
        # Such a file can hold code, which is why only our own cache is read, and no ready file.
        with checks.failing_as(f"Torch-TensorRT cannot load {path}"):
            return self._library.load(str(path)).module()

    def _compile(self, shapes: Shapes, target: Path) -> dict[str, Any]:
        torch, request = self._torch, self._request
        assert request.module is not None
        with checks.failing_as("Torch-TensorRT cannot compile the model"), torch.no_grad():
            _step(0)
            module = request.module().eval().to(request.device)
            example = tuple(
                torch.ones(shapes[spec.name], dtype=getattr(torch, spec.dtype)).to(request.device)
                for spec in request.inputs
            )
            with ExitStack() as stack:
                if request.precision == "int8":
                    module = self._quantized(module)
                    utilities = importlib.import_module(f"{_QUANTIZER}.utils")
                    stack.enter_context(utilities.export_torch_mode())
                program = torch.export.export(module, example, strict=False)
            _step(1)
            compiled = self._library.compile(
                program, ir="dynamo", arg_inputs=list(example), **self._settings
            )
            parts = [name for name, _ in compiled.named_children()]
            engines = sum("_run_on_acc" in name for name in parts)
            if not engines:
                raise EngineError(
                    "Torch-TensorRT compiled none of the model.",
                    "Use the tensorrt or torch engine.",
                )
            report(Progress(_STAGE, 2, 3, "steps"))
            self._library.save(compiled, str(target), arg_inputs=list(example))
        return {"tensorrt_parts": engines, "torch_parts": sum("_run_on_gpu" in n for n in parts)}

    def _quantized(self, module: Any) -> Any:
        request, quantizer = self._request, importlib.import_module(_QUANTIZER)
        if not request.calibration:
            raise EngineError("ModelOpt needs frames to calibrate int8 on.", "Give --calibration.")

        def calibrate(observed: Any) -> None:
            for done, sample in enumerate(request.calibration):
                report(Progress("Calibrating", done, len(request.calibration), "batches"))
                check_cancelled()
                call_module(self._torch, observed, request, sample)

        # ModelOpt changes the module in place, and the model may use it again.
        return quantizer.quantize(copy.deepcopy(module), quantizer.INT8_DEFAULT_CFG, calibrate)


class CompiledModule(Session):
    def __init__(
        self, torch: Any, request: BuildRequest, module: Any, notes: dict[str, Any]
    ) -> None:
        self.precision = request.precision
        self._torch, self._request, self._module, self.notes = torch, request, module, notes

    def run(self, inputs: Arrays) -> Arrays:
        with checks.failing_as("Torch-TensorRT failed"), self._torch.no_grad():
            self._torch.cuda.set_device(self._request.device)
            return call_module(self._torch, self._module, self._request, inputs)

    def close(self) -> None:
        self._module = None


def _step(done: int) -> None:
    report(Progress(_STAGE, done, 3, "steps"))
    check_cancelled()
