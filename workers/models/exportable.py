"""Equal forms of the torch operations that do not export to ONNX as they are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

from workers.core.results import Floats


@contextmanager
def exportable_operations() -> Iterator[None]:
    """Those for pooling and for antialiased resizes hold at the traced size alone."""
    import torch
    from torch.nn import functional

    pool, interpolate = functional.adaptive_avg_pool2d, functional.interpolate
    fold, instance_norm = functional.fold, torch.nn.InstanceNorm2d.forward

    def mixed(planes: Any, matrices: Sequence[Floats]) -> Any:
        rows, columns = matrices
        return torch.from_numpy(rows) @ planes @ torch.from_numpy(columns.T.copy())

    def any_pool(planes: Any, size: Any) -> Any:
        sides = _sides(planes, size)
        if all(old % new == 0 for old, new in sides):
            return pool(planes, size)
        return mixed(planes, [_averages(*pair) for pair in sides])

    def any_resize(planes: Any, size: Any = None, *more: Any, **options: Any) -> Any:
        if size is None or not options.get("antialias") or options.get("align_corners"):
            return interpolate(planes, size, *more, **options)
        return mixed(planes, [_filter(*pair, options["mode"]) for pair in _sides(planes, size)])

    def linspace(start: Any, end: Any, steps: Any, **options: Any) -> Any:
        """torch's own exports as doubles, and as 0 / 0 for one step."""
        counts = torch.arange(steps, dtype=torch.float32, device=options.get("device"))
        values = start + counts * ((end - start) / counts[-1].clamp(min=1))
        return values.to(options.get("dtype") or torch.float32)

    def normalise_planes(layer: Any, planes: Any) -> Any:
        """torch's own exports only where the number of channels can be inferred."""
        if layer.track_running_stats or layer.affine:
            return instance_norm(layer, planes)
        centred = planes - planes.mean(dim=(2, 3), keepdim=True)
        return centred / (centred.square().mean(dim=(2, 3), keepdim=True) + layer.eps).sqrt()

    def fold_tiles(tiles: Any, output_size: Any, kernel_size: Any, **options: Any) -> Any:
        side = int(np.max(kernel_size))
        if options != {"stride": (side, side)} or kernel_size != (side, side):
            return fold(tiles, output_size, kernel_size, **options)
        grid = [length // side for length in output_size]
        return functional.pixel_shuffle(tiles.reshape(*tiles.shape[:2], *grid), side)

    def take_along_dim(values: Any, indices: Any, dim: int) -> Any:
        shape = list(values.shape)
        shape[dim] = -1
        return values.gather(dim, indices.expand(shape))

    with (
        patch.object(functional, "adaptive_avg_pool2d", any_pool),
        patch.object(functional, "interpolate", any_resize),
        patch.object(torch.nn.InstanceNorm2d, "forward", normalise_planes),
        patch.object(functional, "fold", fold_tiles),
        patch.object(torch, "linspace", linspace),
        patch.object(torch, "take_along_dim", take_along_dim),
        patch.object(torch.Tensor, "take_along_dim", take_along_dim),
        patch.object(torch._C, "_jit_onnx_log", lambda *_: None),  # a failure prints the graph
    ):
        yield


def _sides(planes: Any, size: Any) -> list[tuple[int, int]]:
    """The old and the new length of the last two axes."""
    sizes = size if isinstance(size, Sequence) else (size, size)
    return [(int(old), int(new or old)) for old, new in zip(planes.shape[-2:], sizes, strict=True)]


def _averages(old: int, new: int) -> Floats:
    matrix = np.zeros((new, old), np.float32)
    for index, row in enumerate(matrix):
        row[index * old // new : -(-(index + 1) * old // new)] = 1
    return matrix / matrix.sum(axis=1, keepdims=True)


def _filter(old: int, new: int, method: str) -> Floats:
    """torch's antialiased filters are Pillow's."""
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.array(identity.resize((old, new), Image.Resampling[method.upper()]))
