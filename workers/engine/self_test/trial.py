"""The child that runs the self-test's checks."""

from __future__ import annotations

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from workers.backends.base import BuildRequest
from workers.core.specs import EngineSpec
from workers.engine.calibrator import reference_session
from workers.engine.self_test import Check, graph
from workers.engine.setup import EngineSetup, set_up
from workers.graph import onnx_graph
from workers.graph.graph_files import GraphFile
from workers.graph.variants import probes
from workers.graph.variants.recipe import Recipe
from workers.graph.variants.rewrite import rewrite
from workers.rpc.serve import Server, slow_step

_FP32_ERROR = 2e-5  # TF32 gives about ten times this, and true fp32 a fiftieth
_MOST_ERROR = {"fp32": _FP32_ERROR, "fp16": 1e-2, "fp16-sim": 1e-2, "bf16": 5e-2, "int8": 1e-1}


def check(engine: EngineSpec) -> Check:
    inputs = {graph.INPUT.name: graph.IMAGE}
    with slow_step(), tempfile.TemporaryDirectory() as folder:
        setup = set_up(engine)
        with (
            closing(setup.backend),
            closing(setup.backend.open(_request(setup, folder))) as session,
        ):
            session.run({graph.INPUT.name: -graph.IMAGE})  # a stale buffer would then show
            found = session.run(inputs)[graph.OUTPUT]
    wanted = graph.in_numpy()
    if found.shape != wanted.shape or not np.isfinite(found).all():
        return Check(engine, False, problem="The output has the wrong shape, NaN or infinity.")
    error = float(np.abs(found - wanted).max() / np.abs(wanted).max())
    problem = ""
    if error > (most := _MOST_ERROR[setup.precision]):
        problem = f"It is further from NumPy than {setup.precision} should be ({most:.0e})."
    elif setup.precision != "fp32" and error < _FP32_ERROR:
        problem = f"It is as exact as fp32, so it did not compute in {setup.precision}."
    return Check(engine, not problem, error, problem)


def _request(setup: EngineSetup, folder: str) -> BuildRequest:
    request = BuildRequest(
        "self-test",
        folder,
        setup.spec.device,
        setup.precision,
        rewritten=setup.recipe is not None,
        inputs=(graph.INPUT,),
        outputs=(graph.OUTPUT,),
        calibration=({graph.INPUT.name: graph.IMAGE},) if setup.backend_calibrates else (),
    )
    if setup.backend.runs_modules:
        return replace(request, module=graph.in_torch)
    if not setup.backend.takes_onnx:
        (path := Path(folder, "graph.tflite")).write_bytes(graph.in_tflite(setup.precision))
        return replace(request, path=str(path))
    model, path = graph.in_onnx(), Path(folder, "graph.onnx")
    if setup.recipe is not None:
        model = rewrite(model, setup.recipe, _ranges(setup.recipe, path))
    onnx_graph.save(model, path, durable=False)
    return replace(request, path=str(path))


def _ranges(recipe: Recipe, path: Path) -> dict[str, np.ndarray]:
    if not recipe.needs_ranges:
        return {}
    onnx_graph.save(probes.instrument(graph.in_onnx()), path, durable=False)
    with closing(reference_session(GraphFile(path, ""))) as session:
        return probes.read(session.run({graph.INPUT.name: graph.IMAGE}))


if __name__ == "__main__":
    Server(grace=3).run({"check": check})
