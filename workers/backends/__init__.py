"""One module per runtime. `base` has the contract."""

from __future__ import annotations

import importlib

from workers.backends.base import Backend
from workers.core.errors import UsageError

REGISTRY = {
    "torch": "torch_eager:TorchBackend",
    "onnxruntime": "onnxruntime:OnnxRuntimeBackend",
    "openvino": "openvino:OpenVinoBackend",
    "litert": "litert:LiteRtBackend",
    "tensorrt": "tensorrt.backend:TensorRtBackend",
    "torch-tensorrt": "torch_tensorrt:TorchTensorRtBackend",
    "migraphx": "migraphx:MigraphxBackend",
    "ascend": "ascend.backend:AscendBackend",
}


def load_backend(name: str) -> Backend:
    if name not in REGISTRY:
        raise UsageError(f"There is no engine {name!r}.", f"Engines: {', '.join(REGISTRY)}.")
    module, _, cls = REGISTRY[name].partition(":")
    backend: Backend = getattr(importlib.import_module(f"{__name__}.{module}"), cls)()
    return backend


def runs_only_ready_files(name: str) -> bool:
    """Its precision is then the file's, and no variant can be made for it."""
    return name in REGISTRY and not load_backend(name).takes_onnx
