"""What the user asked for (a model, an engine), and what really ran."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workers.core.errors import UsageError

_ENGINE = re.compile(
    r"(?P<backend>[A-Za-z][\w-]*)"
    r"(?::(?P<variant>\w[\w.-]*))?"
    r"(?:@(?:(?P<host>\w[\w.-]*)/)?(?P<device>[A-Za-z]+(?::\d+)?))?"
    r"(?:=(?P<file>.+))?",
    re.DOTALL,
)
UPCAST = "fp32 (from a half-precision file)"  # the precision in which a CPU runs such a file


@dataclass(frozen=True)
class ModelSpec:
    task: str
    name: str  # a preset, a hub id, a local folder or a model card
    weights: Path | None = None
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # override the preset's


@dataclass(frozen=True)
class EngineSpec:
    backend: str
    variant: str = "fp32"
    device: str = ""  # empty: the backend's first device
    host: str = ""  # empty: this interpreter
    file: Path | None = None  # replaces the model's main graph
    batch_size: int | None = None
    options: dict[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def parse(cls, text: str) -> EngineSpec:
        """Read `BACKEND[:VARIANT][@[HOST/]DEVICE][=FILE]`."""
        found = _ENGINE.fullmatch(text.strip())
        if found is None:
            raise UsageError(
                f"Cannot read the engine {text!r}.",
                "Write BACKEND[:VARIANT][@[HOST/]DEVICE][=FILE], such as onnxruntime:int8.",
            )
        return cls(
            backend=found["backend"].lower(),
            variant=found["variant"] or "fp32",
            device=(found["device"] or "").lower(),
            host=found["host"] or "",
            file=Path(os.path.expanduser(found["file"])).absolute() if found["file"] else None,
        )

    def __str__(self) -> str:
        """The default variant runs a file as it is, which need not be in fp32."""
        return self.spelt("" if self.file and self.variant == "fp32" else self.variant)

    def spelt(self, variant: str) -> str:
        """With another word for its variant, or with none."""
        place = f"{self.host}/{self.device}" if self.host else self.device
        text = self.backend + (f":{variant}" if variant else "") + (f"@{place}" if place else "")
        return f"{text}={self.file}" if self.file else text


@dataclass(frozen=True)
class RuntimeInfo:
    """What really ran."""

    runtime: str
    version: str
    device: str
    precision: str  # in words where it needs them: "fp16 (simulated)"
    weights: str  # a hash
    host: str = ""
    details: dict[str, Any] = field(default_factory=dict, hash=False)  # JSON values

    @property
    def stored_as(self) -> str:
        """The precision of a graph that ran as it is. Empty if the runtime cannot tell."""
        word = "fp16" if self.precision == UPCAST else self.precision
        return word if word.isalnum() else ""

    def __str__(self) -> str:
        place = f"{self.host}/{self.device}" if self.host else self.device.upper()
        text = f"{self.runtime} {self.precision} on {place}"
        return f"{text}, with {self.details['also_ran']}" if "also_ran" in self.details else text


@dataclass(frozen=True)
class Timing:
    """One request, in milliseconds. Building a graph counts in `build_ms` alone."""

    pre_ms: float = 0
    inference_ms: float = 0
    post_ms: float = 0
    transfer_ms: float = 0  # to and from a remote host
    build_ms: float = 0

    @property
    def total_ms(self) -> float:
        return self.pre_ms + self.inference_ms + self.post_ms + self.transfer_ms


@dataclass(frozen=True)
class ModelInfo:
    """What a loaded model says of itself."""

    task: str
    name: str
    fingerprint: str  # of everything that decides its results: weights and processing
    labels: tuple[str, ...] = ()
    takes_prompt: bool = False
    batch_size: int = 1  # a good number of samples for one request
    details: dict[str, Any] = field(default_factory=dict, hash=False)
