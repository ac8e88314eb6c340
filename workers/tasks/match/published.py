"""Finding and loading the authors' own `.pth` files: one for the extractor, one for LightGlue."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from workers.core.errors import WeightsError
from workers.models import weights
from workers.models.catalog import ResolvedModel
from workers.models.checkpoints import read_state, with_state

# Per extractor: the published names of its file and of its LightGlue's, and a tensor of its own.
_FILES = {
    "disk": ("*depth-save.pth", "disk_lightglue*.pth", "unet.path_up.0.conv.3.weight"),
    "aliked": ("aliked-n16.pth", "aliked_lightglue*.pth", "desc_head.agg_weights"),
    "superpoint": ("superpoint_v1.pth", "superpoint_lightglue*.pth", "convPa.weight"),
}
_LIGHTGLUE_TENSOR = "posenc.Wr.weight"
_SUFFIXES = (".pth", ".pt", ".safetensors")
_SUPERPOINT_LAYERS = {
    **{f"conv{n + 1}{x}": f"encoder.conv_blocks.{n}.conv_{x}" for n in range(4) for x in "ab"},
    **{f"convP{x}": f"keypoint_decoder.conv_score_{x}" for x in "ab"},
    **{f"convD{x}": f"descriptor_decoder.conv_descriptor_{x}" for x in "ab"},
}


def find_files(resolved: ResolvedModel) -> tuple[Path, Path]:
    """The extractor's file and LightGlue's.

    `--weights` is a folder, or one of the two files. What it lacks is looked for beside it under
    its published name, and then downloaded.
    """
    kind, given = resolved.options["extractor"], resolved.weights
    *patterns, own_tensor = _FILES[kind]
    found: list[Path | None] = [None, None]
    if given is not None:
        folder = given if given.is_dir() else given.parent
        found = [min(folder.glob(pattern), default=None) for pattern in patterns]
        found = [given if given.match(p) else file for p, file in zip(patterns, found, strict=True)]
        if given.is_dir():
            files = sorted(file for file in given.iterdir() if file.suffix in _SUFFIXES)
            unnamed = [file for file in files if not _is_published(file)] if None in found else []
        else:
            unnamed = [] if _is_published(given) else [given]
        for file in unnamed:
            state = read_state(file)
            for role, tensor in enumerate((own_tensor, _LIGHTGLUE_TENSOR)):
                if tensor in state and (found[role] is None or file == given):
                    found[role] = file
        if not (any(found) if given.is_dir() else given in found):
            raise WeightsError(
                f"{given} holds no weights of {kind} or of its LightGlue.",
                f"Give the folder that has {' and '.join(p.replace('*', '') for p in patterns)}.",
            )
    urls = resolved.preset.urls or resolved.options["authors_urls"]
    return found[0] or weights.fetch_url(urls[0]), found[1] or weights.fetch_url(urls[1])


def _is_published(file: Path) -> bool:
    """Another extractor's LightGlue has the same tensors, so only its name tells it apart."""
    return any(file.match(pattern) for names in _FILES.values() for pattern in names[:2])


def load_extractor(kind: str, file: Path) -> Any:
    from workers.tasks.match import extractors

    state = read_state(file)
    if kind == "superpoint":
        from transformers import SuperPointConfig, SuperPointForKeypointDetection

        layers = {name.rpartition("."): tensor for name, tensor in state.items()}
        state = {f"{_SUPERPOINT_LAYERS.get(k[0], k[0])}.{k[2]}": v for k, v in layers.items()}
        model = SuperPointForKeypointDetection(SuperPointConfig())
        return extractors.SuperPoint(with_state(model, state, file, "SuperPoint"), all_borders=True)

    from kornia.feature import ALIKED, DISK

    if kind == "disk":
        return extractors.Disk(with_state(DISK(), state, file, "DISK"))
    variant = "aliked-n32" if len(state.get("desc_head.agg_weights", ())) == 32 else "aliked-n16"
    return extractors.Aliked(with_state(ALIKED(variant), state, file, "ALIKED"))


def load_lightglue(file: Path, dimensions: int) -> Any:
    from kornia.feature import LightGlue

    from workers.tasks.match.assignment import KorniaLightGlue

    state = {
        re.sub(r"^(self_attn|cross_attn)\.(\d+)", r"transformers.\2.\1", name): tensor
        for name, tensor in read_state(file).items()
    }
    layers = sum(name.endswith("final_proj.weight") for name in state)
    model = LightGlue(None, input_dim=dimensions, n_layers=max(layers, 1), flash=False)
    state["confidence_thresholds"] = model.confidence_thresholds  # derived, and not published
    return KorniaLightGlue(with_state(model, state, file, "this extractor's LightGlue"))
