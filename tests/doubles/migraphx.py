"""MIGraphX, after `src/py/migraphx_py.cpp` of ROCm/AMDMIGraphX, and the HIP calls beside it.

The Hygon flavour follows an unofficial copy of that fork's source, not Hygon's own reference.
"""

import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from tests.doubles.ledger import (
    calculator,
    dtype_of,
    inputs_of,
    module,
    offer_library,
    outputs_for,
    pack,
    round_weights,
    sizes_of,
    unpack,
)

_TYPE_NAMES = {"float32": "float", "float16": "half", "float64": "double"}


class shape:
    def __init__(self, dtype, lens):
        self._dtype, self._lens = np.dtype(dtype), list(lens) or [1]

    def lens(self):
        return self._lens

    def type_string(self):
        return f"{_TYPE_NAMES.get(self._dtype.name, self._dtype.name)}_type"

    def _fits(self, array):
        same = array.dtype == self._dtype and list(array.shape or [1]) == self._lens
        return same and array.flags.c_contiguous


def samples_a_grid(model):
    return any(node.op_type == "GridSample" for node in model.graph.node)


def install(name, ledger, patch, folder):
    hygon, hip = name.endswith("hygon"), SimpleNamespace(device=0)
    version = "5.0.0" if hygon else "2.13.0"

    class argument:
        _device = None

        def __init__(self, buffer):
            ledger.may_raise("argument")
            self._pointer = weakref.ref(buffer)  # it owns nothing

        def _array(self):
            ledger.require(self._pointer() is not None, "an argument outlived its array")
            return self._pointer()

        def __array__(self, dtype=None, copy=None):
            ledger.require(self._device is None, "device memory was read from the host")
            return self._array().copy() if copy else self._array()

    def owning(array, device=None):
        made = argument.__new__(argument)
        made._pointer, made._device = lambda: array, device
        return made if device is None else ledger.follow(made, "GPU buffer")

    class program:
        def __init__(self, model, sizes):
            self._model, self._sizes = model, sizes
            self._settings, self._precision, self._results = None, "fp32", None
            ledger.follow(self, "program")

        def _inputs(self):
            return {v.name: shape(dtype_of(v), self._sizes[v.name]) for v in inputs_of(self._model)}

        def _outputs(self):
            if self._results is None:
                self._compute = calculator(self._model)
                self._results = outputs_for(self._model, self._sizes)
            names = [f"main:#output_{index}" for index in range(len(self._results))]
            if hygon:
                names = [value.name for value in self._model.graph.output]
            return {n: shape(a.dtype, a.shape) for n, a in zip(names, self._results, strict=True)}

        def get_parameter_shapes(self):
            manual = self._settings is not None and not self._settings["offload_copy"]
            return dict(sorted({**self._inputs(), **(self._outputs() if manual else {})}.items()))

        def compile(self, t, offload_copy=True, fast_math=True, exhaustive_tune=False):
            self._compile(t, hip.device, offload_copy, fast_math, exhaustive_tune)

        def _compile(self, t, device, offload_copy, fast_math, exhaustive_tune):
            ledger.require(t == "gpu target" and self._settings is None, "compile once, for a GPU")
            ledger.may_raise("compile")
            self._settings = {
                "device": device,
                "offload_copy": offload_copy,
                "fast_math": fast_math,
                "exhaustive_tune": exhaustive_tune,
                "precision": self._precision,
                "sizes": self._sizes,
            }
            ledger.builds.append(self._settings)

        def _check(self, params, device):
            for key, wanted in self.get_parameter_shapes().items():
                ledger.require(key in params, f"Parameter not found: {key}")
                ledger.require(wanted._fits(params[key]._array()), f"Incorrect shape for {key}")
                ledger.require(params[key]._device == device, f"{key} is in the wrong memory")

        def run(self, params):
            ledger.require(self._settings is not None, "compile comes before run")
            device, buffers = self._settings["device"], list(self._outputs())
            if hygon:
                hip.device = device  # its streams choose their own
            ledger.require(hip.device == device, "the program is on another device")
            self._check(params, None if self._settings["offload_copy"] else device)
            ledger.may_raise("run")
            ledger.runs.append(device)
            inputs = {key: params[key]._array().reshape(size) for key, size in self._sizes.items()}
            if self._settings["offload_copy"]:
                results = [owning(array) for array in self._results]  # overwritten by each run
            else:
                results = [params[key] for key in buffers]
            for result, array in zip(results, self._compute(inputs), strict=True):
                result._array()[...] = array
            return results

    class hygon_program(program):
        def get_inputs(self):
            return dict(sorted(self._inputs().items()))

        def get_outputs(self):
            return dict(sorted(self._outputs().items()))

        def compile(self, t, offload_copy=True, fast_math=True, device_id=0):
            self._compile(t, device_id, offload_copy, fast_math, False)

    flavour = hygon_program if hygon else program

    def parse_onnx(filename, default_dim_value=0, *, map_input_dims=None):
        ledger.require(isinstance(filename, str), "the path is a str")
        ledger.may_raise("parse_onnx")
        ledger.on_build()
        try:
            model = onnx.load(filename)
        except Exception as error:
            raise RuntimeError(f"Failed reading onnx file: {filename}") from error
        if hygon and samples_a_grid(model):  # as AMD's own, up to ROCm 6.2
            raise RuntimeError("Unknown operator: GridSample")
        sizes = {v.name: [abs(size) for size in sizes_of(v)] for v in inputs_of(model)}
        return flavour(model, {k: (map_input_dims or {}).get(k, size) for k, size in sizes.items()})

    def lower(prog, precision):
        ledger.require(prog._settings is None, "quantizing comes before compile")
        halves_indices = precision == "fp16" and samples_a_grid(prog._model)
        ledger.require(not halves_indices, "the parser gives GridSample its indices as floats")
        ledger.may_raise(f"quantize_{precision}")
        round_weights(prog._model, precision)
        prog._precision = precision

    def quantize_int8(prog, t, calibration=(), ins_names=("dot", "convolution")):
        ledger.require(calibration, "int8 was calibrated on nothing")
        for sample in calibration:
            prog._check(sample, None)
        lower(prog, "int8")

    def get_target(name):
        ledger.may_raise("get_target")
        return f"{name} target"

    def save(p, filename, format="msgpack"):
        ledger.may_raise("save")
        header = {"version": ledger.version or version, "settings": p._settings}
        Path(filename).write_bytes(pack(header, p._model))

    def load(filename, format="msgpack"):
        ledger.may_raise("load")
        header, model = unpack(Path(filename).read_bytes())
        if header is None or header["version"] != (ledger.version or version):
            raise RuntimeError("Error: Program version mismatch.")
        loaded = flavour(model, header["settings"]["sizes"])
        loaded._settings = {**header["settings"], "device": 0 if hygon else hip.device}
        return loaded

    def allocate_gpu(s, host=False):
        ledger.may_raise("allocate_gpu")
        return owning(np.zeros(s._lens, s._dtype), hip.device)

    def to_gpu(arg, host=False):
        ledger.may_raise("to_gpu")
        return owning(np.array(arg, order="K"), hip.device)

    def from_gpu(arg):
        ledger.require(arg._device is not None, "from_gpu was given host memory")
        ledger.may_raise("from_gpu")
        return owning(arg._array().copy())

    def hipGetDeviceCount(count):
        count.contents.value = 2
        return 100 if ledger.fails("hipGetDeviceCount") else 0

    def hipDeviceGetName(name, length, device):
        name.value = b"Test DCU" if hygon else b"Test Radeon"
        return 101 if ledger.fails("hipDeviceGetName") else 0

    def hipSetDevice(device):
        if ledger.fails("hipSetDevice") or device not in (0, 1):
            return 101
        hip.device = device
        return 0

    vars(hip).update({f.__name__: f for f in (hipGetDeviceCount, hipDeviceGetName, hipSetDevice)})
    offer_library(patch, "libgalaxyhip.so" if hygon else "libamdhip64.so", hip)
    public = (argument, parse_onnx, quantize_int8, get_target, save, load, allocate_gpu)
    module(
        "migraphx",
        patch,
        __version__=version,
        program=flavour,
        __file__=str(folder / "migraphx.so"),
        quantize_fp16=lambda prog, ins_names=("all",): lower(prog, "fp16"),
        gpu_sync=lambda: ledger.may_raise("gpu_sync"),
        **{thing.__name__: thing for thing in (*public, to_gpu, from_gpu)},
    )
