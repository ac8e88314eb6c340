"""TensorRT 10 and 11, after the signatures in its bindings and NVIDIA's Python reference.

`tests/backends/test_vendor_names.py` holds every public name here against the real bindings.
"""

import math
import weakref
from enum import Enum

import numpy as np
import onnx

from tests.doubles.cuda_runtime import Gpu
from tests.doubles.ledger import calculator, dtype_of, inputs_of, module, pack, sizes_of, unpack
from tests.support.fp16 import half_precision_sizes

_TYPES = {
    "FLOAT": np.float32,
    "HALF": np.float16,
    "INT8": np.int8,
    "INT32": np.int32,
    "INT64": np.int64,
    "BOOL": np.bool_,
    "UINT8": np.uint8,
}


class Numbered(Enum):
    """As pybind11's enums: `int()` works, but they are not integers."""

    def __int__(self):
        return self.value


class Sealed:
    """Bound classes take no attributes but their own."""

    def __setattr__(self, name, value):
        if not (name.startswith("_") or hasattr(type(self), name)):
            raise AttributeError(name)
        object.__setattr__(self, name, value)


def asymmetric_nodes(model):
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            given = [constants.get(name) for name in node.input]
            zero = given[2] if len(given) > 2 else np.zeros(1, np.int8)
            integers = [zero] + ([given[0]] if node.op_type[0] == "D" else [])
            if zero.any() or any(a is not None and a.dtype != np.int8 for a in integers):
                yield node.name
        elif node.op_type in ("MatMulInteger", "ConvInteger", "DynamicQuantizeLinear"):
            yield node.name


def install(name, ledger, patch, folder):
    major = int(name.rpartition("-")[2])
    version = {10: "10.16.1.11", 11: "11.4.0.106"}[major]
    gpu = Gpu(ledger)
    gpu.module(patch)

    DataType = Numbered("DataType", list(_TYPES))
    BuilderFlag = Numbered("BuilderFlag", ["TF32"])
    MemoryPoolType = Numbered("MemoryPoolType", ["WORKSPACE"])
    TensorIOMode = Numbered("TensorIOMode", ["NONE", "INPUT", "OUTPUT"], start=0)
    TensorLocation = Numbered("TensorLocation", ["DEVICE", "HOST"], start=0)
    NetworkDefinitionCreationFlag = Numbered(
        "NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1 if major == 10 else 0}
    )

    class ILogger:
        Severity = Numbered("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO"], start=0)

        def __init__(self):
            self._ready = True

    class IOutputAllocator:
        def __init__(self):
            self._ready = True

    class IProgressMonitor:
        def __init__(self):
            self._ready = True

    def borrowed(thing, kind):
        """TensorRT keeps a bare pointer to what it is given."""
        ledger.require(isinstance(thing, kind) and thing._ready, f"an initialised {kind.__name__}")
        reference = weakref.ref(thing)

        def get():
            ledger.require(reference() is not None, f"the {kind.__name__} was freed")
            return reference()

        return get

    def refuses(logger, call, cause=None):
        cause = f"{call} was made to fail" if ledger.fails(call) else cause
        if cause:
            logger().log(ILogger.Severity.ERROR, cause)
        return bool(cause)

    class ITensor(Sealed):
        name = shape = None

    class INetworkDefinition(Sealed):
        num_inputs = property(lambda self: len(inputs_of(self._model)))

        def get_input(self, index):
            tensor, value = ITensor(), inputs_of(self._model)[index]
            tensor.name, tensor.shape = value.name, sizes_of(value)
            return tensor

    class ParserError(Sealed):
        def desc(self):
            return self._text

    class OnnxParser(Sealed):
        num_errors = property(lambda self: len(self._errors))

        def __init__(self, network, logger):
            ledger.may_raise("OnnxParser", TypeError)
            self._network, self._errors = network, []

        def parse_from_file(self, model):
            ledger.require(isinstance(model, str), "the path is a str")
            try:
                ledger.may_raise("parse_from_file")
                self._network._model = onnx.load(model)
                self._errors = [f"{n}: not symmetric" for n in asymmetric_nodes(onnx.load(model))]
                halved = half_precision_sizes(self._network._model)
                self._errors += [f"{name}: a shape tensor cannot be Half" for name in halved]
            except Exception as error:
                self._errors = [str(error)]
            return not self._errors

        def get_error(self, index):
            error = ParserError()
            error._text = self._errors[index]
            return error

    class IOptimizationProfile(Sealed):
        def set_shape(self, input, min, opt, max):
            ledger.may_raise("set_shape")
            if not all(a <= b <= c for a, b, c in zip(min, opt, max, strict=True)):
                raise RuntimeError("Shape provided for opt is inconsistent with other shapes.")
            self._shapes = {**getattr(self, "_shapes", {}), input: [min, opt, max]}

    class IBuilderConfig(Sealed):
        builder_optimization_level = 3
        progress_monitor = None
        _tf32, _workspace, _shapes = True, None, None

        def clear_flag(self, flag):
            self._tf32 = self._tf32 and flag is not BuilderFlag.TF32

        def set_memory_pool_limit(self, pool, pool_size):
            self._workspace = pool_size

        def add_optimization_profile(self, profile):
            self._shapes = profile._shapes
            return -1 if ledger.fails("add_optimization_profile") else 0

    class Builder(Sealed):
        def __init__(self, logger):
            ledger.may_raise("Builder", TypeError)
            self._logger, self._device = borrowed(logger, ILogger), gpu.device

        def create_network(self, flags=0):
            typed = 1 << int(NetworkDefinitionCreationFlag.STRONGLY_TYPED)
            ledger.require(flags == typed, "without STRONGLY_TYPED, release 10 computes in fp32")
            return None if refuses(self._logger, "create_network") else INetworkDefinition()

        def create_builder_config(self):
            return None if refuses(self._logger, "create_builder_config") else IBuilderConfig()

        def create_optimization_profile(self):
            refused = refuses(self._logger, "create_optimization_profile")
            return None if refused else IOptimizationProfile()

        def build_serialized_network(self, network, config):
            profile, cause = config._shapes or {}, None
            for value in inputs_of(network._model):
                sizes = sizes_of(value)
                given = np.array(profile.get(value.name, [sizes]))
                if (given < 0).any() or ((given != sizes) & (np.array(sizes) >= 0)).any():
                    cause = f"The profile does not fit the input {value.name}"
            if refuses(self._logger, "build_serialized_network", cause):
                return None
            if config.progress_monitor is not None and not self._show(config.progress_monitor):
                return None
            ledger.builds.append(
                {
                    "device": self._device,
                    "tf32": config._tf32,
                    "workspace": config._workspace,
                    "level": config.builder_optimization_level,
                    "profile": profile,
                }
            )
            header = {"version": ledger.version or version, "profile": profile}
            return memoryview(pack(header, network._model))

        def _show(self, monitor):
            borrowed(monitor, IProgressMonitor)
            monitor.phase_start("Building engine", None, 2)
            for step in range(2):
                ledger.on_build()
                monitor.phase_start("Timing tactics", "Building engine", 1)
                going = monitor.step_complete("Timing tactics", 0)
                monitor.phase_finish("Timing tactics")
                if not (going := going and monitor.step_complete("Building engine", step)):
                    break
            monitor.phase_finish("Building engine")
            return going

    class Runtime(Sealed):
        def __init__(self, logger):
            ledger.may_raise("Runtime", TypeError)
            self._logger = borrowed(logger, ILogger)

        def deserialize_cuda_engine(self, serialized_engine):
            header, model = unpack(serialized_engine)
            stale = header is None or header["version"] != (ledger.version or version)
            if refuses(self._logger, "deserialize_cuda_engine", stale and "Version tag mismatch"):
                return None
            engine = ledger.follow(ICudaEngine(), "TensorRT engine")
            engine._runtime, engine._logger, engine._device = self, self._logger, gpu.device
            engine._profile, engine._compute = header["profile"], calculator(model)
            engine._inputs = {value.name: value for value in inputs_of(model)}
            engine._outputs = {value.name: value for value in model.graph.output}
            engine._tensors = {**engine._outputs, **engine._inputs}  # in no promised order
            engine._data_sized = {n.output[0] for n in model.graph.node if n.op_type == "NonZero"}
            engine._dtypes = {name: dtype_of(value) for name, value in engine._inputs.items()}
            least = {n: engine._profile.get(n, [sizes_of(v)])[0] for n, v in engine._inputs.items()}
            engine._dtypes.update({n: a.dtype for n, a in engine._on_ones(least).items()})
            return engine

    class ICudaEngine(Sealed):
        num_io_tensors = property(lambda self: len(self._tensors))

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_mode(self, name):
            return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

        def get_tensor_location(self, name):
            return TensorLocation.DEVICE

        def get_tensor_dtype(self, name):
            return next(DataType[k] for k, kind in _TYPES.items() if kind == self._dtypes[name])

        def get_tensor_shape(self, name):
            return sizes_of(self._tensors[name])

        def create_execution_context(self):
            if refuses(self._logger, "create_execution_context"):
                return None
            context = ledger.follow(IExecutionContext(), "TensorRT context")
            context._engine, context._known = self, {}
            context._addresses, context._allocators = {}, {}
            context._shapes = {name: sizes_of(value) for name, value in self._inputs.items()}
            return context

        def _on_ones(self, shapes):
            ones = {name: np.ones(shape, self._dtypes[name]) for name, shape in shapes.items()}
            return dict(zip(self._outputs, self._compute(ones), strict=True))

    class IExecutionContext(Sealed):
        def set_input_shape(self, name, shape):
            least, _, most = self._engine._profile.get(name, [self._shapes[name]] * 3)
            fits = len(shape) == len(least) and all(
                map(lambda a, b, c: a <= b <= c, least, shape, most)
            )
            cause = not fits and f"Dimensions of {name} are outside the profile"
            if refuses(self._engine._logger, "set_input_shape", cause):
                return False
            self._shapes[name] = list(shape)
            return True

        def get_tensor_shape(self, name):
            if name in self._engine._data_sized or any(-1 in s for s in self._shapes.values()):
                return [-1, -1]
            if (key := repr(self._shapes)) not in self._known:
                found = self._engine._on_ones(self._shapes)
                self._known[key] = {k: list(array.shape) for k, array in found.items()}
            return self._known[key][name]

        def set_tensor_address(self, name, memory):
            ledger.require(name in self._engine._tensors, f"no tensor {name}")
            self._addresses[name] = memory
            return not refuses(self._engine._logger, "set_tensor_address")

        def set_output_allocator(self, name, output_allocator):
            self._allocators[name] = borrowed(output_allocator, IOutputAllocator)
            return not refuses(self._engine._logger, "set_output_allocator")

        def execute_async_v3(self, stream_handle):
            engine = self._engine
            ledger.require(stream_handle != 0, "the default stream synchronises everything")
            ledger.require(gpu.device == engine._device, "the engine is on another device")
            unbound = set(engine._tensors) - set(self._addresses) - set(self._allocators)
            if refuses(engine._logger, "execute_async_v3", unbound and f"No address: {unbound}"):
                return False
            ledger.runs.append(gpu.device)
            if not self._allocators:
                gpu.enqueue(stream_handle, self._execute)
                return True
            gpu.drain(stream_handle)  # it must wait to learn the sizes
            return self._execute()

        def _execute(self):
            engine, inputs = self._engine, {}
            for name, shape in self._shapes.items():
                size = math.prod(shape) * engine._dtypes[name].itemsize
                data = gpu.bytes_at(self._addresses[name], size)
                inputs[name] = data.view(engine._dtypes[name]).reshape(shape)
            for name, array in zip(engine._outputs, engine._compute(inputs), strict=True):
                address = self._addresses.get(name, 0)
                if name in self._allocators:
                    allocator = self._allocators[name]()
                    if major == 10:
                        address = allocator.reallocate_output(name, address, array.nbytes, 256)
                    else:
                        address = allocator.reallocate_output_async(name, 0, array.nbytes, 256, 1)
                    if not address:
                        return False
                    allocator.notify_shape(name, list(array.shape))
                gpu.bytes_at(address, array.nbytes)[:] = np.frombuffer(array.tobytes(), np.uint8)
            return True

    def init_libnvinfer_plugins(logger, namespace):
        return not refuses(borrowed(logger, ILogger), "init_libnvinfer_plugins")

    def nptype(trt_type):
        return _TYPES[trt_type.name]

    public = (
        *(Builder, BuilderFlag, DataType, IBuilderConfig, ICudaEngine, IExecutionContext, ILogger),
        *(INetworkDefinition, IOptimizationProfile, IOutputAllocator, IProgressMonitor, ITensor),
        *(MemoryPoolType, NetworkDefinitionCreationFlag, OnnxParser, ParserError, Runtime),
        *(TensorIOMode, TensorLocation, init_libnvinfer_plugins, nptype),
    )
    module("tensorrt", patch, __version__=version, **{thing.__name__: thing for thing in public})
