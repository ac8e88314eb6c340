"""A tiny SigLIP with random weights, in the publisher's format. Making it needs no torch.

Different pictures get clearly different vectors, so a picture finds itself. Text ranks frames
arbitrarily, but always in the same way.
"""

import functools
import io
import json
import shutil
import uuid
from pathlib import Path

import numpy as np

from tests.support import REPOSITORY
from workers.core.specs import ModelSpec

SIDE, PATCH, VOCABULARY = 32, 8, 300
_SENTENCES = ["a photo of a red car", "the person walks with a dog", "blue bottle on green table"]


@functools.cache
def tiny_siglip(seed: int = 0, width: int = 64) -> Path:
    """The model's folder: pass it as `--model`. It is kept between test runs; don't edit it."""
    return _kept(f"tiny-siglip-{seed}-{width}", seed, width)


@functools.cache
def tiny_siglip2() -> Path:
    """As the fast preset: SigLIP 2's tokenizer, and 32 px patches. No bias is zero."""
    return _kept("tiny-siglip2-patch32", 2, 64, second=True)


def _kept(name, seed, width, second=False):
    folder = REPOSITORY / ".cache" / "models" / name
    if not folder.is_dir():
        scratch = folder.with_name(uuid.uuid4().hex)
        scratch.mkdir(parents=True)
        _write_model(scratch, np.random.default_rng(seed), width, second)
        try:
            scratch.rename(folder)
        except OSError:  # another test run made it first
            shutil.rmtree(scratch)
    return folder


def tiny_siglip_spec(seed: int = 0) -> ModelSpec:
    return ModelSpec("embed", str(tiny_siglip(seed)))


def _write_model(folder, random, width, second):
    import sentencepiece
    from safetensors.numpy import save_file

    side, patch = (96, 32) if second else (SIDE, PATCH)
    tower = {
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": 1}
    config = {
        "model_type": "siglip",
        "text_config": {**tower, **tokens},
        "vision_config": {**tower, "image_size": side, "patch_size": patch},
    }
    processor = {
        "image_processor_type": "SiglipImageProcessor",
        "size": {"height": side, "width": side},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    tensors = _tensors(random, width, side, patch)
    for name, tensor in tensors.items():
        if second and tensor.ndim == 1:
            tensors[name] = tensor + random.normal(0, 0.1, tensor.shape).astype(np.float32)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_SENTENCES),
        model_writer=pieces,
        vocab_size=VOCABULARY,
        hard_vocab_limit=False,
        byte_fallback=True,
        minloglevel=2,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    (folder / ("tokenizer.model" if second else "spiece.model")).write_bytes(pieces.getvalue())


def _tensors(random, width, side, patch):
    tensors = {"logit_scale": np.zeros(1), "logit_bias": np.zeros(1)}

    def linear(name, *shape, joint="."):
        scale = np.prod(shape[1:]) ** -0.5
        tensors[f"{name}{joint}weight"] = random.normal(0, scale, shape)
        tensors[f"{name}{joint}bias"] = np.zeros(shape[0])

    def norm(name):
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = np.ones(width), np.zeros(width)

    def mlp(name):
        linear(f"{name}.mlp.fc1", 2 * width, width)
        linear(f"{name}.mlp.fc2", width, 2 * width)

    for tower, positions in (("text_model", 64), ("vision_model", (side // patch) ** 2)):
        name = f"{tower}.embeddings.position_embedding.weight"
        tensors[name] = random.normal(0, 0.1, (positions, width))
        for layer in (f"{tower}.encoder.layers.{i}" for i in range(2)):
            for projection in ("q", "k", "v", "out"):
                linear(f"{layer}.self_attn.{projection}_proj", width, width)
            norm(f"{layer}.layer_norm1")
            norm(f"{layer}.layer_norm2")
            mlp(layer)
    tensors["text_model.embeddings.token_embedding.weight"] = random.normal(
        0, 1, (VOCABULARY, width)
    )
    norm("text_model.final_layer_norm")
    linear("text_model.head", width, width)
    linear("vision_model.embeddings.patch_embedding", width, 3, patch, patch)
    norm("vision_model.post_layernorm")
    tensors["vision_model.head.probe"] = random.normal(0, 1, (1, 1, width))
    linear("vision_model.head.attention.in_proj", 3 * width, width, joint="_")
    linear("vision_model.head.attention.out_proj", width, width)
    norm("vision_model.head.layernorm")
    mlp("vision_model.head")
    return {name: value.astype(np.float32) for name, value in tensors.items()}
