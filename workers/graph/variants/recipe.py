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

# The methods of static int8. With none, it builds the graphs of the first release. Saved variants
# record these names, so a method that would build another graph needs another name.
FUSE = "fuse"  # what lies between convolutions runs in int8 too
EQUALIZE = "equalize"  # channels are brought to one range, where that removes much noise
EQUALIZE_MORE = "equalize-more"  # also where it removes a little: slower, and more faithful
CLIP = "clip"  # each range is chosen by its error
ROUND = "round"  # a kernel's rounding errors cancel each other
CORRECT_BIAS = "correct-bias"
METHODS = (FUSE, EQUALIZE, EQUALIZE_MORE, CLIP, ROUND, CORRECT_BIAS)
DEFAULT_METHODS = (FUSE, EQUALIZE, CLIP, ROUND, CORRECT_BIAS)
# What is worth trying before any node goes back to fp32, from the fastest to the most faithful.
METHOD_CHOICES = (
    (FUSE, CLIP, ROUND, CORRECT_BIAS),
    DEFAULT_METHODS,
    (FUSE, EQUALIZE_MORE, CLIP, ROUND, CORRECT_BIAS),
    (EQUALIZE_MORE, CLIP, ROUND, CORRECT_BIAS),
)


@dataclass(frozen=True)
class Recipe:
    kind: str
    keep_fp32: tuple[str, ...] = ()  # node names, or patterns with *
    traits: tuple[str, ...] = ()  # the device's, from `Probe.int8_traits`
    methods: tuple[str, ...] = ()  # of `METHODS`

    def __repr__(self) -> str:
        """Cache keys are made of this, so a recipe with no methods reads as it always has."""
        methods = f", methods={self.methods!r}" if self.methods else ""
        return (
            f"Recipe(kind={self.kind!r}, keep_fp32={self.keep_fp32!r}, "
            f"traits={self.traits!r}{methods})"
        )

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


def built_in(kind: str, traits: tuple[str, ...]) -> Recipe:
    """What a built-in variant's name stands for today."""
    return Recipe(kind, (), traits, DEFAULT_METHODS if kind == "int8-static" else ())


def matching(names: Iterable[str], patterns: Iterable[str]) -> set[str]:
    """The names that equal or match a pattern. Only * is special: names may hold brackets."""
    exact = set(patterns)
    globs = [p.replace("[", "[[]").replace("?", "[?]") for p in exact if "*" in p]
    return {name for name in names if name in exact or any(fnmatchcase(name, g) for g in globs)}
