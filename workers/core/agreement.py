"""How far two results for one frame agree, from 0 to 1. `docs/compare.md` has the definitions."""

from __future__ import annotations

from dataclasses import dataclass, field

DEFAULT_THRESHOLD = 0.5
SIZES = ("small", "medium", "large")

Shares = dict[str, tuple[float, float]]  # group: how much agreed, out of how much


@dataclass(frozen=True)
class Agreement:
    value: float
    empty: bool = False  # neither found anything; the value is then 1
    counts: dict[str, int] = field(default_factory=dict, hash=False)  # "lost": 2, and the like
    by_class: Shares = field(default_factory=dict, hash=False)
    by_size: Shares = field(default_factory=dict, hash=False)
    severity: float | None = None  # 0..1, if the worst frames are not those that agree least


def describe_counts(counts: dict[str, int]) -> str:
    """`3 kept, 1 lost`."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def from_shares(
    by_size: Shares, empty: bool, counts: dict[str, int], by_class: Shares
) -> Agreement:
    total = sum(count for _, count in by_size.values())
    value = 1.0 if empty else sum(agreed for agreed, _ in by_size.values()) / total
    return Agreement(value, empty, counts, by_class, by_size)


def add_share(shares: Shares, group: str, agreed: float) -> None:
    before, total = shares.get(group, (0.0, 0))
    shares[group] = (before + float(agreed), total + 1)


def size_name(area: float) -> str:
    """COCO's three sizes."""
    return SIZES[int(area >= 32**2) + int(area >= 96**2)]
