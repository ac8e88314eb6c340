"""Wan2.1's weights in the publisher's two layouts: the original files, and Diffusers."""

from __future__ import annotations

import json
import pickle
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from accelerate import init_empty_weights
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from diffusers.loaders.single_file_utils import (
    convert_wan_transformer_to_diffusers,
    convert_wan_vae_to_diffusers,
)
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from workers.core.errors import WeightsError
from workers.core.storage import content_key
from workers.training.instancev.flags import WAN_ORIGINAL, WAN_REPO
from workers.training.program import say

TOKENIZER_FOLDER = "google/umt5-xxl"
_DIFFSYNTH_CONVERTED = "DiffSynth-Studio/Wan-Series-Converted-Safetensors"
_HEAD_WIDTH = 128  # of every Wan2.1 model; the weights alone do not show it
_T5_PARTS = {
    "norm1": "0.layer_norm",
    "attn": "0.SelfAttention",
    "pos_embedding.embedding": "0.SelfAttention.relative_attention_bias",
    "norm2": "1.layer_norm",
    "ffn.gate.0": "1.DenseReluDense.wi_0",
    "ffn.fc1": "1.DenseReluDense.wi_1",
    "ffn.fc2": "1.DenseReluDense.wo",
}


@dataclass(frozen=True)
class DiffusersLayout:
    folder: Path

    def fingerprint(self) -> str:
        parts = ("vae", "text_encoder", "tokenizer")
        return _file_states([file for part in parts for file in (self.folder / part).glob("*")])

    def transformer(self, dtype: torch.dtype) -> nn.Module:
        return _pretrained(WanTransformer3DModel, self.folder / "transformer", torch_dtype=dtype)

    def vae(self) -> nn.Module:
        return _pretrained(AutoencoderKLWan, self.folder / "vae")

    def text_encoder(self, dtype: torch.dtype) -> nn.Module:
        return _pretrained(transformers.UMT5EncoderModel, self.folder / "text_encoder", dtype=dtype)

    def tokenizer(self) -> Any:
        return _pretrained(transformers.AutoTokenizer, self.folder / "tokenizer")


@dataclass(frozen=True)
class OriginalLayout:
    """These files have no configuration that diffusers reads, so sizes come from the weights."""

    transformer_files: Sequence[Path]
    text_files: Sequence[Path]
    vae_files: Sequence[Path]
    tokenizer_folder: Path

    def fingerprint(self) -> str:
        return _file_states([*self.text_files, *self.vae_files, *self.tokenizer_folder.glob("*")])

    def transformer(self, dtype: torch.dtype) -> nn.Module:
        def make(state: dict[str, Tensor]) -> nn.Module:
            width, channels, *patch = state["patch_embedding.weight"].shape
            config = self.transformer_files[0].with_name("config.json")
            stated = json.loads(config.read_bytes()) if config.exists() else {}
            heads = stated.get("num_heads", max(width // _HEAD_WIDTH, 1))
            return WanTransformer3DModel(
                patch_size=tuple(patch),
                num_attention_heads=heads,
                attention_head_dim=width // heads,
                in_channels=channels,
                out_channels=channels,
                text_dim=state["condition_embedder.text_embedder.linear_1.weight"].shape[1],
                freq_dim=state["condition_embedder.time_embedder.linear_1.weight"].shape[1],
                ffn_dim=len(state["blocks.0.ffn.net.0.proj.weight"]),
                num_layers=sum(key.endswith(".attn1.to_q.weight") for key in state),
            )

        precise = set(WanTransformer3DModel._keep_in_fp32_modules)
        return _build(
            self.transformer_files,
            convert_wan_transformer_to_diffusers,
            make,
            lambda key: torch.float32 if precise & set(key.split(".")) else dtype,
        )

    def vae(self) -> nn.Module:
        def make(state: dict[str, Tensor]) -> nn.Module:
            return AutoencoderKLWan(base_dim=len(state["encoder.conv_in.weight"]))

        return _build(self.vae_files, convert_wan_vae_to_diffusers, make, lambda _: torch.float32)

    def text_encoder(self, dtype: torch.dtype) -> nn.Module:
        return _build(self.text_files, _rename_t5, _make_t5, lambda _: dtype)

    def tokenizer(self) -> Any:
        return _pretrained(transformers.AutoTokenizer, self.tokenizer_folder)


Layout = DiffusersLayout | OriginalLayout


def find_layout(model: str) -> Layout:
    """`repo:pattern,...`, a Diffusers id, or a folder of either layout. A repo may be a folder.

    So may a DiffSynth-Studio checkout, or its `models` folder.
    """
    items = [item.strip().rpartition(":")[::2] for item in model.split(",")]
    if Path(model).is_dir() or ":" not in model:
        patterns = [item.partition(":")[2] for item in WAN_ORIGINAL.split(",")]
        places = (Path(model, place) for place in ("", WAN_REPO, f"models/{WAN_REPO}"))
        original = next((place for place in places if any(place.glob(patterns[0]))), None)
        if original is None:
            parts = ("transformer", "vae", "text_encoder", "tokenizer")
            return DiffusersLayout(_folder(model, [f"{part}/*" for part in parts]))
        items = [(str(original), pattern) for pattern in patterns]
    found: dict[str, list[Path]] = {"transformer": [], "t5": [], "vae": []}
    folders = {}
    for repo, pattern in items:
        part = next((part for part in ("vae", "t5") if part in pattern.lower()), "transformer")
        beside = {"transformer": ["config.json"], "t5": [f"{TOKENIZER_FOLDER}/*"], "vae": []}
        folders[part] = _folder(repo, [pattern, *beside[part]])
        found[part] += _files(folders[part], pattern)
    if missing := [part for part, files in found.items() if not files]:
        raise WeightsError(
            f"No file in {model} holds the {' or the '.join(missing)}.",
            "Give three patterns: the transformer's, umT5's (with t5 in it) and the VAE's.",
        )
    tokenizers = [folders[part] / TOKENIZER_FOLDER for part in ("t5", "transformer")]
    tokenizer = next(filter(Path.is_dir, tokenizers), tokenizers[0])
    return OriginalLayout(found["transformer"], found["t5"], found["vae"], tokenizer)


def _files(folder: Path, pattern: str) -> list[Path]:
    """Asked for Wan's `.pth` files, DiffSynth-Studio fetches converted ones, from another repo."""
    converted = folder.absolute().parent.parent / _DIFFSYNTH_CONVERTED
    return sorted(folder.glob(pattern)) or sorted(
        converted.glob(pattern.replace(".pth", ".safetensors"))
    )


def _folder(repo: str, patterns: list[str]) -> Path:
    if Path(repo).is_dir():
        return Path(repo)
    say(f"Fetching {', '.join(patterns)} from {repo}")
    try:  # without a network, this falls back to the hub's cache
        return Path(huggingface_hub.snapshot_download(repo, allow_patterns=patterns))
    except Exception as error:
        raise WeightsError(
            f"{repo} is not a folder, and cannot be downloaded: {_first_line(error)}",
            "Check the name and the network, or give a local folder.",
        ) from error


def _file_states(files: Sequence[Path]) -> str:
    """Not a hash of the content: umT5 is 11 GB."""
    return content_key([(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in sorted(files)])


def _first_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _pretrained(kind: Any, folder: Path, **options: object) -> Any:
    if not folder.is_dir():
        raise WeightsError(f"{folder} is missing.", "Give a complete copy of the model.")
    try:
        return kind.from_pretrained(folder, **options)
    except (OSError, ValueError) as error:
        raise WeightsError(f"Cannot load {folder}: {_first_line(error)}") from error


def _build(
    files: Sequence[Path],
    rename: Callable[[dict[str, Tensor]], dict[str, Tensor]],
    make: Callable[[dict[str, Tensor]], nn.Module],
    dtype_of: Callable[[str], torch.dtype],
) -> nn.Module:
    try:
        state: dict[str, Tensor] = {}
        for file in files:
            if file.suffix == ".safetensors":
                state |= load_file(file)
            else:
                state |= torch.load(file, "cpu", weights_only=True)
        state = rename(state)
        with init_empty_weights(include_buffers=False):
            model = make(state)
        model.load_state_dict({k: v.to(dtype_of(k)) for k, v in state.items()}, assign=True)
    except pickle.UnpicklingError as error:
        raise WeightsError(f"{files[0]} is damaged, or holds more than weights.") from error
    except (OSError, EOFError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise WeightsError(
            f"{files[0]} does not hold Wan2.1's text-to-video weights: {_first_line(error)}"
        ) from error
    return model.eval()


def _rename_t5(state: dict[str, Tensor]) -> dict[str, Tensor]:
    words = state.pop("token_embedding.weight")
    renamed = {
        "shared.weight": words,
        "encoder.embed_tokens.weight": words,
        "encoder.final_layer_norm.weight": state.pop("norm.weight"),
    }
    names = "|".join(map(re.escape, _T5_PARTS))
    for key, value in state.items():
        found = re.fullmatch(rf"blocks\.(\d+)\.({names})(\..+)", key)
        new = f"encoder.block.{found[1]}.layer.{_T5_PARTS[found[2]]}{found[3]}" if found else key
        renamed[new] = value
    return renamed


def _make_t5(state: dict[str, Tensor]) -> nn.Module:
    layer = "encoder.block.0.layer"
    words, width = state["shared.weight"].shape
    buckets, heads = state[f"{layer}.0.SelfAttention.relative_attention_bias.weight"].shape
    config = transformers.UMT5Config(
        vocab_size=words,
        d_model=width,
        d_kv=len(state[f"{layer}.0.SelfAttention.q.weight"]) // heads,
        d_ff=len(state[f"{layer}.1.DenseReluDense.wi_0.weight"]),
        num_layers=sum(key.endswith("SelfAttention.q.weight") for key in state),
        num_heads=heads,
        relative_attention_num_buckets=buckets,
        feed_forward_proj="gated-gelu",
    )
    return transformers.UMT5EncoderModel(config)
