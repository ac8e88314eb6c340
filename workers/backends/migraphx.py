"""MIGraphX: AMD's own, and Hygon's fork of it for the DCU."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from workers.backends import checks
from workers.backends.base import (
    AS_IS,
    AS_IS_CALIBRATED,
    Arrays,
    Backend,
    BuildRequest,
    Probe,
    Session,
    Shapes,
    TensorSpec,
)
from workers.backends.build_cache import load_or_build
from workers.backends.shaped import FixedShapeSession, batched_inputs, fitted
from workers.core.errors import EngineError, EngineUnavailableError
from workers.core.progress import Progress, check_cancelled, report

_INSTALL = (
    "Install MIGraphX with AMD's ROCm or Hygon's DTK and put its lib folder on PYTHONPATH; "
    "the package of that name on PyPI is not theirs."
)
_VARIANTS = {"fp32": AS_IS, "fp16": AS_IS, "int8": AS_IS_CALIBRATED, "int8-static": "int8-static"}
_DTYPES = {"float": "float32", "half": "float16", "double": "float64"}  # others are as NumPy's


class MigraphxBackend(Backend):
    name = "migraphx"
    ready_suffixes = (".mxr",)
    # Absent up to ROCm 6.2 and in the fork; later, `quantize_fp16` rounds its indices.
    lacks_operators = ("GridSample",)
    option_help: ClassVar[dict[str, str]] = {
        "offload_copy": "on (default): MIGraphX copies to and from the GPU; off: buffers are kept",
        "fast_math": "on or off (default): allow approximate functions",
        "exhaustive_tune": "on or off (default): try every kernel",
    }

    def probe(self) -> Probe:
        try:
            import migraphx

            version = str(migraphx.__version__)
            hip = Hip(migraphx)
        except Exception as error:
            return Probe(False, f"MIGraphX does not load ({error}). {_INSTALL}")
        try:
            migraphx.get_target("gpu")
            devices = {f"gpu:{index}": hip.device_name(index) for index in range(hip.count())}
        except Exception as error:
            reason = f"MIGraphX finds no usable GPU ({error}). Install the vendor's driver."
            return Probe(False, reason, version)
        return Probe(True, "", version, devices, {device: dict(_VARIANTS) for device in devices})

    def open(self, request: BuildRequest) -> Session:
        with checks.failing_as("MIGraphX does not load", _INSTALL):
            import migraphx

            compiler = Compiler(migraphx, Hip(migraphx), request)
        if checks.is_ready_file(request, self.ready_suffixes):
            return compiler.load(Path(str(request.path)))
        return FixedShapeSession(request, compiler.program_for)


class Hip:
    """MIGraphX's module can neither list nor choose devices: it uses HIP's current one."""

    def __init__(self, migraphx: Any) -> None:
        # The module's own file leads to the very copy of HIP that it is linked with.
        for name in (migraphx.__file__, "libamdhip64.so", "libgalaxyhip.so"):
            with suppress(OSError):
                self._library = ctypes.CDLL(name)
                if hasattr(self._library, "hipSetDevice"):
                    return
        raise EngineError("The HIP library is not on LD_LIBRARY_PATH")

    def count(self) -> int:
        count = ctypes.c_int()
        self._call("hipGetDeviceCount", ctypes.pointer(count))
        return count.value

    def device_name(self, device: int) -> str:
        name = ctypes.create_string_buffer(256)
        self._call("hipDeviceGetName", name, len(name), device)
        return name.value.decode(errors="replace")

    def use(self, device: int) -> None:
        self._call("hipSetDevice", device)

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise EngineError(f"HIP failed in {function} with error {status}.")


class Compiler:
    def __init__(self, migraphx: Any, hip: Hip, request: BuildRequest) -> None:
        self._migraphx, self._hip, self._request = migraphx, hip, request
        self._device = checks.device_index(request)
        # The fork runs a loaded program on GPU 0, whichever it was compiled for.
        self._can_load = self._device == 0 or not _is_hygon(migraphx.program)
        self._settings: dict[str, Any] = {
            "offload_copy": checks.switch_option(request, "offload_copy", True),
            "fast_math": checks.switch_option(request, "fast_math"),
        }
        if checks.switch_option(request, "exhaustive_tune"):  # older releases lack the argument
            self._settings["exhaustive_tune"] = True

    def program_for(self, shapes: Shapes) -> Session:
        gpu = [self._device, self._hip.device_name(self._device)]
        with checks.failing_as(f"MIGraphX cannot compile {self._request.path}"):
            if self._can_load:
                program, notes = load_or_build(
                    self._request,
                    ".mxr",
                    [str(self._migraphx.__version__), gpu, shapes],
                    lambda target: self._migraphx.save(self._compile(shapes), str(target)),
                    self.load,
                )
            else:
                program = Program(self._migraphx, self._hip, self._request, self._compile(shapes))
                notes = {"cached": False}
        program.notes = {**program.notes, **notes}
        return program

    def load(self, path: Path) -> Program:
        if not self._can_load:
            raise EngineUnavailableError(
                f"Hygon's MIGraphX would run {path} on gpu:0, not on {self._request.device}.",
                f"Set HIP_VISIBLE_DEVICES={self._device}, and ask for gpu:0.",
            )
        remedy = "An .mxr file runs only on the MIGraphX version and kind of GPU that built it."
        with checks.failing_as(f"MIGraphX cannot load {path}", remedy):
            self._hip.use(self._device)
            return Program(self._migraphx, self._hip, self._request, self._migraphx.load(str(path)))

    def _compile(self, shapes: Shapes) -> Any:
        migraphx, request = self._migraphx, self._request
        self._hip.use(self._device)
        _step(0)
        sizes = {name: list(shape) for name, shape in shapes.items() if shape}
        program = migraphx.parse_onnx(str(request.path), map_input_dims=sizes)
        gpu = migraphx.get_target("gpu")
        _step(1)
        if request.precision == "fp16" and not request.rewritten:
            migraphx.quantize_fp16(program)
        elif request.precision == "int8" and not request.rewritten:
            samples = self._calibration(shapes, _input_specs(program.get_parameter_shapes()))
            # An argument only points at its array, which `samples` keeps alive.
            arguments = [{k: migraphx.argument(v) for k, v in s.items()} for s in samples]
            migraphx.quantize_int8(program, gpu, arguments)
        _step(2)
        place = {"device_id": self._device} if _is_hygon(program) else {}
        program.compile(gpu, **self._settings, **place)
        report(Progress("Compiling with MIGraphX", 3, 3, "steps"))
        return program

    def _calibration(self, shapes: Shapes, specs: list[TensorSpec]) -> list[Arrays]:
        """The samples in the program's own shapes. MIGraphX itself accepts none, or wrong names."""
        batched, samples = batched_inputs(self._request), []
        for sample in self._request.calibration:
            checks.checked_inputs(self._request.inputs, sample)
            count, step = (len(sample[batched[0]]), shapes[batched[0]][0]) if batched else (1, 1)
            for start in range(0, count, step):
                rows = {k: sample[k][start:] if k in batched else sample[k] for k in shapes}
                arrays = {name: fitted(rows[name], shape) for name, shape in shapes.items()}
                samples.append(checks.checked_inputs(specs, arrays))
        if not samples:
            raise EngineError("MIGraphX needs frames to calibrate int8 on.", "Give --calibration.")
        return samples


class Program(Session):
    """A compiled program. Its parameters show whether it copies to the GPU by itself."""

    precision = checks.AS_BUILT

    def __init__(self, migraphx: Any, hip: Hip, request: BuildRequest, program: Any) -> None:
        self._migraphx, self._hip, self._program = migraphx, hip, program
        self._device = checks.device_index(request)
        self._outputs = request.outputs
        parameters = program.get_parameter_shapes()
        if _is_hygon(program):
            ours = set(parameters) - set(program.get_inputs())
        else:
            ours = {name for name in parameters if "#output_" in name or name == "output"}
        self._inputs = _input_specs({k: v for k, v in parameters.items() if k not in ours})
        self.signature = checks.signature(self._inputs)
        self._buffers = {name: migraphx.allocate_gpu(parameters[name]) for name in ours}
        self.notes = {"api": "Hygon" if _is_hygon(program) else "AMD", "offload_copy": not ours}

    def run(self, inputs: Arrays) -> Arrays:
        migraphx = self._migraphx
        arrays = checks.paired_inputs(self._inputs, inputs, self.signature)  # alive during the run
        with checks.failing_as("MIGraphX failed"):
            self._hip.use(self._device)
            arguments = {name: migraphx.argument(array) for name, array in arrays.items()}
            if self._buffers:
                arguments = {name: migraphx.to_gpu(value) for name, value in arguments.items()}
            results = self._program.run({**arguments, **self._buffers})
            if self._buffers:
                migraphx.gpu_sync()
                results = [migraphx.from_gpu(result) for result in results]
            outputs = [np.array(result, order="C") for result in results]
        names = self._outputs or [f"output_{index}" for index in range(len(outputs))]
        if len(names) != len(outputs):
            raise EngineError(
                f"The MIGraphX program has {len(outputs)} outputs, not {', '.join(names)}.",
                "An .mxr file names no outputs: list them all, in the order of its ONNX graph.",
            )
        return dict(zip(names, outputs))

    def close(self) -> None:
        self._buffers = {}
        self._program = None


def _is_hygon(program: Any) -> bool:
    return hasattr(program, "get_inputs")


def _input_specs(parameters: Mapping[str, Any]) -> list[TensorSpec]:
    specs = []
    for name, shape in parameters.items():
        kind = shape.type_string().partition("_type")[0]
        specs.append(TensorSpec(name, _DTYPES.get(kind, kind), tuple(shape.lens())))
    return specs


def _step(done: int) -> None:
    report(Progress("Compiling with MIGraphX", done, 3, "steps"))
    check_cancelled()
