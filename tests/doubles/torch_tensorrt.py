"""Torch-TensorRT 2.14, after `_compile.py` and `dynamo/_compiler.py` of its wheel, and ModelOpt.

`tests/backends/test_vendor_names.py` holds these arguments against that wheel.
"""

import io
import warnings
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import onnx
import torch

from tests.doubles import torch_cuda
from tests.doubles.ledger import calculator, inputs_of, module, pack, round_weights, unpack

DEFAULTS = {
    "device": None,
    "disable_tf32": False,
    "min_block_size": 5,
    "pass_through_build_failures": False,
    "truncate_double": False,
    "require_full_compilation": False,
    "workspace_size": 0,
    "optimization_level": None,
    "enable_autocast": False,
    "autocast_low_precision_type": None,
}
_VERSION = "2.14.0"


def install(name, ledger, patch, folder):
    cuda = torch_cuda.install(name, ledger, patch, folder)
    quantizer = {"exporting": False, "int8": False}

    class Engine(torch.nn.Module):
        def __init__(self, model, device):
            super().__init__()
            self.model, self.device, self.compute = model, device, calculator(model)
            ledger.follow(self, "TensorRT engine")

        def forward(self, *tensors):
            ledger.require(cuda["device"] == cuda["moved_to"] == self.device, "the wrong device")
            ledger.may_raise("execute_engine")
            ledger.runs.append(self.device)
            names = [value.name for value in inputs_of(self.model)]
            arrays = self.compute({n: t.numpy() for n, t in zip(names, tensors, strict=True)})
            return tuple(map(torch.from_numpy, arrays))

    def compile(module, ir="default", inputs=None, arg_inputs=None, **kwargs):
        ledger.require(ir == "dynamo" and arg_inputs and not inputs, "dynamo, with arg_inputs")
        ledger.require(set(kwargs) <= set(DEFAULTS), "an unknown setting is ignored in silence")
        ledger.may_raise("compile")
        settings, compiled = {**DEFAULTS, **kwargs}, torch.nn.Module()
        if settings["enable_autocast"] and library.__version__.startswith("2.14."):
            raise RuntimeError("The autocast pass failed.")  # as it does on nearly every model
        operators = [node for node in module.graph.nodes if node.op == "call_function"]
        if len(operators) < settings["min_block_size"]:
            return compiled  # even under require_full_compilation
        with warnings.catch_warnings(), io.BytesIO() as file:
            warnings.simplefilter("ignore")
            traced = module.module(check_guards=False)
            traced.train = lambda mode=True: traced
            torch.onnx.export(traced, tuple(arg_inputs), file, dynamo=False, opset_version=18)
            model = onnx.load_from_string(file.getvalue())
        half = settings["enable_autocast"] and settings["autocast_low_precision_type"] is torch.half
        precision = "int8" if quantizer["int8"] else "fp16" if half else "fp32"
        if precision != "fp32":
            round_weights(model, precision)
        quantizer["int8"], device = False, settings["device"].index
        plain = {k: v for k, v in settings.items() if isinstance(v, int | None)}
        ledger.builds.append({**plain, "device": device, "precision": precision})
        compiled.add_module("_run_on_acc_0", Engine(model, device))
        return compiled

    def save(module, file_path="", *, inputs=None, arg_inputs=None, retrace=True):
        ledger.require(file_path.endswith(".pt2"), "an exported program is saved as .pt2")
        ledger.require(arg_inputs or not retrace, "retracing needs inputs")
        ledger.may_raise("save")
        engine = module._run_on_acc_0
        header = {"version": ledger.version or _VERSION, "device": engine.device}
        Path(file_path).write_bytes(pack(header, engine.model))

    def load(file_path=""):
        ledger.may_raise("load")
        header, model = unpack(Path(file_path).read_bytes())
        if header is None or header["version"] != (ledger.version or _VERSION):
            raise ValueError(f"The file {file_path} is no valid module.")
        return SimpleNamespace(module=lambda: Engine(model, header["device"]))

    def quantize(model, config, forward_loop=None):
        ledger.may_raise("quantize")
        seen = []
        with model.register_forward_hook(lambda *_: seen.append(True)):
            forward_loop(model)
        ledger.require(seen and config == {"num_bits": 8}, "int8 was calibrated on nothing")
        model.register_forward_pre_hook(check_mode)  # it changes the model in place
        quantizer["int8"] = True
        return model

    def check_mode(*_):
        ledger.require(quantizer["exporting"], "quantizers export only in export_torch_mode")

    @contextmanager
    def export_torch_mode():
        quantizer["exporting"] = True
        try:
            yield
        finally:
            quantizer["exporting"] = False

    functions = {"compile": compile, "save": save, "load": load}
    library = module("torch_tensorrt", patch, __version__=_VERSION, **functions)
    name = "modelopt.torch.quantization"
    module(name, patch, quantize=quantize, INT8_DEFAULT_CFG={"num_bits": 8})
    module(f"{name}.utils", patch, export_torch_mode=export_torch_mode)
