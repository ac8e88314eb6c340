"""Running a card's Python factory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from workers.core.errors import InputError
from workers.models.cards.trust import Factory
from workers.models.cards.user_code import UserFunction
from workers.models.checkpoints import read_state, with_state


class _Outputs(torch.nn.Module):
    """Gives the outputs that the card uses as a tuple, whatever the module returns."""

    def __init__(self, model: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self._names = names

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        result = self.model(*inputs)
        if isinstance(result, Mapping):
            if all(name in result for name in self._names):
                return tuple(result[name] for name in self._names)
            if len(result) != len(self._names):
                raise InputError(
                    f"The factory's module returns {', '.join(map(str, result))}; "
                    f"the card needs {', '.join(self._names)}.",
                    "Name them under [outputs].",
                )
            result = list(result.values())
        tensors = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(tensors) < len(self._names):
            raise InputError(
                f"The factory's module returns {len(tensors)} tensors; "
                f"the card needs {', '.join(self._names)}."
            )
        return tensors[: len(self._names)]


def build_module(factory: Factory, weights: Path | None, outputs: Sequence[str]) -> Any:
    network = UserFunction(factory)()
    if not isinstance(network, torch.nn.Module):
        kind = type(network).__name__
        raise InputError(f"{factory.path}: {factory.function}() gave a {kind}, not an nn.Module.")
    if weights is not None:
        with_state(network, read_state(weights), weights, f"{factory.function}()")
    return _Outputs(network, outputs).eval()
