"""The extractors as exportable modules, around kornia's and transformers' networks.

Each takes a (1, 3, H, W) image in 0..1, and gives a fixed number K of candidates, best first:
keypoints (1, K, 2), scores (1, K), descriptors (1, K, d), and a mask (1, K) of the real ones.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from workers.tasks.match.settings import MAX_KEYPOINTS

Candidates = tuple[Tensor, Tensor, Tensor, Tensor]
_NO_PEAK = -1e4  # finite in fp16
_RADIUS = 2  # of DISK's and ALIKED's 5x5 windows


class Disk(nn.Module):
    """The last convolution is 80% of DISK's work, so descriptors are made at keypoints alone."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.unet = model.unet
        block = self.unet.path_up[-1].conv
        last, block[-1] = block[-1], nn.Identity()
        self.heatmap = nn.Conv2d(last.in_channels, 1, last.kernel_size, padding=_RADIUS)
        self.heatmap.load_state_dict({"weight": last.weight[-1:], "bias": last.bias[-1:]})
        weight = last.weight[:-1].flatten(1)
        self.describe = nn.Linear(weight.shape[1], weight.shape[0])
        self.describe.load_state_dict({"weight": weight, "bias": last.bias[:-1]})

    def forward(self, image: Tensor) -> Candidates:
        features = self.unet(image)
        heatmap = self.heatmap(features)
        points, scores, real, cells = _best(heatmap, _strict_peaks(heatmap))
        descriptors = self.describe(_windows(features, cells, real).flatten(2))
        return points, scores, functional.normalize(descriptors, dim=2), real


class Aliked(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> Candidates:
        with torch.no_grad():  # kornia then samples with one GridSample, which every runtime has
            features, heatmap = self.model.extract_dense_map(image)
        points, scores, real, cells = _best(heatmap, _strict_peaks(heatmap))
        detector = self.model.dkd
        shares = (_windows(heatmap, cells, real)[:, :, 0] / detector.temperature).softmax(2)
        points = points + shares @ detector.hw_grid
        height, width = _sides(heatmap)
        grid = points / points.new_tensor([width - 1, height - 1]) * 2 - 1
        head = self.model.desc_head
        head.get_patches_func = _patches
        return points, scores, head(features, [grid[0]])[0][0][None], real


class SuperPoint(nn.Module):
    def __init__(self, model: Any, *, all_borders: bool) -> None:
        """The authors drop keypoints near all four borders; transformers, near the top and left."""
        super().__init__()
        self.model = model
        self._all_borders = all_borders

    def forward(self, image: Tensor) -> Candidates:
        grey = 0.2989 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]
        encoded = self.model.encoder(grey, return_dict=False)[0]
        detector, head = self.model.keypoint_decoder, self.model.descriptor_decoder
        cells = detector.conv_score_b(detector.conv_score_a(encoded).relu()).softmax(1)[:, :-1]
        heatmap = functional.pixel_shuffle(cells, 8)
        height, width = _sides(heatmap)
        near = detector.border_removal_distance
        far = near if self._all_borders else 0
        peaks = _suppress(heatmap, detector.nms_radius) * heatmap
        peaks = peaks[:, :, near : height - far, near : width - far]
        points, scores, real, _ = _best(heatmap, functional.pad(peaks, (near, far, near, far)) > 0)

        dense = functional.normalize(head.conv_descriptor_b(head.conv_descriptor_a(encoded).relu()))
        grid = (points - 3.5) / points.new_tensor([width - 4.5, height - 4.5]) * 2 - 1
        sampled = functional.grid_sample(dense, grid[:, None], align_corners=True)[:, :, 0]
        return points, scores, functional.normalize(sampled.transpose(1, 2), dim=2), real


def _sides(maps: Tensor) -> tuple[int, int]:
    """Height and width as plain numbers: a graph is exported for one size."""
    return int(maps.shape[-2]), int(maps.shape[-1])


def _strict_peaks(heatmap: Tensor) -> Tensor:
    """Where a score beats all 24 of its neighbours. Plateaus and borders have no peaks."""
    reach = _RADIUS + 1
    rows = functional.max_pool2d(heatmap, (_RADIUS, 2 * _RADIUS + 1), stride=1)
    sides = functional.max_pool2d(heatmap[:, :, _RADIUS:-_RADIUS], (1, _RADIUS), stride=1)
    around = torch.maximum(
        torch.maximum(rows[:, :, :-reach], rows[:, :, reach:]),
        torch.maximum(sides[:, :, :, :-reach], sides[:, :, :, reach:]),
    )
    lead = heatmap[:, :, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS] - around
    return functional.pad(lead, (_RADIUS,) * 4) > 0


def _suppress(heatmap: Tensor, radius: int) -> Tensor:
    """1 at SuperPoint's peaks: a score whose stronger neighbours were suppressed is one too."""

    def spread(maps: Tensor) -> Tensor:
        maps = functional.max_pool2d(maps, (1, 2 * radius + 1), 1, (0, radius))
        return functional.max_pool2d(maps, (2 * radius + 1, 1), 1, (radius, 0))

    kept = (heatmap >= spread(heatmap)).to(heatmap.dtype)
    for _ in range(2):
        free = 1 - spread(kept)
        rest = heatmap * free
        kept = kept + free * (rest >= spread(rest)).to(heatmap.dtype)
    return kept


def _best(heatmap: Tensor, peaks: Tensor) -> Candidates:
    """The top peaks' positions, scores, mask, and cells in the flattened map."""
    height, width = _sides(heatmap)
    candidates = torch.where(peaks, heatmap, _NO_PEAK).flatten(1)
    scores, cells = candidates.topk(min(MAX_KEYPOINTS, height * width // 9), dim=1)
    rows = torch.div(cells, width, rounding_mode="trunc")
    points = torch.stack([cells - rows * width, rows], dim=2).float()
    real = scores > _NO_PEAK / 2
    return points, torch.where(real, scores, 0.0), real.float(), cells


def _windows(maps: Tensor, cells: Tensor, real: Tensor) -> Tensor:
    """The 5x5 window of each channel about each cell: (1, K, channels, 25)."""
    _, width = _sides(maps)
    steps = range(-_RADIUS, _RADIUS + 1)
    offsets = cells.new_tensor([down * width + across for down in steps for across in steps])
    taken = (cells[0, :, None] + offsets) * real[0, :, None].long()  # fillers may lie on a border
    values = maps.flatten(2).index_select(2, taken.flatten())
    return values.reshape(1, int(maps.shape[1]), -1, len(steps) ** 2).transpose(1, 2)


def _patches(maps: Tensor, centres: Tensor, side: int) -> Tensor:
    """ALIKED's (K, channels, side, side) patches, with one Gather in place of indexed writes."""
    height, width = _sides(maps)
    corners = centres - (side - 1) // 2
    first = corners[:, 1].clamp(0, height - 1 - side) * width
    first = first + corners[:, 0].clamp(0, width - 1 - side)
    offsets = first.new_tensor([y * width + x for y in range(side) for x in range(side)])
    values = maps.flatten(1).index_select(1, (first[:, None] + offsets).flatten())
    return values.reshape(int(maps.shape[0]), -1, side, side).transpose(0, 1)
