"""Gets a graph to a host: as the files that it is made of, each sent once."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path

from workers.backends.base import BuildRequest
from workers.backends.build_cache import file_hash, load_or_build
from workers.backends.checks import failing_as
from workers.core.paths import graph_cache_dir
from workers.core.progress import Progress, report
from workers.core.storage import content_key
from workers.graph.graph_files import weight_files
from workers.models.weights import names_beside
from workers.rpc.link import Link

_PIECE_BYTES = 4 << 20


def send_graph(link: Link, path: Path, folder: str) -> str:
    """Make sure that the host has the graph. Returns its path from the root of its cache."""
    main = f"graph{path.suffix.lower()}"
    files = {main: path, **_external_data(path)}
    hashes = {name: file_hash(file) for name, file in files.items()}
    folder = f"{folder}/{content_key(hashes)}"
    for place in link.call("missing", hashes={f"{folder}/{k}": v for k, v in hashes.items()}):
        name = place.removeprefix(f"{folder}/")
        _send(link, files[name], place, hashes[name])
    return f"{folder}/{main}"


def _send(link: Link, path: Path, place: str, final_hash: str) -> None:
    size, stage = path.stat().st_size, f"Sending the graph to {link.host.name} (once)"
    with path.open("rb") as file:
        for start in range(0, size or 1, _PIECE_BYTES):
            report(Progress(stage, start / 1e6, size / 1e6, "MB"))
            link.call(
                "append",
                name=place,
                data=file.read(_PIECE_BYTES),
                first=start == 0,
                final_hash=final_hash if start + _PIECE_BYTES >= size else None,
            )


def _external_data(path: Path) -> dict[str, Path]:
    """The files of weights that go with a graph."""
    if path.suffix.lower() == ".xml":  # an IR's go by its own name
        return {"graph.bin": weights} if (weights := path.with_suffix(".bin")).is_file() else {}
    if path.suffix.lower() != ".onnx":
        return {}
    if path.is_relative_to(graph_cache_dir()) and path.stat().st_size > _PIECE_BYTES * 16:
        return {}  # a graph of ours that is so large holds its weights, and is slow to parse
    from workers.graph import onnx_graph

    return weight_files(path, names_beside(onnx_graph.load(path, weights=False), path))


def exported_module(request: BuildRequest) -> Path:
    """The request's torch module as a file that loads without the code that defines it."""
    import torch

    def export(target: Path) -> None:
        assert request.module is not None
        report(Progress("Exporting the model for the host (once)"))
        example, dynamic = [], torch.export.ShapesCollection()
        for spec in request.inputs:
            axes = {at: name for at, name in enumerate(spec.shape) if isinstance(name, str)}
            # An example size of 1 would be taken for a constant.
            usual = {at: max(request.axes.get(name, (2, 2))[1], 2) for at, name in axes.items()}
            shape = [usual.get(at, size) for at, size in enumerate(spec.shape)]
            example.append(torch.ones(shape, dtype=getattr(torch, spec.dtype)))
            dynamic[example[-1]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        module = request.module().eval()
        remedy = "Use an engine that takes ONNX on that host."
        with failing_as("torch.export cannot export the model", remedy), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with torch.no_grad():
                program = torch.export.export(
                    module, tuple(example), dynamic_shapes=dynamic, strict=False
                )
            torch.export.save(program, target)

    plain = replace(request, precision="fp32", options={}, calibration=())
    return load_or_build(plain, ".pt2", ["export", str(torch.__version__)], export, Path)[0]
