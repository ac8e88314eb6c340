"""What all doubles share: the record of a test, and the arithmetic."""

import ctypes
import gc
import itertools
import json
import sys
import weakref
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
import onnx
from onnx import numpy_helper


class Misuse(BaseException):
    """A real runtime would crash here, or compute nonsense. No `except Exception` hides it."""


class Ledger:
    def __init__(self, fail_at=None):
        self.calls = []  # those that can fail
        self.builds = []  # the settings of each
        self.runs = []  # the device of each
        self.live = {}  # handle: what it is
        self.version = None  # set it to pretend that the runtime was upgraded in place
        self.chip = None  # set it to pretend that the devices are of another kind
        self.on_build = lambda: None
        self._misuses = []
        self._fail_at = fail_at
        self._handles = itertools.count(1 << 40, 1 << 32)

    def fails(self, call):
        self.calls.append(call)
        return len(self.calls) - 1 == self._fail_at

    def may_raise(self, call, kind=RuntimeError):
        if self.fails(call):
            raise kind(f"{call} was made to fail")

    def require(self, condition, rule):
        if not condition:
            self._misuses.append(rule)
            raise Misuse(rule)

    def acquire(self, what):
        handle = next(self._handles)
        self.live[handle] = what
        return handle

    def check(self, handle, what):
        self.require(self.live.get(handle) == what, f"{handle} is not a live {what}")

    def release(self, handle, what):
        self.check(handle, what)
        del self.live[handle]

    def follow(self, thing, what):
        """Count an object as live until its last reference goes."""
        weakref.finalize(thing, self.live.pop, self.acquire(what), None).atexit = False
        return thing

    def faults(self):
        if self.live:
            gc.collect()
        return self._misuses + [f"leaked a {what}" for what in self.live.values()]


def module(name, patch=None, **members):
    made = ModuleType(name)
    vars(made).update(members, __spec__=ModuleSpec(name, None))
    if patch is not None:
        patch.setitem(sys.modules, name, made)
    return made


def offer_library(patch, name, library):
    """Let `ctypes.CDLL(name)` find a stand-in."""
    real = ctypes.CDLL

    class Loader(real):
        def __new__(cls, path, *more, **named):
            return library if path == name else real(path, *more, **named)

    patch.setattr(ctypes, "CDLL", Loader)


def pack(header, model):
    """A double's own file format."""
    return json.dumps(header).encode() + b"\n" + model.SerializeToString()


def unpack(data):
    """The header and the graph; for any other file, None twice."""
    header, _, graph = bytes(data).partition(b"\n")
    try:
        return json.loads(header), onnx.load_from_string(graph)
    except Exception:
        return None, None


def inputs_of(model):
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def dtype_of(value):
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def sizes_of(value):
    return [side.dim_value or -1 for side in value.type.tensor_type.shape.dim]


def round_weights(model, precision):
    """Enough of a lower precision to change the results."""
    for tensor in model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        if array.dtype == np.float32 and array.ndim > 1 and array.any():
            step = np.abs(array).max() / 127
            low = array.astype(np.float16) if precision == "fp16" else np.round(array / step) * step
            tensor.CopyFrom(numpy_helper.from_array(low.astype(np.float32), tensor.name))


def calculator(model):
    """A function from named inputs to the list of outputs."""
    from onnxruntime.capi import onnxruntime_inference_collection as api

    options = api.C.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = api.C.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = api.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def outputs_for(model, shapes):
    """What a graph gives for ones, from which a compiler knows its outputs' shapes."""
    ones = {v.name: np.ones(shapes[v.name], dtype_of(v)) for v in inputs_of(model)}
    return calculator(model)(ones)
