"""PyTorch, running the model's own module with no export."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from workers.backends import cpu
from workers.backends.base import AS_IS, Arrays, Backend, BuildRequest, Probe, Session
from workers.backends.checks import failing_as, thread_count
from workers.core.errors import EngineUnavailableError


class TorchBackend(Backend):
    name = "torch"
    runs_modules = True
    no_trace_reason = "torch runs the module itself, which has no ONNX nodes"
    option_help: ClassVar[dict[str, str]] = {"threads": "threads within an operator"}

    def probe(self) -> Probe:
        try:
            import torch
        except Exception as error:
            return Probe(False, f"PyTorch does not load ({error}). Install torch.")
        on_cpu = {"fp32": AS_IS}
        if cpu.has("avx512_bf16", "amx_bf16", "bf16"):
            on_cpu["bf16"] = AS_IS
        if torch.backends.quantized.engine != "none":
            on_cpu["int8"] = AS_IS
        gpus, withheld = usable_gpus(torch.cuda)
        devices, variants = {"cpu": cpu.name(), **gpus}, {"cpu": on_cpu}
        for device in gpus:
            variants[device] = {"fp32": AS_IS, "fp16": AS_IS}
            if torch.cuda.get_device_capability(device)[0] >= 8:
                variants[device]["bf16"] = AS_IS
        return Probe(True, "", str(torch.__version__), devices, variants, withheld=withheld)

    def open(self, request: BuildRequest) -> Session:
        return TorchSession(request)


class TorchSession(Session):
    def __init__(self, request: BuildRequest) -> None:
        import torch

        assert request.module is not None
        if threads := thread_count(request):
            torch.set_num_threads(threads)
        forbid_tf32(torch)
        self._torch = torch
        self._request = request
        self._autocast = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(request.precision)
        module = request.module().eval()
        with failing_as(f"PyTorch cannot use {request.device}"):
            self._module = module.to(request.device)
        self.precision = request.precision
        if request.precision == "int8":
            self._module = _quantize_linear_layers(torch, self._module)
            self.notes = {"method": "dynamic, linear layers only"}
        elif self._autocast is not None:
            self.notes = {"method": "autocast"}

    def run(self, inputs: Arrays) -> Arrays:
        torch, kind = self._torch, self._request.device.partition(":")[0]
        mixed = torch.autocast(kind, self._autocast, self._autocast is not None)
        with failing_as("PyTorch failed"), torch.inference_mode(), mixed:
            return call_module(torch, self._module, self._request, inputs)

    def close(self) -> None:
        self._module = None


def usable_gpus(cuda: Any) -> tuple[dict[str, str], dict[str, str]]:
    """Those that this build has kernels for, with their names; and the others, with the reason."""
    usable, withheld = {}, {}
    for index in range(cuda.device_count() if cuda.is_available() else 0):
        name, (major, minor) = cuda.get_device_name(index), cuda.get_device_capability(index)
        if has_kernels(cuda.get_arch_list(), (major, minor)):
            usable[f"cuda:{index}"] = name
        else:
            withheld[f"cuda:{index}"] = (
                f"This PyTorch has no kernels for {name} (sm_{major}{minor}). "
                "Install a build for a CUDA release that has them."
            )
    return usable, withheld


def has_kernels(kernels: Sequence[str], capability: tuple[int, int]) -> bool:
    """`sm_80` runs on all of generation 8, `compute_80` on later ones too, `sm_90a` on 9.0."""
    runs = []
    for kernel in kernels:
        if found := re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", kernel):
            least = (int(found[2]), int(found[3]))
            portable = found[1] == "compute" and not found[4]
            later = capability > least and (portable or capability[0] == least[0])
            runs.append(capability == least or (later and found[4] != "a"))
    return any(runs) or not runs  # AMD's have other names


def forbid_tf32(torch: Any) -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


def call_module(torch: Any, module: Any, request: BuildRequest, inputs: Arrays) -> Arrays:
    arrays = [np.require(inputs[spec.name], requirements=("C", "W")) for spec in request.inputs]
    result = module(*(torch.from_numpy(array).to(request.device) for array in arrays))
    tensors = result if isinstance(result, (tuple, list)) else (result,)
    tensors = [tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors]
    return {name: tensor.cpu().numpy() for name, tensor in zip(request.outputs, tensors)}


def _quantize_linear_layers(torch: Any, module: Any) -> Any:
    if not any(type(layer) is torch.nn.Linear for layer in module.modules()):
        raise EngineUnavailableError(
            "torch:int8 quantizes linear layers, and this model has none.",
            "Use int8-static on openvino or onnxruntime.",
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it announces its move to another package
        from torch.ao import quantization

        config = quantization.per_channel_dynamic_qconfig
        return quantization.quantize_dynamic(module, {torch.nn.Linear: config})
