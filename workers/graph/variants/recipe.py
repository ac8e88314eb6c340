"""What a variant does to a graph."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

# Kind: the precision that a backend is told, and the words that a user is shown.
KINDS = {
    "fp16": ("fp16", ""),
    "fp16-sim": ("fp16-sim", "simulated"),
    "int8-dynamic": ("int8", "dynamic"),
    "int8-weights": ("int8", "weights"),
    "int8-static": ("int8", "static"),
}
BUILT_IN_NAMES = ("fp32", "fp16", "fp16-sim", "bf16", "int8", "int8-static")


@dataclass(frozen=True)
class Recipe:
    kind: str
    keep_fp32: tuple[str, ...] = ()  # node names, or patterns with *
    traits: tuple[str, ...] = ()  # the device's, from `Probe.int8_traits`

    @property
    def precision(self) -> str:
        return KINDS[self.kind][0]

    @property
    def needs_ranges(self) -> bool:
        return self.kind == "int8-static"

    @property
    def label(self) -> str:
        notes = [KINDS[self.kind][1], "mixed with fp32" if self.keep_fp32 else ""]
        name = self.precision.removesuffix("-sim")
        return f"{name} ({', '.join(filter(None, notes))})" if any(notes) else name


def matching(names: Iterable[str], patterns: Iterable[str]) -> set[str]:
    """The names that equal or match a pattern. Only * is special: names may hold brackets."""
    exact = set(patterns)
    globs = [p.replace("[", "[[]").replace("?", "[?]") for p in exact if "*" in p]
    return {name for name in names if name in exact or any(fnmatchcase(name, g) for g in globs)}
