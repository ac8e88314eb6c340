"""The contract of a model: it owns pre- and post-processing, and knows no backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.results import Result
from workers.core.specs import ModelInfo

if TYPE_CHECKING:
    from onnx import ModelProto

    from workers.models.cards.schema import Card

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Int8Hints:
    """How static int8 treats the other layers of a graph that names its sensitive nodes."""

    smoothing: float = 0.5  # the share of a channel's range that moves into the weights
    by_token: tuple[str, ...] = ()  # patterns of linear layers whose tokens each get a range


@dataclass(frozen=True, eq=False)
class Graph:
    """A network of a model: a torch module that is exported on demand, or a ready file."""

    name: str  # its role: "image", "text", "extractor"...
    key: str  # hashes the weights and all else that shapes the export, such as a size bucket
    outputs: tuple[str, ...]
    # Makes an nn.Module whose forward takes the inputs in the order of `example`, and returns
    # a tensor or a tuple in the order of `outputs`.
    module: Callable[[], Any] | None = None
    example: Callable[[], Arrays] | None = None
    dynamic: Mapping[str, Mapping[int, str]] = field(default_factory=dict)  # tensor: axis: name
    axes: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)  # least, usual, most
    file: Path | None = None  # ONNX, or a runtime's own format
    # Makes the ONNX with no export. It writes the weights to the file, which will have this name.
    assemble: Callable[[BinaryIO, str], ModelProto] | None = None
    export_context: Callable[[], AbstractContextManager[Any]] = nullcontext
    always_fp32: bool = False  # variants leave it alone, as they do a text tower
    sensitive_nodes: tuple[str, ...] = ()  # patterns of node names that static int8 leaves alone
    int8_hints: Int8Hints | None = None
    allows_minus_infinity: bool = False  # as masked logits do; NaN always fails the frame


RunGraph = Callable[[Graph, Arrays], Arrays]


@dataclass(frozen=True)
class Description:
    """What an export of a model's main graph says of itself."""

    keys: dict[str, Any] | None  # of a card that gives the same results; None if no card can
    note: str = ""  # a clause: why no card can; or else what the graph alone will not do


class Model(ABC):
    """Built as `Family(resolved: ResolvedModel)`, which avoids importing torch if it can."""

    info: ModelInfo
    main_graph: str  # the name of the graph that `=FILE` replaces, and that a trace shows first
    card: Card | None = None  # if it was built from one

    @abstractmethod
    def predict(self, run: RunGraph, images: Sequence[Pixels], **settings: Any) -> Sequence[Result]:
        """One result per sample. Calibration, comparison and tracing all go through this."""

    def describe(self) -> Description:
        if self.card is None:
            return Description(None, "no card can say how it is fed and read")
        keys = self.card.model_dump(exclude_unset=True, exclude_none=True)
        if (port := getattr(self, "port", None)) is not None:  # nothing is left to guess
            roles = [role for role in port.inputs if role in self.card.input_roles]
            keys["inputs"] = {role: port.inputs[role].name for role in roles}
            keys["outputs"] = {role: tensor.name for role, tensor in port.outputs.items()}
        return Description(keys)
