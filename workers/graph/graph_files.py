"""The ONNX files behind a graph: exported once, rewritten once per recipe, and cached."""

from __future__ import annotations

import json
import mmap
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workers.backends.base import TensorSpec
from workers.core.errors import EngineError, FramescopeError, InputError, StorageError
from workers.core.paths import graph_cache_dir
from workers.core.progress import Progress, report
from workers.core.storage import atomic_path, content_key, locked, write_json
from workers.graph.variants.recipe import Recipe
from workers.models import weights
from workers.models.base import Graph
from workers.models.files import kinds, ready

if TYPE_CHECKING:
    from onnx import ModelProto

    from workers.graph.variants.int8 import Ranges

OPSET = 18
_EXPORT_REVISION = 1
_ASSEMBLY_REVISION = 2
_RECIPE_REVISIONS = {"int8": 2, "fp16": 3, "fp16-sim": 3}  # by precision
_LOWERING_REVISION = 1
_BUILD_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class GraphFile:
    """A file and what a session needs to know of it, so that a warm start need not parse it."""

    path: Path
    key: str
    inputs: tuple[TensorSpec, ...] = ()  # empty for a file that cannot be looked into
    outputs: tuple[str, ...] = ()
    stored_as: str = "fp32"  # "fp16" or "int8" if the file says so
    weight_names: tuple[str, ...] = ()  # of the files beside it that hold its weights

    @property
    def is_onnx(self) -> bool:
        return bool(self.outputs) and self.path.suffix.lower() == ".onnx"


def source_file(graph: Graph, replacement: Path | None = None) -> GraphFile:
    """The graph before any variant: the user's own file, or one that is assembled or exported."""
    file = replacement or graph.file
    if file is None and graph.assemble is not None:
        key = content_key("assembly", _ASSEMBLY_REVISION, graph.key, graph.name)
        return _cached(
            key, f"Building the {graph.name} graph (once)", lambda: _assemble(graph, key)
        )
    if file is None:
        key = content_key("export", _EXPORT_REVISION, graph.key, graph.name)
        return _cached(key, f"Exporting the {graph.name} graph (once)", lambda: _export(graph))
    return users_file(file)


def fingerprint(file: Path) -> str:
    """A hash of a user's graph and of the weights beside it."""
    try:
        return users_file(file).key
    except InputError:  # building it says what is wrong
        return weights.fingerprint(file)


def weight_files(path: Path, names: Iterable[str]) -> dict[str, Path]:
    """The files that the graph at `path` names, all of which must be there."""
    files = {name: path.parent / name for name in names}
    for file in files.values():
        kinds.require_weights(path, file)
    return files


def self_contained(file: GraphFile) -> GraphFile:
    """The graph in one file, which still runs when it is copied elsewhere."""
    if not file.weight_names:
        return file
    from workers.graph import onnx_graph

    key = content_key("self-contained", file.key)
    return _cached(key, "Gathering the graph's weights", lambda: onnx_graph.load(file.path))


def sharing_weights(
    file: GraphFile, name: str, edit: Callable[[ModelProto], ModelProto]
) -> GraphFile:
    """An edit of an assembled graph, which reads the same file of weights."""
    from workers.graph import onnx_graph

    key = content_key(name, file.key)
    return _cached(
        key, "Preparing the graph", lambda: edit(onnx_graph.load(file.path, weights=False))
    )


def variant_file(
    source: GraphFile, graph: Graph, recipe: Recipe, ranges: Ranges, ranges_key: str
) -> GraphFile:
    def make() -> ModelProto:
        from workers.graph import onnx_graph
        from workers.graph.variants.rewrite import rewrite

        return rewrite(
            onnx_graph.load(source.path), recipe, ranges, graph.sensitive_nodes, graph.int8_hints
        )

    revision = _RECIPE_REVISIONS[recipe.precision]
    hints = [graph.int8_hints] if graph.int8_hints else []
    key = content_key(revision, source.key, recipe, ranges_key, graph.sensitive_nodes, *hints)
    return _cached(key, f"Making the {graph.name} graph {recipe.label}", make)


def without_operators(file: GraphFile, operators: Sequence[str], folder: Path | None) -> GraphFile:
    """For a runtime that lacks them. The copy goes into `folder`, or else into the cache."""
    if not (file.is_onnx and any(_mentions(file.path, name) for name in operators)):
        return file
    from workers.graph import lowering, onnx_graph

    def make() -> ModelProto:
        lowering.replace_operators(model := onnx_graph.load(file.path), operators)
        return model

    key = content_key("lowered", _LOWERING_REVISION, file.key, operators)
    if folder is None:
        return _cached(key, f"Replacing {', '.join(operators)}", make)
    onnx_graph.save(make(), path := folder / f"{key}.onnx", durable=False)
    return replace(file, path=path, key=key, weight_names=())


def _mentions(path: Path, word: str) -> bool:
    """Far quicker than parsing the graph."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(word.encode()) >= 0


def describe(model: ModelProto, path: Path, key: str) -> GraphFile:
    import onnx

    from workers.graph import onnx_graph
    from workers.models.files.onnx_file import precision_of

    def spec(value: Any) -> TensorSpec:
        kind = value.type.tensor_type
        shape = tuple(
            side.dim_value if side.dim_value > 0 else side.dim_param or f"{value.name}_{axis}"
            for axis, side in enumerate(kind.shape.dim)
        )
        return TensorSpec(
            value.name, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name, shape
        )

    stored_as = precision_of(model)
    inputs = tuple(spec(value) for value in onnx_graph.real_inputs(model))
    outputs = tuple(value.name for value in model.graph.output)
    return GraphFile(path, key, inputs, outputs, stored_as, weights.names_beside(model, path))


def users_file(path: Path) -> GraphFile:
    if ready.is_readable(path):
        found = ready.open_ready(path).signature
        key = weights.fingerprint(path, *map(path.with_name, found.weight_names))
        inputs = tuple(TensorSpec(t.name, t.dtype, t.shape) for t in found.inputs)
        outputs = tuple(tensor.name for tensor in found.outputs)
        return GraphFile(path, key, inputs, outputs, found.precision, found.weight_names)
    key = weights.fingerprint(path)
    if path.suffix.lower() != ".onnx":
        return GraphFile(path, key)
    if (file := _recall(key, path)) is None:
        from workers.graph import onnx_graph
        from workers.models.files.joins import stated_join

        model = onnx_graph.load(path, weights=False)
        file = describe(model, path, key)
        if stated_join(model):  # a runtime is given the graph as it is read, with its parts joined
            whole = weights.fingerprint(path, *weight_files(path, file.weight_names).values())
            joined = content_key("joined", whole)
            return _cached(joined, "Joining the graph's outputs", lambda: onnx_graph.load(path))
        with suppress(StorageError):
            _remember(file)
    beside = weight_files(path, file.weight_names).values()
    return replace(file, key=weights.fingerprint(path, *beside)) if beside else file


def _cached(key: str, stage: str, make: Callable[[], ModelProto]) -> GraphFile:
    path = graph_cache_dir() / f"{key}.onnx"
    if (known := _recall(key, path)) is None:
        with locked(path.with_suffix(".lock"), "the same graph", _BUILD_WAIT_SECONDS):
            if (known := _recall(key, path)) is None:
                from workers.graph import onnx_graph

                report(Progress(stage))
                model = make()
                onnx_graph.save(model, path)
                known = describe(model, path, key)
                _remember(known)
    with suppress(OSError):
        for used in (path, *map(path.with_name, known.weight_names)):
            os.utime(used)  # eviction spares what is in use
    return known


def forget(file: GraphFile) -> bool:
    """Drop a cached graph that a runtime refused, if it is no longer what we wrote."""
    note = _note(file.key)
    with suppress(OSError, ValueError, KeyError, FramescopeError):
        ours = file.path.parent == graph_cache_dir()
        if ours and json.loads(note.read_bytes())["hash"] != weights.fingerprint(file.path):
            note.unlink()
            return True
    return False


def _note(key: str) -> Path:
    return graph_cache_dir() / f"{key}.json"


def _remember(file: GraphFile) -> None:
    facts = {name: value for name, value in asdict(file).items() if name not in ("path", "key")}
    checks = {"bytes": file.path.stat().st_size, "hash": weights.fingerprint(file.path)}
    if file.path.parent == graph_cache_dir():  # eviction may take the weights and leave the graph
        checks["beside"] = _sizes(file.path, file.weight_names)
    write_json(_note(file.key), checks | facts)


def _recall(key: str, path: Path) -> GraphFile | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        facts = json.loads(_note(key).read_bytes())
        if facts["bytes"] == path.stat().st_size:
            inputs = (TensorSpec(s["name"], s["dtype"], tuple(s["shape"])) for s in facts["inputs"])
            outputs, beside = tuple(facts["outputs"]), tuple(facts.get("weight_names", ()))
            if "beside" not in facts or facts["beside"] == _sizes(path, beside):
                return GraphFile(path, key, tuple(inputs), outputs, facts["stored_as"], beside)
    return None


def _sizes(path: Path, names: Iterable[str]) -> list[int]:
    return [(path.parent / name).stat().st_size for name in names]


def _assemble(graph: Graph, key: str) -> ModelProto:
    assert graph.assemble is not None
    path = graph_cache_dir() / f"{key}.weights"
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        return graph.assemble(file, path.name)


def _export(graph: Graph) -> ModelProto:
    import torch

    from workers.graph import onnx_graph

    assert graph.module is not None and graph.example is not None
    example = graph.example()
    with graph.export_context(), tempfile.TemporaryDirectory() as folder:
        module, path = graph.module().eval(), Path(folder) / "graph.onnx"
        try:
            with warnings.catch_warnings(), torch.no_grad():
                warnings.simplefilter("ignore")
                torch.onnx.export(
                    module,
                    tuple(torch.from_numpy(array.copy()) for array in example.values()),
                    str(path),
                    input_names=list(example),
                    output_names=list(graph.outputs),
                    opset_version=OPSET,
                    dynamic_axes={name: dict(axes) for name, axes in graph.dynamic.items()} or None,
                    dynamo=False,
                )
        except FramescopeError:
            raise
        except Exception as error:
            raise EngineError(
                f"The {graph.name} graph cannot be exported to ONNX: {str(error)[:500]}",
                "The torch engine needs no export.",
            ) from error
        del module
        return onnx_graph.load(path)
