"""How the window, the commands and the report all write a comparison's figures and names."""

from __future__ import annotations

import math
from collections.abc import Iterable

from workers.core.specs import RuntimeInfo
from workers.core.text import counted

STAGE_TITLES = {
    "pre": "Pre-processing",
    "inference": "Inference",
    "post": "Post-processing",
    "transfer": "Transfer",
    "total": "Total",
}


def letter(index: int) -> str:
    """A for the reference, then B, C..."""
    return chr(ord("A") + index) if index < 26 else str(index + 1)


def figure(value: float | None) -> str:
    """An agreement, rounded down, so that only a perfect one reads 1.000."""
    if value is None or math.isnan(value):
        return "–"
    return f"{math.floor(value * 1000 + 1e-6) / 1000:.3f}"


def milliseconds(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:,.0f} ms" if value >= 99.95 else f"{value:.1f} ms"


def facts_of(actual: RuntimeInfo | None) -> dict[str, str]:
    """What really ran, by heading."""
    if actual is None:
        return {}
    facts = {
        "Runtime": f"{actual.runtime} {actual.version}".strip(),
        "Device": f"{actual.device} on {actual.host}" if actual.host else actual.device,
        "Precision": actual.precision,
        "Weights": actual.weights,
    }
    for name, value in actual.details.items():
        heading = name.replace("_", " ").capitalize()
        if not isinstance(value, list):
            facts[heading] = str(value)
        elif value:
            frames = counted(len(value), "frame")
            facts[heading] = frames if name == "calibration" else ", ".join(map(str, value))
    return facts


def assumptions(ran: Iterable[RuntimeInfo | None]) -> list[str]:
    """What was taken for granted of models that came with no card."""
    return sorted({info.details["assumed"] for info in ran if info and "assumed" in info.details})
