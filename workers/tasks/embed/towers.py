"""SigLIP's two towers as ONNX, straight from config.json and the weights: no torch, no export.

Layers and their inputs have the names that torch's exporter gave them in the first release, since
saved variants hold those names.
"""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from workers.core.progress import Progress, check_cancelled, report
from workers.core.results import Floats
from workers.models.tensors import Tensors

if TYPE_CHECKING:
    from onnx import ModelProto

IMAGE_INPUT, TEXT_INPUT = "pixel_values", "token_embeddings"


@dataclass(frozen=True)
class TowerConfig:
    """What config.json says of one tower, with transformers' defaults."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: float = 1e-6
    image_size: int = 224
    patch_size: int = 16
    vocab_size: int = 32000
    max_position_embeddings: int = 64
    projection_size: int = 0  # 0: the hidden size

    @classmethod
    def read(cls, settings: dict[str, Any]) -> Self:
        known = ((k, type(v)) for k, v in asdict(cls()).items() if settings.get(k) is not None)
        return cls(**{name: kind(settings[name]) for name, kind in known})

    @property
    def can_be_assembled(self) -> bool:
        return self.hidden_act == "gelu_pytorch_tanh"


def image_tower(config: TowerConfig, tensors: Tensors, file: BinaryIO, name: str) -> ModelProto:
    tower = _Tower("image", "vision_model", config, tensors, file, name)
    add, width, side, patch = tower.add, config.hidden_size, config.image_size, config.patch_size
    kernel = tower.weight("embeddings/patch_embedding/weight", width, 3, patch, patch)
    bias = tower.weight("embeddings/patch_embedding/bias", width)
    square = {"kernel_shape": [patch, patch], "strides": [patch, patch]}
    x = add("embeddings/patch_embedding/Conv", IMAGE_INPUT, kernel, bias, **square)
    x = add("embeddings/Reshape", x, _shape(0, width, -1))
    x = tower.encoder(add("embeddings/Transpose", x, perm=[0, 2, 1]), (side // patch) ** 2)
    x = tower.norm("post_layernorm", x)

    # The head's only query is a constant. Its keys therefore fold into one vector for each head.
    heads, size = config.num_attention_heads, width // config.num_attention_heads
    queries, keys, values = np.split(
        tower.weight("head/attention/in_proj_weight", 3 * width, width), 3
    )
    query_bias, _, value_bias = np.split(tower.weight("head/attention/in_proj_bias", 3 * width), 3)
    query = (queries @ tower.weight("head/probe", 1, 1, width).ravel() + query_bias) * size**-0.5
    folded = np.einsum("hs,hsw->wh", query.reshape(heads, size), keys.reshape(heads, size, width))
    scores = add(
        "head/attention/Transpose", add("head/attention/MatMul", x, folded), perm=[0, 2, 1]
    )
    pooled = add("head/attention/MatMul_1", add("head/attention/Softmax", scores, axis=-1), x)
    # Each head has pooled the tokens, and keeps its own share of their values. A weight for each
    # head would do that too, but ONNX Runtime's dynamic int8 fails on weights of three axes.
    shares = np.eye(heads, dtype=np.float32).repeat(size, axis=1)
    x = add("head/attention/Mul", add("head/attention/MatMul_2", pooled, values.T), shares)
    x = add("head/attention/ReduceSum", x, _shape(1), keepdims=0)
    x = add("head/attention/Add", x, value_bias)
    x = tower.linear("head/attention/out_proj", x, width, width)
    add("head/Add", x, tower.mlp("head/mlp", tower.norm("head/layernorm", x)))
    return tower.graph.finish(
        (IMAGE_INPUT, ("batch", 3, side, side)), ("embedding", ("batch", width))
    )


def text_tower(config: TowerConfig, tensors: Tensors, file: BinaryIO, name: str) -> ModelProto:
    """It takes the tokens' vectors: SigLIP 2's table of them is twice the size of the tower."""
    tower = _Tower("text", "text_model", config, tensors, file, name)
    width, tokens = config.hidden_size, config.max_position_embeddings
    last = tower.add(
        "Gather", tower.encoder(TEXT_INPUT, tokens), np.array(tokens - 1, np.int64), axis=1
    )
    size = config.projection_size or width
    tower.linear("head", tower.norm("final_layer_norm", last), width, size)
    return tower.graph.finish(
        (TEXT_INPUT, ("batch", tokens, width)), ("embedding", ("batch", size))
    )


class _Tower:
    """A scope, such as `encoder/layers.0/mlp`, names both nodes and weights."""

    def __init__(
        self,
        role: str,
        prefix: str,
        config: TowerConfig,
        tensors: Tensors,
        file: BinaryIO,
        name: str,
    ) -> None:
        from workers.graph.assembly import Assembly  # a warm start does not load onnx

        self.graph = Assembly(file, name)
        self._role, self._prefix, self._config, self._tensors = role, prefix, config, tensors

    def add(self, name: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        return self.graph.add(f"/model/{name}", *inputs, **attributes)

    def weight(self, name: str, *shape: int) -> Floats:
        return self._tensors.whole(f"{self._prefix}.{name.replace('/', '.')}", *shape)

    def encoder(self, x: str, tokens: int) -> str:
        width, layers = self._config.hidden_size, self._config.num_hidden_layers
        positions = self.weight("embeddings/position_embedding/weight", tokens, width)
        x = self.add("embeddings/Add", x, positions)
        for number in range(layers):
            check_cancelled()
            report(Progress(f"Building the {self._role} graph (once)", number, layers, "layers"))
            scope = f"encoder/layers.{number}"
            mixed = self._attention(f"{scope}/self_attn", self.norm(f"{scope}/layer_norm1", x))
            x = self.add(f"{scope}/Add", x, mixed)
            changed = self.mlp(f"{scope}/mlp", self.norm(f"{scope}/layer_norm2", x))
            x = self.add(f"{scope}/Add_1", x, changed)
        return x

    def linear(self, scope: str, x: str, inputs: int, outputs: int) -> str:
        x = self.add(f"{scope}/MatMul", x, self.weight(f"{scope}/weight", outputs, inputs).T)
        return self.add(f"{scope}/Add", x, self.weight(f"{scope}/bias", outputs))

    def norm(self, scope: str, x: str) -> str:
        width, epsilon = self._config.hidden_size, self._config.layer_norm_eps
        scale, bias = (self.weight(f"{scope}/{part}", width) for part in ("weight", "bias"))
        return self.add(f"{scope}/LayerNormalization", x, scale, bias, axis=-1, epsilon=epsilon)

    def mlp(self, scope: str, x: str) -> str:
        width, inner = self._config.hidden_size, self._config.intermediate_size
        x = self._gelu(f"{scope}/activation_fn", self.linear(f"{scope}/fc1", x, width, inner))
        return self.linear(f"{scope}/fc2", x, inner, width)

    def _gelu(self, scope: str, x: str) -> str:
        """In the form that runtimes know, and replace with one kernel."""
        y = self.add(f"{scope}/Pow", x, _number(3))
        y = self.add(f"{scope}/Add", x, self.add(f"{scope}/Mul_2", y, _number(0.044715)))
        y = self.add(f"{scope}/Mul_3", y, _number(math.sqrt(2 / math.pi)))
        y = self.add(f"{scope}/Add_1", self.add(f"{scope}/Tanh", y), _number(1))
        return self.add(f"{scope}/Mul_5", self.add(f"{scope}/Mul_4", x, _number(0.5)), y)

    def _attention(self, scope: str, x: str) -> str:
        width, heads = self._config.hidden_size, self._config.num_attention_heads

        def by_head(part: str, reshape: str, transpose: str, order: list[int]) -> str:
            y = self.linear(f"{scope}/{part}_proj", x, width, width)
            y = self.add(f"{scope}/{reshape}", y, _shape(0, 0, heads, width // heads))
            return self.add(f"{scope}/{transpose}", y, perm=order)

        queries = by_head("q", "Reshape", "Transpose", [0, 2, 1, 3])
        keys = by_head("k", "Reshape_1", "Transpose_2", [0, 2, 3, 1])
        values = by_head("v", "Reshape_2", "Transpose_1", [0, 2, 1, 3])
        queries = self.add(f"{scope}/Mul", queries, _number((width // heads) ** -0.5))
        y = self.add(f"{scope}/Softmax", self.add(f"{scope}/MatMul", queries, keys), axis=-1)
        y = self.add(f"{scope}/MatMul_1", y, values)
        y = self.add(f"{scope}/Transpose_3", y, perm=[0, 2, 1, 3])
        y = self.add(f"{scope}/Reshape_4", y, _shape(0, 0, width))
        return self.linear(f"{scope}/out_proj", y, width, width)


def _shape(*sides: int) -> NDArray[np.int64]:
    return np.array(sides, np.int64)


def _number(value: float) -> Floats:
    return np.array(value, np.float32)
