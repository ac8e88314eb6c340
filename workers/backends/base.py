"""The contract of a backend: named arrays in, named arrays out.

This package runs on Python 3.8 with only NumPy and a runtime, since remote hosts receive it. It
may import `workers.core.errors` and `workers.core.progress`. Import a runtime inside functions.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing import TypeAlias

    from numpy.typing import NDArray

# In quotes, since Python 3.8 cannot evaluate them.
Arrays: TypeAlias = "dict[str, NDArray[Any]]"
Shapes: TypeAlias = "Mapping[str, tuple[int, ...]]"

# How a backend gets a variant. Any other value names the recipe that rewrites the ONNX first:
# "fp16", "fp16-sim", "int8-dynamic", "int8-weights" or "int8-static".
AS_IS = "as-is"  # it takes the fp32 graph, and applies `BuildRequest.precision` itself
AS_IS_CALIBRATED = "as-is-calibrated"  # the same, and it needs `BuildRequest.calibration`

# What a device wants of an int8 recipe. With none, all is symmetric int8, as TensorRT needs.
UNSIGNED_ACTIVATIONS = "unsigned-activations"  # uint8 with a zero point
NARROW_WEIGHTS = "narrow-weights"  # 7 bits
QUANTIZED_OUTPUTS = "quantised-outputs"  # its convolution must give int8; stored keys spell it so


@dataclass(frozen=True)
class Probe:
    """Whether a runtime works here, and on what."""

    available: bool
    reason: str = ""  # why not, and what to install
    version: str = ""
    devices: dict[str, str] = field(default_factory=dict)  # "cuda:0": its name; default first
    variants: dict[str, dict[str, str]] = field(default_factory=dict)  # device: variant: how
    int8_traits: dict[str, list[str]] = field(default_factory=dict)  # by device
    withheld: dict[str, str] = field(default_factory=dict)  # "cuda:0" or "fp32@npu:0": why


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str  # NumPy's name
    shape: tuple[int | str, ...]  # a string names a dynamic axis


@dataclass(frozen=True)
class BuildRequest:
    """One graph to make ready. A ready-built file may come with no `inputs` or `outputs`."""

    key: str  # changes with the graph's content; add all else that shapes a build
    cache_dir: str  # may not exist yet
    device: str
    precision: str  # "fp32", "fp16", "fp16-sim", "bf16" or "int8"
    rewritten: bool = False  # the file already carries that precision
    path: str | None = None  # ONNX, or a ready file with one of `Backend.ready_suffixes`
    module: Callable[[], Any] | None = None  # for `Backend.runs_modules`: makes an nn.Module
    inputs: tuple[TensorSpec, ...] = ()  # in the order of the module's arguments
    outputs: tuple[str, ...] = ()  # in the graph's order
    axes: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)  # least, usual, most
    batch_size: int | None = None
    threads: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # keys are already checked
    calibration: tuple[Arrays, ...] = ()


class Session(ABC):
    """A graph that is ready to run. One thread at a time uses it."""

    precision: str  # what it really computes in
    transfer_ms: float = 0  # of the last run; remote sessions set it
    notes: Mapping[str, Any] = {}  # what `details` gives, unless it is overridden
    signature: str = ""  # a built file's tensors, in words: only its runtime can read them

    def prepare(self, shapes: Shapes) -> None:  # noqa: B027
        """Build now whatever a run on inputs of these shapes would have to build first."""

    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """The graph's outputs, in arrays that the session never touches again."""

    def details(self) -> dict[str, Any]:
        """More about what really runs, as JSON values."""
        return dict(self.notes)

    def close(self) -> None:  # noqa: B027
        """Release the runtime's resources. Safe to call twice."""


class Backend(ABC):
    """A runtime. It raises `EngineError`, and never falls back to something else."""

    name: str
    runs_modules: bool = False  # it takes a torch module, not ONNX
    takes_onnx: bool = True  # or else only its ready files, each in the variant that it is in
    ready_suffixes: tuple[str, ...] = ()  # files that it runs without a build
    ready_only: tuple[str, ...] = ()  # variants that only such a file can have
    lacks_operators: tuple[str, ...] = ()  # of ONNX, which are replaced before it sees a graph
    no_trace_reason: str = ""  # why inner tensors cannot be exposed, if they cannot
    option_help: ClassVar[Mapping[str, str]] = {}  # the keys of --engine-option

    @abstractmethod
    def probe(self) -> Probe:
        """Never raises: an absent runtime or device is an unavailable `Probe`."""

    @abstractmethod
    def open(self, request: BuildRequest) -> Session: ...

    def option_keys(self) -> tuple[str, ...]:
        return tuple(self.option_help)

    def close(self) -> None:  # noqa: B027
        """Release what outlives the sessions, such as a link to a host."""
