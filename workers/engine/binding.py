"""Fits a model's tensors to a file that may name, type or batch them differently."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.backends.base import TensorSpec
from workers.backends.checks import spec_fits
from workers.core.errors import InputError, NonFiniteError
from workers.graph.graph_files import GraphFile
from workers.models.base import Arrays, Graph


def run_bound(
    run: Callable[[Arrays], Arrays], file: GraphFile, graph: Graph, inputs: Arrays
) -> Arrays:
    """The graph's outputs by the model's own names, with floats as float32."""
    feeds, count = bind_inputs(file, inputs), len(next(iter(inputs.values()), ()))
    parts = [bind_outputs(file, graph, run(feed)) for feed in feeds]
    if _fixed_batch(file, inputs) is None:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]}


def bind_inputs(file: GraphFile, inputs: Arrays) -> list[Arrays]:
    """One feed, or several where the file's batch size is fixed."""
    if not file.outputs:  # it cannot be looked into
        return [inputs]
    wanted = [spec.name for spec in file.inputs]
    names = _pair(file, "inputs", wanted, list(inputs))
    feed = {s.name: _typed(file, s, inputs[n]) for s, n in zip(file.inputs, names, strict=True)}
    feeds = [feed]
    if (batch := _fixed_batch(file, inputs)) is not None:
        count = len(feed[wanted[0]])
        rows = [np.minimum(np.arange(at, at + batch), count - 1) for at in range(0, count, batch)]
        feeds = [{name: array[chosen] for name, array in feed.items()} for chosen in rows]
    for spec in file.inputs:
        given = feeds[0][spec.name].shape
        if spec.shape and not spec_fits(spec, given):  # a file may leave the rank open
            raise InputError(
                f"{file.path}: the input {spec.name!r} has shape {list(spec.shape)}, "
                f"but the model gives it {list(given)}."
            )
    return feeds


def bind_outputs(file: GraphFile, graph: Graph, outputs: Arrays) -> Arrays:
    names = _pair(file, "outputs", graph.outputs, list(outputs))
    arrays = (outputs[name] for name in names)
    return {
        name: array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        for name, array in zip(graph.outputs, arrays, strict=True)
    }


def check_finite(graph: Graph, outputs: Arrays) -> None:
    for name, array in outputs.items():
        if array.dtype.kind == "f" and array.size:
            low, high = array.min(), array.max()  # NaN spreads to both
            if not (high < np.inf and (low > -np.inf or graph.allows_minus_infinity)):
                what = "NaN" if np.isnan(high) else "infinity"
                raise NonFiniteError(f"The {graph.name} graph's output {name!r} holds {what}.")


def _typed(file: GraphFile, spec: TensorSpec, array: NDArray[Any]) -> NDArray[Any]:
    """Bytes stay bytes for LiteRT, which would take floats for real values, and quantize them."""
    as_given = array.dtype == np.uint8 and file.path.suffix.lower() == ".tflite"
    return array if as_given else np.asarray(array, spec.dtype)


def _fixed_batch(file: GraphFile, inputs: Arrays) -> int | None:
    """The file's batch size, if it is fixed and not the one that was given."""
    fixed = {spec.shape[0] if spec.shape else "" for spec in file.inputs}
    given = {len(array) if array.ndim > 1 else 0 for array in inputs.values()}
    if len(fixed) == len(given) == 1 and fixed != given and given != {0}:
        (batch,) = fixed
        return batch if isinstance(batch, int) else None
    return None


def _pair(file: GraphFile, what: str, wanted: Sequence[str], have: Sequence[str]) -> Sequence[str]:
    """For each wanted name, one that we have: the same name, or else the same position."""
    if set(wanted) <= set(have):
        return wanted
    if len(wanted) == len(have):
        spare = iter([name for name in have if name not in wanted])
        return [name if name in have else next(spare) for name in wanted]
    in_file, in_model = (wanted, have) if what == "inputs" else (have, wanted)
    raise InputError(
        f"{file.path} has the {what} {', '.join(in_file)}; the model has {', '.join(in_model)}."
    )
