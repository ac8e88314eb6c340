"""Where a trainer's metrics go: our JSONL, TensorBoard, the log, and Weights & Biases."""

from __future__ import annotations

import json
import math
import os
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from workers.core.errors import UsageError
from workers.training.node.folder import METRICS
from workers.training.program import say

_LOG_SECONDS = 5


class Tracker:
    """For the main process only."""

    def __init__(
        self, settings: Namespace, step: int, total: int, project: str = "instancev"
    ) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder = Path(settings.output_path)
        self._total, self._said = total, 0.0
        self._wandb = _start_wandb(settings, project) if settings.use_wandb else None
        self._file = (folder / METRICS).open("a+b", buffering=0)
        again = self._file.tell() > 0
        if again:
            self._file.seek(-1, os.SEEK_END)
            if self._file.read(1) != b"\n":
                self._file.write(b"\n")  # after a record that a kill cut short
        self._write({"total_steps": total} | ({"restart": step} if again else {}))
        self._board = SummaryWriter(folder / "tensorboard", purge_step=step + 1 if again else None)

    def log(self, step: int, **values: float) -> None:
        plain = {key: v if math.isfinite(v) else str(v) for key, v in values.items()}
        self._write({"step": step, "time": round(time.time(), 3), **plain})
        for key, value in values.items():
            self._board.add_scalar(key, value, step)
        if self._wandb is not None:
            self._wandb.log({"samples": step, **values})
        routine = math.isfinite(values.get("loss", math.nan)) and step < self._total
        if not routine or time.monotonic() - self._said > _LOG_SECONDS:
            self._said = time.monotonic()
            shown = " ".join(f"{key}={value:.4g}" for key, value in values.items())
            say(f"step {step}/{self._total} {shown}")

    def close(self) -> None:
        self._file.close()
        self._board.close()
        if self._wandb is not None:
            self._wandb.finish()

    def _write(self, record: dict[str, Any]) -> None:
        self._file.write(json.dumps(record).encode() + b"\n")


def _start_wandb(settings: Namespace, project: str) -> Any:
    try:
        import wandb
    except ImportError:
        raise UsageError("use_wandb needs wandb.", "Install framescope[wandb].") from None
    run = wandb.init(
        project=settings.wandb_project or project,
        name=settings.wandb_run_name or None,
        dir=settings.output_path,
        config=vars(settings),
    )
    run.define_metric("*", step_metric="samples")
    return run
